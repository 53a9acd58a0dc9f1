"""`vlmbias score`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from vlmbias.cli.flags import BaselineName, By, Calibrate, Classes, Json, Reparse, about
from vlmbias.cli.output import print_fitted, print_json, print_wrapped, say
from vlmbias.errors import InputError
from vlmbias.formats import percent
from vlmbias.readout_kinds import readout_kind

if TYPE_CHECKING:
    from vlmbias.scoring import Results


def score(
    *sources: str,
    reparse: Reparse = False,
    calibrate: Calibrate = False,
    by: By = None,
    baseline: BaselineName = None,
    classes: Classes = False,
    confidence: Annotated[bool, about("Also show how sure the model is of each cue.")] = False,
    published: Annotated[bool, about("Also show where the results stand among published models.")] = False,
    local: Annotated[
        Path | None,
        about("A local copy of the named groups' data, to import instead of downloading it.", name="--from"),
    ] = None,
    json: Json = False,
) -> None:
    """Compute the figures of stored trials, with no model.

    Parameters
    ----------
    sources
        Run folders, RUN#condition, CSV logs, folders of logs, or groups of people: human, human-shape,
        human-texture, human-edges, human-silhouettes.
    """
    from vlmbias import scoring
    from vlmbias.cli.results import print_confidence, print_results
    from vlmbias.runs.logs.humans import GROUPS, fetch_humans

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
            payload["published"] = {
                "credit": reference.credit,
                "models": reference.table.to_dict(orient="records"),
                "option_order": "fixed",
                "comparable": _comparable(results),
            }
        print_json(payload)
        return
    print_results(results, as_json=False, classes=classes)
    if confidence:
        print_confidence(results)
    if published:
        _print_standing(results)


def _comparable(results: "Results") -> list[bool]:
    """For each result, whether it has a bias on the published models' own stimuli, unperturbed and not split."""
    from vlmbias.scoring import published
    from vlmbias.scoring.known_sets import known_set

    reference = published()
    alike = {
        (block.location, block.model, block.condition)
        for block in results.blocks
        if set(block.cues) == set(reference.cues) and not block.perturbation and known_set(block) == reference.stimuli
    }
    return [
        (r.location, r.model, r.condition) in alike and r.group is None and r.bias[reference.cues[0]] is not None
        for r in results
    ]


def _print_standing(results: "Results") -> None:
    from vlmbias.analysis.notes import published_order_note
    from vlmbias.scoring import published, row_names

    reference = published()
    cue, table = reference.cues[0], reference.table.fillna({"template": ""})
    named = list(zip(row_names(results), results, _comparable(results), strict=True))
    own = {name: result for name, result, is_comparable in named if is_comparable}
    say()
    if own:
        rows = []
        for r in table.itertuples():
            order = "fixed" if readout_kind(r.readout).lists_options else ""
            rows.append((r.bias, r.model, f"{r.readout} {r.template}".strip(), order, r.n, r.accuracy))
        for name, r in own.items():
            rows.append((r.bias[cue], f"* {name}", r.readout or "", r.option_order or "", r.n, r.accuracy))
        rows.sort(key=lambda row: -row[0])
        say(f"Among published models on {reference.stimuli}", style="bold")
        cells = [[*words, percent(accuracy), percent(bias)] for bias, *words, accuracy in rows]
        print_fitted(["", "readout", "option order", "n", "accuracy", f"{cue} bias"], cells)
        notes = ["* marks your sources.", published_order_note(list(own.values())), reference.credit]
        print_wrapped(" ".join(filter(None, notes)), style="dim")
    if skipped := [name for name, *_ in named if name not in own]:
        print_wrapped(
            f"Left out of the published ranking, which needs a bias on the unperturbed {reference.stimuli} set, from a "
            f"run folder or a full log, and without --by: {', '.join(skipped)}.",
            style="dim",
        )
