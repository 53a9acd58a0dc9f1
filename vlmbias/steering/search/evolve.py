"""The proposer that needs no second model: it recombines and mutates phrases."""

import itertools
import logging
import math
import random
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from vlmbias.experiment import Condition
from vlmbias.prompts import OPENING_MARK, Wording
from vlmbias.steering.racing import Race
from vlmbias.steering.record import Search, SearchedTurn
from vlmbias.steering.result import Steering
from vlmbias.steering.search.candidates import PLACEHOLDER, Form, candidate_name
from vlmbias.steering.search.phrases import Phrases, phrases_for
from vlmbias.steering.search.winners import with_prompt_file
from vlmbias.steering.session import Session

log = logging.getLogger(__name__)

_TERM = "{term}"
_PARENTS = 6
_CROSSING = 0.4
_TRIES = 40  # for each place in a round
_SMALLEST_ROUND = 8

Recipe = dict[str, str]
"""A phrase for each slot: `frame` and its `term`, `extra`, and with an opening, `opening` and its `opening_term`."""


def steer_by_evolving(session: Session, phrases: str | Path | None, turn: SearchedTurn | None) -> Steering:
    session = session.with_settings(turn=turn or "user")
    return with_prompt_file(session.prove(*evolve(session, phrases)), session)


def evolve(session: Session, phrase_file: str | Path | None) -> tuple[Search, list[Condition]]:
    form = Form.of(session.experiment, session.settings.turn)
    phrases = phrases_for(form.stimuli, session.settings.toward, phrase_file)
    return session.search(
        Evolver(form, phrases, session.settings.seed), session.key(phrases.in_key(is_system=form.is_system))
    )


class Evolver:
    """Spends half the budget on covering the phrases, and two rounds on the offspring of the leaders.

    Rounds are few and wide because each of them pays again for every image's prefix.
    """

    why_no_more = "the phrases gave no more. Add some with --phrases."

    def __init__(self, form: Form, phrases: Phrases, seed: int) -> None:
        self._form = form
        self._random = random.Random(seed)
        self._starts = [text for text in phrases.starts if (PLACEHOLDER in text) == form.is_template]
        frames, extras = (
            (phrases.templates, phrases.styles) if form.is_template else (phrases.instructions, phrases.hints)
        )
        frames = phrases.systems if form.is_system else frames
        self._choices = {"frame": frames, "term": phrases.terms, "extra": extras}
        if form.has_opening:
            self._choices |= {"opening": phrases.openings, "opening_term": phrases.terms}
        self._uses: Counter[str] = Counter()
        self._recipes: dict[str, Recipe] = {}

    def propose(self, race: Race, budget: int) -> dict[str, Condition]:
        size = max(math.ceil(budget / (4 if len(race) else 2)), _SMALLEST_ROUND)
        if not len(race):
            size = max(size, len(self._starts))
            if len(self._starts) > budget:
                log.warning("--budget %d leaves out the last of the %d starts.", budget, len(self._starts))
        size = min(size, budget - len(race))
        parents = [self._recipes[entry.name] for entry in race.ranking[:_PARENTS]]
        recipes = self._offspring(parents) if parents else self._founders()
        wordings: list[Wording] = []
        for recipe in itertools.islice(recipes, _TRIES * size):
            wording = self._form.wording(self._text(recipe))
            # A phrase that was refused counts as used too, or it would be the next choice for ever.
            self._uses.update(recipe[slot] for slot in _slots_in_use(recipe))
            if candidate_name(wording) in self._recipes or wording == self._form.neutral or self._form.fault(wording):
                continue
            self._recipes[candidate_name(wording)] = recipe
            wordings.append(wording)
            if len(wordings) == size:
                break
        return self._form.conditions(wordings)

    def _founders(self) -> Iterator[Recipe]:
        for text in self._starts:
            frame, _, opening = (part.strip() for part in text.partition(OPENING_MARK))
            recipe = self._fresh() | {"frame": frame, "extra": ""}
            recipe |= {"opening": opening} if self._form.has_opening else {}
            if fault := self._form.fault(self._form.wording(self._text(recipe))):
                log.warning("The start %r is left out: it %s.", text, fault)
            yield recipe
        while True:
            yield (recipe := self._fresh())
            # A second opening is cheap, since the instruction's tokens are computed once for both.
            if self._form.has_opening:
                yield recipe | {slot: self._least_used(slot) for slot in ("opening", "opening_term")}

    def _offspring(self, parents: Sequence[Recipe]) -> Iterator[Recipe]:
        weights = [1 / place for place in range(1, len(parents) + 1)]
        while True:
            mother, father = self._random.choices(parents, weights, k=2)
            if self._random.random() < _CROSSING:
                yield {slot: self._random.choice([mother, father])[slot] for slot in mother}
            else:
                slot = self._random.choice(_slots_in_use(mother))
                yield mother | {slot: self._least_used(slot)}

    def _fresh(self) -> Recipe:
        recipe = {slot: self._least_used(slot) for slot in self._choices}
        # Every token costs time, so an extra sentence mostly has to earn its place as a mutation.
        return recipe if self._random.random() < 0.25 else recipe | {"extra": ""}

    def _least_used(self, slot: str) -> str:
        choices = self._choices[slot]
        fewest = min(self._uses[phrase] for phrase in choices)
        return self._random.choice([phrase for phrase in choices if self._uses[phrase] == fewest])

    def _text(self, recipe: Recipe) -> str:
        joint = ", " if self._form.is_template else " "
        text = joint.join(filter(None, [recipe["frame"], recipe["extra"]])).replace(_TERM, recipe["term"])
        if "opening" in recipe:
            text += f" {OPENING_MARK} {recipe['opening'].replace(_TERM, recipe['opening_term'])}"
        return text


def _slots_in_use(recipe: Recipe) -> list[str]:
    """All but those of terms for which the phrases have no place."""
    hosts = {"term": recipe["frame"] + recipe["extra"], "opening_term": recipe.get("opening", "")}
    return [slot for slot in recipe if slot not in hosts or _TERM in hosts[slot]]
