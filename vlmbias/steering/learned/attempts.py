"""The interventions that a method has learned, scored on the stimuli that choose among them."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from vlmbias.analysis.guessing import has_bias
from vlmbias.experiment import Condition
from vlmbias.formats import points
from vlmbias.interventions import Intervention
from vlmbias.steering.learned.lesson import Lesson
from vlmbias.steering.racing import Entry, Race
from vlmbias.steering.session import Session

log = logging.getLogger(__name__)

LEAST_PROGRESS = 0.005
"""In promise. For less than this, no further epoch or higher strength is tried."""


@dataclass(frozen=True)
class Attempt:
    intervention: Intervention
    setting: str
    """How it was learned, in words for the user."""
    learn_again: Callable[[Lesson], Intervention | None]
    """The same setting on another lesson. None if that lesson gives it nothing to learn from."""

    def at(self, strength: float) -> Self:
        return replace(self, intervention=self.intervention.at(strength))


class Attempts:
    def __init__(self, session: Session, notes: dict[str, Any]) -> None:
        self.session = session
        self.race = session.race()
        self.by_name: dict[str, Attempt] = {}
        self.notes = notes
        """A `Provenance`, by which the run folder tells a candidate's search-half trials from its held-out ones."""

    @property
    def has_room(self) -> bool:
        """Whether `--budget` allows another."""
        return len(self.race) < self.session.settings.budget

    @property
    def most_promising(self) -> Attempt:
        """Of those that have met all the stimuli. It may cost too much accuracy, which a lower strength can mend."""
        return self.by_name[max(self.race.ranking, key=lambda entry: (entry.standing.n, entry.promise)).name]

    @property
    def leader(self) -> Attempt:
        """The largest gain within the limit on accuracy, or the most promising if none is within it."""
        return self.by_name[self.race.ranking[0].name]

    def score(self, attempt: Attempt) -> Entry:
        is_new = attempt.intervention.name not in self.by_name
        entry = self.race.enter(attempt.intervention.name, self._add(attempt))
        if is_new:
            shifts = points(entry.standing.hits_shift), points(entry.standing.accuracy_shift)
            log.info("%s, strength %g: hits %s, accuracy %s", attempt.setting, attempt.intervention.strength, *shifts)
        return entry

    def race_all(self, attempts: Sequence[Attempt]) -> None:
        """Score them on a few stimuli each, and only the promising ones on all."""
        conditions = {attempt.intervention.name: self._add(attempt) for attempt in attempts}
        self.race.run(_OneRound(conditions), len(conditions))

    def bias(self, attempt: Attempt) -> float | None:
        """The wanted cue's. None if the model only guesses."""
        entry = self.score(attempt)
        (block,) = self.session.search_half.blocks([entry.condition])
        return entry.standing.bias if has_bias(self.session.as_counted(block)) else None

    def _add(self, attempt: Attempt) -> Condition:
        self.by_name.setdefault(attempt.intervention.name, attempt)
        return replace(self.session.neutral, intervention=replace(attempt.intervention, notes=self.notes))


@dataclass
class _OneRound:
    conditions: Mapping[str, Condition]
    why_no_more: str = ""

    def propose(self, race: Race, budget: int) -> Mapping[str, Condition]:
        return self.conditions
