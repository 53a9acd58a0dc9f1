"""What a model can give to the incompetence scores, and computing that for a set of images."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from PIL.Image import Image

from vlmbias.experiment import Experiment
from vlmbias.inside.arrays import Batch, SavedArrays
from vlmbias.inside.asking import Answered
from vlmbias.inside.incompetence import Need, Signals
from vlmbias.observers.base import LastLayer
from vlmbias.observers.in_torch import TorchObserver
from vlmbias.readouts.classifier import Classifier
from vlmbias.readouts.scored import OnFeatures
from vlmbias.stimuli import Stimulus

NOT_LINEAR = "the model's logits do not come from its features by one linear layer that can be read"


def out_of_reach(experiment: Experiment) -> dict[Need, str]:
    """What the back end or the readout cannot give, with the reason. No weights load."""
    readout, observer = experiment.readout, experiment.observer
    reasons: dict[Need, str] = {}
    if isinstance(readout, OnFeatures):
        has_features = not isinstance(readout, Classifier) or "image_features" in observer.abilities
    else:
        has_features = isinstance(observer, TorchObserver)
        gives = "the labels' log-probabilities, and no logits" if readout.kind.has_scores else "no scores"
        reasons["logits"] = reasons["last layer"] = f"the {readout.kind.name} readout gives {gives}"
    if not has_features:
        reasons["features"] = "this back end gives no features"
        reasons.setdefault("last layer", reasons["features"])
    if not readout.kind.has_scores:
        reasons["probabilities"] = reasons["logits"]
    return reasons


class SignalReader:
    """Rows go by image, so the stimuli and the reference share the arrays of the stimuli's folder."""

    def __init__(self, answered: Answered, needs: set[Need]) -> None:
        self._answered, self._experiment = answered, answered.experiment
        self._readout: Any = answered.experiment.readout
        self._needs, self._lacks = needs, out_of_reach(answered.experiment)
        self._arrays: dict[str, SavedArrays] = {}

    @cached_property
    def last_layer(self) -> LastLayer | None:
        if "last layer" in self._lacks:
            return None
        self._experiment.load()
        return self._readout.last_layer(self._answered.ask())

    def read(self, stimuli: Sequence[Stimulus], confidence: np.ndarray | None = None) -> Signals:
        """`confidence` is that of their trials."""
        wants_logits = bool(self._needs - {"features"}) and "logits" not in self._lacks
        layer = self.last_layer if wants_logits else None
        features = self._saved("features", stimuli) if layer or "features" in self._needs else None
        logits = layer.logits(features) if layer and features is not None else None
        if wants_logits and not layer:
            logits = self._saved("logits", stimuli)
        return Signals(features, logits, confidence)

    def _saved(self, name: str, stimuli: Sequence[Stimulus]) -> np.ndarray:
        def compute(_: object, images: Sequence[Image]) -> Batch:
            return {name: self._readout.logits(images) if name == "logits" else self._features(images)}

        if name not in self._arrays:  # opening them reads every file, for its checksum
            self._arrays[name] = SavedArrays(
                self._experiment, name, self._readout.kind.name, self._answered.question_key
            )
        saved = self._arrays[name]
        saved.fill(stimuli, compute)
        return saved.read(name, stimuli).astype(float)

    def _features(self, images: Sequence[Image]) -> Any:
        """A VLM's are its last layer's, at the tokens from which it answers."""
        if isinstance(self._readout, OnFeatures):
            return self._readout.features(images)
        site = self._answered.sites(self._readout.observer)[-1]
        return self._readout.observer.activations(images, self._answered.question, [site])[site]
