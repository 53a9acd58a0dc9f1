"""Readouts: from an observer's output to a label. `vlmbias.readout_kinds` lists them."""

import pkgutil
from dataclasses import replace
from typing import Any

from vlmbias.errors import InputError, refuse_unknown
from vlmbias.observers.base import Observer
from vlmbias.options import ReadoutOptions
from vlmbias.prompts import LETTERS
from vlmbias.readout_kinds import READOUTS
from vlmbias.readouts.base import Answer, Ask, Readout
from vlmbias.stimuli.sets import StimulusSet

__all__ = ["Answer", "Ask", "Readout", "choose_readout"]


def choose_readout(
    name: str | None, observer: Observer, stimuli: StimulusSet, options: ReadoutOptions, reference: Any = None
) -> Readout:
    """The named readout, or the best that the observer can serve on these stimuli.

    `reference` is a set that the caller may have another use for. Only a readout that is fitted gets it.
    """
    if name is not None:
        refuse_unknown("readout", [name], READOUTS)
    model, abilities = observer.record.model, observer.abilities
    served = sorted(
        (kind for kind in READOUTS.values() if kind.is_served_by(abilities)), key=lambda k: not k.has_scores
    )
    if not served:
        raise InputError(f"{model} has no method that a readout can use. See `vlmbias.Observer`.")
    fitting = [kind for kind in served if not kind.lists_options or len(stimuli.labels) <= len(LETTERS)]
    kind = READOUTS[name] if name else (fitting or served)[0]
    if kind not in served:
        raise InputError(f"{model} cannot serve the {name} readout. It can: {', '.join(k.name for k in served)}.")
    if kind.is_fitted and reference is not None:
        options = replace(options, reference=reference)
    return pkgutil.resolve_name(kind.code)(observer, stimuli, options)
