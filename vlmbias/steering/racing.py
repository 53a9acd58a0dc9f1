"""Racing: every candidate meets a small sample, and only the promising ones see more."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass

from vlmbias.prompts import NEUTRAL, Wording
from vlmbias.steering.answers import Answers, Ask
from vlmbias.steering.candidates import candidate_text
from vlmbias.steering.goal import Goal
from vlmbias.steering.record import Candidate, Standing

log = logging.getLogger(__name__)

# The share of the search half that each stage sees, and the share of all candidates that reaches it.
_SEEN = (1 / 12, 1 / 4, 1 / 2, 1)
_REACHING = (1, 1 / 3, 1 / 8, 1 / 16)
_SMALLEST_SAMPLE = 16
_FEWEST_FINALISTS = 3


@dataclass
class _Entry:
    wording: Wording
    round: int
    standing: Standing
    promise: float


class Race:
    """Successive halving on nested samples, paired with neutral.

    Each round goes through the first two stages, which tells the proposer enough. The costly last two are run once,
    for the best of all rounds. A figure depends only on its own stage's stimuli, so a replay takes the same course.
    """

    def __init__(self, ask: Ask, size: int, neutral: Wording, goal: Goal) -> None:
        self.goal = goal
        self.samples = [min(size, max(math.ceil(size * share), _SMALLEST_SAMPLE)) for share in _SEEN]
        self._ask = ask
        self._neutral = neutral
        self._neutral_answers: Answers | None = None
        self._entries: dict[Wording, _Entry] = {}
        self.rounds = 0

    def __len__(self) -> int:
        return len(self._entries)

    def enter(self, wordings: Sequence[Wording]) -> None:
        """Run a round of new candidates."""
        self.rounds += 1
        self._score(wordings, self.samples[0])
        self._promote([self._entries[wording] for wording in wordings], math.ceil(len(wordings) * _REACHING[1]), 1)

    def finish(self) -> None:
        """Take the best of all rounds through the last stages."""
        for stage in (2, 3):
            field = [entry for entry in self._entries.values() if entry.standing.n >= self.samples[stage - 1]]
            self._promote(field, max(math.ceil(len(self) * _REACHING[stage]), _FEWEST_FINALISTS), stage)

    def neutral(self, count: int) -> Standing:
        """Neutral's own figures on the first so many stimuli."""
        if self._neutral_answers is None or self._neutral_answers.n < count:
            (self._neutral_answers,) = self._ask([self._neutral], count)
        answers = self._neutral_answers.first(count)
        return self.goal.standing(answers, answers)

    @property
    def ranking(self) -> list[Candidate]:
        """Those that got furthest first, and among the finalists the eligible ones, by their gain."""

        def merit(entry: _Entry) -> tuple[float, ...]:
            s = entry.standing
            return (
                (s.n, True, s.gain, entry.promise)
                if s.n == self.samples[-1] and s.eligible
                else (s.n, False, entry.promise)
            )

        return [
            Candidate(
                name=candidate_text(entry.wording), wording=entry.wording, round=entry.round, **vars(entry.standing)
            )
            for entry in sorted(self._entries.values(), key=merit, reverse=True)
        ]

    @property
    def winner(self) -> Candidate | None:
        return next((c for c in self.ranking if c.n == self.samples[-1] and c.eligible), None)

    @property
    def front(self) -> list[str]:
        """The names of those that none beats in both shifts, from the most accurate to the most biased."""
        points = [(0.0, 0.0, NEUTRAL)] + [
            (c.accuracy_shift, c.hits_shift if c.bias_shift is None else c.bias_shift, c.name)
            for c in self.ranking
            if c.n >= self.samples[1]
        ]
        front, highest = [], -math.inf
        for _, shift, name in sorted(points, key=lambda point: (-round(point[0], 9), -round(point[1], 9))):
            if round(shift, 9) > highest:
                front.append(name)
                highest = round(shift, 9)
        return front

    @property
    def trials(self) -> int:
        if (neutral := self._neutral_answers) is None:
            return 0
        return (neutral.n + sum(entry.standing.n for entry in self._entries.values())) * neutral.per_stimulus

    def _promote(self, field: list[_Entry], places: int, stage: int) -> None:
        ranked = sorted(field, key=lambda entry: -entry.promise)
        chosen = ranked[:places]
        # Large gains at too high a cost must not crowd out every candidate that could win.
        if not any(entry.standing.eligible for entry in chosen):
            chosen += [entry for entry in ranked if entry.standing.eligible][:1]
        self._score([entry.wording for entry in chosen if entry.standing.n < self.samples[stage]], self.samples[stage])

    def _score(self, wordings: Sequence[Wording], count: int) -> None:
        if not wordings:
            return
        log.info("  %d on %d stimuli", len(wordings), count)
        neutral, *answers = self._ask([self._neutral, *wordings], count)
        if self._neutral_answers is None or self._neutral_answers.n < count:
            self._neutral_answers = neutral
        for wording, own in zip(wordings, answers, strict=True):
            began = self._entries[wording].round if wording in self._entries else self.rounds
            standing, promise = self.goal.standing(neutral, own), self.goal.promise(neutral, own)
            self._entries[wording] = _Entry(wording, began, standing, promise)
