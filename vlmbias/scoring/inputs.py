"""Loading what `score` and its like are given, and scoring it."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from vlmbias.errors import InputError
from vlmbias.runs.locations import read_location
from vlmbias.scoring.baselines import Baseline, baseline_run
from vlmbias.scoring.results import Results
from vlmbias.storage.files import user_path
from vlmbias.trials import Block

Input = str | Path | Block | Results
"""A run folder, `RUN#condition`, a CSV log, a folder of logs, a group such as `human`, or trials already loaded."""
Inputs = Input | Iterable[Input]

NO_INPUT = "Name at least one source: a run folder, RUN#condition, a CSV log, or `human`."


def load_inputs(inputs: Inputs | Iterable[Inputs], *, reparse: bool = False) -> list[Block]:
    """A block of trials for each input and condition. `reparse` derives generated answers' labels again."""
    blocks = [block for given in each_input(inputs) for block in _blocks(given, reparse)]
    if not blocks:
        raise InputError(NO_INPUT)
    if not reparse:
        return blocks
    from vlmbias.runs.reparsing import reparsed  # the parser is slow to import

    return [reparsed(block) for block in blocks]


def score(
    *sources: Inputs,
    reparse: bool = False,
    calibrate: bool = False,
    by: str | None = None,
    baseline: Baseline | None = None,
) -> Results:
    """A result for each input and condition, from stored trials. The arguments are the flags of `vlmbias score`."""
    run = load_inputs(list(blocks), reparse=reparse) if (blocks := baseline_run(baseline)) else None
    start = run or (baseline if isinstance(baseline, str) else None)
    return Results.of(load_inputs(sources, reparse=reparse), calibrate=calibrate, by=by, baseline=start)


def each_input(inputs: Any) -> Iterator[Any]:
    """The inputs one by one, from lists nested to any depth."""
    if isinstance(inputs, list | tuple | Iterator):
        for inner in inputs:
            yield from each_input(inner)
    else:
        yield inputs


def names_whole_run(given: object, block: Block) -> bool:
    """Whether the input that gave this block is its run folder, and not a choice of conditions from it."""
    return isinstance(given, str | Path) and block.origin is not None and user_path(given) == block.origin.folder


def _blocks(given: Input, reparse: bool) -> Iterable[Block]:
    if isinstance(given, Block):
        return [given]
    if isinstance(given, Results):
        return given.blocks
    if isinstance(given, str | Path):
        return read_location(given, reparse=reparse)
    raise InputError(f"A source is a path, a name, or what `measure` returned, not a {type(given).__name__}.")
