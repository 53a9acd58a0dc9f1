"""The search: rounds of proposals, each raced, until the budget is spent."""

import logging
from collections.abc import Sequence
from typing import Protocol

from vlmbias.prompts import Wording
from vlmbias.steering.racing import Race

log = logging.getLogger(__name__)


class Proposer(Protocol):
    def propose(self, race: Race, budget: int) -> Sequence[Wording]:
        """The next round, given the race so far: new, valid candidates, at most `budget - len(race)` of them.

        None at all ends the search. The same race must bring the same proposals, since a search resumes by replay.
        """


def run_search(proposer: Proposer, race: Race, budget: int) -> None:
    while len(race) < budget and (wordings := proposer.propose(race, budget)):
        log.info(
            "Round %d: candidates %d to %d of %d", race.rounds + 1, len(race) + 1, len(race) + len(wordings), budget
        )
        race.enter(wordings)
        _announce(race)
    if len(race):
        log.info("Finals")
        race.finish()
        _announce(race)


def _announce(race: Race) -> None:
    leader = race.ranking[0]
    shifts = 100 * leader.hits_shift, 100 * leader.accuracy_shift
    log.info("  leading, with hits %+.1f and accuracy %+.1f: %s", *shifts, leader.name)
