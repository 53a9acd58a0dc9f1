"""Encoding each image once: the vision tower's output is recorded, cached, and played back to the model."""

import io
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import torch
from PIL.Image import Image
from torch.utils._pytree import tree_map
from transformers.modeling_outputs import BaseModelOutputWithPooling

from vlmbias.files import content_key
from vlmbias.observers.feature_cache import FeatureStore
from vlmbias.observers.protocols import pixel_digest
from vlmbias.observers.vlm.network import PER_TOKEN, Inputs, Network

Features = dict[str, Any]

_ANY_TEXT = "What is this?"
_SMALL = 16  # elements: enough for an image's size or grid, and too few for its pixels


class _Encoded(Exception):
    """Ends a forward pass once the vision tower has run."""


class Encoder:
    def __init__(self, network: Network, identity: str, cache: FeatureStore) -> None:
        self.network = network
        self.identity = identity
        self.cache = cache
        model = network.model
        # The Q-Former reads the question, so only the tower below it can be reused.
        self._tower = (
            (model.vision_model, "forward") if network.has_qformer else (model.base_model, "get_image_features")
        )
        self._fields = ("last_hidden_state",) if network.has_qformer else ("pooler_output", "deepstack_features")
        self._layouts: dict[tuple[int, int], str] = {}
        self._inputs: dict[tuple[str, str], Inputs] = {}

    def groups(self, images: Sequence[Image]) -> list[list[int]]:
        """The indices of images that the processor writes as the same tokens, and that can share a batch unpadded."""
        groups = defaultdict(list)
        for index, image in enumerate(images):
            groups[self._layout(image)].append(index)
        return list(groups.values())

    def inputs(self, images: Sequence[Image], text: str) -> Inputs:
        """The processor's output for one of those groups, but with blanks for pixels. It is for use in `playing`."""
        key = self._layout(images[0]), text
        if key not in self._inputs:
            self._inputs[key] = self._blanked(self.network.process(images[:1], text))
        return {
            name: torch.cat([t] * len(images)) if t.stride(0) else t[:1].expand(len(t) * len(images), *t.shape[1:])
            for name, t in self._inputs[key].items()
        }

    def features(self, images: Sequence[Image]) -> list[Features]:
        keys = [content_key(self.identity, pixel_digest(image)) for image in images]
        stored = {key: self.cache.get(key) for key in keys}
        new = {key: image for key, image in zip(keys, images, strict=True) if stored[key] is None}
        with ThreadPoolExecutor(1) as beside:
            # On an accelerator the next image is resized meanwhile. On a CPU that would only fight for the cores.
            mapping = map if self.network.model.device.type == "cpu" else beside.map
            processed = mapping(lambda image: self.network.process([image], _ANY_TEXT), new.values())
            for key, inputs in zip(new, processed, strict=True):
                stored[key] = content = self._encode(inputs)
                self.cache.put(key, content)
        device = self.network.model.device
        return [torch.load(io.BytesIO(stored[key] or b""), map_location=device, weights_only=True) for key in keys]

    @contextmanager
    def playing(self, features: Sequence[Features]) -> Iterator[None]:
        """While this is open, the model gets these features in place of what its vision tower would compute."""
        joined = {
            name: _join([each[name] for each in features]) for name in features[0].keys() - {"deepstack_features"}
        }
        layers = zip(*(each.get("deepstack_features", ()) for each in features), strict=True)
        deepstack = [_join(layer) for layer in layers]

        def play(*_: Any, **__: Any) -> Any:
            output = BaseModelOutputWithPooling(**joined)
            if deepstack:
                output.deepstack_features = list(deepstack)
            return output

        with self._tower_replaced(play):
            yield

    def _encode(self, inputs: Inputs) -> bytes:
        """Alone, so that an image's features never depend on the batch in which it was first seen."""
        tower = getattr(*self._tower)

        def record(*arguments: Any, **keywords: Any) -> None:
            raise _Encoded(tower(*arguments, **keywords))

        try:
            with self._tower_replaced(record):
                self.network.model(**self.network.on_device(inputs))
        except _Encoded as encoded:
            output = encoded.args[0]
        else:
            raise NotImplementedError("its vision tower was not called where expected")
        features = {name: output[name] for name in self._fields if output.get(name) is not None}
        buffer = io.BytesIO()
        torch.save(tree_map(lambda tensor: tensor.to("cpu", copy=True), features), buffer)
        return buffer.getvalue()

    def _layout(self, image: Image) -> str:
        if image.size not in self._layouts:
            inputs = self.network.process([image], _ANY_TEXT)
            self._layouts[image.size] = content_key({n: t.tolist() for n, t in inputs.items() if not _is_pixels(n, t)})
        return self._layouts[image.size]

    def _blanked(self, inputs: Inputs) -> Inputs:
        moved = self.network.on_device(inputs)
        return {name: t.new_zeros(()).expand(t.shape) if _is_pixels(name, t) else t for name, t in moved.items()}

    @contextmanager
    def _tower_replaced(self, replacement: Callable[..., Any]) -> Iterator[None]:
        owner, name = self._tower
        own = vars(owner).get(name)  # accelerate puts a `forward` of its own on the instance
        setattr(owner, name, replacement)
        try:
            yield
        finally:
            delattr(owner, name)
            if own is not None:
                setattr(owner, name, own)


def _is_pixels(name: str, tensor: torch.Tensor) -> bool:
    """Whether only the vision tower reads this input."""
    return name not in PER_TOKEN and not name.startswith("qformer") and tensor.numel() > _SMALL


def _join(parts: Sequence[Any]) -> Any:
    return torch.cat(list(parts)) if torch.is_tensor(parts[0]) else [item for part in parts for item in part]
