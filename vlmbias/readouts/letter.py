"""The letter readout: the probability of each option's letter where the model gives its answer."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from PIL.Image import Image

from vlmbias.errors import InputError, VlmbiasError
from vlmbias.observers.base import Observer, Question, Scores
from vlmbias.options import ReadoutOptions
from vlmbias.parsing import LabelFinder
from vlmbias.prompts import LETTERS, NEUTRAL, named_prompts, rotated
from vlmbias.readout_kinds import READOUTS
from vlmbias.readouts.arrays import as_floats, library_of
from vlmbias.readouts.base import Ask
from vlmbias.readouts.scored import Scored
from vlmbias.stimuli.sets import StimulusSet

_LONGEST_LEAD_IN = 12  # tokens
_ENOUGH_MASS = 0.9


class Letter(Scored):
    kind = READOUTS["letter"]

    def __init__(self, observer: Observer, stimuli: StimulusSet, options: ReadoutOptions) -> None:
        super().__init__(observer, stimuli, options)
        if options.answer_prefix and not observer.takes_opening:
            raise InputError(f"The reply of {observer.record.model} cannot be opened for it, so drop --answer-prefix.")
        self._finder = LabelFinder(self.labels, stimuli.synonyms)
        self.letters = tuple(LETTERS[: len(self.labels)])
        self.lead_in = options.answer_prefix if observer.takes_opening else ""
        """What is filled in before the letter. None until it is known."""

    def settings(self) -> dict[str, Any]:
        return {"answer_prefix": self.lead_in}

    def scores(self, images: Sequence[Image], asks: Sequence[Ask]) -> list[list[Scores | None]]:
        self.require_lead_in()
        rows = self.observer.score_letters(images, [self.question(ask) for ask in asks])
        return [[scores and by_label(scores, ask) for scores, ask in zip(row, asks, strict=True)] for row in rows]

    def require_lead_in(self) -> None:
        if self.lead_in is None:
            raise VlmbiasError("The letter's lead-in is not known yet. Call `Experiment.ready_readout` first.")

    def find_lead_in(self, images: Sequence[Image]) -> str:
        """What the model says before its letter under the neutral prompt, such as ` Answer:`.

        The candidates come from its own greedy replies, and the one that leaves the letters most probability wins.
        The images go one at a time, since no batch size is known to fit yet.
        """
        question = replace(self.question(Ask(named_prompts({})[NEUTRAL].wording(self.kind.name))), opening="")
        candidates = [""]
        if "generate" in self.observer.abilities:
            letter = re.compile(rf"(?<![\w'’])[{''.join(self.letters)}](?![\w'’]| [a-z])")
            for image in images:
                ((reply,),) = self.observer.generate([image], [replace(question, max_tokens=_LONGEST_LEAD_IN)])
                found = letter.search(reply or "")
                # Words that name a label would give one stimulus's answer to all the others.
                if found and not self._finder.mentions(lead_in := found.string[: found.start()]):
                    # Most tokenizers join the space to the letter, but some give it a token of its own.
                    candidates += [lead_in.rstrip(" "), lead_in]
            # Decoding may drop such a space at the start. And a model that named no letter may do so when led.
            candidates += [" ", "Answer:", "Answer: "]
        candidates = list(dict.fromkeys(candidates))
        if len(candidates) == 1:
            return ""
        questions = [replace(question, opening=candidate) for candidate in candidates]
        rows = [row for image in images for row in self.observer.score_letters([image], questions)]
        if any(scores is None for row in rows for scores in row):
            raise VlmbiasError("The model failed to answer while its lead-in was sought. Try again.")
        mass = np.mean([[np.nansum(np.exp(scores.logp)) for scores in row] for row in rows], axis=0)
        # The model's own words come first, so they win over ours when both do well.
        return candidates[int(np.argmax(mass >= _ENOUGH_MASS * mass.max()))]

    def question_alone(self, ask: Ask) -> Question:
        return Question(ask.wording.with_options(rotated(self.labels, ask.order)), self.lead_in or "", self.letters)


def by_label(scores: Scores, ask: Ask) -> Scores:
    """The letters' scores, with the rotation of the options undone."""
    (logp,) = as_floats(scores.logp)
    return replace(scores, logp=library_of(logp).roll(logp, ask.order))
