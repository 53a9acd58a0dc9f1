"""What every readout has."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from PIL.Image import Image

from vlmbias.errors import InputError, VlmbiasError
from vlmbias.observers.protocols import CutOff, Observer
from vlmbias.options import ReadoutOptions
from vlmbias.prompts import LETTERS, Wording
from vlmbias.runs.records import ServedModel
from vlmbias.stimuli.sets import StimulusSet


@dataclass(frozen=True)
class Ask:
    """One way of asking about an image."""

    wording: Wording
    order: int = 0
    seed: int = 0
    """For sampling. It differs between repeats."""


@dataclass(frozen=True)
class Answer:
    """The part of a trial that the observer gives. No label makes it invalid."""

    pred_label: str | None
    pred_conf: float | None = None
    response: str | None = None
    logp: list[float] | None = None
    """In the order of the set's labels."""
    mentions: list[str] | None = None
    judged: bool | None = None
    """Whether a judge read the reply. None where there is no judge."""

    def columns(self) -> dict[str, Any]:
        """Its values in the table of trials."""
        return vars(self) | {"cut_off": None if self.response is None else isinstance(self.response, CutOff)}


class Readout(ABC):
    """Asks an observer about images, and turns its output into labels. Creating one loads no weights."""

    name: ClassVar[str]
    needs: ClassVar[str]
    """The observer's method that it calls."""
    lists_options: ClassVar[bool] = False
    takes: ClassVar[tuple[str, ...]] = ()
    """The fields of `ReadoutOptions` that it uses."""

    def __init__(self, observer: Observer, stimuli: StimulusSet, options: ReadoutOptions) -> None:
        for option, value in vars(options).items():
            if value is not None and option not in self.takes:
                raise InputError(f"--{option.replace('_', '-')} has no effect under the {self.name} readout.")
        if self.lists_options and len(stimuli.labels) > len(LETTERS):
            raise InputError(
                f"The {self.name} readout has {len(LETTERS)} letters, and {stimuli.name} has "
                f"{len(stimuli.labels)} labels. Use --readout label or caption."
            )
        self.observer: Any = observer
        self.stimuli = stimuli
        self.labels = stimuli.labels
        self.options = options

    @property
    def samples(self) -> bool:
        """Whether its answers depend on a seed."""
        return bool(self.options.temperature)

    def settings(self) -> dict[str, Any]:
        """Everything beside the wording that its answers depend on. It is part of a condition's key."""
        return {}

    def load(self) -> None:  # noqa: B027
        """Load any model of the readout's own. It may be called again."""

    def unread(self) -> Self:
        """A copy that gets the observer's output, and needs no model of the readout's own to do so."""
        return self

    def served_models(self) -> dict[str, ServedModel]:
        """What is behind the names of the readout's own hosted models."""
        return {}

    @abstractmethod
    def render(self, ask: Ask) -> str:
        """The exact text that the model gets. Raises InputError for a wording that cannot be used."""

    @abstractmethod
    def read(self, images: Sequence[Image], asks: Sequence[Ask]) -> list[list[Answer | None]]:
        """`result[image][ask]`, with None where a request failed."""

    def answer_from(self, logp: np.ndarray, response: str | None = None) -> Answer:
        """The likeliest label, with its share of the labels' probability."""
        logp = np.asarray(logp, dtype=float)
        if logp.shape != (len(self.labels),):
            raise VlmbiasError(f"The observer gave scores of shape {logp.shape} for {len(self.labels)} labels.")
        if not np.isfinite(logp).any():
            return Answer(None, None, response, logp.tolist())
        best = int(np.nanargmax(logp))
        return Answer(self.labels[best], float(1 / np.nansum(np.exp(logp - logp[best]))), response, logp.tolist())
