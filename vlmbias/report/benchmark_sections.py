"""What a report shows of the human benchmark."""

from collections.abc import Callable, Iterator
from functools import partial
from operator import attrgetter

import pandas as pd

from vlmbias.formats import counted, kappa_text, listed, percent, whole
from vlmbias.model_vs_human import Benchmark, BenchmarkResult
from vlmbias.model_vs_human.figures import FIGURES
from vlmbias.model_vs_human.results import Estimated, FourFigures, OverSets
from vlmbias.model_vs_human.tables import INTERVALS, PEOPLE, Group, biases, groups
from vlmbias.report.exhibits import Exhibit, Section, doubts, merged_warnings
from vlmbias.report.layout import Layout
from vlmbias.report.methods import CALIBRATION, Methods, model_facts, procedure, software
from vlmbias.report.plots.benchmark import by_set_figure, levels_figure
from vlmbias.report.plots.style import figure_batches
from vlmbias.report.result_tables import figure_cells
from vlmbias.report.rows import Chapter
from vlmbias.report.tables import Table
from vlmbias.stimuli.benchmark_sets import benchmark_sets

_PROTOCOL = (
    "People's trials are those of Geirhos et al. (2018, 2019, 2021). An answer was right if it was the image's label, "
    "which for a cue conflict is its shape, and an invalid answer was wrong. For each person and condition we took the "
    "squared difference between the two accuracies, the share of images on which both were right or both wrong, and "
    "Cohen's kappa of that share (Geirhos, Meding and Wichmann, 2020). These, and the model's accuracy, were averaged "
    "over people, then over a set's levels, and then over sets. Levels that are undistorted, or at which people are "
    "near chance, were left out as in Geirhos et al. (2021). Intervals are 95% intervals from a bootstrap over the "
    "images of each condition, and over source images for the cue conflicts, centred on the figure."
)


def benchmark_chapter(found: Benchmark, layout: Layout) -> tuple[Chapter, list[Section]]:
    """The sections that the layout asks for, in its order."""
    makers: dict[str, Callable[[Benchmark], Section]] = {
        "summary": _summary,
        "factors": _by_level,
        "consistency": _by_set,
        "methods": _methods,
    }
    made = {key: makers[key](found) for key in layout.sections if key in makers}
    for key, section in made.items():
        section.text = layout.text.get(key, "")
    return Chapter("Human benchmark", (), pd.DataFrame()), list(filter(None, made.values()))


def benchmark_sections(found: Benchmark) -> list[Section]:
    """For a notebook."""
    return list(filter(None, [_summary(found), _by_set(found), _by_level(found)]))


def _cells(own: FourFigures) -> Iterator[tuple[object, ...]]:
    for key, words in FIGURES.items():
        yield words, own.figure(key), kappa_text
        yield f"{words} interval", own.interval[key] if isinstance(own, Estimated) else None, kappa_text


def _totals(group: Group) -> Exhibit:
    """A table is passed on without its caption, so a partial one says so in its name and in a column."""
    total = len(benchmark_sets())
    sets = "sets", f"{group.sets} of {total}" if group.sets < total else ""
    records = [[("rank", rank, whole), ("observer", name), sets, *_cells(own)] for name, rank, own in group.rows]
    caption = f"{group.title}. People are compared with each other. {INTERVALS} {group.note}".strip()
    return Exhibit(
        "benchmark" if group.sets == total else "benchmark-partial", caption, table=Table.of_records(records)
    )


def _summary(found: Benchmark) -> Section:
    exhibits = [_totals(group) for group in groups(found)]
    records = [[("observer", name), *figure_cells(result)] for name, result in biases(found)]
    caption = (
        "On the cue conflicts. The corrected bias is the geometric mean of the shape bias and the shape accuracy. "
        "Intervals allow for shared source images."
    )
    exhibits.append(Exhibit("benchmark-shape-bias", caption, table=Table.of_records(records)))
    warned = merged_warnings((name, result.warnings) for name, result in zip(found.names, found, strict=True))
    return Section("Beside people", exhibits, warned)


