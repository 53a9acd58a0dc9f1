"""Classifiers and encoders through timm, and loaded ones of the same form, such as torchvision's."""

from functools import cached_property
from pathlib import Path
from typing import Any

import timm
import torch

from vlmbias.errors import InputError, unknown
from vlmbias.observers.checkpoints import finding
from vlmbias.observers.checkpoints.adapters import find_model
from vlmbias.observers.encoders.base import processing_digest
from vlmbias.observers.encoders.classifier import Classifier
from vlmbias.observers.encoders.classifier_file import ClassifierFile
from vlmbias.observers.encoders.preprocessing import Settings, checked
from vlmbias.options import ModelOptions
from vlmbias.stimuli.imagenet import CLASSES
from vlmbias.storage.files import user_path

_USUAL_FILES = ("model.safetensors", "pytorch_model.bin", "pytorch_model.pth", "model.pth")
_HEADS = ("fc", "head", "heads", "classifier")
_SETTINGS = ("crop_pct", "crop_mode", "interpolation", "mean", "std")


def open_timm(name: str, options: ModelOptions) -> Classifier:
    name = name.removeprefix("hf-hub:").removeprefix("local-dir:")
    architecture, _, file = name.partition("/")
    is_file = file and (timm.is_model(architecture) or file.endswith(finding.WEIGHTS_SUFFIXES))
    return (TimmFile if is_file and not user_path(name).exists() else TimmObserver)(name, options)


class TimmObserver(Classifier):
    """`name` is a model of timm's registry, a Hub id or a folder."""

    backend = "timm"

    def __init__(self, name: str, options: ModelOptions) -> None:
        known = None if "/" in name or Path(name).exists() else _registered(name)
        place = (known.hf_hub_id or "") if known else name
        if known and not place.startswith("timm/"):  # its authors host the weights, with no config of timm's
            super().__init__(f"timm:{name}", known.url or f"{place}/{known.hf_hub_filename}", options)
            self._read_head(known.num_classes - (known.label_offset or 0), known.label_names)
            self._location = name
            return
        checkpoint = find_model(place, options.revision, config_files=("config.json",))
        super().__init__(f"timm:{name}" if known else checkpoint.name, checkpoint.revision, options)
        if "architecture" not in checkpoint.config:
            raise InputError(f"{name} is not a timm model. Give it without timm:.")
        finding.refuse_a_choice_of_weights(checkpoint, _USUAL_FILES)
        config = checkpoint.config.get("pretrained_cfg", {}) | checkpoint.config
        self._read_head(config.get("num_classes", 0) - (config.get("label_offset") or 0), config.get("label_names"))
        self._location = (
            f"local-dir:{checkpoint.name}" if checkpoint.is_local else f"hf-hub:{checkpoint.name}@{checkpoint.revision}"
        )

    def _build(self) -> Any:
        network = timm.create_model(self._location, pretrained=True)
        self._transform = _own_transform(network)
        return network.to(self.dtype)


