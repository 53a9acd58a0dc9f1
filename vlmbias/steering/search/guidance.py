"""Guidance: a dial that goes on in the direction in which two prompts differ."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from vlmbias.analysis import calibrated
from vlmbias.analysis.calibration import answered_by
from vlmbias.analysis.guessing import has_bias
from vlmbias.errors import InputError, unknown
from vlmbias.steering.goal import target_caveats
from vlmbias.steering.record import DialPoint, Guidance, Search, SearchedTurn, Standing, read_searches
from vlmbias.steering.result import Steering
from vlmbias.steering.search.candidates import Form
from vlmbias.steering.search.evolve import evolve
from vlmbias.steering.search.winners import is_led_by_a_prompt, with_prompt_file
from vlmbias.steering.session import Session
from vlmbias.trials import Block

log = logging.getLogger(__name__)

STRENGTHS = tuple(step / 20 for step in range(-80, 81))


def guided(neutral: Block, toward: Block, away: Block, strength: float) -> Block:
    """Trials whose labels are scored as neutral + strength * (toward - away), from calibrated log-probabilities.

    The three blocks must hold the same trials, as those of one `measure` call do. A label with an unknown score
    under any of them cannot win.
    """
    keys = ["id", "order", "repeat"]
    if not all(block.trials[keys].equals(neutral.trials[keys]) for block in (toward, away)):
        raise InputError("Guidance needs the three prompts' trials on the same stimuli. Measure them in one call.")
    return _mixture(calibrated(neutral), calibrated(toward), calibrated(away), strength)


def _mixture(neutral: Block, toward: Block, away: Block, strength: float) -> Block:
    """`guided`, for blocks that are calibrated already."""
    base, plus, minus = (np.asarray(block.logp) for block in (neutral, toward, away))
    scores = base + strength * (plus - minus) if strength else base
    # The scores keep neutral's answer mass, since the mixture has none of its own.
    unanswered = replace(neutral, trials=neutral.trials.assign(response=None, pred_label=None, pred_conf=np.nan))
    trials = answered_by(unanswered, scores, ~np.isnan(scores).all(axis=1)).trials
    name = f"guidance={strength:g}"
    # No run recorded this condition. With neutral's origin, a report would give neutral's prompt as its method.
    return replace(neutral, trials=trials, condition=name, prompt=name, origin=None)


def steer_by_guidance(
    session: Session, phrases: str | Path | None, away: str | None, target: float | None, turn: SearchedTurn | None
) -> Steering:
    """Set the dial between the best prompts of two searches on the search half, and test that one setting."""
    session = session.with_settings(turn=turn or "user")
    form = Form.of(session.experiment, session.settings.turn)
    toward, budget = session.settings.toward, session.settings.budget
    if budget < 2:
        raise InputError("--method guidance searches in two directions, so it needs a --budget of at least 2.")
    away = _other_cue(form.stimuli.cues, toward, away)
    session = session.with_settings(calibrated=True, away=away, target=target)
    searches = [
        _search_toward(session, toward, math.ceil(budget / 2), phrases),
        _search_toward(session, away, budget // 2, None),
    ]
    if not all(search.candidates for search in searches):
        raise InputError("Guidance needs a candidate in each direction, and no phrase gave one. Add --phrases.")
    conditions = [each for search in searches for each in form.conditions([search.candidates[0].wording]).values()]
    search, strength = _set_dial(session, searches, *session.search_half.blocks([session.neutral, *conditions]))
    if strength < 0:  # a target below neutral's bias, so it is the other cue that has to rise
        session = session.with_settings(toward=away)
    found = session.prove(search, conditions if strength else [], partial(guided, strength=strength))
    tried = sum(len(search.candidates) for search in searches)
    return with_prompt_file(found.model_copy(update={"candidates": tried}), session)


def _other_cue(cues: Sequence[str], toward: str, away: str | None) -> str:
    others = [cue for cue in cues if cue != toward]
    if not others:
        raise InputError("--method guidance needs a set with at least two cues.")
    if away is None and len(others) > 1:
        raise InputError(f"With more than two cues, --method guidance needs --away: one of {', '.join(others)}.")
    if away is not None and away not in others:
        raise unknown("cue for --away:", away, others)
    return away or others[0]


def _search_toward(session: Session, cue: str, budget: int, phrases: str | Path | None) -> Search:
    """Of the folder's prompt searches on the same trials, the one that did best on the search half. Or a new one."""
    earlier = [
        search
        for search in read_searches(session.experiment.folder.path)
        if (search.trials_key, search.settings.toward) == (session.trials_key, cue)
        and search.settings.turn == session.settings.turn
        and is_led_by_a_prompt(search)
    ]
    if earlier and phrases is None:
        best = max(earlier, key=lambda search: (search.winner is not None, search.candidates[0].gain))
        log.info("Toward %s: taking the best prompt of the earlier search %s.", cue, best.name)
        return best
    log.info("Toward %s: searching.", cue)
    return evolve(session.with_settings(toward=cue, method="evolve", budget=budget, away=None, target=None), phrases)[0]


def _set_dial(session: Session, searches: Sequence[Search], *blocks: Block) -> tuple[Search, float]:
    """The record, and the strength that was chosen. `blocks` are neutral's and the two leaders' on the search half."""
    half, target = session.search_half, session.settings.target
    neutral, toward, away = map(calibrated, blocks)
    before, neutral_has_bias = half.answers(neutral), has_bias(neutral)

    def standing(block: Block) -> Standing:
        return session.goal.standing(before, half.answers(block)).as_shown(has_bias(block), neutral_has_bias)

    dial = [DialPoint(strength=each, **vars(standing(_mixture(neutral, toward, away, each)))) for each in STRENGTHS]
    point = _chosen_point(dial, target)
    leaders = [search.candidates[0] for search in searches]
    shown = before.n + sum(candidate.n for search in searches for candidate in search.candidates)
    search = session.record(
        f"guidance-toward-{session.settings.toward}",
        key=session.key(*(search.key for search in searches)),
        neutral=standing(neutral),
        candidates=[
            leaders[0].model_copy(update=vars(standing(toward))),
            leaders[1].model_copy(update=vars(standing(away))),
        ],
        front=(),
        winner=f"guidance={point.strength:g}" if point.strength else None,
        guidance=Guidance(
            toward=leaders[0].name,
            away=leaders[1].name,
            searches=tuple(search.name for search in searches),
            strength=point.strength,
            dial=tuple(dial),
        ),
        trials_used=shown * before.per_stimulus,
        warnings=target_caveats(point.bias, target),
    )
    return search, point.strength


def _chosen_point(dial: list[DialPoint], target: float | None) -> DialPoint:
    """The point nearest the target bias, or else with the largest eligible gain. A tie goes to the weaker."""
    points = sorted(dial, key=lambda point: abs(point.strength))
    if target is not None:
        return min(points, key=lambda point: np.inf if point.bias is None else round(abs(point.bias - target), 9))
    eligible = [point for point in points if point.eligible and point.strength > 0 and point.bias is not None]
    return max(eligible, key=lambda point: round(point.gain, 9), default=points[0])
