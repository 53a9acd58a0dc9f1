"""What a report, a notebook and the terminal show of `inspect` and `competence`."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from vlmbias.analysis.result import MainFigures, Result
from vlmbias.formats import counted, percent, points, thousandths, whole
from vlmbias.inside.results import SHUFFLES, Competence, Criticality, Decoding, Filters, Inspection, OnStimuli
from vlmbias.inside.stored import holds_inspections, stored_inspections
from vlmbias.prompts import NEUTRAL
from vlmbias.public_names import public_name
from vlmbias.report.exhibits import Exhibit, Section, doubts, merged_warnings
from vlmbias.report.layout import Layout
from vlmbias.report.methods import Methods
from vlmbias.report.plots import inside as plots
from vlmbias.report.rows import Chapter
from vlmbias.report.tables import Table
from vlmbias.runs.folder import RunFolder
from vlmbias.storage.files import user_path

Cell = tuple[Any, ...]

_LONG = 24  # rows


class _Shown(NamedTuple):
    tables: dict[str, list[list[Cell]]]
    """The records of each, by its caption."""
    plot_caption: str
    notes: list[str]


def is_only_inspection(given: object) -> bool:
    """Whether a report's input has no trials to show."""
    if isinstance(given, str | Path) and holds_inspections(user_path(given)):
        return not (run := RunFolder(given)).exists or not run.record.conditions
    return isinstance(given, Inspection)


def inside_chapter(
    inputs: Sequence[tuple[object, str]], layout: Layout
) -> tuple[tuple[Chapter, list[Section]] | None, set[str]]:
    """For the inspections among a report's inputs and in its run folders. Each comes with the user's name, or a blank.

    Also returns the names that the layout may use.
    """
    named: dict[str, tuple[str, Inspection]] = {}
    known = set()
    for given, name in inputs:
        stored = stored_inspections(user_path(given)) if isinstance(given, str | Path) else []
        for found in [given] if isinstance(given, Inspection) else stored:
            short = public_name(found.model).rpartition("/")[2]
            called = name or layout.names.get(found.model) or layout.called(short)
            known |= {found.model, short}
            named.setdefault(found.model_dump_json(exclude={"source"}), (called, found))
    sections = []
    for key in dict.fromkeys(layout.sections) if named else ():
        if key == "inside":
            sections += [inside_section(found, name) for name, found in named.values()]
            sections[-len(named)].text = layout.text.get(key, "")
        elif key == "methods" and "inside" in layout.sections:
            paragraphs = dict.fromkeys(_method(found) for _, found in named.values())
            sections.append(Section("Methods", methods=[Methods("", text, []) for text in paragraphs]))
    return (Chapter("Looking inside", (), pd.DataFrame()), sections) if sections else None, known


def inside_section(found: Inspection, name: str) -> Section:
    """Its plot, and then its tables."""
    title, warned = name, [(name, found.warnings)]
    if isinstance(found, OnStimuli):
        asked = "" if found.result.condition == NEUTRAL else f", {found.result.condition}"
        title = f"{name} on {public_name(found.stimuli)}{asked}"
        warned = [(name, [*found.warnings, *found.result.warnings])]
    if isinstance(found, Decoding):
        topic, draw, shown = "Decodable cues", partial(plots.decoding_figure, title, found), _decoding(found)
    elif isinstance(found, Criticality):
        topic, draw, shown = "Criticality", partial(plots.criticality_figure, title, found), _criticality(found)
    elif isinstance(found, Filters):
        title += f" against {public_name(found.against)}" if found.against else ""
        topic, draw, shown = "Filters", partial(plots.filters_figure, title, found), _filters(found)
    else:
        assert isinstance(found, Competence)
        topic, draw, shown = "Competence", partial(plots.competence_figure, title, found), _competence(found)
    exhibits = [Exhibit(f"{found.kind}-{title}", shown.plot_caption + doubts(warned), draw)]
    for caption, records in shown.tables.items():
        exhibits.append(
            Exhibit(exhibits[0].name, caption, table=Table.of_records(records), folded=len(records) > _LONG)
        )
    return Section(f"{topic}: {title}", exhibits, merged_warnings(warned), shown.notes)


def _decoding(found: Decoding) -> _Shown:
    cues, records = list(found.chance), list[list[Cell]]()
    for layer in found.layers:
        records.append([("layer", layer.name)])
        for cue in cues:
            records[-1] += [
                (f"{cue} (%)", layer.decodable[cue], percent),
                (f"{cue} interval", layer.interval[cue], percent),
                (f"{cue} shuffled", layer.shuffled[cue], percent),
            ]
    notes = [_of_cue(found, cue) for cue in cues]
    caption = f"Accuracy of a linear decoder on held-out source images, over {found.n:,} stimuli."
    return _Shown(
        {caption: records}, f"{caption} Bands are 95% intervals. The last marks are the model's own answers.", notes
    )


def _of_cue(found: Decoding, cue: str) -> str:
    answered = f"The model answers with {cue} for {percent(found.result.cue_accuracy[cue])}% of the stimuli."
    if found.chance[cue] is None:
        return f"{answered} It cannot be decoded from other sources, since too few labels have any."
    best = max(found.layers, key=lambda layer: layer.decodable[cue] or 0)
    last = found.layers[-1]
    peak = f", and {percent(best.decodable[cue])}% at best, at {best.name}" if best is not last else ", its best"
    lost = f" It is lost at {found.lost_at[cue]}." if found.lost_at[cue] else ""
    if found.tested[cue] < found.n:
        lost += f" Only {found.tested[cue]:,} stimuli could be tested."
    return (
        f"{answered} It is decodable for {percent(last.decodable[cue])}% at {last.name}{peak}. "
        f"Chance is {percent(found.chance[cue])}%.{lost}"
    )


