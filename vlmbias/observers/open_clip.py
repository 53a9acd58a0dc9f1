"""CLIP-like models through open_clip."""

import difflib
import logging
import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import open_clip
from PIL.Image import Image

from vlmbias.errors import InputError, unknown
from vlmbias.files import user_path
from vlmbias.observers.checkpoints import find_checkpoint, loaded_checkpoint, loading, weights_digest
from vlmbias.observers.encoder import EncoderObserver, as_array, processing_digest
from vlmbias.observers.protocols import Question
from vlmbias.options import ModelOptions

log = logging.getLogger(__name__)

_CONFIG = "open_clip_config.json"
_WEIGHTS = "open_clip_pytorch_model.bin"  # open_clip takes its safetensors twin where there is one
_QUICK_GELU = "-quickgelu"


class _OpenClip(EncoderObserver):
    backend = "open_clip"
    _transform: Any
    _tokenizer: Any

    @property
    def logit_scale(self) -> float:
        with self._inference() as network:
            return float(network.logit_scale.exp())

    def render(self, question: Question) -> str:
        text, tokenizer = question.text, self._tokenizer
        own_tokens = getattr(getattr(tokenizer, "tokenizer", None), "all_special_tokens", None)
        for token in own_tokens or ("<start_of_text>", "<end_of_text>"):
            if token in text:
                raise InputError(f"{text[:60]!r} holds {token}, which this model would not read as text. Remove it.")
        # Its tokenizers cut a long text short without a word, and then nothing that is added to it makes a change.
        as_it_is, longer = tokenizer([text, f"{text} a"])
        if as_it_is.equal(longer):
            raise InputError(f"{text[:60]!r}… does not fit in the {len(longer)} tokens that {self.name} reads.")
        return text

    def embed_images(self, images: Sequence[Image]) -> np.ndarray:
        with self._inference() as network:
            return as_array(network.encode_image(self._pixels(images, self._transform)))

    def embed_texts(self, texts: Sequence[str]) -> np.ndarray:
        with self._inference() as network:
            return as_array(network.encode_text(self._tokenizer(list(texts)).to(self.device)))


class OpenClipObserver(_OpenClip):
    """`name` is ARCH/TAG, ARCH/FILE, or a Hub id or folder that has an open_clip_config.json."""

    def __init__(self, name: str, options: ModelOptions) -> None:
        name = name.removeprefix("hf-hub:").removeprefix("local-dir:")
        architecture, _, weights = name.partition("/")
        self._architecture: str | None = None
        self._tag: dict[str, Any] = {}
        self._hub_file: tuple[str, str] | None = None
        if architecture in open_clip.list_models() and not Path(name).is_dir():
            self._architecture = architecture
            super().__init__(*self._find_weights(architecture, weights, options.revision), options)
            self.preprocessing = {"quick_gelu": self._quick_gelu}
            self._tokenizer_source = architecture
            return
        if not Path(name).is_dir() and difflib.get_close_matches(architecture, open_clip.list_models(), cutoff=0.8):
            raise unknown("open_clip architecture", architecture, open_clip.list_models())
        checkpoint = find_checkpoint(name, options.revision, (_CONFIG,))
        super().__init__(checkpoint.name, checkpoint.revision, options)
        self._path = Path(checkpoint.name)
        self._tokenizer_source = f"{'local-dir' if checkpoint.is_local else 'hf-hub'}:{checkpoint.name}"
        if not checkpoint.is_local:
            self._hub_file = checkpoint.name, _WEIGHTS

    def _find_weights(self, architecture: str, weights: str, revision: str | None) -> tuple[str, str]:
        """Settle the weights of a known architecture and their activation. Returns their name and revision."""
        self._quick_gelu = bool(open_clip.get_model_config(architecture).get("quick_gelu"))
        self._tag = open_clip.get_pretrained_cfg(architecture, weights)
        if self._tag:
            if self._quick_gelu and not self._tag.get("quick_gelu"):
                raise InputError(f"The weights {weights} were not trained with QuickGELU, so drop {_QUICK_GELU}.")
            # open_clip would run OpenAI's weights with the wrong activation, and only warn.
            self._quick_gelu = bool(self._tag.get("quick_gelu"))
            name = f"open_clip:{architecture}/{weights}"
            if not self._tag.get("hf_hub"):
                return name, self._tag["url"]
            repository, _, file = self._tag["hf_hub"].rpartition("/")
            self._hub_file = repository, file or _WEIGHTS
            return name, _commit(repository, revision)
        self._path = user_path(weights)
        if not self._path.is_file():
            tags = open_clip.list_pretrained_tags_by_model(architecture)
            raise unknown(f"tag or weights file for {architecture}:", weights, tags)
        if not self._quick_gelu and architecture + _QUICK_GELU in open_clip.list_models():
            advice = f"OpenAI's weights, and those tuned from them, need {architecture}{_QUICK_GELU}."
            if "openai" in weights.lower():
                raise InputError(f"{advice} If {weights} holds others, give it a path without that word.")
            log.warning("A file does not say its activation, so GELU is used. %s", advice)
        return f"open_clip:{architecture}/{self._path.resolve()}", weights_digest(self._path)

    def _build(self) -> Any:
        if self._hub_file:
            self._path = Path(open_clip.pretrained.download_pretrained_from_hf(*self._hub_file, revision=self.revision))
        elif self._tag:
            self._path = Path(open_clip.download_pretrained(self._tag))
        if self._architecture is None:
            folder = self._path.parent if self._hub_file else self._path
            network, self._transform = open_clip.create_model_from_pretrained(f"local-dir:{folder}")
        else:
            network, self._transform = open_clip.create_model_from_pretrained(
                self._architecture,
                str(self._path),
                force_quick_gelu=self._quick_gelu,
                **{f"image_{name}": self._tag.get(name) for name in ("mean", "std", "interpolation", "resize_mode")},
            )
        return network.to(self.dtype)

    @cached_property
    def _tokenizer(self) -> Any:
        with loading(self.name):
            return open_clip.get_tokenizer(self._tokenizer_source)


class LoadedOpenClip(_OpenClip):
    def __init__(self, network: Any, processor: Any, options: ModelOptions) -> None:
        checkpoint = loaded_checkpoint(network)
        super().__init__(checkpoint.name, checkpoint.revision, options, network)
        if not (isinstance(processor, tuple | list) and len(processor) == 2 and all(map(callable, processor))):
            raise InputError("Give an open_clip model as (model, (transform, tokenizer)).")
        self._transform, self._tokenizer = processor
        quick_gelu = any(type(module).__name__ == "QuickGELU" for module in network.modules())
        self.preprocessing = processing_digest(*processor) | {"quick_gelu": quick_gelu}


def _commit(repository: str, revision: str | None) -> str:
    """A tag's repository need have no config to pin it by, and open_clip caches only the weights."""
    import huggingface_hub as hub

    if revision and re.fullmatch("[0-9a-f]{40}", revision):
        return revision
    try:
        return str(hub.model_info(repository, revision=revision).sha)
    except Exception as error:  # offline, the error is the transport's own
        cache = Path(hub.constants.HF_HUB_CACHE, f"models--{repository.replace('/', '--')}")
        if (ref := cache / "refs" / (revision or "main")).is_file():
            return ref.read_text().strip()
        raise InputError(
            f"Cannot find the weights {repository}: they are not cached, and the Hub did not give them."
        ) from error
