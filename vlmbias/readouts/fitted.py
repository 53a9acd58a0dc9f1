"""The nearest and linear readouts, which learn their labels from the features of reference images."""

import logging
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import astuple
from functools import cache, partial
from typing import Any

import numpy as np
from PIL.Image import Image

from vlmbias.errors import InputError, VlmbiasError
from vlmbias.formats import counted
from vlmbias.observers.base import LastLayer, Observer, Scores
from vlmbias.observers.batch_size import BatchSize
from vlmbias.options import ReadoutOptions
from vlmbias.readout_kinds import READOUTS
from vlmbias.readouts.arrays import as_floats, log_softmax, rows_from, unit
from vlmbias.readouts.base import Ask
from vlmbias.readouts.scored import OnFeatures
from vlmbias.stimuli import Stimulus, StimulusSet
from vlmbias.stimuli.inspection import refuse_unreadable
from vlmbias.stimuli.reference import label_of, load_reference
from vlmbias.storage.files import content_key

log = logging.getLogger(__name__)

_MOST_AT_ONCE = 32  # images, which may be large photos
_SCALES = (1.0, 1e5)


class Fitted(OnFeatures):
    """It is fitted once, to the plain model. Under an intervention it stays as it is, as a head would."""

    def __init__(self, observer: Observer, stimuli: StimulusSet, options: ReadoutOptions) -> None:
        super().__init__(observer, stimuli, options)
        if options.reference is None:
            raise InputError(
                f"{observer.record.model} is read through its features by the {self.kind.name} readout, which learns "
                "the labels from other images. Give those with --reference, such as a folder for each class."
            )
        self.reference = load_reference(options.reference, stimuli)
        self._images = sorted(self.reference.stimuli, key=lambda each: each.digest)
        self._truth = np.array([self.labels.index(label_of(each)) for each in self._images])
        self._fitted = cache(partial(self._fit_to, observer))

    def settings(self) -> dict[str, Any]:
        images = [(each.digest, label_of(each), astuple(each.display)) for each in self._images]
        return {
            "reference": self.reference.name,
            "reference_images": len(images),
            "reference_digest": content_key(images)[:12],
        }

    def render(self, ask: Ask) -> str:
        return ""

    def scores(self, images: Sequence[Image], asks: Sequence[Ask]) -> list[list[Scores | None]]:
        weight, bias, features = as_floats(*self._fitted(), self.features(images))
        return [[Scores(logp)] * len(asks) for logp in log_softmax(LastLayer(weight, bias).logits(features))]

    def features(self, images: Sequence[Image]) -> Any:
        return rows_from(self.observer.image_features, images)

    def last_layer(self, ask: Ask) -> LastLayer:
        return self._fitted()

    def _fit_to(self, observer: Any) -> LastLayer:
        def encode(batch: Sequence[Stimulus]) -> np.ndarray:
            return rows_from(observer.image_features, [each.image() for each in batch])

        refuse_unreadable(self.reference.name, self._images)
        observer.load()
        log.info("Fitting the %s readout to %s.", self.kind.name, counted(len(self._images), "reference image"))
        size, rows = BatchSize(min(observer.batch_size(self.kind.needs), _MOST_AT_ONCE)), list[np.ndarray]()
        while len(rows) < len(self._images):
            rows.extend(size.run(encode, self._images[len(rows) : len(rows) + size.most])[0])
        if not np.isfinite(unit(features := np.stack(rows))).all():
            raise VlmbiasError(f"{observer.record.model} gave a reference image features that are zero or not finite.")
        return self._fit(features, self._truth)

    @abstractmethod
    def _fit(self, features: np.ndarray, truth: np.ndarray) -> LastLayer:
        """`truth` has each image's label, as its place among the set's."""


class Nearest(Fitted):
    kind = READOUTS["nearest"]

    def features(self, images: Sequence[Image]) -> Any:
        return unit(super().features(images))

    def _fit(self, features: np.ndarray, truth: np.ndarray) -> LastLayer:
        sums = np.stack([features[truth == label].sum(0) for label in range(len(self.labels))])
        cosines = unit(features) @ unit(sums).T
        # Without the image itself, unless it is the only one of its class.
        apart = (unit(features) * unit(sums[truth] - features)).sum(1)
        cosines[np.arange(len(truth)), truth] = np.nan_to_num(apart, nan=1.0)
        return LastLayer(_best_scale(cosines, truth) * unit(sums), np.zeros(len(sums)))


class Linear(Fitted):
    kind = READOUTS["linear"]

    def _fit(self, features: np.ndarray, truth: np.ndarray) -> LastLayer:
        from sklearn.linear_model import LogisticRegression
        from sklearn.preprocessing import StandardScaler

        scaler = StandardScaler().fit(features)
        regression = LogisticRegression(class_weight="balanced", max_iter=5_000, tol=1e-6)
        regression.fit(scaler.transform(features), truth)
        weight = regression.coef_ / scaler.scale_
        bias = regression.intercept_ - weight @ scaler.mean_
        if len(weight) == 1:  # for two labels, the log-odds of the second
            return LastLayer(np.concatenate([-weight, weight]) / 2, np.concatenate([-bias, bias]) / 2)
        return LastLayer(weight, bias)


def _best_scale(cosines: np.ndarray, truth: np.ndarray) -> float:
    """The factor from a cosine to a logit under which the true labels are likeliest. It changes no answer.

    One image's worth of doubt is spread over all labels, so that it stays finite where no image is mistaken.
    """
    from scipy.optimize import minimize_scalar

    def surprise(log_scale: float) -> float:
        logp = log_softmax(np.exp(log_scale) * cosines)
        return -float(logp[np.arange(len(truth)), truth].sum() + logp.mean())

    return float(np.exp(minimize_scalar(surprise, bounds=np.log(_SCALES), method="bounded").x))
