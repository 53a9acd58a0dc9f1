"""Whether a winner's gain holds on the held-out half."""

import numpy as np
from scipy.special import stdtr

from vlmbias.analysis import shift_between
from vlmbias.steering.answers import Answers
from vlmbias.steering.goal import Goal, View
from vlmbias.steering.record import Verdict

SIGNIFICANCE = 0.05
FEWEST_SOURCES = 6
"""Fewer all lean one way by chance more often than that."""


def judge(goal: Goal, neutral: Answers, winner: Answers, sources: np.ndarray) -> tuple[Verdict, float]:
    """The verdict and its p-value. `sources` numbers each stimulus's source images, as stimuli x cues.

    The claim is that the cue's hits and its bias both rose, under every view of the goal. It fails if any part does,
    so the largest p-value is valid for the whole with no correction. Each is two-sided, and 1 in the wrong direction.
    """
    views = goal.views(neutral, winner)
    p_value = max(_p_value(view, goal.cue, sources) for view in views)
    if p_value >= SIGNIFICANCE:
        return "not_found", p_value
    before, after = views[0]
    return ("steered" if goal.allows((after.sum() - before.sum()) / len(after)) else "too_costly"), p_value


def clustered_p_value(changes: np.ndarray, sources: np.ndarray) -> float:
    """A t-test that the changes' mean is above 0, where stimuli that share any source may vary together.

    The variance is the multi-way cluster-robust one (Cameron, Gelbach and Miller 2011), except that no cue's sources
    may lower it. The degrees of freedom are those of the cue with the fewest sources.
    """
    total, residuals = changes.sum(), changes - changes.mean()
    counts = [len(np.unique(codes)) for codes in sources.T]
    if total <= 1e-9 or min(counts) < 2:
        return 1.0
    alone = (residuals**2).sum() * len(changes) / (len(changes) - 1)
    clustered = [
        (np.bincount(codes, residuals) ** 2).sum() * count / (count - 1)
        for codes, count in zip(sources.T, counts, strict=True)
    ]
    variance = alone + sum(max(each - alone, 0.0) for each in clustered)
    p_value = 2 * stdtr(min(counts) - 1, -total / np.sqrt(max(variance, 1e-12)))
    # However alike they are, so many sources can all lean one way by chance.
    return float(max(p_value, 0.5 ** (min(counts) - 1)))


def _p_value(view: View, cue: int, sources: np.ndarray) -> float:
    before, after = view
    p_values = [clustered_p_value(after[:, cue] - before[:, cue], sources)]
    has_bias = before.shape[1] > 1 and before.any() and after.any()
    if has_bias:
        change = after[:, cue].sum() / after.sum() - before[:, cue].sum() / before.sum()
        pulls = _pulls(after, cue) - _pulls(before, cue)
        p_values.append(clustered_p_value(pulls + change / len(pulls), sources))
    elif before.shape[1] > 1:
        return 1.0
    if max(p_values) == 1:
        return 1.0
    # The t-test is too bold when only a few answers change, and the permutation test is exact there.
    names = [str(place) for place in range(before.shape[1])]
    shift = shift_between(before, after, names, cue=names[cue])
    return max(*p_values, shift.hits_p_value, shift.p_value or 1.0)


def _pulls(hits: np.ndarray, cue: int) -> np.ndarray:
    """Each stimulus's pull on the bias, to first order. They add up to 0."""
    return np.asarray((hits[:, cue] - hits.sum(axis=1) * hits[:, cue].sum() / hits.sum()) / hits.sum())
