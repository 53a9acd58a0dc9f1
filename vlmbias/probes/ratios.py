"""The uncertainty of an accuracy relative to another on the same stimuli, and of a change in such a ratio."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from vlmbias.analysis.result import Interval
from vlmbias.analysis.shares import Share


@dataclass(frozen=True, eq=False)
class Ratio:
    """One share over another, which is above 0. Unlike a share, it may pass 1."""

    top: Share
    bottom: Share

    @cached_property
    def value(self) -> float:
        return self.top.value / self.bottom.value

    @cached_property
    def pulls(self) -> np.ndarray:
        """How far each stimulus moves the ratio, to first order."""
        return np.asarray((self.top.pulls - self.value * self.bottom.pulls) / self.bottom.value)

    def interval(self) -> Interval:
        """From the two shares' own intervals, by the method of variance estimates recovery (MOVER)."""
        top, bottom = self.top.value, self.bottom.value
        (top_low, top_high), (bottom_low, bottom_high) = self.top.interval(), self.bottom.interval()
        correlation = _correlation(self.top.pulls, self.bottom.pulls, _step(self.top) * _step(self.bottom))

        # A limit r solves (top - r * bottom)² = above² + (r * below)² - 2 * correlation * above * r * below.
        def terms(above: float, below: float) -> tuple[float, float, float]:
            square, constant = bottom**2 - below**2, top**2 - above**2
            middle = top * bottom - correlation * above * below
            return square, constant, middle + max(middle**2 - square * constant, 0.0) ** 0.5

        _, constant, root = terms(top - top_low, bottom_high - bottom)
        low = constant / root if top_low else 0.0
        square, _, root = terms(top_high - top, bottom - bottom_low)
        return max(low, 0.0), root / square


def change_interval(first: Ratio, second: Ratio) -> Interval:
    """For second minus first, from their own intervals in the same way."""
    (low_1, high_1), (low_2, high_2) = first.interval(), second.interval()
    doubt = _step(first.bottom) / first.bottom.value * _step(second.bottom) / second.bottom.value
    correlation = _correlation(first.pulls, second.pulls, doubt)

    def reach(one: float, other: float) -> float:
        return float(max(one**2 + other**2 - 2 * correlation * one * other, 0.0) ** 0.5)

    down, up = reach(second.value - low_2, high_1 - first.value), reach(high_2 - second.value, first.value - low_1)
    return second.value - first.value - down, second.value - first.value + up


def _step(share: Share) -> float:
    """How far one answer moves the share."""
    return float(share.whole @ share.whole / share.whole.sum() ** 2)


def _correlation(first: np.ndarray, second: np.ndarray, doubt: float) -> float:
    """`doubt` comes off a positive covariance: that few stimuli told the two apart is no proof that none would."""
    scale, covariance = float((first @ first) * (second @ second)) ** 0.5, float(first @ second)
    return max(covariance - doubt, min(covariance, 0.0)) / scale if scale > 1e-15 else 0.0
