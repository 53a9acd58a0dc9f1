"""Classifiers and encoders with no head through transformers, and CLIP, SigLIP and their kin."""

import inspect
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import Any

import numpy as np
import torch
from PIL.Image import Image
from transformers import (
    MODEL_MAPPING,
    AutoConfig,
    AutoModel,
    AutoModelForImageClassification,
    AutoModelForZeroShotImageClassification,
)

from vlmbias.errors import InputError
from vlmbias.observers.base import Question
from vlmbias.observers.checkpoints.finding import Checkpoint
from vlmbias.observers.checkpoints.identity import checkpoint_revisions
from vlmbias.observers.checkpoints.pretrained import adapter_weights, load_network
from vlmbias.observers.checkpoints.processors import load_part, load_processor
from vlmbias.observers.compute.patching import replaced
from vlmbias.observers.control_tokens import refuse_control_tokens
from vlmbias.observers.encoders.base import ClipLike, EncoderObserver, as_array, processing_digest
from vlmbias.observers.encoders.classifier import Classifier, pooled
from vlmbias.options import ModelOptions
from vlmbias.stimuli.imagenet import CLASSES


class _FromCheckpoint(EncoderObserver):
    backend = "transformers"

    def __init__(self, checkpoint: Checkpoint, options: ModelOptions, loaded: tuple[Any, Any] | None = None) -> None:
        """`loaded` is the user's own model and its processor."""
        if loaded:
            network, self._processor = loaded
        else:
            network = None
            self.own_options += ("base_model",)
        super().__init__(checkpoint.name, checkpoint.revision, options, network)
        self._checkpoint, self._trusts_code = checkpoint, options.trust_remote_code
        self.preprocessing = processing_digest(self._image_processor) if loaded else checkpoint.base_record

    @property
    def revisions(self) -> tuple[str, ...]:
        return checkpoint_revisions(self._checkpoint, self.network)

    @property
    def _image_processor(self) -> Any:
        return self._processor

    def _load(self, kind: Any, **arguments: Any) -> Any:
        return load_network(kind, self._checkpoint, dtype=self.dtype, trust_remote_code=self._trusts_code, **arguments)

    def _inputs(self, images: Sequence[Image]) -> dict[str, Any]:
        inputs = self._processor(images=list(images), return_tensors="pt")
        return {name: self._placed(value) for name, value in inputs.items()}


class _ImagesAlone(_FromCheckpoint, Classifier):
    """A model that is given no text."""

    def _inputs(self, images: Sequence[Image]) -> dict[str, Any]:
        if not self.options.whole_image:
            return super()._inputs(images)
        pixels = [self._pixels_by(self._preprocessing_for(image, self._processor), image) for image in images]
        return {"pixel_values": self._placed(torch.stack(pixels))}

    def _pixels_by(self, preprocessing: Any, image: Image) -> torch.Tensor:
        return preprocessing(images=[image], return_tensors="pt")["pixel_values"][0]

    @cached_property
    def _processor(self) -> Any:
        return load_part("AutoImageProcessor", self._checkpoint, self._trusts_code)


class HeadlessObserver(_ImagesAlone):
    """An encoder such as DINOv2 or MAE."""

    def __init__(self, checkpoint: Checkpoint, options: ModelOptions, loaded: tuple[Any, Any] | None = None) -> None:
        super().__init__(checkpoint, options, loaded)
        self._read_head(0, None)

    def _encode(self, images: Sequence[Image]) -> Any:
        """Its own pooled output if it has one, or else its class token, or else the mean of its last layer."""
        with ExitStack() as patches:
            for masker in (module for module in self.network.modules() if hasattr(module, "random_masking")):
                # MAE hides three quarters of the patches at random, even in evaluation.
                patches.enter_context(replaced(masker, "random_masking", lambda tokens, *_: (tokens, None, None)))
            output = self.network(**self._inputs(images))
        if output.get("pooler_output") is not None and not self._has_optional_pooler(type(self.network)):
            return output.pooler_output
        tokens = output.last_hidden_state
        if not any(name.endswith("cls_token") for name, _ in self.network.named_parameters()):
            return pooled(tokens, self.network)
        return tokens[:, 1:].mean(1) if getattr(self.network.config, "use_mean_pooling", False) else tokens[:, 0]

    def _build(self) -> Any:
        _ = self._processor  # a folder that lacks it must fail before a run is begun
        config = (self._checkpoint.base or self._checkpoint).load(AutoConfig, self._trusts_code)
        has_pooler = self._has_optional_pooler(MODEL_MAPPING[type(config)])
        return self._load(AutoModel, **({"add_pooling_layer": False} if has_pooler else {}))

    @staticmethod
    def _has_optional_pooler(kind: type) -> bool:
        """Such as ViT's, which pretraining leaves random, and which many checkpoints lack."""
        return "add_pooling_layer" in inspect.signature(kind).parameters


