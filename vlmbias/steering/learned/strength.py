"""Choosing how strongly an intervention is applied."""

import logging
import math

from vlmbias.formats import points
from vlmbias.steering.goal import NEAR_TARGET
from vlmbias.steering.learned.attempts import LEAST_PROGRESS, Attempt, Attempts
from vlmbias.steering.learned.other_set import OtherSet
from vlmbias.steering.record import Protected

log = logging.getLogger(__name__)

_STRENGTHS = (0.125, 0.25, 0.5, 0.75, 1, 1.25, 1.5, 2, 3, 4, 6, 8, 12, 16)
_MOST_STEPS = 10
_LEAST_KEPT = 0.8  # of the largest gain


def strongest_allowed(attempts: Attempts) -> Attempt:
    """Turn the most promising attempt up while that helps. Then turn it down, if it costs too much accuracy."""
    attempt = attempts.most_promising
    best = attempts.score(attempt)
    for strength in (each for each in _STRENGTHS if each > attempt.intervention.strength):
        stronger = attempts.score(attempt.at(strength)) if attempts.has_room else best
        if stronger.promise < best.promise + LEAST_PROGRESS:
            break
        attempt, best = attempt.at(strength), stronger
    for weaker in _weaker(attempt):
        if not attempts.has_room or attempts.session.goal.allows(best.standing.accuracy_shift):
            break
        best = attempts.score(weaker)
    return _with_a_margin(attempts.leader, attempts)


def _with_a_margin(leader: Attempt, attempts: Attempts) -> Attempt:
    """While the limit on accuracy may be met only by chance, take a lower strength that gains about as much.

    The last points of gain cost the most accuracy, and a small validation part often fails to show that.
    """
    winner, standing = leader, attempts.score(leader).standing
    noise = 0.5 / math.sqrt(standing.n)  # the largest standard error of a share
    least = max(standing.gain - noise, _LEAST_KEPT * standing.gain)
    for weaker in _weaker(leader) if standing.eligible else ():
        if not attempts.has_room or attempts.session.goal.allows(standing.accuracy_shift - noise):
            break
        standing = attempts.score(weaker).standing
        if not standing.eligible or standing.gain < least:
            break
        winner = weaker
    return winner


def sparing(protected: OtherSet, chosen: Attempt, attempts: Attempts) -> tuple[Attempt, Protected]:
    """Turn the chosen attempt down until it keeps the accuracy on the protected set, or is as low as it goes."""
    for attempt in (chosen, *_weaker(chosen)):
        pair = protected.measure(attempts.session, attempt.intervention)
        shift = (pair.best.accuracy or 0) - (pair.neutral.accuracy or 0)
        log.info("  accuracy %s", points(shift))
        if attempts.session.goal.allows(shift):
            break
    attempts.score(attempt)
    return attempt, Protected(name=protected.name, n=pair.neutral.n, accuracy_shift=shift)


def _weaker(attempt: Attempt) -> list[Attempt]:
    return [attempt.at(each) for each in reversed(_STRENGTHS) if each < attempt.intervention.strength]


def nearest_to(target: float, attempts: Attempts) -> Attempt:
    """Double the strength until the bias passes the target, and then halve the gap. Accuracy plays no part."""
    attempt = attempts.most_promising
    most = 1 if attempt.intervention.acts_on_images else _STRENGTHS[-1]
    too_weak, too_strong, strength = 0.0, None, attempt.intervention.strength
    misses: dict[float, float] = {}
    while strength not in misses and len(misses) < _MOST_STEPS and (attempts.has_room or not misses):
        bias = attempts.bias(attempt.at(strength))
        misses[strength] = 2 if bias is None else round(abs(bias - target), 9)
        if misses[strength] <= NEAR_TARGET / 2:
            break
        if bias is None or bias > target:
            too_strong = strength
        else:
            too_weak = strength
        strength = min(2 * strength, most) if too_strong is None else float(f"{(too_weak + too_strong) / 2:.2g}")
    return attempt.at(min(misses, key=lambda each: (misses[each], each)))
