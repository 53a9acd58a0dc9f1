"""Guidance: a dial that goes on in the direction in which two prompts differ."""

from dataclasses import replace

import numpy as np

from vlmbias.analysis import calibrated
from vlmbias.errors import InputError
from vlmbias.steering.answers import Answers
from vlmbias.steering.goal import Goal
from vlmbias.steering.record import DialPoint
from vlmbias.trials import LOGP, Block

STRENGTHS = tuple(step / 20 for step in range(-80, 81))


def guided(neutral: Block, toward: Block, away: Block, strength: float) -> Block:
    """Trials whose labels are scored as neutral + strength * (toward - away), from calibrated log-probabilities.

    The three blocks must hold the same trials, as those of one `measure` call do. A label with an unknown score
    under any of them cannot win.
    """
    keys = ["id", "order", "repeat"]
    if not all(block.trials[keys].equals(neutral.trials[keys]) for block in (toward, away)):
        raise InputError("Guidance needs the three prompts' trials on the same stimuli. Measure them in one call.")
    base, plus, minus = (np.asarray(calibrated(block).logp) for block in (neutral, toward, away))
    scores = _mix(base, plus, minus, strength)
    chosen = _likeliest(scores)
    valid = chosen >= 0
    scores[valid] -= np.logaddexp.reduce(np.nan_to_num(scores[valid], nan=-np.inf), axis=1, keepdims=True)
    trials = neutral.trials.assign(
        response=None,
        pred_label=np.array([*neutral.labels, None], dtype=object)[chosen],
        pred_conf=np.exp(np.fmax.reduce(scores, axis=1)),
    )
    # Keeping neutral's answer mass, since the mixture has none of its own.
    mass = np.logaddexp.reduce(np.nan_to_num(base[valid], nan=-np.inf), axis=1, keepdims=True)
    scores[valid] += mass
    trials[[LOGP + label for label in neutral.labels]] = scores
    name = f"guidance={strength:g}"
    return replace(neutral, trials=trials, condition=name, prompt=name)


def turn_dial(goal: Goal, neutral: Answers, toward: Answers, away: Answers) -> list[DialPoint]:
    """The figures at each strength. The three have calibrated scores."""
    base, plus, minus = (np.asarray(answers.scores) for answers in (neutral, toward, away))
    dial = []
    for strength in STRENGTHS:
        scores = _mix(base, plus, minus, strength)
        standing = goal.standing(neutral, replace(neutral, chosen=_likeliest(scores), scores=scores))
        dial.append(DialPoint(strength=strength, **vars(standing)))
    return dial


def choose_strength(dial: list[DialPoint], target: float | None) -> DialPoint:
    """The point nearest the target bias, or else with the largest eligible gain. A tie goes to the weaker."""
    points = sorted(dial, key=lambda point: abs(point.strength))
    if target is not None:
        return min(points, key=lambda point: np.inf if point.bias is None else round(abs(point.bias - target), 9))
    eligible = [point for point in points if point.eligible and point.strength > 0 and point.bias is not None]
    return max(eligible, key=lambda point: round(point.gain, 9), default=points[0])


def _mix(base: np.ndarray, plus: np.ndarray, minus: np.ndarray, strength: float) -> np.ndarray:
    return base + strength * (plus - minus) if strength else base.copy()


def _likeliest(scores: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(scores).all(axis=1), -1, np.nan_to_num(scores, nan=-np.inf).argmax(axis=1))
