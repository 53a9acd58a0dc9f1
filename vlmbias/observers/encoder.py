"""What CLIP-like models and classifiers share: one small torch network on one device."""

import contextlib
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
from PIL.Image import Image

from vlmbias.errors import InputError
from vlmbias.files import content_key
from vlmbias.observers.checkpoints import loading
from vlmbias.observers.devices import choose_device, working_devices
from vlmbias.observers.feature_cache import FeatureCache, feature_identity
from vlmbias.observers.kernels import tuned_kernels
from vlmbias.observers.precision import Overflow, full_float32
from vlmbias.observers.protocols import Observer, pixel_digest
from vlmbias.options import FOR_ANY_MODEL, ModelOptions
from vlmbias.runs.records import ObserverRecord, is_commit

_HONOURED = {"revision", "dtype", "device", *FOR_ANY_MODEL}


class EncoderObserver(Observer):
    """A subclass builds its network in `_build`, unless it is given the user's, which it leaves as it found it."""

    backend: ClassVar[str]
    own_options: tuple[str, ...] = ()
    """The model options that it takes beside the usual ones."""

    def __init__(self, name: str, revision: str | None, options: ModelOptions, network: Any = None) -> None:
        options.refuse((set(vars(options)) - _HONOURED).difference(self.own_options), name)
        if options.revision and not is_commit(revision):
            raise InputError(f"--revision has no effect on {name}, which does not come from the Hub.")
        self.name, self.revision, self.options, self.network = name, revision, options, network
        self.plain, self.is_pinned = options.plain, network is None
        self.preprocessing: dict[str, Any] = {}
        if network is None:
            self.device = choose_device(options.device)
            # These models are cheap, and half precision can change the answers to stimuli that are close calls.
            self.dtype = getattr(torch, "float32" if options.dtype == "auto" else options.dtype)
            return
        weights = max(network.parameters(), key=torch.numel)
        self.device, self.dtype = working_devices(network)[0], weights.dtype
        for flag, actual in (("dtype", self._dtype_name), ("device", str(self.device))):
            if getattr(options, flag) not in ("auto", actual, actual.partition(":")[0]):
                raise InputError(f"The loaded model has the {flag} {actual}. Move it yourself, or leave out {flag}.")

    @property
    def record(self) -> ObserverRecord:
        return ObserverRecord(
            model=self.name,
            backend=self.backend,
            revision=self.revision,
            dtype=self._dtype_name,
            preprocessing=self.preprocessing,
        )

    def batch_size(self, ability: str) -> int:
        # On a CPU, larger batches spend half of their time asking the system for memory.
        return 8 if self.device.type == "cpu" else 128

    def load(self) -> None:
        if self.network is None:
            with loading(self.name):
                self.network = self._build().to(self.device).eval()

    def _build(self) -> Any:
        raise NotImplementedError

    @property
    def _dtype_name(self) -> str:
        return str(self.dtype).removeprefix("torch.")

    @contextlib.contextmanager
    def _inference(self) -> Iterator[Any]:
        self.load()
        training = [module for module in self.network.modules() if module.training]
        self.network.eval()
        try:
            # Not inference_mode: tensors that a network caches under it would break the user's later training.
            with torch.no_grad(), full_float32(), self._kernels:
                yield self.network
        finally:
            for module in training:
                module.training = True

    @cached_property
    def _kernels(self) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext() if self.plain else tuned_kernels(self.network)

    def _placed(self, tensor: Any) -> Any:
        return tensor.to(self.device, self.dtype if tensor.is_floating_point() else None)

    def _pixels(self, images: Sequence[Image], transform: Callable[[Image], Any]) -> Any:
        return self._placed(torch.stack([transform(image) for image in images]))


class ClipLikeObserver(EncoderObserver):
    """A subclass embeds images in `_embed_images`. They go into the feature cache, unless the model is a user's."""

    def embed_images(self, images: Sequence[Image]) -> np.ndarray:
        if self.plain or not self.is_pinned:
            return self._embed_images(images)
        keys = [content_key(self._identity, pixel_digest(image)) for image in images]
        found = {key: stored["embedding"].numpy() for key in keys if (stored := self._cache.get(key))}
        if new := {key: image for key, image in zip(keys, images, strict=True) if key not in found}:
            for key, embedding in zip(new, self._embed_images(list(new.values())), strict=True):
                found[key] = embedding
                self._cache.put(key, {"embedding": torch.from_numpy(embedding)})
        return np.stack([found[key] for key in keys])

    def _embed_images(self, images: Sequence[Image]) -> np.ndarray:
        raise NotImplementedError

    @cached_property
    def _cache(self) -> FeatureCache:
        return FeatureCache()

    @cached_property
    def _identity(self) -> str:
        return feature_identity(self.record.model_dump(), self.device.type)


def as_array(tensor: Any) -> np.ndarray:
    values = tensor.float().cpu().numpy()
    if not np.isfinite(values.max(axis=-1)).all():  # a head may rule a class out with minus infinity
        raise Overflow(tensor.dtype)
    return values


def processing_digest(*steps: Any) -> dict[str, str]:
    """For the record of a loaded model, whose preprocessing no revision pins."""
    described = (s.to_json_string() if hasattr(s, "to_json_string") else repr(s) for s in steps)
    return {"processor": content_key([re.sub(r" at 0x\w+", "", text) for text in described])[:12]}
