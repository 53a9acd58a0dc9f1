"""How a probe's figures change from one prompt to another, on the same stimuli."""

from dataclasses import replace

import numpy as np

from vlmbias.analysis.intervals import RESAMPLES
from vlmbias.analysis.shares import difference_interval
from vlmbias.probes.answers import Answers
from vlmbias.probes.channel import fit_channel, interval_around, refit
from vlmbias.probes.ratios import change_interval
from vlmbias.probes.results import Channel, Estimate


def accuracy_shift(first: Answers, second: Answers) -> Estimate:
    """Of the reference's accuracy. Every shift is second minus first."""
    before, after = first.share([0]), second.share([0])
    return Estimate(value=after.value - before.value, interval=difference_interval(before, after))


def curve_shift(first: Answers, second: Answers, columns: list[int]) -> Estimate:
    """Of the mean relative accuracy in these conditions."""
    before, after = first.ratio(columns), second.ratio(columns)
    if before is None or after is None:
        return Estimate(value=None, interval=None)
    return Estimate(value=after.value - before.value, interval=change_interval(before, after))


def channel_shift(first: Answers, second: Answers, chance: float, resamples: int = RESAMPLES) -> dict[str, Estimate]:
    """Of each figure of the normalised fit."""
    before, after = (fit_channel(each.means(), None, chance, normalise=True) for each in (first, second))
    if (before.status, after.status) != ("ok", "ok"):
        return dict.fromkeys(Channel.model_fields, Estimate(value=None, interval=None))
    draws = replace(first, hits=np.hstack([first.hits, second.hits])).resampled(resamples)
    early, late = (refit(half, chance, normalise=True).figures for half in np.split(draws, 2, axis=1))
    changes = {name: getattr(after, name) - getattr(before, name) for name in Channel.model_fields}
    return {
        name: Estimate(value=change, interval=interval_around(change, late[name] - early[name]))
        for name, change in changes.items()
    }
