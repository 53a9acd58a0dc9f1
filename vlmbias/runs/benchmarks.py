"""A benchmark's folder, which holds a run folder for each set."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from vlmbias.interventions import NOT_HELD_OUT
from vlmbias.records import WHOLE_IMAGE
from vlmbias.runs.folder import RunFolder
from vlmbias.stimuli.benchmark_sets import benchmark_set
from vlmbias.storage.downloads import folders_near
from vlmbias.storage.files import content_key
from vlmbias.trials import BOOKKEEPING, Block

CROPPED = "cropped"
MARK = "--"
"""Comes before each of a row's `marks`."""

AcrossSets = dict[str, Block]
"""One observer's trials under one condition, by the names of the sets."""


def runs_in(folder: Path) -> list[tuple[str, RunFolder]]:
    """The run folders there that are named like a set of the benchmark, each with that set's name."""
    inside = sorted(folder.iterdir()) if os.path.isdir(folder) else []  # noqa: PTH112 - Path.is_dir raises on a long name
    named = ((benchmark_set(path.absolute().name), RunFolder(path)) for path in (folder, *inside))
    return [(own.name, run) for own, run in named if own and run.exists]


def is_benchmark_run(folder: Path) -> bool:
    """Whether `benchmark` has written into it. A folder of other runs may have the same names within it."""
    calls = (call for _, run in runs_in(folder) if run.path != folder for call in run.record.calls)
    return any(call.function == "benchmark" for call in calls)


def benchmarks_in(place: Path) -> list[Path]:
    """The folder itself if it has runs named like sets, and any below it that `benchmark` wrote."""
    below = filter(is_benchmark_run, folders_near(place, 2)[1:] if place.is_dir() else ())
    return [*([place] if runs_in(place) else []), *below]


def read_benchmark(folder: Path) -> list[AcrossSets]:
    return across_sets(((name, block) for name, run in runs_in(folder) for block in run.blocks()), folder)


def across_sets(blocks: Iterable[tuple[str, Block]], folder: Path) -> list[AcrossSets]:
    """Gather the blocks, each with its set's name, by model and condition. All of one row get the same names."""
    rows: dict[str, dict[int | None, AcrossSets]] = defaultdict(lambda: defaultdict(dict))
    for name, block in blocks:
        row = rows[_identity(block)][block.image_size]
        if name not in row or len(block.trials) > len(row[name].trials):
            row[name] = block
    return [_named_alike(row, folder) for by_size in rows.values() for row in _at_each_size(by_size)]


def may_be_cropped(block: Block) -> bool:
    """Whether a classifier had its usual centre crop. A user's own observer prepares its images itself."""
    if not block.measured:
        return _is_marked(block, CROPPED)
    observer = block.measured.run.observer
    is_ours = block.readout_kind.needs == "classify" and observer.backend != "custom"
    return is_ours and WHOLE_IMAGE not in observer.preprocessing


def has_learned_sources(block: Block) -> bool:
    return block.origin.condition.has_learned_sources if block.origin else _is_marked(block, NOT_HELD_OUT)


def marks(row: AcrossSets) -> list[str]:
    """The words that end an export's name for the model, since the toolbox's logs have no other place for them."""
    signs = {NOT_HELD_OUT: has_learned_sources, CROPPED: may_be_cropped}
    return [word for word, holds in signs.items() if any(map(holds, row.values()))]


def _is_marked(block: Block, word: str) -> bool:
    return word in (block.model or "").split(MARK)[1:]


def _at_each_size(by_size: Mapping[int | None, AcrossSets]) -> Iterator[AcrossSets]:
    """A filter has a set's images resized only if they need it, so its row shares the other sets with the plain one."""
    as_stored, resized = by_size.get(None, {}), [row for size, row in by_size.items() if size]
    if not resized or any(as_stored.keys() & row.keys() for row in resized):
        yield as_stored
    for row in resized:
        yield row | {name: block for name, block in as_stored.items() if name not in row}


def _identity(block: Block) -> str:
    """All that decides its answers, but for what follows from the set: the images' size and the found lead-in."""
    assert block.origin is not None
    run, condition = block.origin.run, block.origin.condition.model_dump(exclude={*BOOKKEEPING, "image_size"})
    if condition["settings"].get("answer_prefix") == run.answer_prefix:
        condition["settings"].pop("answer_prefix", None)
    return content_key(run.observer.model_dump(), condition)


def _named_alike(row: Mapping[str, Block], folder: Path) -> AcrossSets:
    first = next(iter(row.values()))
    parts = [part for part in first.condition.split("+") if part != NOT_HELD_OUT]
    names = {"location": str(folder), "model": first.model, "condition": "+".join(parts)}
    return {name: replace(block, **names, values=first.values) for name, block in row.items()}  # type: ignore[arg-type]
