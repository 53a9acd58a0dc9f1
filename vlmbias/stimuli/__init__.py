"""Stimulus sets: reading them, making them and perturbing their images."""

from vlmbias.stimuli.cards import known_card, known_names
from vlmbias.stimuli.contact_sheet import draw_sheet
from vlmbias.stimuli.images import read_image
from vlmbias.stimuli.known import cached_folder, fetch_known
from vlmbias.stimuli.loading import StimulusSpec, check_stimuli, load_stimuli
from vlmbias.stimuli.making.composites import make_frequency, make_silhouette_texture
from vlmbias.stimuli.making.distortions import make_distortions
from vlmbias.stimuli.making.shapes import Factors, make_shapes
from vlmbias.stimuli.perturbations import Perturbation, parse_perturbations
from vlmbias.stimuli.sets import Stimulus, StimulusSet

__all__ = [
    "Factors",
    "Perturbation",
    "Stimulus",
    "StimulusSet",
    "StimulusSpec",
    "cached_folder",
    "check_stimuli",
    "draw_sheet",
    "fetch_known",
    "known_card",
    "known_names",
    "load_stimuli",
    "make_distortions",
    "make_frequency",
    "make_shapes",
    "make_silhouette_texture",
    "parse_perturbations",
    "read_image",
]
