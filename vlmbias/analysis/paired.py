"""Whether two conditions differ on the same stimuli."""

from collections.abc import Sequence

import numpy as np

from vlmbias.analysis.hits import biases, source_codes, stimulus_hits
from vlmbias.analysis.intervals import (
    RESAMPLES,
    batches,
    envelope,
    patterns,
    ratio,
    shares,
    source_bootstrap,
    spread,
    stimulus_bootstrap,
)
from vlmbias.analysis.result import Intervals, Shift
from vlmbias.errors import InputError, unknown
from vlmbias.trials import Block


def paired_shift(
    first: Block,
    second: Block,
    *,
    cue: str | None = None,
    sources: bool = False,
    resamples: int = RESAMPLES,
    seed: int = 0,
) -> Shift:
    """Second minus first, on the conflict stimuli whose ids they share.

    `cue` is the one tested, by default the first. `sources` adds `source_interval`, which takes far longer.
    """
    before, after = stimulus_hits(first), stimulus_hits(second)
    ids = before.index.intersection(after.index)
    if set(first.cues) != set(second.cues) or ids.empty:
        raise InputError(
            f"{first.source} ({first.condition}) and {second.source} ({second.condition}) share no conflict stimulus."
        )
    codes = source_codes(first, ids) if sources else None
    if sources and codes is None:
        codes = source_codes(second, ids)
    pair = before.loc[ids].to_numpy(), after.loc[ids, list(first.cues)].to_numpy()
    return shift_between(*pair, first.cues, cue=cue, sources=codes, resamples=resamples, seed=seed)


def shift_between(
    first: np.ndarray,
    second: np.ndarray,
    cues: Sequence[str],
    *,
    cue: str | None = None,
    sources: np.ndarray | None = None,
    resamples: int = RESAMPLES,
    seed: int = 0,
) -> Shift:
    """`paired_shift` for two arrays of hits, stimuli x cues, whose rows are the same stimuli."""
    cue = cues[0] if cue is None else cue
    if cue not in cues:
        raise unknown("cue", cue, cues)
    width, rows = len(cues), np.hstack([first, second]).astype(float)
    before, after = biases(first, cues), biases(second, cues)
    draws = stimulus_bootstrap(rows, resamples=resamples, seed=seed)
    gains = draws[:, width:] - draws[:, :width]
    interval, source_interval = _bias_intervals(draws, cues), None
    if sources is not None and width > 1:
        wider = _bias_intervals(source_bootstrap(rows, sources, seed=seed), cues)
        source_interval = {name: envelope(wider[name], interval[name]) for name in cues}
    p_bias, p_hits, p_accuracy = _permutation_test(rows[:, :width], rows[:, width:], cues.index(cue), resamples, seed)
    change = (rows[:, width:] - rows[:, :width]).mean(axis=0)
    return Shift(
        n=len(rows),
        cue=cue,
        bias={name: None if (a := before[name]) is None or (b := after[name]) is None else b - a for name in cues},
        interval=interval,
        source_interval=source_interval,
        hits=dict(zip(cues, change.tolist(), strict=True)),
        hits_interval={name: spread(gains[:, i]) for i, name in enumerate(cues)},
        accuracy=float((second.sum() - first.sum()) / len(rows)),
        accuracy_interval=spread(gains.sum(axis=1)),
        p_value=p_accuracy if width == 1 else None if None in (before[cue], after[cue]) else p_bias,
        hits_p_value=p_hits,
        accuracy_p_value=p_accuracy,
    )


def holm(p_values: Sequence[float | None]) -> list[float | None]:
    """Holm's step-down correction. An undefined p-value is no member of the family."""
    ranked = sorted((p, place) for place, p in enumerate(p_values) if p is not None)
    corrected: list[float | None] = [None] * len(p_values)
    highest = 0.0
    for rank, (p, place) in enumerate(ranked):
        highest = max(highest, min(1.0, p * (len(ranked) - rank)))
        corrected[place] = highest
    return corrected


def with_holm(shifts: Sequence[Shift]) -> list[Shift]:
    """The shifts as one family, with their corrected p-values filled in."""
    on_bias, on_accuracy = holm([s.p_value for s in shifts]), holm([s.accuracy_p_value for s in shifts])
    return [
        shift.model_copy(update={"p_holm": p, "accuracy_p_holm": q})
        for shift, p, q in zip(shifts, on_bias, on_accuracy, strict=True)
    ]


def resamples_for(tests: int) -> int:
    """Enough permutations that the smallest p-value stays under 0.01 after correction for this many tests."""
    return max(RESAMPLES, 100 * tests)


def _bias_intervals(draws: np.ndarray, cues: Sequence[str]) -> Intervals:
    if len(cues) < 2:
        return dict.fromkeys(cues)
    change = shares(draws[:, len(cues) :]) - shares(draws[:, : len(cues)])
    return {cue: spread(change[:, i]) for i, cue in enumerate(cues)}


def _permutation_test(first: np.ndarray, second: np.ndarray, cue: int, resamples: int, seed: int) -> list[float]:
    """P-values for bias, hits and accuracy, from swapping the two conditions within stimuli at random."""
    rows = np.column_stack([first[:, cue], first.sum(axis=1), second[:, cue], second.sum(axis=1)])
    distinct, counts = patterns(rows)
    kept = _moments(distinct)
    by_swap, total = _moments(distinct[:, [2, 3, 0, 1]]) - kept, counts @ kept
    moving = by_swap.any(axis=1)
    observed = _statistics(total[None]) * (1 - 1e-9) - 1e-9  # a tie must survive rounding
    rng, extreme = np.random.default_rng(seed), np.zeros(3)
    for size in batches(resamples, max(moving.sum(), len(total))):
        swaps = rng.binomial(counts[moving], 0.5, (size, moving.sum()))
        # An undefined statistic counts as extreme, which errs on the safe side.
        extreme += (~(_statistics(total + swaps @ by_swap[moving]) < observed)).sum(axis=0)
    return list(((extreme + 1) / (resamples + 1)).tolist())


def _moments(rows: np.ndarray) -> np.ndarray:
    """Each row followed by its outer product: their sums are all that the statistics need."""
    return np.hstack([rows, (rows[:, :, None] * rows[:, None, :]).reshape(len(rows), -1)])


def _statistics(sums: np.ndarray) -> np.ndarray:
    """The size of the change in bias, hits and accuracy.

    The change in bias is divided by its standard error (the delta method). Without that, the test rejects too often
    when two observers have the same bias and very different accuracy.
    """
    own_1, all_1, own_2, all_2 = sums[:, :4].T
    per_1, per_2 = ratio(np.ones(len(sums)), all_1), ratio(np.ones(len(sums)), all_2)
    bias_1, bias_2 = own_1 * per_1, own_2 * per_2
    slope = np.column_stack([-per_1, bias_1 * per_1, per_2, -bias_2 * per_2])
    variance = ((sums[:, 4:].reshape(-1, 4, 4) @ slope[:, :, None])[:, :, 0] * slope).sum(axis=1)
    studentised = (bias_2 - bias_1) / np.sqrt(np.maximum(variance, 1e-12))
    return np.abs(np.column_stack([studentised, own_2 - own_1, all_2 - all_1]))
