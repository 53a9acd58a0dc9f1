"""A benchmark's folder, which holds a run folder for each set."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from vlmbias.interventions import NOT_HELD_OUT
from vlmbias.runs.folder import RunFolder
from vlmbias.stimuli.benchmark_sets import benchmark_set
from vlmbias.storage.files import content_key
from vlmbias.trials import BOOKKEEPING, Block

AcrossSets = dict[str, Block]
"""One observer's trials under one condition, by the names of the sets."""


def runs_in(folder: Path) -> list[tuple[str, RunFolder]]:
    """The run folders there that are named like a set of the benchmark, each with that set's name."""
    inside = sorted(folder.iterdir()) if folder.is_dir() else []
    named = ((benchmark_set(path.absolute().name), RunFolder(path)) for path in (folder, *inside))
    return [(own.name, run) for own, run in named if own and run.exists]


def is_benchmark_run(folder: Path) -> bool:
    """Whether `benchmark` has written into it. A folder of other runs may have the same names within it."""
    calls = (call for _, run in runs_in(folder) if run.path != folder for call in run.record.calls)
    return any(call.function == "benchmark" for call in calls)


def read_benchmark(folder: Path) -> list[AcrossSets]:
    return across_sets(((name, block) for name, run in runs_in(folder) for block in run.blocks()), folder)


def across_sets(blocks: Iterable[tuple[str, Block]], folder: Path) -> list[AcrossSets]:
    """Gather the blocks, each with its set's name, by model and condition. All of one row get the same names."""
    rows: dict[str, AcrossSets] = {}
    for name, block in blocks:
        row = rows.setdefault(_identity(block), {})
        if name not in row or len(block.trials) > len(row[name].trials):
            row[name] = block
    return [_named_alike(row, folder) for row in rows.values()]


def _identity(block: Block) -> str:
    """All that decides its answers, but for what follows from the set: the images' size and the found lead-in."""
    assert block.origin is not None
    run, condition = block.origin.run, block.origin.condition.model_dump(exclude={*BOOKKEEPING, "image_size"})
    if condition["settings"].get("answer_prefix") == run.answer_prefix:
        condition["settings"].pop("answer_prefix", None)
    return content_key(run.observer.model_dump(), condition)


def _named_alike(row: Mapping[str, Block], folder: Path) -> AcrossSets:
    first = next(iter(row.values()))
    parts = [part for part in first.condition.split("+") if part != NOT_HELD_OUT and not part.startswith("size=")]
    names = {"location": str(folder), "model": first.model, "condition": "+".join(parts)}
    return {name: replace(block, **names, values=first.values) for name, block in row.items()}  # type: ignore[arg-type]
