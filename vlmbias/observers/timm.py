"""Classifiers through timm, and loaded ones of the same form, such as torchvision's."""

import difflib
from pathlib import Path
from typing import Any

import timm
import torch

from vlmbias.errors import InputError
from vlmbias.files import user_path
from vlmbias.observers import checkpoints
from vlmbias.observers.adapters import find_model
from vlmbias.observers.classifier_base import TransformedClassifier
from vlmbias.observers.encoder import processing_digest
from vlmbias.observers.timm_file import TimmFile
from vlmbias.options import ModelOptions

_USUAL_FILES = ("model.safetensors", "pytorch_model.bin", "pytorch_model.pth", "model.pth")


def open_timm(name: str, options: ModelOptions) -> TransformedClassifier:
    name = name.removeprefix("hf-hub:").removeprefix("local-dir:")
    architecture, _, file = name.partition("/")
    is_file = file and (timm.is_model(architecture) or file.endswith(checkpoints.WEIGHTS_SUFFIXES))
    return (TimmFile if is_file and not user_path(name).exists() else TimmObserver)(name, options)


class TimmObserver(TransformedClassifier):
    """`name` is a model of timm's registry, a Hub id or a folder."""

    backend = "timm"

    def __init__(self, name: str, options: ModelOptions) -> None:
        shown, place = None, name
        if "/" not in name and not Path(name).exists():
            known = _registered(name)
            shown, place = f"timm:{name}", known.hf_hub_id or ""
            if not place.startswith("timm/"):  # its authors host the weights, with no config of timm's beside them
                super().__init__(shown, known.url or f"{place}/{known.hf_hub_filename}", options)
                self._read_head(known.num_classes - (known.label_offset or 0), known.label_names)
                self._source = name
                return
        checkpoint = find_model(place, options.revision, config_files=("config.json",))
        super().__init__(shown or checkpoint.name, checkpoint.revision, options)
        if "architecture" not in checkpoint.config:
            raise InputError(f"{name} is not a timm model. Give it without timm:.")
        checkpoints.refuse_a_choice_of_weights(checkpoint, _USUAL_FILES)
        config = checkpoint.config.get("pretrained_cfg", {}) | checkpoint.config
        self._read_head(config.get("num_classes", 0) - (config.get("label_offset") or 0), config.get("label_names"))
        self._source = (
            f"local-dir:{checkpoint.name}" if checkpoint.is_local else f"hf-hub:{checkpoint.name}@{checkpoint.revision}"
        )

    def _build(self) -> Any:
        network = timm.create_model(self._source, pretrained=True)
        self._transform = _own_transform(network)
        return network.to(self.dtype)


class LoadedClassifier(TransformedClassifier):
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
        self._transform = transform
        self.preprocessing = processing_digest(transform)
        # A head that was replaced by hand leaves `num_classes` as it was, so given names are checked on the logits.
        names = getattr(network, "pretrained_cfg", {}).get("label_names")
        self._read_head(None if options.head_labels else count, names)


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
