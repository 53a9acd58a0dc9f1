"""What `inspect` and `competence` return and store. Shares are fractions, and an undefined value is None."""

from typing import Any, Literal, Self

import pandas as pd
from pydantic import PrivateAttr

from vlmbias.analysis.result import Caveat, Figures, Interval, Intervals, MainFigures, Result, Shares
from vlmbias.notebooks import ShownInNotebooks

SHUFFLES = 20
"""How often labels are shuffled for a decoder's control."""
DEGENERATE = 0.5
"""Kernels of 3 x 3 with a lower variance entropy are nearly all alike."""


class Inspection(ShownInNotebooks, Figures):
    kind: str
    source: str
    """The folder that it is stored in."""
    model: str
    warnings: list[Caveat]

    def to_json(self) -> dict[str, Any]:
        """What `--json` prints."""
        return self.model_dump(mode="json")

    @property
    def summary(self) -> pd.DataFrame:
        """A row for each layer or score."""
        content = self.to_json()
        return pd.json_normalize(content.get("layers") or content["scores"])


class OnStimuli(Inspection):
    stimuli: str
    stimuli_digest: str
    seed: int
    result: Result
    """The plain model's answers to the same stimuli."""
    _trials: pd.DataFrame = PrivateAttr(default_factory=pd.DataFrame)

    @property
    def trials(self) -> pd.DataFrame:
        """The trials behind `result`. Under `competence` they have a column for each score."""
        return self._trials

    def with_trials(self, trials: pd.DataFrame) -> Self:
        self._trials = trials
        return self


class DecodedLayer(Figures):
    name: str
    layer: str
    """As `--site` calls it. `features` is what the readout is given."""
    tokens: Literal["image", "prompt", "reply"]
    module: str | None
    """Its name in the network."""
    decodable: Shares
    """For each cue, the accuracy on held-out sources, with every label counting equally."""
    interval: Intervals
    shuffled: Shares
    """The same with the labels dealt to the source images at random."""


class Decoding(OnStimuli):
    """How well each cue can be decoded at each layer."""

    kind: Literal["layers"] = "layers"
    n: int
    folds: int
    tested: dict[str, int]
    """For each cue, the stimuli whose label could be learned from other sources."""
    chance: Shares
    from_other_cues: Shares
    """The accuracy that the other cues' labels alone would give."""
    lost_at: dict[str, str | None]
    """The layer from which a cue that was decodable is clearly worse, and no better than those two."""
    layers: list[DecodedLayer]


class ResetLayer(MainFigures):
    """Its accuracy and bias are those after the reset, with the seeds as repeats."""

    name: str
    parameters: int
    initialiser: str
    """The library whose rule drew the new weights."""
    criticality: float
    by_seed: list[float]


class Criticality(OnStimuli):
    """How much the answers change when a layer or block is drawn afresh."""

    kind: Literal["criticality"] = "criticality"
    blocks: bool
    seeds: int
    outputs: int
    """The length of the probability vectors."""
    layers: list[ResetLayer]


class FilterLayer(Figures):
    name: str
    size: tuple[int, int]
    kernels: int
    sparsity: float
    variance_entropy: float | None
    random: bool | None
    degenerate: bool | None
    """This and `random` are defined for 3 x 3 kernels alone."""
    orthogonality: float | None
    shift: float | None = None
    """From the other model's layer of the same name, if both have enough kernels."""


class Filters(Inspection):
    """The quality of each convolution's kernels."""

    kind: Literal["filters"] = "filters"
    revision: str | None
    against: str | None
    against_revision: str | None
    shift: float | None
    """Between all kernels of `shift_size` in the two models."""
    shift_size: tuple[int, int] | None
    layers: list[FilterLayer]


class Region(Figures):
    """The stimuli whose score is at most the threshold."""

    name: str
    threshold: float
    coverage: float
    coverage_interval: Interval
    ood_gain: float | None
    ood_gain_interval: Interval | None
    id_gain: float | None
    id_gain_interval: Interval | None
    inside: Result
    outside: Result


class Competence(OnStimuli):
    """How accurate and how biased the model is on the stimuli that look familiar to it."""

    kind: Literal["competence"] = "competence"
    reference: str
    fitted_on: int
    threshold_on: int
    """This and `fitted_on` count reference images."""
    on_reference: Result
    scores: list[Region]
    unavailable: dict[str, str]
    """The scores that this model cannot give, each with the reason."""
