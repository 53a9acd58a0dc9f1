"""From the inputs that a user names to chapters."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from vlmbias.analysis.hits import stimulus_hits
from vlmbias.errors import InputError
from vlmbias.probes import ProbeResults, probe_results
from vlmbias.probes.finding import probe_steps
from vlmbias.public_names import public_names
from vlmbias.report.grouping import group_by_stimuli, join
from vlmbias.report.layout import Layout
from vlmbias.report.naming import name_models, name_rows, put_in_order
from vlmbias.report.rows import Chapter, Row
from vlmbias.report.searches import add_searches, searched_rows
from vlmbias.runs.locations import read_location
from vlmbias.runs.logs.humans import GROUPS, human_download
from vlmbias.runs.logs.psychophysics import HUMAN
from vlmbias.scoring import Results, load_inputs, published
from vlmbias.scoring.inputs import NO_INPUT, each_input, names_whole_run
from vlmbias.scoring.known_sets import known_set
from vlmbias.steering import Search, Steering, read_searches
from vlmbias.stimuli.cards import STANDARD
from vlmbias.trials import COLUMN, LEVEL, LEVEL_COLUMN, Block, plain_name


def named_inputs(inputs: Any, names: Sequence[str]) -> list[tuple[Any, str]]:
    """Each input with the name that replaces its model's own, or a blank if the user gave none."""
    specs = list(each_input(inputs))
    if not specs:
        raise InputError(NO_INPUT)
    if names and (len(names) != len(specs) or not all(name.strip() for name in names)):
        raise InputError(f"--name needs one name for each source, in their order: {len(specs)}, none of them blank.")
    return list(zip(specs, names or [""] * len(specs), strict=True))


def gather(
    inputs: Sequence[tuple[Any, str]], layout: Layout, *, reparse: bool, calibrate: bool, reference: bool
) -> tuple[list[Chapter], set[str]]:
    """A chapter for each stimulus set of the `named_inputs`, and the names that the layout may use."""
    rows: dict[object, Row] = {}
    searches: dict[str, tuple[Search, ...]] = {}
    for spec, name in inputs:
        spec = spec.folder if isinstance(spec, Steering) else spec
        own = _rows(spec, reparse, calibrate)
        # Whoever names a candidate as RUN#condition wants its row, so only a whole folder shows its searches instead.
        if names_whole_run(spec, own[0].block):
            searches[own[0].block.location] = read_searches(own[0].block.location)
            own = searched_rows(own, searches[own[0].block.location])
        for row in own:
            rows.setdefault(_identity(spec, row), row)
            row.block, row.name = replace(row.block, model=name or row.block.model), name
    known = name_models(list(rows.values()), layout)
    chapters = group_by_stimuli(list(rows.values()))
    shown = public_names(row.block.location for row in rows.values())
    for chapter in chapters:
        add_searches(chapter, searches, shown)
        _set_probes_apart(chapter)
        _hide_paths(chapter, shown)
        if reference:
            known |= name_models(_add_cached_people(chapter), layout)
        known |= name_rows(chapter.rows, layout) | _other_names(chapter, layout)
        put_in_order(chapter.rows, layout)
    return chapters, known


def _rows(spec: Any, reparse: bool, calibrate: bool) -> list[Row]:
    if isinstance(spec, str) and spec in GROUPS and not human_download(spec).path.is_dir():
        raise InputError(
            f"A report downloads nothing, and {spec} is not in the cache. Run `vlmbias score {spec}` once to fetch it, "
            "or give a folder of the people's logs."
        )
    # Their blocks don't say whether they were calibrated. Calibrating twice changes nothing.
    was_calibrated = isinstance(spec, Results | ProbeResults) and any(result.calibrated for result in spec)
    blocks = load_inputs(spec.blocks if isinstance(spec, ProbeResults) else spec, reparse=reparse)
    rows = [Row(block, calibrate or was_calibrated) for block in blocks]
    is_reparsed_log = reparse and isinstance(spec, str | Path) and not blocks[0].origin
    for row, as_stored in zip(rows, read_location(spec, reparse=True) if is_reparsed_log else blocks, strict=True):
        _recognise(row, as_stored)
    return rows


def _recognise(row: Row, log: Block) -> None:
    """A published log has its model's name only in code, but its hits tell which it is."""
    if log.origin or log.prompt or log.is_people or known_set(log) != (reference := published()).stimuli:
        return
    if (place := reference.place_of(log.readout, stimulus_hits(log).sum().to_dict())) is not None:
        row.published, row.block = place, replace(row.block, model=reference.name_at(place))


def _identity(spec: Any, row: Row) -> object:
    """The same for trials that are named twice, as by two shell patterns that overlap."""
    block = row.block
    if row.published is not None:
        return row.published, row.calibrate
    if isinstance(spec, str | Path):
        return Path(block.location).resolve(), block.model, block.condition, row.search and row.search.halves.held_out
    return id(row)


def _other_names(chapter: Chapter, layout: Layout) -> set[str]:
    """What else a layout may rename: the runs' values, and the columns of `by` with their groups."""
    columns = [*layout.by, *([LEVEL_COLUMN] if LEVEL in chapter.stimuli else [])]
    names = {*columns, *(name for row in chapter.rows for name in row.block.values)}
    for name, cells in chapter.stimuli.items():
        if name.startswith(COLUMN) and plain_name(name) in map(str.casefold, columns):
            names.update(cells.dropna())
    return names


def _hide_paths(chapter: Chapter, shown: Mapping[str, str]) -> None:
    """Replace each location with its public name."""
    for row in [*chapter.rows, *chapter.probed]:
        row.block = replace(row.block, location=shown[row.block.location])
    chapter.probes = [result.model_copy(update={"source": shown[result.location]}) for result in chapter.probes]
    for location in sorted(shown, key=len, reverse=True):
        chapter.notes = [note.replace(location, shown[location]) for note in chapter.notes]


def _set_probes_apart(chapter: Chapter) -> None:
    steps = set()
    for calibrate in (False, True):
        blocks = [row.block for row in chapter.rows if row.calibrate == calibrate and not row.search]
        chapter.probes += probe_results(blocks, calibrate=calibrate)
        steps |= probe_steps(blocks)
    chapter.probed = [row for row in chapter.rows if row.block in steps]
    chapter.rows = [row for row in chapter.rows if row not in chapter.probed]


def _add_cached_people(chapter: Chapter) -> list[Row]:
    """Returns the rows that it adds."""
    group = HUMAN if chapter.known == STANDARD else f"{HUMAN}-{chapter.known}"
    if group not in GROUPS or not chapter.is_clean or any(row.is_people for row in chapter.rows):
        return []
    if not human_download(group).path.is_dir():
        chapter.notes.append(f"Humans are not shown. `vlmbias score {group}` fetches their trials for later reports.")
        return []
    people = [Row(block) for block in load_inputs(group) if block.has_cues(chapter.cues)]
    for row in people:
        join(chapter, row)
    return people
