"""What classifiers share: a head whose outputs have a known meaning."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL.Image import Image

from vlmbias.observers.encoder import EncoderObserver, as_array
from vlmbias.observers.heads import read_head


class HeadedObserver(EncoderObserver):
    """A subclass calls `_read_head` when it is created."""

    own_options: tuple[str, ...] = ("head_labels",)

    def classify(self, images: Sequence[Image]) -> np.ndarray:
        with self._inference() as network:
            return as_array(self._logits(network, images)[:, self._skipped :])

    def _logits(self, network: Any, images: Sequence[Image]) -> Any:
        raise NotImplementedError

    def _read_head(self, count: int | None, saved_names: Any) -> None:
        head = read_head(self.name, count, saved_names, self.options.head_labels)
        self.head_labels, self._skipped = head.labels, head.skipped
        self.preprocessing = self.preprocessing | head.record


class TransformedClassifier(HeadedObserver):
    """A module from pixels to logits, with a transform from an image to pixels."""

    _transform: Any

    def _logits(self, network: Any, images: Sequence[Image]) -> Any:
        return network(self._pixels(images, self._transform))
