"""What a folder of searches adds to a report: its winners, and not its candidates."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from vlmbias.formats import counted
from vlmbias.prompts import NEUTRAL
from vlmbias.report.rows import Chapter, Row
from vlmbias.steering import Search
from vlmbias.trials import Block


def searched_rows(rows: Sequence[Row], searches: Sequence[Search]) -> list[Row]:
    """A whole folder's rows without the candidates, and with each winner on its held-out stimuli."""
    tried = {name for search in searches for name in search.tried}
    kept = [row for row in rows if tried.isdisjoint(_candidate_names(row.block))] or list(rows[:1])
    by_name = {row.block.condition: row.block for row in rows}
    for search in _current(searches, rows[0]):
        block = by_name.get(search.proof.held_out.best.condition) if search.proof else None
        if block and search.winner and not search.guidance:
            kept.append(Row(block.only(search.halves.held_out), search.settings.calibrated, search=search))
    return kept


def add_searches(chapter: Chapter, searches: Mapping[str, Sequence[Search]], shown: Mapping[str, str]) -> None:
    """Give the chapter its searches. Beside a run of the same model, their folder keeps only its winners."""
    firsts = {row.block.location: row for row in reversed(chapter.rows)}
    steered = [location for location in reversed(firsts) if _was_searched(firsts[location], searches)]
    runs = [row for location, row in reversed(firsts.items()) if row.run and location not in steered]
    for row in list(chapter.rows):
        if row.block.location in steered and (run := _run_beside(row, runs)):
            if not row.name:
                row.block = replace(row.block, model=run.block.model, values=run.block.values)
            if row.search or not _was_measured(row):
                chapter.rows.remove(row)
            if row.search:
                pair = run.block.location, row.block.location
                last = max(place for place, each in enumerate(chapter.rows) if each.block.location in pair)
                chapter.rows.insert(last + 1, row)
    models = {location: firsts[location].block.model or shown[location] for location in steered}
    for location, model in models.items():
        name = model if Counter(models.values())[model] == 1 else shown[location]
        current = _current(searches[location], firsts[location])
        chapter.searches += [(name, search) for search in current]
        if older := len(searches[location]) - len(current):
            chapter.notes.append(
                f"{name} has {counted(older, 'search', 'searches')} from before the set changed, which this report "
                "leaves out. The folder's `earlier` folder has them."
            )


def _was_searched(row: Row, searches: Mapping[str, Sequence[Search]]) -> bool:
    """A search that was stopped early has left candidates and no record of itself."""
    return row.block.location in searches and bool(searches[row.block.location] or "steer" in _functions(row))


def _was_measured(row: Row) -> bool:
    """Whether the user may have added it to the folder, and it is not the neutral row again."""
    is_neutral = row.block.prompt == NEUTRAL and not row.block.additions and not row.block.perturbation
    return not is_neutral and bool(_functions(row) - {"steer"})


def _functions(row: Row) -> set[str]:
    return {call.function for call in row.run.calls} if row.run else set()


def _current(searches: Sequence[Search], row: Row) -> list[Search]:
    return [search for search in searches if row.run and search.edition == row.run.edition]


def _run_beside(searched: Row, runs: Sequence[Row]) -> Row | None:
    """The run of the same model. Of several, the one whose folder is called the same but for `-steering`."""
    same = [run for run in runs if _model_of(run) == _model_of(searched)]
    folder = Path(searched.block.location.removesuffix("-steering")).resolve()
    return max(same, key=lambda run: Path(run.block.location).resolve() == folder, default=None)


def _model_of(row: Row) -> object:
    return row.run and (row.run.observer.model, row.run.observer.revision)


def _candidate_names(block: Block) -> list[str | None]:
    """What a search would have called this condition: its perturbation, or else its prompt, or its intervention."""
    return [block.perturbation or block.prompt, *block.qualifiers]