class TimmFile(ClassifierFile):
    backend = "timm"

    def _architectures(self) -> list[str]:
        return timm.list_models()

    def _head_weight(self) -> str:
        head = self._default.get("classifier") or "head"
        return f"{head if isinstance(head, str) else head[0]}.weight"

    def _is_encoder_alone(self) -> bool:
        network = timm.create_model(self.architecture, **self._model_arguments() | {"num_classes": 0})
        return dict(network.named_parameters()).keys() <= self.file.tensors.keys() <= network.state_dict().keys()

    def _tags(self) -> dict[str, Settings]:
        configs = timm.models.get_arch_pretrained_cfgs(self.architecture)
        tags = {name.partition(".")[2]: _settings({}, config.to_dict(), name) for name, config in configs.items()}
        tags = dict(sorted(tags.items(), key=lambda item: item[0] != self._default.get("tag")))
        return tags or {"": _settings({}, self._default, self.architecture)}

    def _saved_settings(self) -> Settings:
        if self._training:
            start = timm.models.get_pretrained_cfg(self._training["model"])
            return _settings(self._training, start.to_dict() if start else self._default, self.file.path)
        config = self._config.get("pretrained_cfg")
        return _settings({}, config, "config.json") if config else {}

    def _saved_names(self) -> Any:
        return super()._saved_names() or (self._config.get("pretrained_cfg", {}) | self._config).get("label_names")

    def _create(self) -> tuple[Any, Any]:
        size = self.settings["size"]
        size = (size, size) if isinstance(size, int) else tuple(size)
        arguments = self._model_arguments() | {"num_classes": self.outputs}
        if self._default.get("fixed_input_size"):
            arguments["img_size"] = size
        network = timm.create_model(self.architecture, pretrained=False, checkpoint_path=None, **arguments)
        return network, timm.data.create_transform((3, *size), **{key: self.settings[key] for key in _SETTINGS})

    def _model_arguments(self) -> dict[str, Any]:
        """Another pooling or activation leaves the weights' names and sizes as they are."""
        if self._training:
            return {"global_pool": self._training.get("gp")} | (self._training.get("model_kwargs") or {})
        return {"global_pool": self._config.get("global_pool")} | (self._config.get("model_args") or {})

    @cached_property
    def _default(self) -> dict[str, Any]:
        return (timm.models.get_pretrained_cfg(self.architecture) or timm.models.PretrainedCfg()).to_dict()

    @cached_property
    def _training(self) -> dict[str, Any]:
        """The arguments in the file, if timm's own training script wrote them."""
        arguments = self.file.arguments
        is_timms = {"img_size", "crop_pct", "mean", "std", "interpolation"} <= arguments.keys()
        return arguments if is_timms and self.trained_as == self.architecture else {}

    @cached_property
    def _config(self) -> dict[str, Any]:
        """timm's config.json beside the file, if it is of this architecture."""
        config = finding.read_config(self.file.path.with_name("config.json"))
        return config if config.get("architecture") == self.architecture else {}


class LoadedClassifier(Classifier):
    """A module from pixels to logits or features. A timm model may come with no transform, since it knows its own."""

    backend = "torch"

    def __init__(self, network: Any, transform: Any, options: ModelOptions) -> None:
        checkpoint = finding.loaded_checkpoint(network)
        super().__init__(checkpoint.name, checkpoint.revision, options, network)
        if transform is None and hasattr(network, "pretrained_cfg"):
            transform = _own_transform(network)
        if not callable(transform):
            raise InputError("Give a classifier as (model, transform), where the transform makes a tensor of an image.")
        layers = [layer for layer in network.modules() if isinstance(layer, torch.nn.Linear)]
        count = getattr(network, "num_classes", layers[-1].out_features if layers else None)
        if any(isinstance(getattr(network, name, None), torch.nn.Identity) for name in _HEADS):
            count = 0
        self._transform = transform
        self.preprocessing = processing_digest(transform)
        # A head that was replaced by hand leaves `num_classes` as it was, so given names are checked on the logits.
        names = getattr(network, "pretrained_cfg", {}).get("label_names")
        self._read_head(None if options.head_labels else count, names)

    def _are_logits(self, output: torch.Tensor) -> bool:
        """A module that says nothing of a head is an encoder, unless it has as many outputs as ImageNet has classes."""
        has_head = self.options.head_labels or any(hasattr(self.network, name) for name in ("num_classes", *_HEADS))
        return output.ndim == 2 and (bool(has_head) or output.shape[1] == CLASSES)


def _own_transform(network: Any) -> Any:
    return timm.data.create_transform(**timm.data.resolve_model_data_config(network))


def _registered(name: str) -> Any:
    try:
        known = timm.models.get_pretrained_cfg(name)
    except RuntimeError:  # an architecture that it knows, with a tag that it does not
        known = None
    if known is None or not known.has_weights:
        raise unknown("pretrained model of timm:", name, timm.list_pretrained())
    return known


def _settings(arguments: dict[str, Any], config: dict[str, Any], owner: object) -> Settings:
    resolved = timm.data.resolve_data_config(arguments, config)
    return checked({key: resolved[key] for key in _SETTINGS} | {"size": resolved["input_size"][1:]}, owner)
