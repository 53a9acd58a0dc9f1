"""Which rows stand together in a table, in the terminal and the report alike."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from vlmbias.analysis import Result
from vlmbias.formats import counted, listed
from vlmbias.model_vs_human.ranking import published_credit
from vlmbias.model_vs_human.results import Benchmark, BenchmarkResult, FourFigures
from vlmbias.stimuli.benchmark_sets import benchmark_sets

PEOPLE = "people"
INTERVALS = "Intervals are 95% intervals. They allow for other images, and not for other people."


@dataclass(frozen=True)
class Group:
    """Rows whose means are over the same sets, and so can be compared."""

    title: str
    rows: list[tuple[str, int | None, FourFigures]]
    """Each with its name and its rank."""
    sets: int
    note: str = ""


def groups(found: Benchmark) -> list[Group]:
    """The complete results among the published rows, and then the partial ones. People head each group."""
    by_sets: dict[tuple[str, ...], list[tuple[str, BenchmarkResult]]] = defaultdict(list)
    for name, result in zip(found.names, found, strict=True):
        by_sets[tuple(result.sets)].append((name, result))
    if not by_sets:
        people = found.people
        return [Group(_title(list(people.sets), people.conditions), [(PEOPLE, None, people)], len(people.sets))]
    made = []
    for sets in sorted(filter(None, by_sets), key=len, reverse=True):
        first, note = by_sets[sets][0][1], ""
        rows: list[tuple[str, int | None, FourFigures]] = [(name, own.rank, own) for name, own in by_sets[sets]]
        if first.complete and found.published:
            rows += [(f"{row.model}*", row.rank, row) for row in found.published]
            rows.sort(key=lambda row: row[1] or len(found) + len(found.published) + 1)
            note = f"The rank is among these rows, by the first three figures. * {published_credit()}"
        made.append(Group(_title(sets, first.conditions), [(PEOPLE, None, first.people), *rows], len(sets), note))
    return made


def biases(found: Benchmark) -> list[tuple[str, Result]]:
    """The results on the cue conflicts, for those who saw them."""
    named = [(PEOPLE, found.people), *zip(found.names, found, strict=True)]
    return [(name, own.cue_conflict) for name, own in named if own.cue_conflict]


def _title(sets: Sequence[str], conditions: int) -> str:
    lacking = [name for name in benchmark_sets() if name not in sets]
    if not lacking:
        return f"The whole benchmark: {len(sets)} sets, {conditions} conditions"
    which = f"without {listed(lacking, 8)}" if len(lacking) < len(sets) else listed(sets, 8)
    return (
        f"Partial benchmark: {len(sets)} of {len(benchmark_sets())} sets ({which}), {counted(conditions, 'condition')}"
    )
