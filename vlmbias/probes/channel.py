"""From accuracy under band-limited noise to thresholds, and from those to the channel that the observer uses."""

from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Literal

import numpy as np

from vlmbias.analysis.intervals import ratio
from vlmbias.analysis.result import Interval
from vlmbias.probes.recipes import NOISE_SDS
from vlmbias.probes.results import Channel, Fit
from vlmbias.stimuli.filters import BANDS

LOWEST_FREQUENCY = 1.75
CRITERION = 0.5
STEPS = len(NOISE_SDS)

# Height, mean and standard deviation. Only the height's bounds are the protocol's. The others keep the search finite,
# and lie where a fit has stopped saying anything about the bands that were tested.
_LOWER = np.array([0, BANDS[0] - 3, 0.2])
_UPPER = np.array([STEPS, BANDS[-1] + 3, 10])
_FULL_WIDTH = 2 * np.sqrt(np.log(4))  # of a Gaussian at half its height, in standard deviations
_NEAR = 0.005
_LEAST_EXPLAINED = 0.5
LEAST_STABLE = 0.8
# Resamples fall into few patterns of thresholds. The commonest get the full search, and the rare ones the grid's best.
_SEARCHED_PATTERNS = 100
# Left out of the resampled figures at each end. They move in jumps, and the central 95 % cover the truth too seldom.
_TAIL = 0.01

Status = Literal["ok", "bound", "failed"]
Gaussian = tuple[float, float, float]
"""Height, mean and standard deviation."""


def thresholds(accuracy: np.ndarray) -> np.ndarray:
    """For rows of accuracy in the recipe's order, each band's steps down from the strongest noise to the first pass."""
    passes = accuracy[..., 1:].reshape(*accuracy.shape[:-1], len(BANDS), STEPS)[..., ::-1] > CRITERION + 1e-9
    return np.where(passes.any(axis=-1), passes.argmax(axis=-1), STEPS)


def relative(accuracy: np.ndarray) -> np.ndarray:
    return ratio(accuracy, accuracy[..., :1])


def interval_around(value: float, draws: np.ndarray) -> Interval | None:
    """The span of the central draws and the value. If they don't vary there is none: no sample gives certainty."""
    if not len(defined := draws[np.isfinite(draws)]):
        return None
    low, high = np.quantile(defined, [_TAIL, 1 - _TAIL], method="inverted_cdf").tolist()
    low, high = min(low, value), max(high, value)
    return (low, high) if high - low > 1e-9 else None


def gaussian(band: np.ndarray, height: float, mean: float | np.ndarray, sd: float | np.ndarray) -> np.ndarray:
    return height * np.exp(-((band - mean) ** 2) / (2 * sd**2))


def channel_of(height: float, mean: float, sd: float) -> Channel:
    return Channel(
        bandwidth=sd * _FULL_WIDTH, centre=LOWEST_FREQUENCY * 2**mean, peak_sensitivity=2 ** (height - STEPS)
    )


def gaussian_of(channel: Channel) -> tuple[float, float, float]:
    """The inverse of `channel_of`."""
    height, mean = STEPS + np.log2(channel.peak_sensitivity), np.log2(channel.centre / LOWEST_FREQUENCY)
    return height, mean, channel.bandwidth / _FULL_WIDTH


def fit_thresholds(levels: np.ndarray) -> Fit:
    """The least-squares Gaussian, and whether it can be believed."""
    known = levels.tolist()
    if reason := _unfittable(levels):
        return Fit(thresholds=known, status="failed", reason=reason)
    best, status, reason = _search(tuple(known))
    if status == "failed":
        return Fit(thresholds=known, status=status, reason=reason)
    channel = channel_of(*best)
    figures = channel.model_dump() if status == "ok" else {"at_bound": channel}
    return Fit(thresholds=known, status=status, reason=reason, gaussian=best, **figures)


def fit_channel(accuracy: np.ndarray, draws: np.ndarray | None, chance: float, *, normalise: bool) -> Fit:
    """The fit to one row of accuracies, with intervals from the resampled rows if there are any."""
    if not np.isfinite(accuracy).all():
        return Fit(thresholds=None, status="failed", reason="no stimulus has been shown in every condition")
    if normalise and not accuracy[0]:
        return Fit(thresholds=None, status="failed", reason="no image is recognised even without noise")
    levels = thresholds(relative(accuracy) if normalise else accuracy)
    if not _measurable(accuracy[0], chance, normalise):
        reason = "accuracy is not above 50% even without noise"
        if normalise or chance >= CRITERION:
            reason = "guessing would reach the 50% criterion"
        return Fit(thresholds=levels.tolist(), status="failed", reason=reason)
    fit = fit_thresholds(levels)
    if fit.status != "ok" or draws is None:
        return fit
    refits = refit(draws, chance, normalise=normalise)
    intervals = {name: interval_around(getattr(fit, name), values) for name, values in refits.figures.items()}
    return fit.model_copy(update={"intervals": intervals, "stable": refits.stable})


@dataclass(frozen=True)
class Refits:
    figures: dict[str, np.ndarray]
    """NaN where the fit failed. Fits on a bound are kept, since dropping them would narrow the interval."""
    stable: float


