"""The label readout: how likely the model is to go on with each label's own words."""

from collections.abc import Sequence
from typing import Any

from PIL.Image import Image

from vlmbias.observers.chat import ChatFormat
from vlmbias.observers.protocols import Question
from vlmbias.readouts.base import Answer, Ask, Readout


class Label(Readout):
    name = "label"
    needs = "score_labels"

    def settings(self) -> dict[str, Any]:
        # Version 0.1.0 did not count these ends, so its trials keep their key only where there are none.
        chat = getattr(self.observer, "chat", None)
        ends = chat.further_label_ends(self.labels) if isinstance(chat, ChatFormat) else []
        return {"end_tokens": ends} if ends else {}

    def render(self, ask: Ask) -> str:
        return self.observer.render(self._question(ask))

    def read(self, images: Sequence[Image], asks: Sequence[Ask]) -> list[list[Answer | None]]:
        rows = self.observer.score_labels(images, [self._question(ask) for ask in asks])
        return [[scores and self.answer_from(scores.logp, scores.response) for scores in row] for row in rows]

    def _question(self, ask: Ask) -> Question:
        return Question(ask.wording.instruction, ask.wording.opening, self.labels)
