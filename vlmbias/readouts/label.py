"""The label readout: how likely the model is to go on with each label's own words."""

from collections.abc import Sequence
from typing import Any

from PIL.Image import Image

from vlmbias.observers.base import Question, Scores
from vlmbias.observers.chat_format import ChatFormat
from vlmbias.readout_kinds import READOUTS
from vlmbias.readouts.base import Ask
from vlmbias.readouts.scored import Scored


class Label(Scored):
    kind = READOUTS["label"]

    def settings(self) -> dict[str, Any]:
        # Version 0.1.0 did not count these ends, so its trials keep their key only where there are none.
        chat = getattr(self.observer, "chat", None)
        ends = chat.further_label_ends(self.labels) if isinstance(chat, ChatFormat) else []
        return {"end_tokens": ends} if ends else {}

    def scores(self, images: Sequence[Image], asks: Sequence[Ask]) -> list[list[Scores | None]]:
        return self.observer.score_labels(images, [self.question(ask) for ask in asks])

    def question_alone(self, ask: Ask) -> Question:
        return Question(ask.wording.instruction, ask.wording.opening, self.labels)
