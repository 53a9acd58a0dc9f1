"""`vlmbias score`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from vlmbias.cli.output import percent, print_fitted, print_json, print_wrapped, say
from vlmbias.cli.results import print_confidence, print_results
from vlmbias.errors import InputError

if TYPE_CHECKING:
    from vlmbias.scoring import Results


def score(
    *sources: str,
    reparse: bool = False,
    calibrate: bool = False,
    by: str | None = None,
    baseline: str | None = None,
    classes: bool = False,
    confidence: bool = False,
    published: bool = False,
    local: Annotated[Path | None, Parameter(name="--from")] = None,
    json: bool = False,
) -> None:
    """Compute the figures of stored trials, with no model.

    Parameters
    ----------
    sources
        Run folders, RUN#condition, CSV logs, folders of logs, or groups of people: human, human-shape,
        human-texture, human-edges, human-silhouettes.
    reparse
        Derive each generated answer's label again, instead of using the stored one.
    calibrate
        Remove the model's standing preference for some labels.
    by
        Split the results by a manifest's column, a cue, order or subject.
    baseline
        Rank the conditions against this prompt, with paired tests.
    classes
        Also show the figures of each class.
    confidence
        Also show how sure the model is of each cue.
    published
        Also show where the results stand among published models.
    local
        A local copy of the named groups' data, to import instead of downloading it.
    json
        Print one JSON object.
    """
    from vlmbias import scoring
    from vlmbias.runs.humans import GROUPS, fetch_humans

    if local is not None:
        groups = [source for source in sources if source in GROUPS]
        if not groups:
            raise InputError("--from imports the data of a group of people, so name one, such as `human`.")
        for group in groups:
            fetch_humans(group, local=local)
    results = scoring.score(*sources, reparse=reparse, calibrate=calibrate, by=by, baseline=baseline)
    if json:
        payload = results.to_json()
        if published:
            reference = scoring.published()
            payload["published"] = {"credit": reference.credit, "models": reference.table.to_dict(orient="records")}
        print_json(payload)
        return
    print_results(results, as_json=False, classes=classes)
    if confidence:
        print_confidence(results)
    if published:
        _print_standing(results)


def _print_standing(results: "Results") -> None:
    from vlmbias.scoring import published, row_names
    from vlmbias.stimuli.cards import known_card

    reference = published()
    cue, table = reference.cues[0], reference.table.fillna({"template": ""})
    rows = [(r.bias, r.model, f"{r.readout} {r.template}".strip(), r.n, r.accuracy) for r in table.itertuples()]
    chance, skipped = len(reference.cues) / len(known_card(reference.stimuli).labels), []
    for name, result in zip(row_names(results), results, strict=True):
        is_alike = set(result.cues) == set(reference.cues) and result.chance == chance and not result.perturbation
        if is_alike and result.bias[cue] is not None:
            rows.append((result.bias[cue], f"* {name}", result.readout or "", result.n, result.accuracy))
        else:
            skipped.append(name)
    rows.sort(key=lambda row: -row[0])
    say()
    say(f"Among published models on {reference.stimuli}", style="bold")
    cells = [[name, readout, n, percent(accuracy), percent(bias)] for bias, name, readout, n, accuracy in rows]
    print_fitted(["", "readout", "n", "accuracy", f"{cue} bias"], cells)
    note = f"* marks your sources, which are comparable only if measured on {reference.stimuli}. {reference.credit}"
    print_wrapped(note, style="dim")
    if skipped:
        print_wrapped(f"Left out, for a perturbation, another task or no bias: {', '.join(skipped)}.", style="dim")
