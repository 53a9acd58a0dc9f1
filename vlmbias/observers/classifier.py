"""Classifiers through transformers."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from PIL.Image import Image
from transformers import AutoModelForImageClassification

from vlmbias.errors import InputError
from vlmbias.observers.checkpoints import Checkpoint
from vlmbias.observers.classifier_base import HeadedObserver
from vlmbias.observers.encoder import processing_digest
from vlmbias.observers.pretrained import adapter_weights, load_network
from vlmbias.observers.processors import load_part
from vlmbias.options import ModelOptions
from vlmbias.stimuli.imagenet import CLASSES


class ClassifierObserver(HeadedObserver):
    backend = "transformers"

    def __init__(
        self, checkpoint: Checkpoint, options: ModelOptions, network: Any = None, processor: Any = None
    ) -> None:
        if network is None:
            self.own_options += ("base_model",)
        super().__init__(checkpoint.name, checkpoint.revision, options, network)
        self._checkpoint = checkpoint
        self.preprocessing = checkpoint.base_record
        if network is not None:
            if not callable(processor):
                raise InputError("A classifier needs its processor, as `AutoImageProcessor.from_pretrained` gives it.")
            self._processor = processor
            self.preprocessing = processing_digest(processor)
        config = checkpoint.config  # that of a model of timm in transformers' wrapper has timm's keys
        names = config.get("id2label") or config.get("label_names") or {}
        count = len(names) or config.get("num_classes") or config.get("num_labels", 2)
        self._new_head = self._outputs_in_adapter() if checkpoint.base else None
        if self._new_head:
            # The base's names are not those of a head that was trained anew, though both may have as many.
            count = self._new_head
            names = checkpoint.read("config.json").get("id2label") or (names if count == CLASSES else {})
        self._read_head(count, names)

    def _logits(self, network: Any, images: Sequence[Image]) -> Any:
        inputs = self._processor(images=list(images), return_tensors="pt")
        return network(**{name: self._placed(value) for name, value in inputs.items()}).logits

    def _build(self) -> Any:
        _ = self._processor  # a folder that lacks it must fail before a run is begun
        outputs = {index: str(index) for index in range(self._new_head or 0)}
        head = {"id2label": outputs, "ignore_mismatched_sizes": True} if outputs else {}
        return load_network(
            AutoModelForImageClassification,
            self._checkpoint,
            dtype=self.dtype,
            trust_remote_code=self.options.trust_remote_code,
            **head,
        )

    def _outputs_in_adapter(self) -> int | None:
        """The size of the head, if the adapter holds a whole one."""
        weights = adapter_weights(self._checkpoint)
        heads = [
            key for key in sorted(weights) if "classifier." in key and "lora_" not in key and weights[key].ndim > 1
        ]
        return len(weights[heads[-1]]) if heads else None

    @cached_property
    def _processor(self) -> Any:
        return load_part("AutoImageProcessor", self._checkpoint, self.options.trust_remote_code)
