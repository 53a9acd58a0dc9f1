"""ImageNet classifiers through timm, and loaded ones of the same form, such as torchvision's."""

import difflib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from PIL.Image import Image

from vlmbias.errors import InputError
from vlmbias.observers import checkpoints
from vlmbias.observers.encoder import EncoderObserver, as_array, processing_digest
from vlmbias.observers.imagenet import check_head
from vlmbias.options import ModelOptions


class _TransformedClassifier(EncoderObserver):
    _transform: Any

    def classify(self, images: Sequence[Image]) -> np.ndarray:
        with self._inference() as network:
            return as_array(network(self._pixels(images, self._transform)))


class TimmObserver(_TransformedClassifier):
    """`name` is a model of timm's registry, a Hub id or a folder."""

    backend = "timm"

    def __init__(self, name: str, options: ModelOptions) -> None:
        name = name.removeprefix("hf-hub:").removeprefix("local-dir:")
        shown, place = None, name
        if "/" not in name and not Path(name).is_dir():
            known = _registered(name)
            shown, place = f"timm:{name}", known.hf_hub_id or ""
            if not place.startswith("timm/"):  # its authors host the weights, with no config of timm's beside them
                super().__init__(shown, known.url or f"{place}/{known.hf_hub_filename}", options)
                check_head(shown, known.num_classes - (known.label_offset or 0))
                self._source = name
                return
        checkpoint = checkpoints.find_checkpoint(place, options.revision, ("config.json",))
        super().__init__(shown or checkpoint.name, checkpoint.revision, options)
        if "architecture" not in checkpoint.config:
            raise InputError(f"{name} is not a timm model. Give it without timm:.")
        config = checkpoint.config.get("pretrained_cfg", {}) | checkpoint.config
        names = config.get("label_names") or ()
        count = config.get("num_classes", 0) - (config.get("label_offset") or 0)
        check_head(self.name, count, list(map(str, names.values() if isinstance(names, dict) else names)))
        self._source = (
            f"local-dir:{checkpoint.name}" if checkpoint.is_local else f"hf-hub:{checkpoint.name}@{checkpoint.revision}"
        )

    def _build(self) -> Any:
        network = timm.create_model(self._source, pretrained=True)
        self._transform = _own_transform(network)
        return network.to(self.dtype)


class LoadedClassifier(_TransformedClassifier):
    """A module from pixels to logits. A timm model may come with no transform, since it knows its own."""

    backend = "torch"

    def __init__(self, network: Any, transform: Any, options: ModelOptions) -> None:
        checkpoint = checkpoints.loaded_checkpoint(network)
        super().__init__(checkpoint.name, checkpoint.revision, options, network)
        if transform is None and hasattr(network, "pretrained_cfg"):
            transform = _own_transform(network)
        if not callable(transform):
            raise InputError("Give a classifier as (model, transform), where the transform makes a tensor of an image.")
        layers = [layer for layer in network.modules() if isinstance(layer, torch.nn.Linear)]
        count = getattr(network, "num_classes", layers[-1].out_features if layers else None)
        if count is not None:
            check_head(self.name, count)
        self._transform = transform
        self.preprocessing = processing_digest(transform)


def _own_transform(network: Any) -> Any:
    return timm.data.create_transform(**timm.data.resolve_model_data_config(network))


def _registered(name: str) -> Any:
    try:
        known = timm.models.get_pretrained_cfg(name)
    except RuntimeError:  # an architecture that it knows, with a tag that it does not
        known = None
    if known is None or not known.has_weights:
        near = difflib.get_close_matches(name, timm.list_pretrained(), n=1)
        raise InputError(f"timm has no weights named {name!r}." + (f" Did you mean {near[0]!r}?" if near else ""))
    return known
