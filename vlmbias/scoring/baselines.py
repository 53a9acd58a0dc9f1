"""Testing results against those of another run, such as the checkpoint that a training began from."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from vlmbias.analysis import Caveat, Result, paired_shift
from vlmbias.analysis.groups import groups
from vlmbias.analysis.guessing import has_bias
from vlmbias.analysis.paired import resamples_for, with_holm
from vlmbias.analysis.ranking import in_rank_order
from vlmbias.errors import InputError
from vlmbias.formats import listed
from vlmbias.runs.locations import names_a_run, read_location
from vlmbias.scoring.matching import Match, match
from vlmbias.scoring.names import row_names
from vlmbias.trials import Block


class Measured(Protocol):
    @property
    def blocks(self) -> tuple[Block, ...]: ...


Baseline = str | Path | Measured
"""A prompt's or a condition's name, a run folder, `RUN#condition`, or what `measure` returned."""


def baseline_run(baseline: Baseline | None) -> Sequence[Block]:
    """Its trials. There are none if it names a prompt."""
    if baseline is None or (isinstance(baseline, str) and not names_a_run(baseline) and not _is_a_path(baseline)):
        return ()
    return read_location(baseline) if isinstance(baseline, str | Path) else baseline.blocks


def against_run(
    results: Sequence[Result], blocks: Sequence[Block], run: Sequence[Block], by: str | None, names: Sequence[str] = ()
) -> list[Result]:
    """The results, each with its shift from the run, the largest gain first. `by` split `blocks` into them.

    A row is set against the run's condition of its own name, or against its only one. `names` are what to call those.
    """
    names = names or row_names([*run, *(block for block in blocks if not any(is_same(block, each) for each in run))])
    rows, pairs, refusals = list(results), dict[int, Match](), list[str]()
    parts = [(block, name) for block in blocks for name, _ in groups(block, by)]
    for place, (block, group) in enumerate(parts):
        try:
            start = _counterpart(block, run)
            update: dict[str, object] = {"baseline": names[run.index(start)]}
            if not is_same(block, start):
                shared = match(start, block)
                part = dict(groups(shared.second, by)).get(group)
                if part is None or not rows[place].n:
                    raise InputError(f"{start.title} has no conflict stimulus of this row.")
                pairs[place] = Match(shared.first.only(part.trials["id"]), part, shared.warnings)
                update["warnings"] = [*rows[place].warnings, *shared.warnings]
        except InputError as error:
            refusals.append(str(error))
            update = {"warnings": [*rows[place].warnings, Caveat("no_baseline", str(error))]}
        rows[place] = rows[place].model_copy(update=update)
    if refusals and not pairs:
        raise InputError(refusals[0])
    shifts = []
    for place, pair in pairs.items():
        cues = rows[place].cues
        shift = paired_shift(
            pair.first.with_cues(cues), pair.second.with_cues(cues), resamples=resamples_for(len(pairs))
        )
        has_both = rows[place].bias[shift.cue] is not None and has_bias(_counterpart(parts[place][0], run))
        shifts.append(shift if has_both else shift.without_bias())
    for place, shift in zip(pairs, with_holm(shifts), strict=True):
        rows[place] = rows[place].model_copy(update={"shift": shift})
    peers: dict[object, list[Result]] = {}
    for row in rows:
        peers.setdefault((row.baseline, row.group), []).append(row)
    return [row for own in peers.values() for row in in_rank_order(own)]


def _is_a_path(baseline: str) -> bool:
    """A mistyped folder must not be asked as a prompt."""
    return "/" in baseline and len(baseline.split()) == 1


def is_same(block: Block, other: Block) -> bool:
    one, another = (each.origin.folder if each.origin else Path(each.location) for each in (block, other))
    is_same_model = bool(block.origin) or block.model == other.model  # a folder of logs holds several
    return is_same_model and block.condition == other.condition and one.resolve() == another.resolve()


def _counterpart(block: Block, run: Sequence[Block]) -> Block:
    if len(run) == 1:
        return run[0]
    if alike := [each for each in run if each.plain_condition == block.plain_condition]:
        return max(alike, key=lambda each: (each.readout == block.readout, each.option_order == block.option_order))
    raise InputError(
        f"The baseline {run[0].location} has no condition {block.condition}, but only "
        f"{listed([each.condition for each in run])}. Measure it there too, or pick one as RUN#condition."
    )
