"""A classifier: its logits, the names of its outputs, and the features that its last layer reads."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from PIL.Image import Image

from vlmbias.errors import InputError
from vlmbias.observers.base import LastLayer
from vlmbias.observers.compute.layers import Layer
from vlmbias.observers.encoders.base import EncoderObserver
from vlmbias.observers.encoders.heads import Head, given_labels, read_head
from vlmbias.observers.encoders.whole_images import FRAMED, without_crop
from vlmbias.records import WHOLE_IMAGE, ObserverRecord
from vlmbias.storage.files import content_key


class Classifier(EncoderObserver):
    """A subclass calls `_read_head` when it is created. One with no outputs is an encoder, and only gives features."""

    own_options: tuple[str, ...] = ("head_labels",)
    _without_crop: Any = None
    _has_head: bool
    _head: Callable[[], Head]

    @property
    def record(self) -> ObserverRecord:
        usual, whole = super().record, {WHOLE_IMAGE: True} if self.options.whole_image else {}
        return usual.model_copy(update={"preprocessing": usual.preprocessing | whole})

    @property
    def abilities(self) -> frozenset[str]:
        return super().abilities if self._has_head else super().abilities - {"classify"}

    @property
    def head_labels(self) -> Sequence[str] | None:  # type: ignore[override]
        return self._head().names

    def classify(self, images: Sequence[Image]) -> Any:
        return self._encoded(self._encode, images)[:, self._head().skipped :]

    def last_layer(self, image: Image) -> LastLayer | None:
        """None unless one linear layer makes the logits from the features, which is tried on this image."""
        with self._inference():
            layer, features, logits = self._up_to_the_head([image])
        if layer is None:
            return None
        weight = layer.weight.detach().flatten(1).cpu().double().numpy()
        if weight.shape != (logits.shape[1], features.shape[1]):
            return None
        bias = np.zeros(len(weight)) if layer.bias is None else layer.bias.detach().cpu().double().numpy()
        error = np.abs(LastLayer(weight, bias).logits(features.cpu().double().numpy()) - logits.cpu().double().numpy())
        if error.max() > max(1e-3, 4 * torch.finfo(logits.dtype).eps) * float(logits.abs().max()):
            return None
        return LastLayer(weight[self._head().skipped :], bias[self._head().skipped :])

    def _features(self, images: Sequence[Image]) -> torch.Tensor:
        return self._up_to_the_head(images)[1] if self._has_head else pooled(self._encode(images), self.network)

    def _are_logits(self, output: torch.Tensor) -> bool:
        """Whether this output of the network comes from a head."""
        return True

    def _up_to_the_head(self, images: Sequence[Image]) -> tuple[Any, torch.Tensor, torch.Tensor]:
        """The last linear layer or convolution that runs, its input with a row for each image, and the logits.

        If the network turns out to have no head, there is no such layer, and its output is the features.
        """
        last: list[Any] = []

        def note(layer: torch.nn.Module, arguments: tuple[torch.Tensor, ...]) -> None:
            last[:] = layer, arguments[0]

        with ExitStack() as hooks:
            for name, layer in self.network.named_modules():
                if isinstance(layer, torch.nn.Linear | torch.nn.Conv2d) and "lora_" not in name:
                    hooks.enter_context(layer.register_forward_pre_hook(note))
            logits = self._encode(images)
        if not self._are_logits(logits):
            return None, pooled(logits, self.network), logits
        if not last:
            raise InputError(f"{self.name} has no linear layer or convolution whose input could serve as features.")
        return last[0], pooled(last[1], last[0]), logits

    def _pixels(self, images: Sequence[Image]) -> Any:
        return self._placed(torch.stack([self._preprocessing_for(image, self._transform)(image) for image in images]))

    def _preprocessing_for(self, image: Image, usual: Any) -> Any:
        if not self.options.whole_image or image.size != FRAMED:
            return usual
        if self._without_crop is None:
            self._without_crop = without_crop(usual, self._pixels_by, self.name)
        return self._without_crop

    def _pixels_by(self, preprocessing: Any, image: Image) -> torch.Tensor:
        return preprocessing(image)

    def _read_head(self, count: int | None, saved_names: Any) -> None:
        """The outputs' names are checked once they are needed, since features and filters need none."""
        given = given_labels(self.options.head_labels)
        self._has_head, self._head = count != 0, cache(partial(read_head, self.name, count, saved_names, given))
        if given:
            self._head()
            self.preprocessing = self.preprocessing | {"head_labels": content_key(given)[:12]}  # no revision pins these


def pooled(values: torch.Tensor, module: torch.nn.Module) -> torch.Tensor:
    """What the module takes or gives, with a row for each image: the mean over its tokens, or over its map."""
    if values.ndim < 3:
        return values
    return values.movedim(Layer(module, ()).channel_axis(values), -1).flatten(1, -2).mean(1)
