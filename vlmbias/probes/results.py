"""What a probe returns. Shares are fractions, intervals are 95 %, and an undefined value is None."""

from collections.abc import Sequence
from typing import Any, Literal

import pandas as pd
from pydantic import Field

from vlmbias.analysis.result import Caveat, Figures, Interval, Named
from vlmbias.scoring.frames import with_ends, with_values
from vlmbias.scoring.results import WithTrials
from vlmbias.trials import OptionOrder


class Estimate(Figures):
    value: float | None
    interval: Interval | None


NO_ESTIMATE = Estimate(value=None, interval=None)


class Step(Figures):
    """One level of a perturbation."""

    level: float
    accuracy: float | None
    accuracy_interval: Interval | None
    relative: float | None
    """Accuracy divided by that under the reference."""
    interval: Interval | None


class Curve(Figures):
    """The steps of one perturbation, and the mean of their relative accuracy."""

    perturbation: str
    steps: list[Step]
    mean: float | None
    interval: Interval | None


class Channel(Figures):
    bandwidth: float
    """The full width at half height, in octaves."""
    centre: float
    """In cycles an image."""
    peak_sensitivity: float


HUMAN_CHANNEL = Channel(bandwidth=1.0, centre=39.6, peak_sensitivity=1.0)
"""Pooled over the observers of Subramanian et al. (2023)."""


class Fit(Figures):
    """A Gaussian through the bands' thresholds. Its three figures are None unless `status` is `ok`."""

    thresholds: list[int] | None
    """For each band, the steps down from the strongest noise until accuracy passes 50 %."""
    status: Literal["ok", "bound", "failed"]
    reason: str | None = None
    bandwidth: float | None = None
    centre: float | None = None
    peak_sensitivity: float | None = None
    intervals: dict[str, Interval | None] = Field(default_factory=dict)
    at_bound: Channel | None = None
    """Where a fit with the status `bound` stopped. The bound sets these values as much as the data do."""
    gaussian: tuple[float, float, float] | None = None
    """Height, mean and standard deviation, in steps and bands."""
    stable: float | None = None
    """The share of resamples whose fit is `ok`."""

    @property
    def estimates(self) -> dict[str, Estimate]:
        return {
            name: Estimate(value=getattr(self, name), interval=self.intervals.get(name))
            for name in Channel.model_fields
        }


class ProbeResult(Named):
    """One probe of one observer under one prompt, on the `n` stimuli that all its conditions share.

    `condition` is the prompt's name, with whatever else tells it from the folder's other results.
    """

    probe: str
    option_order: OptionOrder | None
    image_size: int | None
    """The short side that the images were brought to. None if they were shown as they are stored."""
    class_weighted: bool
    """Whether the classes are uneven, so that every accuracy is the mean of the classes' own."""
    calibrated: bool
    complete: bool
    missing: int
    n: int
    trials: int
    invalid: int
    chance: float
    accuracy: float | None
    """On the clean images. For the critical band, on the low-contrast images without noise."""
    accuracy_interval: Interval | None
    warnings: list[Caveat]
    baseline: str | None = None
    """The condition that `shift` starts from."""
    shift: dict[str, Estimate] | None = None
    """The paired change in `accuracy` and in each of `headline`."""

    @property
    def headline(self) -> dict[str, Estimate]:
        """The figures that sum the probe up."""
        raise NotImplementedError

    @property
    def floor(self) -> float | None:
        """The relative accuracy of guessing."""
        return self.chance / self.accuracy if self.accuracy else None

    def observer_name(self, among: Sequence["ProbeResult"]) -> str:
        """The model's name, or the run's where another run had the same model and probe."""
        runs = {other.location for other in among if (other.model, other.probe) == (self.model, self.probe)}
        return self.model if self.model and len(runs) == 1 else self.location


class FrequencyBias(ProbeResult):
    low_bias: float | None
    low_interval: Interval | None
    high_bias: float | None
    high_interval: Interval | None
    curves: dict[str, Curve]

    @property
    def headline(self) -> dict[str, Estimate]:
        return {
            "low_bias": Estimate(value=self.low_bias, interval=self.low_interval),
            "high_bias": Estimate(value=self.high_bias, interval=self.high_interval),
        }


class Suppression(ProbeResult):
    curves: dict[str, Curve]
    """By what is removed. Colour counts only the images that have some, and is absent if none has."""

    @property
    def headline(self) -> dict[str, Estimate]:
        return {f"without_{name}": Estimate(value=c.mean, interval=c.interval) for name, c in self.curves.items()}


class CriticalBand(ProbeResult):
    frequencies: list[float]
    """The centre of each band, in cycles an image."""
    noise_sds: list[float]
    grid: list[list[float | None]]
    """Accuracy, with a row for each noise SD and a column for each band."""
    grid_interval: list[list[Interval | None]]
    raw: Fit
    normalised: Fit
    """With accuracy divided by that without noise."""
    human: Channel = HUMAN_CHANNEL

    @property
    def headline(self) -> dict[str, Estimate]:
        return self.normalised.estimates

    @property
    def fits(self) -> dict[str, Fit]:
        return {"normalised": self.normalised, "raw": self.raw}


class ProbeResults(WithTrials[ProbeResult]):
    """A result for each prompt. The trials are as they were saved."""

    @property
    def summary(self) -> pd.DataFrame:
        """A row for each result, with its headline figures."""
        values = {block.location: block.values for block in self.blocks}
        rows = []
        for result in self:
            row = result.model_dump(include={"source", "model", "readout", "condition", "probe", "n", "accuracy"})
            for name, figure in result.headline.items():
                row |= with_ends(name, figure.value, figure.interval)
            rows.append(with_values(row, values.get(result.location, {})))
        return pd.DataFrame(rows)

    def to_json(self) -> dict[str, Any]:
        """What `--json` prints: the first prompt's headline figures, and every result in full."""
        first = self[0].model_dump(mode="json", include={"probe", "condition", "complete", "n", "accuracy", "warnings"})
        return first | {name: figure.value for name, figure in self[0].headline.items()} | super().to_json()

    def _in_brief(self, result: ProbeResult) -> str:
        headline = ", ".join(f"{name}={figure.value}" for name, figure in result.headline.items())
        return f"{result.probe} {result.address}: n={result.n}, accuracy={result.accuracy}, {headline}"
