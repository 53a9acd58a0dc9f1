"""What CLIP-like models, classifiers and encoders with no head share: one small torch network on one device."""

import contextlib
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np
import torch
from PIL.Image import Image

from vlmbias.errors import InputError
from vlmbias.interventions import Site
from vlmbias.observers.base import Question, pixel_digest
from vlmbias.observers.checkpoints.finding import loading
from vlmbias.observers.checkpoints.identity import loaded_revisions
from vlmbias.observers.compute.devices import choose_device, working_devices
from vlmbias.observers.compute.feature_cache import feature_identity
from vlmbias.observers.compute.head_start import HeadStart
from vlmbias.observers.compute.kernels import tuned_kernels
from vlmbias.observers.compute.layers import Layers, classifier_layers, clip_layers
from vlmbias.observers.compute.precision import Overflow, full_float32
from vlmbias.observers.compute.soft_prompt import spelling_tokens
from vlmbias.observers.in_torch import TorchObserver
from vlmbias.options import FOR_ANY_MODEL, ModelOptions
from vlmbias.records import ObserverRecord, is_commit
from vlmbias.storage.files import content_key

_HONOURED = {"revision", "dtype", "device", *FOR_ANY_MODEL}


class EncoderObserver(TorchObserver):
    """A subclass builds its network in `_build`.

    It may be given the user's network instead, which it leaves as it found it.
    """

    backend: ClassVar[str]
    own_options: tuple[str, ...] = ()
    """The model options that it takes beside the usual ones."""
    _transform: Callable[[Image], Any]
    """From an image to its pixels, unless the model has a processor of transformers."""

    def __init__(self, name: str, revision: str | None, options: ModelOptions, network: Any = None) -> None:
        options.refuse((set(vars(options)) - _HONOURED).difference(self.own_options), name)
        if not is_commit(revision):
            options.refuse(["revision"], name)
        self.name, self.revision, self.options, self.network = name, revision, options, network
        self.plain, self.is_pinned = options.plain, network is None
        self.preprocessing: dict[str, Any] = {}
        self._kernels: contextlib.AbstractContextManager[Any] | None = None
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

    @property
    def revisions(self) -> tuple[str, ...]:
        """It loads the weights, since a model of timm or open_clip that the user has loaded is known by them alone."""
        self.load()
        return (*super().revisions, *loaded_revisions(self.network))

    def batch_size(self, ability: str) -> int:
        # On a CPU, larger batches spend half of their time asking the system for memory.
        return 8 if self.device.type == "cpu" else 128

    def load(self) -> None:
        if self.network is None:
            with loading(self.name):
                self.network = self._build().to(self.device).eval()
        if self._kernels is None:
            self._kernels = contextlib.nullcontext() if self.plain else tuned_kernels(self.network)

    def activations(self, images: Sequence[Image], question: Question, sites: Sequence[Site]) -> dict[Site, np.ndarray]:
        size, batches = self.batch_size("activations"), []
        for start in range(0, len(images), size):
            batch = images[start : start + size]
            with self._inference():
                batches.append(self._hooks.pooled(sites, len(batch), partial(self._encode, batch)))
        return {site: np.concatenate([batch[site] for batch in batches]) for site in sites}

    def image_features(self, images: Sequence[Image]) -> Any:
        """They go into the feature cache, unless the model is a user's."""
        encode = partial(self._encoded, self._features)
        return encode(images) if self.plain or not self.is_pinned else self._cached_rows(self._identity, encode, images)

    def _build(self) -> Any:
        raise NotImplementedError

    def _encode(self, images: Sequence[Image]) -> torch.Tensor:
        """A row of embeddings or logits for each image. It is called within `_inference`."""
        return self.network(self._pixels(images))

    def _features(self, images: Sequence[Image]) -> torch.Tensor:
        """As `_encode`, but short of any head."""
        return self._encode(images)

    def _encoded(self, encode: Callable[[Sequence[Image]], torch.Tensor], images: Sequence[Image]) -> Any:
        """`encode` as an array. Under an intervention, the blocks before its first site see each image once."""
        with self._inference():
            if self.plain or not self._hooks.unchanged_depth:
                return as_array(encode(images))
            return as_array(self._head_start.run(encode, images, [pixel_digest(image) for image in images]))

    @cached_property
    def _head_start(self) -> HeadStart:
        return HeadStart(self._hooks)

    @cached_property
    def _identity(self) -> str:
        return feature_identity(self.record.model_dump(), self.device.type)

    @property
    def _dtype_name(self) -> str:
        return str(self.dtype).removeprefix("torch.")

    @contextlib.contextmanager
    def _inference(self) -> Iterator[Any]:
        self.load()
        assert self._kernels is not None
        training = [module for module in self.network.modules() if module.training]
        self.network.eval()
        try:
            with self._hooks.gradient_mode(), full_float32(), self._kernels:
                yield self.network
        finally:
            for module in training:
                module.training = True

    def _find_layers(self) -> Layers:
        return classifier_layers(self.network)

    def _placed(self, tensor: Any) -> Any:
        return tensor.to(self.device, self.dtype if tensor.is_floating_point() else None)

    def _pixels(self, images: Sequence[Image]) -> Any:
        return self._placed(torch.stack([self._transform(image) for image in images]))


class ClipLike(EncoderObserver):
    """An image's features are its embedding."""

    @property
    def logit_scale(self) -> float:
        with self._inference() as network:
            return float(network.logit_scale.exp() if hasattr(network, "logit_scale") else 1 / network.temperature)

    def embed_images(self, images: Sequence[Image]) -> Any:
        return self.image_features(images)

    def embed_texts(self, texts: Sequence[str]) -> Any:
        raise NotImplementedError

    def activations(self, images: Sequence[Image], question: Question, sites: Sequence[Site]) -> dict[Site, np.ndarray]:
        """The text tower reads the question's text alone, so its rows are the same for every image."""
        self.load()
        in_text = [site for site in sites if site.role != "image"]
        in_vision = [site for site in sites if site.role == "image"]
        found = super().activations(images, question, in_vision) if in_vision else {}
        if in_text:
            found |= self._hooks.pooled(in_text, 1, lambda: self.embed_texts([question.text]))
        return {site: np.broadcast_to(found[site], (len(images), found[site].shape[1])).copy() for site in sites}

    def _find_layers(self) -> Layers:
        return clip_layers(self.network)

    def _own_tokens(self, question: Question, labels: Sequence[str]) -> set[int]:
        """Those that a template has whatever label is put in it."""
        tokens: set[int] = set()
        for template in question.text.splitlines():
            texts = [template.replace("{label}", label) for label in labels or [""]]
            tokens |= set.intersection(*(set(self._tokens(text)) for text in texts))
        return tokens - spelling_tokens(self._tokens, ["", *labels])

    def _tokens(self, text: str) -> list[int]:
        """Those that the text tower reads, with or without its control tokens."""
        raise NotImplementedError


def as_array(tensor: Any) -> Any:
    """On the CPU in float32. It stays a tensor only if it needs a gradient."""
    values = tensor.float().cpu()
    if not values.amax(-1).isfinite().all():  # a head may rule a class out with minus infinity
        raise Overflow(tensor.dtype)
    return values if values.requires_grad else values.numpy()


def processing_digest(*steps: Any) -> dict[str, str]:
    """For the record of a loaded model, whose preprocessing no revision pins."""
    described = (s.to_json_string() if hasattr(s, "to_json_string") else repr(s) for s in steps)
    return {"processor": content_key([re.sub(r" at 0x\w+", "", text) for text in described])[:12]}