def refit(draws: np.ndarray, chance: float, *, normalise: bool) -> Refits:
    """Fit every resampled row."""
    drawn = thresholds(relative(draws) if normalise else draws)
    codes = np.ravel_multi_index(tuple(drawn.T), (STEPS + 1,) * len(BANDS))
    _, firsts, which, counts = np.unique(codes, return_index=True, return_inverse=True, return_counts=True)
    values, is_ok = np.empty((len(firsts), len(Channel.model_fields))), np.empty(len(firsts), dtype=bool)
    for rank, row in enumerate(np.argsort(-counts, kind="stable")):
        values[row], is_ok[row] = _figures(tuple(drawn[firsts[row]].tolist()), rank < _SEARCHED_PATTERNS)
    usable, which = _measurable(draws[:, 0], chance, normalise), which.ravel()
    figures = np.where(usable[:, None], values[which], np.nan)
    return Refits(dict(zip(Channel.model_fields, figures.T, strict=True)), float((is_ok[which] & usable).mean()))


def is_unstable(fit: Fit) -> bool:
    return fit.stable is not None and fit.stable < LEAST_STABLE


def is_extrapolated(fit: Fit) -> bool:
    """Whether the curve is still above half its height at an outer edge of the tested bands."""
    if fit.bandwidth is None or fit.gaussian is None:
        return False
    mean, half = fit.gaussian[1], fit.bandwidth / 2
    return mean - half < BANDS[0] - 0.5 or mean + half > BANDS[-1] + 0.5


@lru_cache(maxsize=2**15)
def _figures(pattern: tuple[int, ...], is_searched: bool) -> tuple[tuple[float, ...], bool]:
    """The channel for these thresholds, which is NaN if the fit fails, and whether the fit is `ok`."""
    levels, failed = np.array(pattern), (np.nan,) * len(Channel.model_fields)
    if _unfittable(levels):
        return failed, False
    if is_searched:
        best, status, _ = _search(pattern)
    else:
        best = _best_on_grid(levels)
        status = _judge(levels, best)[0]
    return failed if status == "failed" else tuple(channel_of(*best).model_dump().values()), status == "ok"


@lru_cache(maxsize=4096)
def _search(pattern: tuple[int, ...]) -> tuple[Gaussian, Status, str | None]:
    from scipy.optimize import least_squares

    levels = np.array(pattern)
    # From a fixed start the search can settle on the wrong peak, so it starts at the best point of a grid.
    search = least_squares(
        lambda p: gaussian(np.array(BANDS), *p) - levels, _best_on_grid(levels), bounds=(_LOWER, _UPPER), max_nfev=2000
    )
    height, mean, sd = search.x.tolist()
    status, reason = _judge(levels, (height, mean, sd))
    if status == "ok" and not search.success:
        status, reason = "failed", "the search did not converge"
    return (height, mean, sd), status, reason


def _measurable(reference: np.ndarray, chance: float, normalise: bool) -> np.ndarray:
    """Whether the criterion lies between guessing and the accuracy without noise."""
    criterion = CRITERION * reference if normalise else CRITERION
    return np.asarray((chance < criterion) & (criterion < reference))


def _unfittable(levels: np.ndarray) -> str | None:
    if not levels.any():
        return "no noise brings accuracy down to the criterion, so there is no channel to fit"
    if (levels == levels[0]).all():
        return "every band has the same threshold, so there is no peak to fit"
    return None


def _judge(levels: np.ndarray, best: Gaussian) -> tuple[Status, str | None]:
    height, mean, sd = best
    residual = ((gaussian(np.array(BANDS), *best) - levels) ** 2).sum()
    if residual > (1 - _LEAST_EXPLAINED) * ((levels - levels.mean()) ** 2).sum():
        return "failed", "the thresholds have no single peak, and a Gaussian explains under half of their variance"
    if not BANDS[0] <= mean <= BANDS[-1]:
        return "bound", "the peak lies outside the bands that were tested"
    # With so few points, a taller and narrower curve always fits as well or better, until a bound stops it.
    if np.count_nonzero(levels) < len(best) or sd < _LOWER[2] + _NEAR:
        return "bound", "the channel is too narrow for octave bands to fix its height and width"
    if height > _UPPER[0] - _NEAR:
        return "bound", "the height is at its upper bound, so the true peak may be higher and the band narrower"
    if sd > _UPPER[2] - _NEAR:
        return "bound", "the channel is wider than the bands that were tested"
    return "ok", None


@cache
def _grid() -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    axes = np.linspace(_LOWER[1], _UPPER[1], 241), np.geomspace(_LOWER[2], _UPPER[2], 131)
    mean, sd = (axis.ravel() for axis in np.meshgrid(*axes))
    shapes = gaussian(np.array(BANDS), 1, mean[:, None], sd[:, None])
    return mean, sd, shapes, (shapes**2).sum(axis=1)


def _best_on_grid(levels: np.ndarray) -> Gaussian:
    """For a given mean and width the best height has a closed form, so the grid needs only two axes."""
    mean, sd, shapes, norms = _grid()
    overlap = shapes @ levels.astype(float)
    height = np.minimum(overlap / norms, STEPS)
    best = np.argmin(height * (height * norms - 2 * overlap))
    return tuple(np.clip([height[best], mean[best], sd[best]], _LOWER, _UPPER).tolist())
