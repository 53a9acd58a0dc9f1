"""Vectors with no gradient: how the activations differ between the trials that go to the wanted cue and the rest."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from vlmbias.experiment.progress import show_progress
from vlmbias.experiment.schedule import explaining_lack_of_memory
from vlmbias.interventions import Intervention, Site
from vlmbias.observers.batch_size import BatchSize
from vlmbias.steering.learned.attempts import Attempt, Attempts
from vlmbias.steering.learned.learning import local_observer, steer_by_learning
from vlmbias.steering.learned.lesson import Lesson
from vlmbias.steering.learned.other_set import SetSpec
from vlmbias.steering.learned.sites import named_sites, single_layers
from vlmbias.steering.result import Steering
from vlmbias.steering.session import Session
from vlmbias.stimuli import Stimulus

log = logging.getLogger(__name__)

_FIRST_STRENGTH = 2  # at 1 the layers differ too little to choose among them


def steer_by_mean_difference(
    session: Session, site: str | None, target: float | None, side_effects: SetSpec, protect: SetSpec
) -> Steering:
    local_observer(session.experiment)
    return steer_by_learning(session.with_settings(site=site), _learn, target, side_effects, protect)


def trial_weights(labels: np.ndarray, hits: np.ndarray) -> np.ndarray:
    """Weights whose sum with the activations is the hits' mean less the others', averaged over the labels.

    `hits` is each stimulus's share of trials that went to the wanted cue. A label that has only hits or none says
    nothing about the cue, and is left out.
    """
    mixed = [own for label in np.unique(labels) if 0 < hits[own := labels == label].mean() < 1]
    weights = np.zeros(len(hits))
    for own in mixed:
        weights[own] = (hits[own] / hits[own].sum() - (1 - hits[own]) / (1 - hits[own]).sum()) / len(mixed)
    return weights


def _learn(attempts: Attempts, lesson: Lesson) -> None:
    session, available = attempts.session, local_observer(lesson.experiment).sites
    specs = [session.settings.site] if session.settings.site else single_layers(available)
    sites = {spec: named_sites(spec, available) for spec in specs}
    everywhere = list(dict.fromkeys(site for own in sites.values() for site in own))
    if (found := _differences(session, everywhere, lesson)) is None:
        return
    for spec, own in sites.items():
        if attempts.has_room:
            vectors = Intervention("vector", {site: found.values[site] for site in own}, _FIRST_STRENGTH)
            attempts.score(Attempt(vectors, spec, partial(_differences, session, own)))


def _differences(session: Session, sites: Sequence[Site], lesson: Lesson) -> Intervention | None:
    """None if no label's stimuli were answered both ways."""
    half = replace(session.search_half, stimuli=lesson.stimuli)
    (answers,) = half.ask([session.neutral], len(lesson.stimuli))
    # Calibrated, since a hit that is only the model's favourite label is no sign of the cue.
    hits = answers.hits(calibrate=True)[:, session.goal.cue]
    weights = trial_weights(np.array([stimulus.labels[lesson.cue] for stimulus in lesson.stimuli]), hits)
    if not weights.any():
        return None
    # Kept in a file, since computing them again could round differently, and they would pass for another winner.
    file = lesson.file_for("mean-difference", list(map(str, sites)), weights.tolist()).with_suffix(".safetensors")
    if not file.exists():
        weighted = {stimulus.id: weight for stimulus, weight in zip(lesson.stimuli, weights, strict=True) if weight}
        Intervention("vector", _weighted_sums(lesson, sites, weighted)).write(file)
    return Intervention.read(file)


def _weighted_sums(lesson: Lesson, sites: Sequence[Site], weights: Mapping[str, float]) -> dict[Site, np.ndarray]:
    observer, question = local_observer(lesson.experiment), lesson.question()
    left, sums = [s for s in lesson.stimuli if s.id in weights], dict.fromkeys(sites, np.zeros(()))
    batch_size = BatchSize(lesson.experiment.load().batch_size.most)

    def weighted(batch: Sequence[Stimulus]) -> dict[Site, np.ndarray]:
        activations = observer.activations([stimulus.image() for stimulus in batch], question, sites)
        return {site: np.array([weights[stimulus.id] for stimulus in batch]) @ own for site, own in activations.items()}

    log.info("Reading the activations of %d stimuli", len(left))
    with explaining_lack_of_memory(), show_progress(len(left), enabled=lesson.experiment.progress) as advance:
        while left:
            more, count = batch_size.run(weighted, left)
            sums, left = {site: sums[site] + more[site] for site in sites}, left[count:]
            advance(count)
    return sums
