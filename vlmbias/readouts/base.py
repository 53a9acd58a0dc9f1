"""What every readout has."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

from PIL.Image import Image

from vlmbias.errors import InputError
from vlmbias.observers.base import Observer, Question, Turn, is_cut_off, pixel_digest
from vlmbias.options import ReadoutOptions
from vlmbias.prompts import LETTERS, Wording, rotated
from vlmbias.readout_kinds import ReadoutKind
from vlmbias.records import ServedModel
from vlmbias.stimuli.sets import StimulusSet


@dataclass(frozen=True)
class Example:
    """An image that is shown before the stimulus, with the question and the wanted answer."""

    image: Image = field(hash=False)
    label: str
    order: int
    """The places by which its options are rotated."""

    @property
    def identity(self) -> tuple[str, str, int]:
        return pixel_digest(self.image), self.label, self.order


@dataclass(frozen=True)
class Ask:
    """One way of asking about an image."""

    wording: Wording
    order: int = 0
    seed: int = 0
    """For sampling. It differs between repeats."""
    examples: tuple[Example, ...] = ()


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
        return vars(self) | {"cut_off": None if self.response is None else is_cut_off(self.response)}


class Readout(ABC):
    """Asks an observer about images, and turns its output into labels. Creating one loads no weights."""

    kind: ClassVar[ReadoutKind]
    local_models: tuple[str, ...] = ()
    """The names of the models that `load` puts on this machine."""

    def __init__(self, observer: Observer, stimuli: StimulusSet, options: ReadoutOptions) -> None:
        for option, value in vars(options).items():
            if value is not None and option not in self.kind.options:
                raise InputError(f"--{option.replace('_', '-')} has no effect under the {self.kind.name} readout.")
        if self.kind.lists_options and len(stimuli.labels) > len(LETTERS):
            raise InputError(
                f"The {self.kind.name} readout has {len(LETTERS)} letters, and {stimuli.name} has "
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

    def of(self, view: Observer) -> Self:
        """The same readout for a view of its observer."""
        other = copy.copy(self)
        other.observer = view
        return other

    def unread(self) -> Self:
        """A copy that gets the observer's output, and needs no model of the readout's own to do so."""
        return self

    def served_models(self) -> dict[str, ServedModel]:
        """What is behind the names of the readout's own hosted models."""
        return {}

    def question_alone(self, ask: Ask) -> Question:
        """What a chat model is asked about one image. A readout of another kind of model overrides `render` instead."""
        raise NotImplementedError

    def question(self, ask: Ask) -> Question:
        """That question, after the system prompt and the worked examples."""
        turns = [Turn("system", ask.wording.system)] if ask.wording.system else []
        for example in ask.examples:
            own = self.question_alone(replace(ask, order=example.order))
            turns += [Turn("user", own.text, example.image), Turn("assistant", self._worked(example, own.opening))]
        return replace(self.question_alone(ask), earlier=tuple(turns))

    def _worked(self, example: Example, opening: str) -> str:
        """The example's answer, in the form in which the stimulus's is read."""
        answer = f"{example.label}."
        if self.kind.lists_options:
            answer = LETTERS[rotated(self.labels, example.order).index(example.label)]
        return (opening + answer if opening.endswith((" ", "\n", "(", "[", "*")) else f"{opening} {answer}").strip()

    def render(self, ask: Ask) -> str:
        """The exact text that the model gets. Raises InputError for a question that cannot be put to it."""
        return self.render_question(self.question(ask))

    def render_question(self, question: Question) -> str:
        if (question.earlier or question.later) and not self.observer.takes_turns:
            raise InputError(
                f"{self.observer.record.model} takes one turn only, so no system prompt, --shots or --readout "
                "reasoned. An Observer that passes on all of `question.conversation` sets `takes_turns = True`."
            )
        if question.opening and not self.kind.needs_opening and not self.observer.takes_opening:
            raise InputError(f"The reply of {self.observer.record.model} cannot be opened for it, so drop the opening.")
        return self.observer.render(question)

    @abstractmethod
    def read(self, images: Sequence[Image], asks: Sequence[Ask]) -> list[list[Answer | None]]:
        """`result[image][ask]`, with None where a request failed."""
