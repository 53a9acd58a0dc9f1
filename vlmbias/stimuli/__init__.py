"""Stimulus sets: reading them, making them and perturbing their images."""

from vlmbias.stimuli.cards import Card, known_card, known_names
from vlmbias.stimuli.images import read_image
from vlmbias.stimuli.loading import Check, check_stimuli, load_stimuli
from vlmbias.stimuli.perturbations import Perturbation, parse_perturbations
from vlmbias.stimuli.sets import Stimulus, StimulusSet

__all__ = [
    "Card",
    "Check",
    "Perturbation",
    "Stimulus",
    "StimulusSet",
    "check_stimuli",
    "known_card",
    "known_names",
    "load_stimuli",
    "parse_perturbations",
    "read_image",
]
