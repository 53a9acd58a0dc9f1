"""CLIP, SigLIP and their kin through transformers."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from PIL.Image import Image
from transformers import AutoConfig, AutoModelForZeroShotImageClassification

from vlmbias.errors import InputError
from vlmbias.observers.checkpoints import Checkpoint, loading
from vlmbias.observers.encoder import ClipLikeObserver, as_array, processing_digest
from vlmbias.observers.pretrained import load_network
from vlmbias.observers.processors import load_processor
from vlmbias.observers.protocols import Question
from vlmbias.options import ModelOptions


class ClipObserver(ClipLikeObserver):
    backend = "transformers"

    def __init__(
        self, checkpoint: Checkpoint, options: ModelOptions, network: Any = None, processor: Any = None
    ) -> None:
        if network is None:
            self.own_options = ("base_model",)
        super().__init__(checkpoint.name, checkpoint.revision, options, network)
        self._checkpoint = checkpoint
        self.preprocessing = checkpoint.base_record
        # SigLIP 2's fixed-size checkpoints are of the kind "siglip" too.
        self._is_siglip = str(checkpoint.config.get("model_type")).startswith("siglip")
        if network is not None:
            if not (hasattr(processor, "tokenizer") and hasattr(processor, "image_processor")):
                raise InputError("A CLIP-like model needs its processor, as `AutoProcessor.from_pretrained` gives it.")
            self._processor = processor
            self.preprocessing = processing_digest(processor.image_processor)

    @property
    def logit_scale(self) -> float:
        with self._inference() as network:
            return float(network.logit_scale.exp() if hasattr(network, "logit_scale") else 1 / network.temperature)

    def render(self, question: Question) -> str:
        # SigLIP was trained on lower case, and some of SigLIP 2's tokenizers do not see to that.
        text = question.text.lower() if self._is_siglip else question.text
        tokenizer = self._processor.tokenizer
        if token := next((token for token in tokenizer.all_special_tokens if len(token) > 1 and token in text), None):
            raise InputError(f"{text[:60]!r} holds {token}, which this model would not read as text. Remove it.")
        if len(tokenizer.encode(text, verbose=False)) > self._text_length:
            raise InputError(f"{text[:60]!r}… is longer than the {self._text_length} tokens that {self.name} reads.")
        return text

    def _embed_images(self, images: Sequence[Image]) -> np.ndarray:
        inputs = self._processor(images=list(images), return_tensors="pt")
        with self._inference() as network:
            output = network.get_image_features(**{name: self._placed(value) for name, value in inputs.items()})
        return as_array(output.pooler_output)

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

    def _build(self) -> Any:
        network = load_network(
            AutoModelForZeroShotImageClassification,
            self._checkpoint,
            dtype=self.dtype,
            trust_remote_code=self.options.trust_remote_code,
        )
        if not hasattr(network, "get_image_features"):
            raise InputError(f"{self.name} does not embed images and texts apart, as the zero-shot readout needs.")
        return network

    @cached_property
    def _processor(self) -> Any:
        processor = load_processor(self._checkpoint, self.options.trust_remote_code)
        # With its files missing, transformers makes a tokenizer that knows only its control tokens.
        if not hasattr(processor, "tokenizer") or len(processor.tokenizer) <= len(processor.tokenizer.all_special_ids):
            raise InputError(f"{self.name} has no tokenizer. Save the processor with the model.")
        return processor

    @cached_property
    def _text_length(self) -> int:
        if self.network is not None:
            return self.network.config.text_config.max_position_embeddings
        base = self._checkpoint.base or self._checkpoint
        with loading(base.name):
            config = AutoConfig.from_pretrained(
                base.name, revision=base.hub_revision, trust_remote_code=self.options.trust_remote_code
            )
            return config.text_config.max_position_embeddings