def _observers(found: Benchmark) -> list[tuple[str, OverSets]]:
    return [(PEOPLE, found.people), *zip(found.names, found, strict=True)]


def _batches(found: Benchmark) -> Iterator[tuple[dict[str, BenchmarkResult], str]]:
    """The results of each figure, and what its caption says of their warnings."""
    named = [(name, result) for name, result in zip(found.names, found, strict=True) if result.sets]
    for batch in figure_batches(named) or [[]]:
        yield dict(batch), doubts((name, result.warnings) for name, result in batch)


def _by_set(found: Benchmark) -> Section:
    captions = {
        "error_consistency": "Error consistency with people on each set, and among them. 0 is chance.",
        "ood_accuracy": "Accuracy on each set, over its counted levels.",
    }
    exhibits = [
        Exhibit(
            f"{key}-by-set",
            f"{caption} Bars are 95% intervals.{warned}",
            partial(by_set_figure, key, found.people, batch),
        )
        for key, caption in captions.items()
        for batch, warned in _batches(found)
    ]
    records = [
        [("set", name), ("observer", who), ("images", own.sets[name].n, whole), *_cells(own.sets[name])]
        for name in found.people.sets
        for who, own in _observers(found)
        if name in own.sets
    ]
    table = Exhibit("benchmark-by-set", "The four figures on each set", table=Table.of_records(records), folded=True)
    return Section("By set", [*exhibits, table])


def _by_level(found: Benchmark) -> Section:
    records = [
        [
            ("set", name),
            ("level", level.level),
            ("counted", "yes" if level.counted else "no"),
            ("observer", who),
            ("accuracy (%)", level.accuracy, percent),
            ("95% interval", level.accuracy_interval, percent),
            ("people's range", level.range, percent),
        ]
        for name in found.people.sets
        for who, own in _observers(found)
        if name in own.sets
        for level in own.sets[name].levels
    ]
    caption = (
        "Accuracy against level. The band spans the worst to the best person, bars are 95% intervals, and the dotted "
        "line is chance. Shaded levels count in no total."
    )
    exhibits = [
        Exhibit("accuracy-by-level", caption + warned, partial(levels_figure, found.people, batch))
        for batch, warned in (_batches(found) if records else ())
    ]
    table = Exhibit("accuracy-by-level", "Accuracy at each level", table=Table.of_records(records), folded=True)
    return Section("Accuracy against level", [*exhibits, table])


def _methods(found: Benchmark) -> Section:
    own = [_of_result(name, result, found) for name, result in zip(found.names, found, strict=True) if result.sets]
    return Section("Methods", methods=[*own, Methods("", _PROTOCOL, [])])


def _of_result(name: str, result: BenchmarkResult, found: Benchmark) -> Methods:
    sets = f"all {len(result.sets)} sets"
    if not result.complete:
        sets = f"{len(result.sets)} of the {len(benchmark_sets())} sets ({listed(list(result.sets), 17)})"
    conditions = counted(result.conditions, "condition")
    where = f"on {sets} of the model-vs-human benchmark (Geirhos et al., 2021), in {conditions}"
    identity = attrgetter("location", "model", "readout", "condition")
    if not (origin := next((each.measured for each in found.blocks if identity(each) == identity(result)), None)):
        return Methods(name, f"The answers of {name} {where}, were read from logs that don't say how it was run.", [])
    sentences = [f"We tested {result.model} ({model_facts(origin.run)}) {where}.", *procedure([origin.condition])]
    sentences += [CALIBRATION] if result.calibrated else []
    if any(warning.code == "not_held_out" for warning in result.warnings):
        sentences.append("The intervention had been learned on source images of some of these sets.")
    exact = [text for text in origin.condition.rendered[:1] if text]
    return Methods(name, " ".join(filter(None, [*sentences, software(origin.run)])), exact)
