"""95 % intervals: Wilson's, a bootstrap over stimuli, and a bootstrap over source images."""

from statistics import NormalDist
from typing import Literal

import numpy as np

from vlmbias.analysis.result import Interval

LEVEL = 0.95
TAIL = (1 - LEVEL) / 2
RESAMPLES = 9999
SOURCE_RESAMPLES = 2000
_CELLS = 2_000_000  # resampled weights held at once


def z_for(level: float) -> float:
    """How many standard errors an interval at this level reaches to each side."""
    return NormalDist().inv_cdf((1 + level) / 2)


def wilson(successes: float, total: float, level: float = LEVEL) -> Interval | None:
    """Wilson's score interval for a share."""
    if total <= 0:
        return None
    z = z_for(level)
    share, pull = min(successes / total, 1.0), z**2 / total
    centre = (share + pull / 2) / (1 + pull)
    half = z * (share * (1 - share) / total + pull / total / 4) ** 0.5 / (1 + pull)
    return (0.0 if share == 0 else float(centre - half), 1.0 if share == 1 else float(centre + half))


def patterns(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct rows and their counts.

    Stimuli fall into a handful of patterns, so drawing counts is much quicker than drawing stimuli, and the
    outcome doesn't depend on their order.
    """
    ordered = rows[np.lexsort(rows.T)]
    starts = np.flatnonzero(np.r_[True, (ordered[1:] != ordered[:-1]).any(axis=1)])
    return ordered[starts], np.diff(np.r_[starts, len(rows)])


def batches(resamples: int, width: int) -> list[int]:
    """Batch sizes that add up to `resamples` and keep memory bounded."""
    step = max(1, _CELLS // max(width, 1))
    return [min(step, resamples - start) for start in range(0, resamples, step)]


def stimulus_bootstrap(rows: np.ndarray, *, resamples: int = RESAMPLES, seed: int = 0) -> np.ndarray:
    """Column means of the rows drawn with replacement, resamples x columns."""
    distinct, counts = patterns(rows)
    rng, n = np.random.default_rng(seed), len(rows)
    sums = [rng.multinomial(n, counts / n, size) @ distinct for size in batches(resamples, len(counts))]
    return np.concatenate(sums) / n


def source_bootstrap(rows: np.ndarray, sources: np.ndarray) -> np.ndarray:
    """Column sums when each cue's sources are redrawn and a row weighs the product of its sources' counts."""
    rng, sums = np.random.default_rng(0), []
    for size in batches(SOURCE_RESAMPLES, len(rows)):
        weights = np.ones((size, len(rows)))
        for codes in sources.T:
            count = codes.max() + 1
            weights *= rng.multinomial(count, np.full(count, 1 / count), size)[:, codes]
        sums.append(weights @ rows)
    return np.concatenate(sums)


def ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """part / whole, with NaN where the whole is nothing."""
    return part / np.where(whole > 1e-12, whole, np.nan)


def shares(sums: np.ndarray) -> np.ndarray:
    """Each column's share of its row."""
    return ratio(sums, sums.sum(axis=-1, keepdims=True))


def percentiles(
    draws: np.ndarray, tail: float = TAIL, method: Literal["linear", "inverted_cdf"] = "linear"
) -> Interval | None:
    """The span of the draws that are defined, without this share of them at each end."""
    defined = draws[np.isfinite(draws)]
    if not len(defined):
        return None
    low, high = np.quantile(defined, [tail, 1 - tail], method=method)
    return float(low), float(high)


def unless_point(interval: Interval | None) -> Interval | None:
    """None for an interval of no width. Draws that are all alike give one, but no sample gives certainty."""
    return None if interval is None or interval[1] - interval[0] < 1e-9 else interval


def envelope(first: Interval | None, second: Interval | None) -> Interval | None:
    """The smallest interval that holds both."""
    if first is None or second is None:
        return None
    return min(first[0], second[0]), max(first[1], second[1])
