"""The text readout: the model writes its answer to the multiple-choice question, and that is parsed."""

from collections.abc import Sequence
from typing import Any, ClassVar

from PIL.Image import Image

from vlmbias.errors import VlmbiasError
from vlmbias.observers.protocols import Question
from vlmbias.parsing import parse_answer
from vlmbias.prompts import rotated
from vlmbias.readouts.base import Answer, Ask, Readout


class Generated(Readout):
    """A readout of what the model writes."""

    needs = "generate"
    takes: ClassVar[tuple[str, ...]] = ("temperature", "max_tokens")
    usual_max_tokens: ClassVar[int]

    def settings(self) -> dict[str, Any]:
        return {
            "temperature": float(self.options.temperature or 0),
            "max_tokens": self.options.max_tokens or self.usual_max_tokens,
        }

    def render(self, ask: Ask) -> str:
        return self.observer.render(self._question(ask))

    def replies(self, images: Sequence[Image], asks: Sequence[Ask]) -> list[list[str | None]]:
        rows = self.observer.generate(images, [self._question(ask) for ask in asks])
        if any(isinstance(row, str) or len(row) != len(asks) for row in rows):
            raise VlmbiasError("The observer must give a list for each image, with an answer for each question.")
        if any(not isinstance(reply, str | None) for row in rows for reply in row):
            raise VlmbiasError("The observer's `generate` must give texts, or None for a request that failed.")
        return rows

    def _text(self, ask: Ask) -> str:
        return ask.wording.instruction

    def _question(self, ask: Ask) -> Question:
        seed = ask.seed if self.samples else 0
        return Question(self._text(ask), ask.wording.opening, seed=seed, **Generated.settings(self))


class Text(Generated):
    name = "text"
    lists_options = True
    usual_max_tokens = 64

    def read(self, images: Sequence[Image], asks: Sequence[Ask]) -> list[list[Answer | None]]:
        return [
            [self._answer(reply, ask) for reply, ask in zip(row, asks, strict=True)]
            for row in self.replies(images, asks)
        ]

    def _text(self, ask: Ask) -> str:
        return ask.wording.with_options(rotated(self.labels, ask.order))

    def _answer(self, reply: str | None, ask: Ask) -> Answer | None:
        return None if reply is None else Answer(parse_answer(reply, rotated(self.labels, ask.order)), None, reply)