class ClassifierObserver(_ImagesAlone):
    def __init__(self, checkpoint: Checkpoint, options: ModelOptions, loaded: tuple[Any, Any] | None = None) -> None:
        super().__init__(checkpoint, options, loaded)
        config = checkpoint.config  # that of a model of timm in transformers' wrapper has timm's keys
        names = config.get("id2label") or config.get("label_names") or {}
        count = len(names) or config.get("num_classes") or config.get("num_labels", 2)
        self._new_head = _outputs_in_adapter(checkpoint) if checkpoint.base else 0
        if self._new_head:
            # The base's names are not those of a head that was trained anew, though both may have as many.
            count = self._new_head
            names = checkpoint.read("config.json").get("id2label") or (names if count == CLASSES else {})
        self._read_head(count, names)

    def _encode(self, images: Sequence[Image]) -> Any:
        return self.network(**self._inputs(images)).logits

    def _build(self) -> Any:
        _ = self._processor  # a folder that lacks it must fail before a run is begun
        outputs = {index: str(index) for index in range(self._new_head)}
        head = {"id2label": outputs, "ignore_mismatched_sizes": True} if outputs else {}
        return self._load(AutoModelForImageClassification, **head)


class ClipObserver(_FromCheckpoint, ClipLike):
    def render(self, question: Question) -> str:
        # SigLIP was trained on lower case, and some of SigLIP 2's tokenizers do not see to that.
        text = question.text.lower() if self._is_siglip else question.text
        tokenizer = self._processor.tokenizer
        refuse_control_tokens(text, (token for token in tokenizer.all_special_tokens if len(token) > 1))
        if len(tokenizer.encode(text, verbose=False)) > self._text_length:
            raise InputError(f"{text[:60]!r}… is longer than the {self._text_length} tokens that {self.name} reads.")
        return text

    def embed_texts(self, texts: Sequence[str]) -> np.ndarray:
        # SigLIP reads its embedding at the last position, and was trained to attend to the padding before it.
        inputs = self._processor.tokenizer(
            [self.render(Question(text)) for text in texts],
            padding="max_length" if self._is_siglip else "longest",
            max_length=self._text_length if self._is_siglip else None,
            padding_side="right",
            return_attention_mask=not self._is_siglip,
            return_token_type_ids=False,
            return_tensors="pt",
        )
        with self._inference() as network:
            return as_array(network.get_text_features(**inputs.to(self.device)).pooler_output)

    def _tokens(self, text: str) -> list[int]:
        tokenizer = self._processor.tokenizer
        return [
            token for token in tokenizer.encode(self.render(Question(text))) if token not in tokenizer.all_special_ids
        ]

    def _encode(self, images: Sequence[Image]) -> Any:
        return self.network.get_image_features(**self._inputs(images)).pooler_output

    def _build(self) -> Any:
        network = self._load(AutoModelForZeroShotImageClassification)
        if not hasattr(network, "get_image_features"):
            raise InputError(f"{self.name} does not embed images and texts apart, as the zero-shot readout needs.")
        return network

    @property
    def _is_siglip(self) -> bool:
        """SigLIP 2's fixed-size checkpoints are of the kind "siglip" too."""
        return str(self._checkpoint.config.get("model_type")).startswith("siglip")

    @property
    def _image_processor(self) -> Any:
        return self._processor.image_processor

    @cached_property
    def _processor(self) -> Any:
        processor = load_processor(self._checkpoint, self._trusts_code)
        # With its files missing, transformers makes a tokenizer that knows only its control tokens.
        if not hasattr(processor, "tokenizer") or len(processor.tokenizer) <= len(processor.tokenizer.all_special_ids):
            raise InputError(f"{self.name} has no tokenizer. Save the processor with the model.")
        return processor

    @cached_property
    def _text_length(self) -> int:
        base = self._checkpoint.base or self._checkpoint
        config = base.load(AutoConfig, self._trusts_code) if self.network is None else self.network.config
        return config.text_config.max_position_embeddings


def _outputs_in_adapter(checkpoint: Checkpoint) -> int:
    """The size of the head if the adapter holds a whole one, or else 0."""
    weights = adapter_weights(checkpoint)
    heads = [key for key in weights if "classifier." in key and "lora_" not in key and weights[key].ndim > 1]
    return len(weights[max(heads)]) if heads else 0