def _figures(figures: Result | MainFigures) -> Iterator[Cell]:
    cue, *others = figures.hits
    yield "accuracy (%)", figures.accuracy, percent
    if others:
        yield f"{cue} bias (%)", figures.bias[cue], percent
    yield "95% interval", figures.headline_interval, percent


def _overall(result: Result) -> str:
    cue = result.cues[0]
    bias = f", and {cue} bias {percent(result.bias[cue])}%" if result.bias[cue] is not None else ""
    return f"accuracy is {percent(result.accuracy)}%{bias}"


def _criticality(found: Criticality) -> _Shown:
    cue, part = found.result.cues[0], "block" if found.blocks else "layer"
    records = [
        [
            (part, layer.name),
            ("criticality", layer.criticality, thousandths),
            ("over seeds", (min(layer.by_seed), max(layer.by_seed)) if found.seeds > 1 else None, thousandths),
            *_figures(layer),
        ]
        for layer in found.layers
    ]
    caption = f"After each {part} is drawn afresh, over {counted(found.seeds, 'seed')}. 0 is auxiliary and 1 critical."
    notes = [f"With no reset, {_overall(found.result)}, on {found.result.n:,} stimuli."]
    if len(found.result.cues) > 1 and any(layer.bias[cue] is None for layer in found.layers):
        notes.append("A row has no bias where the answers are guesses, or nearly all the same.")
    in_plot = f"{caption} Black lines span the seeds, bars below are 95% intervals, and dashed lines are with no reset."
    return _Shown({caption: records}, in_plot, notes)


def _filters(found: Filters) -> _Shown:
    records = [
        [
            ("layer", layer.name),
            ("size", "{} x {}".format(*layer.size)),
            ("kernels", layer.kernels, whole),
            ("sparsity", layer.sparsity, thousandths),
            ("entropy", layer.variance_entropy, thousandths),
            ("verdict", "random" if layer.random else "degenerate" if layer.degenerate else ""),
            ("orthogonality", layer.orthogonality, thousandths),
            ("shift", layer.shift, thousandths),
        ]
        for layer in found.layers
    ]
    caption = "Each convolution larger than 1 x 1. Only those of 3 x 3 are called random or degenerate."
    notes = []
    if found.shift_size:
        size = "{} x {}".format(*found.shift_size)
        notes.append(f"The shift between all {size} kernels of the two models is {thousandths(found.shift)}.")
    return _Shown({caption: records}, f"{caption} Those are orange. Larger kernels can have a higher entropy.", notes)


def _competence(found: Competence) -> _Shown:
    records: list[list[Cell]] = [
        [
            ("score", own.name),
            ("coverage (%)", own.coverage, percent),
            ("95% interval", own.coverage_interval, percent),
            ("OOD gain", own.ood_gain, points),
            ("OOD interval", own.ood_gain_interval, points),
            ("ID gain", own.id_gain, points),
            ("ID interval", own.id_gain_interval, points),
        ]
        for own in found.scores
    ]
    sides: list[list[Cell]] = [
        [("score", own.name), ("region", side.group), ("n", side.n, whole), *_figures(side)]
        for own in found.scores
        for side in (own.inside, own.outside)
    ]
    caption = (
        "Coverage is the share of the stimuli in a score's region of competence. The gains, in points, are the "
        "accuracy there minus that on all the stimuli (OOD) and minus that on the reference (ID)."
    )
    notes = [
        f"On all {found.result.n:,} stimuli, {_overall(found.result)}. On {found.on_reference.n:,} images of the "
        f"reference {public_name(found.reference)}, {_overall(found.on_reference)}."
    ]
    for reason in dict.fromkeys(found.unavailable.values()):
        names = ", ".join(name for name, own in found.unavailable.items() if own == reason)
        notes.append(f"Not available, since {reason}: {names}.")
    in_plot = "The stimuli inside and outside each region of competence, with 95% intervals. Dashed lines are for all."
    return _Shown({caption: records, "The stimuli inside and outside each score's region.": sides}, in_plot, notes)


def _method(found: Inspection) -> str:
    if isinstance(found, Decoding):
        return (
            "To decode a cue, each layer's output was averaged over its tokens and standardised, and a ridge "
            f"classifier was fitted with a penalty of 1 for each channel. It was tested in {found.folds} folds, in "
            "which no known source image was shared with the stimuli that it was fitted to, and every label counted "
            f"equally. As a control, the labels were dealt to the source images at random {SHUFFLES} times."
        )
    if isinstance(found, Criticality):
        part = "all convolutions and linear layers of one block" if found.blocks else "one convolution or linear layer"
        is_known = all(each.code != "unknown_initialiser" for each in found.warnings)
        rule = "their initialiser" if is_known else "their initialiser, or torch's default where that was not known"
        return (
            f"Criticality is the mean cosine distance between the model's {found.outputs:,} probabilities before and "
            f"after the parameters of {part} were drawn afresh from {rule}, averaged over "
            f"{counted(found.seeds, 'seed')}. Normalisation layers were left as they were."
        )
    if isinstance(found, Filters):
        return (
            "Following Gavrikov and Keuper (2022), a kernel was sparse if its largest magnitude was at most 1% of its "
            "layer's, and the variance entropy is that of the explained-variance ratios of a PCA of the other kernels."
        )
    assert isinstance(found, Competence)
    return (
        f"Following Müller et al. (2023), incompetence scores were fitted to {found.fitted_on:,} images of "
        f"{public_name(found.reference)}. Each score's threshold was its 95th percentile on {found.threshold_on:,} "
        f"others, with seed {found.seed}. Intervals take the threshold as given."
    )
