"""The method that needs nothing of the model but its answers: a race among perturbations of the images."""

from dataclasses import replace
from functools import partial

from vlmbias.interventions import Intervention
from vlmbias.steering.learned.attempts import Attempt, Attempts
from vlmbias.steering.learned.learning import steer_by_learning
from vlmbias.steering.learned.lesson import Lesson
from vlmbias.steering.learned.other_set import SetSpec
from vlmbias.steering.result import Steering
from vlmbias.steering.session import Session
from vlmbias.stimuli import Perturbation
from vlmbias.stimuli.learned_filter import as_filter

_LEVELS = {
    "blur": (1, 2, 0.5, 3),
    "detail": (1, 2),
    "grid-shuffle": (4, 8, 2, 14),
    "noise": (0.1, 0.2, 0.05, 0.3),
    "low-pass": (0.3, 0.2, 0.5),
    "high-pass": (0.02, 0.05),
    "bilateral": (8, 14, 5),
    "patch-shuffle": (8, 4),
    "greyscale": (1,),
}
"""A small `--budget` tries the first level of every kind before the second of any."""


def steer_by_filter(session: Session, target: float | None, side_effects: SetSpec, protect: SetSpec) -> Steering:
    session = replace(session, neutral=replace(session.neutral, is_reference=True))
    return steer_by_learning(session, _race, target, side_effects, protect, needs_validation=False)


def _race(attempts: Attempts, lesson: Lesson) -> None:
    places = range(max(map(len, _LEVELS.values())))
    filters = [Perturbation(kind, own[place]) for place in places for kind, own in _LEVELS.items() if place < len(own)]
    again = partial(_best_on, attempts)
    attempts.race_all(
        [Attempt(as_filter(each), each.spec, again) for each in filters[: attempts.session.settings.budget]]
    )


def _best_on(first: Attempts, lesson: Lesson) -> Intervention:
    attempts = Attempts(replace(first.session, validation=lesson.stimuli), first.notes)
    _race(attempts, lesson)
    return attempts.leader.intervention
