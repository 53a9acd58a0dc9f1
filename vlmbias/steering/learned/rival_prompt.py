"""The best plain prompt, which a learned intervention is shown beside."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from vlmbias.experiment import Condition
from vlmbias.steering.answers import Answers
from vlmbias.steering.racing import Race
from vlmbias.steering.record import read_searches
from vlmbias.steering.search.candidates import Form
from vlmbias.steering.search.evolve import Evolver
from vlmbias.steering.search.phrases import phrases_for
from vlmbias.steering.search.winners import is_led_by_a_prompt
from vlmbias.steering.session import Session

log = logging.getLogger(__name__)

_BUDGET = 12


def best_prompts(session: Session) -> dict[str, Condition]:
    """The prompts that were tried by name, the best first. A model that takes no prompt has none.

    An earlier search in the folder gives its leader, if it never saw the held-out half. Else a short race is run.
    """
    if not session.experiment.readout.kind.takes_prompt:
        return {}
    form, settings = Form.of(session.experiment), session.settings

    def like_neutral(condition: Condition) -> Condition:
        """Beside a filter, neutral's images are resized."""
        return replace(session.neutral, prompt=condition.prompt)

    held_out = {stimulus.id for stimulus in session.split.held_out}
    earlier = [
        search
        for search in read_searches(session.experiment.folder.path)
        if (search.settings.readout, search.settings.toward) == (settings.readout, settings.toward)
        and is_led_by_a_prompt(search)
        and search.edition == session.experiment.edition
        and held_out.isdisjoint(search.halves.search)
    ]
    if earlier:
        best = max(earlier, key=lambda search: (search.winner is not None, search.candidates[0].gain))
        log.info("The best prompt is that of the earlier search %s.", best.name)
        tried = form.conditions([best.candidates[0].wording])
    else:
        log.info("Looking for the best prompt, to compare with")
        half, evolver = session.search_half, Evolver(form, phrases_for(form.stimuli, settings.toward), settings.seed)

        def ask(conditions: Sequence[Condition], count: int) -> list[Answers]:
            return half.ask(list(map(like_neutral, conditions)), count)

        race = Race(ask, len(half.stimuli), session.neutral, session.goal)
        race.run(evolver, min(_BUDGET, settings.budget))
        tried = {entry.name: entry.condition for entry in race.ranking}
    return {name: like_neutral(condition) for name, condition in tried.items()}
