"""The classifier readout: the mean probability of the ImageNet classes that make up each label."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL.Image import Image
from scipy.special import log_softmax, logsumexp

from vlmbias.errors import InputError, VlmbiasError
from vlmbias.files import content_key
from vlmbias.observers.imagenet import CLASSES
from vlmbias.observers.protocols import Observer
from vlmbias.options import ReadoutOptions
from vlmbias.readouts.base import Answer, Ask, Readout
from vlmbias.stimuli.sets import StimulusSet


class Classifier(Readout):
    name = "classifier"
    needs = "classify"

    def __init__(self, observer: Observer, stimuli: StimulusSet, options: ReadoutOptions) -> None:
        super().__init__(observer, stimuli, options)
        self._classes = [sorted(set(stimuli.imagenet.get(label, ()))) for label in self.labels]
        for label, classes in zip(self.labels, self._classes, strict=True):
            if not classes or not 0 <= classes[0] <= classes[-1] < CLASSES:
                raise InputError(
                    f"{stimuli.name} gives no ImageNet classes (0 to {CLASSES - 1}) for the label {label!r}, so a "
                    "classifier cannot name it. List them under [imagenet] in the set's card, or use a CLIP-like model."
                )

    def settings(self) -> dict[str, Any]:
        return {"imagenet": content_key(self._classes)[:12]}

    def render(self, ask: Ask) -> str:
        return ""

    def read(self, images: Sequence[Image], asks: Sequence[Ask]) -> list[list[Answer | None]]:
        logits = np.asarray(self.observer.classify(images), dtype=float)
        if logits.shape != (len(images), CLASSES):
            raise VlmbiasError(f"The observer gave logits of shape {logits.shape}, not {(len(images), CLASSES)}.")
        # The softmax's denominator is the same for every label, so it cancels when they are normalised.
        means = np.stack([logsumexp(logits[:, own], axis=1) - np.log(len(own)) for own in self._classes], axis=1)
        with np.errstate(invalid="ignore"):
            return [[self.answer_from(logp)] * len(asks) for logp in log_softmax(means, axis=1)]
