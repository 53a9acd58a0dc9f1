"""The text readout: the model writes its choice among the options, and that reply is read."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

from PIL.Image import Image

from vlmbias.errors import VlmbiasError
from vlmbias.observers.base import Observer, Question
from vlmbias.options import ReadoutOptions
from vlmbias.prompts import rotated
from vlmbias.readout_kinds import READOUTS
from vlmbias.readouts.base import Answer, Ask, Readout
from vlmbias.readouts.judges import open_choice_judge
from vlmbias.readouts.replies import ReplyReader
from vlmbias.records import ServedModel
from vlmbias.stimuli.sets import StimulusSet


def sampling_settings(options: ReadoutOptions, usual_max_tokens: int) -> dict[str, Any]:
    return {"temperature": float(options.temperature or 0), "max_tokens": options.max_tokens or usual_max_tokens}


def checked_replies(rows: list[list[str | None]], questions: int) -> list[list[str | None]]:
    """What an observer's `generate` gave, if it has the right form."""
    if any(isinstance(row, str) or len(row) != questions for row in rows):
        raise VlmbiasError("The observer must give a list for each image, with an answer for each question.")
    if any(not isinstance(reply, str | None) for row in rows for reply in row):
        raise VlmbiasError("The observer's `generate` must give texts, or None for a request that failed.")
    return rows


class Generated(Readout):
    """A readout of what the model writes."""

    usual_max_tokens: ClassVar[int]

    def settings(self) -> dict[str, Any]:
        return sampling_settings(self.options, self.usual_max_tokens)

    def replies(self, images: Sequence[Image], asks: Sequence[Ask]) -> list[list[str | None]]:
        return checked_replies(self.observer.generate(images, [self.question(ask) for ask in asks]), len(asks))

    def _text(self, ask: Ask) -> str:
        return ask.wording.instruction

    def question_alone(self, ask: Ask) -> Question:
        seed = ask.seed if self.samples else 0
        return Question(self._text(ask), ask.wording.opening, seed=seed, **Generated.settings(self))


class Text(Generated):
    kind = READOUTS["text"]
    usual_max_tokens = 64

    def __init__(self, observer: Observer, stimuli: StimulusSet, options: ReadoutOptions) -> None:
        super().__init__(observer, stimuli, options)
        device = str(getattr(observer, "device", "auto"))
        self._judge = open_choice_judge(options.judge, options.judge_base_url, device)
        self.local_models = self._judge.local_models if self._judge else ()
        self.reader = ReplyReader(self.labels, stimuli.synonyms, self._judge)

    def settings(self) -> dict[str, Any]:
        return super().settings() | (self._judge.settings if self._judge else {})

    def load(self) -> None:
        if self._judge:
            self._judge.load()

    def unread(self) -> Self:
        other = copy.copy(self)
        other.reader = replace(self.reader, judge=None)
        return other

    def served_models(self) -> dict[str, ServedModel]:
        return self._judge.served_models() if self._judge else {}

    def read(self, images: Sequence[Image], asks: Sequence[Ask]) -> list[list[Answer | None]]:
        rows = self.replies(images, asks)
        given = [(reply, ask.order) for row in rows for reply, ask in zip(row, asks, strict=True) if reply is not None]
        answers = iter(self.reader.read(given))
        return [[None if reply is None else next(answers) for reply in row] for row in rows]

    def _text(self, ask: Ask) -> str:
        return ask.wording.with_options(rotated(self.labels, ask.order))
