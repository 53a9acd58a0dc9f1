"""The figures of one observer under one condition. Shares are fractions, and an undefined value is None."""

import math
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, ConfigDict, computed_field, model_validator
from pydantic.dataclasses import dataclass

from vlmbias.trials import OptionOrder
from vlmbias.values import Values

Interval = tuple[float, float]
Shares = dict[str, float | None]
Intervals = dict[str, Interval | None]
Counts = dict[str, int | float]


class Figures(BaseModel):
    """A frozen record whose `model_dump()` is its JSON."""

    model_config = ConfigDict(frozen=True, extra="forbid")


@dataclass(frozen=True, config=ConfigDict(extra="forbid"))
class Caveat:
    """A reason not to trust a figure, with what to try."""

    code: str
    message: str


class ClassFigures(Figures):
    """The conflict stimuli whose first cue has one label."""

    n: int
    accuracy: float | None
    hits: Counts
    bias: Shares


def cue_accuracies(hits: Counts, n: int) -> Shares:
    """The share of the conflicts that were answered with each cue's label."""
    return {cue: own / n if n else None for cue, own in hits.items()}


def corrected_biases(biases: Shares, accuracies: Shares) -> Shares:
    """The geometric mean of each cue's bias and its accuracy (Doshi et al.)."""
    return {cue: bias and math.sqrt(bias * (accuracies[cue] or 0)) for cue, bias in biases.items()}


class ByCue(Figures):
    """Figures with each cue's hits. A bias is only a ratio, and can rise because the other cue was lost."""

    if TYPE_CHECKING:  # each subclass declares them, where they belong in its JSON
        n: int
        hits: Counts
        bias: Shares

    @computed_field  # type: ignore[prop-decorator]
    @property
    def cue_accuracy(self) -> Shares:
        return cue_accuracies(self.hits, self.n)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def corrected_bias(self) -> Shares:
        return corrected_biases(self.bias, self.cue_accuracy)

    @model_validator(mode="before")
    @classmethod
    def _without_computed(cls, stored: Any) -> Any:
        if not isinstance(stored, dict):
            return stored
        return {name: value for name, value in stored.items() if name not in cls.model_computed_fields}


class Contrast(Figures):
    """A difference between shares of different stimuli. It has no test if a side has only one source image of a cue."""

    difference: float
    interval: Interval | None
    p_value: float | None
    p_holm: float | None = None


class ControlFigures(Figures):
    """Stimuli that are no conflict."""

    kind: str
    """`congruent` if all their cues have one label, or `<cue> only` if they show no other."""
    n: int
    accuracy: float
    interval: Interval
    """It allows for shared source images where those are known."""
    interference: dict[str, Contrast | None]
    """For each cue that they show: their accuracy, less the share of conflicts that are answered with that cue."""


class GroupDifference(Figures):
    """The second of two groups minus the first, on their `n` conflict stimuli."""

    by: str
    groups: tuple[str, str]
    n: tuple[int, int]
    cue: str
    bias: Contrast | None
    """That cue's."""
    accuracy: Contrast | None
    knows_sources: bool


class Interaction(GroupDifference):
    """The difference between two groups in how far the second observer is from the first."""

    first: str
    second: str


class CaptionFigures(Figures):
    """What captions name. The length and the two shares are over all captions, conflicts or not."""

    mean_words: float | None
    generic: float | None
    single_class: float | None
    unclear: int
    """Captions with no readable verdict from the judge, which are neither generic nor single-class."""
    bias_without_generic: Shares
    accuracy_without_generic: float | None


class Distribution(Figures):
    """Probabilities, counted in ten equal bins from 0 to 1."""

    mean: float
    median: float
    counts: list[int]


class ReliabilityBin(Figures):
    """Answers of about the same confidence, and how many of them were hits."""

    trials: int
    confidence: float
    accuracy: float


class Confidence(Figures):
    """The valid conflict trials' probabilities, normalised over the labels."""

    trials: int
    in_cue: dict[str, Distribution | None]
    """The probability of each cue's label, whatever the answer was."""
    when_chosen: dict[str, Distribution | None]
    """The probability of the answer, where it was that cue's label."""
    top_two: float | None
    """How often the two likeliest labels both belong to a cue."""
    calibration_error: float
    reliability: list[ReliabilityBin]


class Consistency(Figures):
    """Error consistency: Cohen's kappa on being right, where right is the first cue's label."""

    kappa: float | None
    interval: Interval | None
    source_interval: Interval | None = None
    n: int
    """Shared stimuli, conflicts or not."""
    pairs: int
    """The pairs of observers that `kappa` is the mean over."""

    @property
    def reported_interval(self) -> Interval | None:
        return self.source_interval or self.interval


class WithIntervals(Figures):
    """Figures whose intervals come in two kinds: for independent stimuli, and allowing for shared source images."""

    if TYPE_CHECKING:  # each subclass declares them, where they belong in its JSON
        interval: Intervals
        source_interval: Intervals | None
        accuracy_interval: Interval | None
        accuracy_source_interval: Interval | None

    def reported_interval(self, cue: str) -> Interval | None:
        """The bias's interval for tables and plots: over source images where they are known."""
        return (self.source_interval or self.interval)[cue]

    @property
    def reported_accuracy_interval(self) -> Interval | None:
        return self.accuracy_source_interval or self.accuracy_interval

    @property
    def headline_interval(self) -> Interval | None:
        """The reported interval of the first cue's bias, or of accuracy in a set with one cue."""
        first, *others = self.interval
        return self.reported_interval(first) if others else self.reported_accuracy_interval


