"""Stimulus sets: reading them, making them and perturbing their images."""

from vlmbias.stimuli.cards import Card, known_card, known_names
from vlmbias.stimuli.composites import make_frequency, make_silhouette_texture
from vlmbias.stimuli.images import read_image
from vlmbias.stimuli.known import cached_folder, fetch_known
from vlmbias.stimuli.loading import Check, check_stimuli, load_stimuli
from vlmbias.stimuli.perturbations import Perturbation, parse_perturbations
from vlmbias.stimuli.sets import Stimulus, StimulusSet
from vlmbias.stimuli.shapes import Factors, make_shapes
from vlmbias.stimuli.sheets import draw_sheet

__all__ = [
    "Card",
    "Check",
    "Factors",
    "Perturbation",
    "Stimulus",
    "StimulusSet",
    "cached_folder",
    "check_stimuli",
    "draw_sheet",
    "fetch_known",
    "known_card",
    "known_names",
    "load_stimuli",
    "make_frequency",
    "make_shapes",
    "make_silhouette_texture",
    "parse_perturbations",
    "read_image",
]
