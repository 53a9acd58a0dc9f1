"""The reasoned readout: the model thinks or describes first, and is then asked for its letter."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from PIL.Image import Image

from vlmbias.observers.base import BLOCKED, Question, Scores, generated, is_cut_off
from vlmbias.parsing import without_thinking_marks
from vlmbias.prompts import LETTER_REQUEST, rotated
from vlmbias.readout_kinds import READOUTS
from vlmbias.readouts.base import Ask
from vlmbias.readouts.letter import Letter, by_label
from vlmbias.readouts.text import checked_replies, sampling_settings

_USUAL_MAX_TOKENS = 256
_NOTHING_SAID = "..."  # some servers refuse an empty turn


class Reasoned(Letter):
    """The reasoning goes back to the model as its own turn, so one that was cut off still leads to an answer."""

    kind = READOUTS["reasoned"]

    def settings(self) -> dict[str, Any]:
        return super().settings() | sampling_settings(self.options, _USUAL_MAX_TOKENS)

    def render(self, ask: Ask) -> str:
        self.render_question(self._first(ask))
        return self.render_question(self._second(ask, "{reasoning}"))

    def scores(self, images: Sequence[Image], asks: Sequence[Ask]) -> list[list[Scores | None]]:
        self.require_lead_in()
        replies = checked_replies(self.observer.generate(images, [self._first(ask) for ask in asks]), len(asks))
        said = {
            (row, column): generated(ask.wording.opening + reply, cut_off=is_cut_off(reply))
            for row, own in enumerate(replies)
            for column, (ask, reply) in enumerate(zip(asks, own, strict=True))
            if reply is not None and reply != BLOCKED
        }
        found = self.observer.score_letters_in_pairs(
            [images[row] for row, _ in said], [self._second(asks[column], text) for (_, column), text in said.items()]
        )
        refusal = Scores(np.full(len(self.labels), np.nan), BLOCKED)
        table = [[refusal if reply == BLOCKED else None for reply in own] for own in replies]
        for ((row, column), text), scores in zip(said.items(), found, strict=True):
            table[row][column] = scores and replace(by_label(scores, asks[column]), response=text)
        return table

    def _request(self, ask: Ask) -> str:
        """What the user says beside the stimulus."""
        return ask.wording.with_options(rotated(self.labels, ask.order), ask.wording.reasoning)

    def _first(self, ask: Ask) -> Question:
        return Question(
            self._request(ask),
            ask.wording.opening,
            seed=ask.seed if self.samples else 0,
            earlier=self.question(ask).earlier,
            thinks=True,
            **sampling_settings(self.options, _USUAL_MAX_TOKENS),
        )

    def _second(self, ask: Ask, reasoning: str) -> Question:
        # A template drops the think block of an earlier turn, so the reasoning goes back as plain text.
        later = without_thinking_marks(reasoning) or _NOTHING_SAID, LETTER_REQUEST
        return replace(self.question(ask), text=self._request(ask), later=later)
