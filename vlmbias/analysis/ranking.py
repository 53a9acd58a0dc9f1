"""Ranking prompts by how far they move the bias from a baseline."""

from collections import defaultdict
from collections.abc import Sequence

from vlmbias.analysis.hits import stimulus_hits
from vlmbias.analysis.paired import paired_shift, resamples_for, with_holm
from vlmbias.analysis.result import Caveat, Result, Shift
from vlmbias.errors import unknown
from vlmbias.trials import Block

_NO_BASELINE = Caveat(
    "no_baseline",
    "The baseline has no trials on these stimuli with this readout and perturbation. Measure it there too.",
)
_FEWER_SHARED = Caveat(
    "different_stimuli",
    "The baseline saw other stimuli, so the shift is over those in common. Measure both with one --limit.",
)


def ranked(results: Sequence[Result], blocks: Sequence[Block], baseline: str) -> list[Result]:
    """The results, each with its shift from the baseline, the largest gain in the first cue's bias first.

    `blocks[i]` holds the trials of `results[i]`. Rows are ranked among those with the same location, readout,
    perturbation and group. Holm's correction is over every shift in the table.
    """
    # A condition's name stands for its prompt, so that each perturbation finds its own baseline.
    prompts = {baseline} | {r.prompt for r in results if r.condition == baseline and r.prompt is not None}
    peers = defaultdict(list)
    for i, r in enumerate(results):
        peers[r.location, r.readout, r.perturbation, r.group].append(i)
    alike = [block.key_without("prompt", "wording", "intervention", "shots") for block in blocks]
    starts = {}
    for members in peers.values():
        found = [i for i in members if results[i].condition == baseline or results[i].prompt in prompts]
        found.sort(key=lambda i: (results[i].condition != baseline, blocks[i].additions))
        for i in members:
            # One with a system prompt or examples stands for the baseline only beside a row that has the same.
            own = blocks[i].added_turns
            fitting = [k for k in found if results[k].condition == baseline or blocks[k].added_turns in ([], own)]
            if fitting:
                # Of several, take the one that differs in nothing but the prompt, the examples and the intervention.
                starts[i] = next((k for k in fitting if alike[k] == alike[i]), fitting[0])
    if not starts:
        raise unknown("baseline", baseline, dict.fromkeys(n for r in results for n in (r.prompt, r.condition) if n))

    ids = [set(stimulus_hits(block).index) for block in blocks]
    tested = [i for i, start in starts.items() if i != start and ids[i] & ids[start]]
    resamples = resamples_for(len(tested))

    def shift_of(i: int) -> Shift:
        shift = paired_shift(blocks[starts[i]], blocks[i], resamples=resamples)
        return shift.without_bias() if None in (results[k].bias[shift.cue] for k in (starts[i], i)) else shift

    shifts = dict(zip(tested, with_holm([shift_of(i) for i in tested]), strict=True))

    def with_shift(i: int) -> Result:
        if i not in shifts and starts.get(i) != i:
            return results[i].model_copy(update={"warnings": [*results[i].warnings, _NO_BASELINE]})
        warnings = [*results[i].warnings, *([_FEWER_SHARED] if ids[i] != ids[starts[i]] else [])]
        update = {"baseline": results[starts[i]].condition, "shift": shifts.get(i), "warnings": warnings}
        return results[i].model_copy(update=update)

    return [row for members in peers.values() for row in in_rank_order(list(map(with_shift, members)))]


def in_rank_order(results: Sequence[Result]) -> list[Result]:
    """The largest gain over the baseline first, each with its `rank`. One that has no gain to show comes last."""

    def gain(result: Result) -> float | None:
        if result.shift is None:
            return None if result.baseline is None else 0.0
        return result.shift.bias[result.shift.cue] if len(result.cues) > 1 else result.shift.accuracy

    ordered = sorted(results, key=lambda result: (gain(result) is None, -(gain(result) or 0)))
    return [each.model_copy(update={"rank": None if gain(each) is None else n}) for n, each in enumerate(ordered, 1)]
