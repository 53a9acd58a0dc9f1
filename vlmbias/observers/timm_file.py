"""`timm:ARCH/FILE`: a file of weights for an architecture of timm."""

from functools import cached_property
from typing import Any

import timm

from vlmbias.observers.checkpoints import read_config
from vlmbias.observers.classifier_file import ClassifierFile
from vlmbias.observers.preprocessing import Settings, checked

_SETTINGS = ("crop_pct", "crop_mode", "interpolation", "mean", "std")


class TimmFile(ClassifierFile):
    backend = "timm"

    def _architectures(self) -> list[str]:
        return timm.list_models()

    def _head_weight(self) -> str:
        head = self._default.get("classifier") or "head"
        return f"{head if isinstance(head, str) else head[0]}.weight"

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
        file = self.file.path.with_name("config.json")
        config = read_config(file) if file.is_file() else {}
        return config if config.get("architecture") == self.architecture else {}


def _settings(arguments: dict[str, Any], config: dict[str, Any], source: object) -> Settings:
    resolved = timm.data.resolve_data_config(arguments, config)
    return checked({key: resolved[key] for key in _SETTINGS} | {"size": resolved["input_size"][1:]}, source)