class Shift(WithIntervals):
    """Second minus first, on the `n` conflict stimuli that both saw.

    P-values are paired and two-sided, and allow for shared source images where those are known.
    """

    n: int
    cue: str
    """The cue whose bias and hits are tested."""
    bias: Shares
    interval: Intervals
    source_interval: Intervals | None = None
    hits: dict[str, float]
    """The change in each cue's hits, as a share of `n`."""
    hits_interval: Intervals
    hits_source_interval: Intervals | None = None
    accuracy: float
    accuracy_interval: Interval | None
    accuracy_source_interval: Interval | None = None
    p_value: float | None
    """On the cue's bias, or on accuracy in a set with one cue."""
    stimulus_p_value: float | None = None
    """The same, taking the stimuli as independent."""
    hits_p_value: float
    accuracy_p_value: float
    p_holm: float | None = None
    """`p_value` after Holm's correction, where it is one of a family."""
    accuracy_p_holm: float | None = None

    def without_bias(self) -> "Shift":
        """The shift with its bias undefined, for when one side has no bias. With one cue it stays as it is."""
        if len(self.bias) < 2:
            return self
        undefined = dict.fromkeys(self.bias)
        lost = {"bias": undefined, "interval": undefined, "source_interval": self.source_interval and undefined}
        return self.model_copy(update=lost | dict.fromkeys(("p_value", "stimulus_p_value")))


class Comparison(WithIntervals):
    """Second minus first, on the `n` conflict stimuli that they share."""

    first: str
    second: str
    group: str | None = None
    n: int
    cue: str
    """The cue whose bias is tested."""
    biases: tuple[Shares, Shares]
    accuracies: tuple[float | None, float | None]
    cue_accuracies: tuple[Shares, Shares]
    corrected_biases: tuple[Shares, Shares]
    difference: Shares
    interval: Intervals
    source_interval: Intervals | None
    p_value: float | None
    """Paired and two-sided: on the cue's bias, or on accuracy in a set with one cue. It allows for known sources."""
    stimulus_p_value: float | None
    """The same, taking the stimuli as independent."""
    p_holm: float | None
    t_test_p_value: float | None
    accuracy_difference: float
    accuracy_interval: Interval | None
    accuracy_source_interval: Interval | None
    accuracy_p_value: float
    accuracy_p_holm: float | None
    error_consistency: float | None
    error_consistency_interval: Interval | None
    error_consistency_source_interval: Interval | None
    shared: int
    """All the stimuli in common, conflicts or not, which error consistency is taken over."""
    among_people: dict[str, float | None]
    """Error consistency within `first` or `second`, where it is a group of people."""
    moves: dict[str, dict[str, float]]
    """Stimuli by the first's outcome, then the second's."""
    warnings: list[Caveat]


class MainFigures(ByCue, WithIntervals):
    """Accuracy and bias on `n` conflict stimuli."""

    n: int
    accuracy: float | None
    accuracy_interval: Interval | None
    accuracy_source_interval: Interval | None
    hits: Counts
    bias: Shares
    interval: Intervals
    source_interval: Intervals | None


class LevelFigures(MainFigures):
    """The conflict stimuli at one level."""

    level: str


class Named(Figures):
    """Figures that say which observer and condition they are of."""

    source: str
    """The run folder or log. Outside the JSON it is called `location`, since a source is a source image."""
    model: str | None
    readout: str | None
    condition: str
    prompt: str | None

    @property
    def location(self) -> str:
        return self.source

    @property
    def address(self) -> str:
        """As in `RUN#condition`."""
        return f"{self.location}#{self.condition}"


class FactorEffect(GroupDifference, Named):
    """The difference between two groups in one observer's figures."""


class Result(Named, ByCue, WithIntervals):
    """One row of `measure` or `score`."""

    perturbation: str | None
    values: Values = {}
    """The user's own, such as a training step."""
    group: str | None
    calibrated: bool
    complete: bool
    missing: int
    """Planned trials that the condition lacks."""
    n: int
    """Conflict stimuli."""
    left_out: int
    """Stimuli that were shown and are no conflict."""
    trials: int
    """Answers to conflict stimuli, the invalid ones included."""
    invalid: int
    cut_off: int | None = None
    """Those of the trials whose text ran into the token limit. None if that is not known, or nothing was generated."""
    judged: int | None = None
    """Those whose label a judge decided, since the parser could not. None without such a judge."""
    orders: int
    """The rotations of the options that occur."""
    option_order: OptionOrder | None = None
    repeats: int
    """The most answers to one stimulus in one order: repeated samples, or people."""
    accuracy: float | None
    accuracy_interval: Interval | None
    accuracy_source_interval: Interval | None = None
    chance: float
    hits: Counts
    bias: Shares
    interval: Intervals
    source_interval: Intervals | None
    flip_share: float | None
    """The share of answers under rotated options that differ from the answer in the first order."""
    answer_mass: float | None
    classes: dict[str, ClassFigures]
    levels: list[LevelFigures] = []
    controls: list[ControlFigures] = []
    captions: CaptionFigures | None
    confidence: Confidence | None
    among_people: Consistency | None
    """Error consistency within a group of people."""
    warnings: list[Caveat]
    baseline: str | None = None
    """The condition or the run that `shift` starts from."""
    rank: int | None = None
    shift: Shift | None = None

    @property
    def cues(self) -> tuple[str, ...]:
        return tuple(self.hits)


def headline(figures: Result | Shift | ClassFigures) -> float | None:
    """The figure that tables and plots lead with: the first cue's bias, or accuracy in a set with one cue."""
    first, *others = figures.bias.values()
    return first if others else figures.accuracy
