"""Readouts: from an observer's output to a label."""

from vlmbias.errors import InputError, unknown
from vlmbias.observers.protocols import Observer
from vlmbias.options import ReadoutOptions
from vlmbias.prompts import LETTERS
from vlmbias.readouts.base import Answer, Ask, Readout
from vlmbias.readouts.caption import Caption
from vlmbias.readouts.classifier import Classifier
from vlmbias.readouts.label import Label
from vlmbias.readouts.letter import Letter
from vlmbias.readouts.text import Text
from vlmbias.readouts.zero_shot import ZeroShot
from vlmbias.stimuli.sets import StimulusSet

__all__ = ["READOUTS", "Answer", "Ask", "Readout", "choose_readout"]

# In order of preference, for a model that can serve several.
_KINDS: tuple[type[Readout], ...] = (Letter, Label, ZeroShot, Classifier, Text, Caption)
READOUTS = {kind.name: kind for kind in _KINDS}


def choose_readout(name: str | None, observer: Observer, stimuli: StimulusSet, options: ReadoutOptions) -> Readout:
    """The named readout, or the best that the observer can serve on these stimuli."""
    if name is not None and name not in READOUTS:
        raise unknown("readout", name, READOUTS)
    model, abilities = observer.record.model, observer.abilities
    served = [kind for kind in _KINDS if kind.needs in abilities]
    if not served:
        raise InputError(f"{model} has no method that a readout can use. See `vlmbias.Observer`.")
    if name is None:
        fitting = [kind for kind in served if not kind.lists_options or len(stimuli.labels) <= len(LETTERS)]
        name = (fitting or served)[0].name
    if READOUTS[name] not in served:
        raise InputError(f"{model} cannot serve the {name} readout. It can: {', '.join(k.name for k in served)}.")
    return READOUTS[name](observer, stimuli, options)
