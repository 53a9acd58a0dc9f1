"""What readouts share that give each label a score."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL.Image import Image

from vlmbias.errors import VlmbiasError
from vlmbias.interventions import Intervention
from vlmbias.observers.base import LastLayer, Scores
from vlmbias.readouts.base import Answer, Ask, Readout


class Scored(Readout):
    """The answer is the label with the highest score."""

    @abstractmethod
    def scores(self, images: Sequence[Image], asks: Sequence[Ask]) -> list[list[Scores | None]]:
        """`result[image][ask]`, in the order of the set's labels. None is a request that failed."""

    def read(self, images: Sequence[Image], asks: Sequence[Ask]) -> list[list[Answer | None]]:
        return [[self._answer(scores) if scores else None for scores in row] for row in self.scores(images, asks)]

    def label_scores(self, images: Sequence[Image], ask: Ask, intervention: Intervention) -> Any:
        """The log-probabilities that trials under this intervention hold, as a tensor of images x labels.

        It can be differentiated with respect to those of the intervention's values that need a gradient. The model's
        own weights get none. Memory follows the number of images, so give it one batch at a time.
        """
        import torch

        rows = self.of(self.observer.learning(intervention)).scores(images, [ask])
        return torch.stack([torch.as_tensor(scores.logp) for (scores,) in rows if scores])

    def _answer(self, scores: Scores) -> Answer:
        """The likeliest label, with its share of the labels' probability."""
        logp = np.asarray(scores.logp, dtype=float)
        if logp.shape != (len(self.labels),):
            raise VlmbiasError(f"The observer gave scores of shape {logp.shape} for {len(self.labels)} labels.")
        if not np.isfinite(logp).any():
            return Answer(None, None, scores.response, logp.tolist())
        best = int(np.nanargmax(logp))
        share = float(1 / np.nansum(np.exp(logp - logp[best])))
        return Answer(self.labels[best], share, scores.response, logp.tolist())


class OnFeatures(Scored):
    """Its scores come from logits, and those from one row of features for each image."""

    @abstractmethod
    def features(self, images: Sequence[Image]) -> Any:
        """Images x features."""

    @abstractmethod
    def last_layer(self, ask: Ask) -> LastLayer | None:
        """What makes the logits from the features. None if that is not one linear layer, or is not known."""
