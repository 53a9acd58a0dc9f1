"""ImageNet classifiers through transformers."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from PIL.Image import Image
from transformers import AutoImageProcessor, AutoModelForImageClassification

from vlmbias.errors import InputError
from vlmbias.observers.checkpoints import Checkpoint, loading
from vlmbias.observers.encoder import EncoderObserver, as_array, hub_arguments, processing_digest
from vlmbias.observers.imagenet import CLASSES, check_head
from vlmbias.options import ModelOptions


class ClassifierObserver(EncoderObserver):
    backend = "transformers"

    def __init__(
        self, checkpoint: Checkpoint, options: ModelOptions, network: Any = None, processor: Any = None
    ) -> None:
        super().__init__(checkpoint.name, checkpoint.revision, options, network)
        self._checkpoint = checkpoint
        classes = checkpoint.config.get("id2label") or {}
        names = [str(classes[index]) for index in sorted(classes, key=int)]
        if len(names) == CLASSES + 1 and names[0] == "background":  # MobileNet and other ports from TensorFlow
            names = names[1:]
        check_head(self.name, len(names) or checkpoint.config.get("num_labels", 2), names)
        if network is not None:
            if not callable(processor):
                raise InputError("A classifier needs its processor, as `AutoImageProcessor.from_pretrained` gives it.")
            self._processor = processor
            self.preprocessing = processing_digest(processor)

    def classify(self, images: Sequence[Image]) -> np.ndarray:
        inputs = self._processor(images=list(images), return_tensors="pt")
        with self._inference() as network:
            logits = network(**{name: self._placed(value) for name, value in inputs.items()}).logits
        return as_array(logits[:, -CLASSES:])

    def _build(self) -> Any:
        _ = self._processor  # a folder that lacks it must fail before a run is begun
        return self._from_transformers(AutoModelForImageClassification, self._checkpoint)

    @cached_property
    def _processor(self) -> Any:
        with loading(self.name):
            return AutoImageProcessor.from_pretrained(self.name, **hub_arguments(self._checkpoint, self.options))
