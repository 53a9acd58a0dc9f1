"""From what the user calls a model to the observer for it."""

import pkgutil
from typing import Any

from vlmbias.errors import InputError, unknown
from vlmbias.observers.adapters import find_model
from vlmbias.observers.checkpoints import Checkpoint, find_checkpoint
from vlmbias.observers.heads import NO_HEAD
from vlmbias.observers.protocols import Observer
from vlmbias.options import FOR_ENCODERS, ModelOptions

# Each is called with the name after its prefix and the options. They are imported on use, since some are extras.
_BY_PREFIX = {
    "open_clip": "vlmbias.observers.open_clip:open_open_clip",
    "openai": "vlmbias.observers.endpoint:EndpointObserver",
    "python": "vlmbias.observers.custom:load_custom",
    "timm": "vlmbias.observers.timm:open_timm",
    "torchvision": "vlmbias.observers.torchvision_file:TorchvisionFile",
    "vllm": "vlmbias.observers.vllm:VllmObserver",
}
_VLM = "vlmbias.observers.vlm.observer:VlmObserver"
_CLIP = "vlmbias.observers.clip:ClipObserver"
_CLASSIFIER = "vlmbias.observers.classifier:ClassifierObserver"


def open_observer(model: Any, options: ModelOptions) -> Observer:
    """The observer for a name, a folder, a loaded `(model, processor)` pair, or an observer. It loads no weights."""
    if options.workers > 1 or options.ray_address:
        return pkgutil.resolve_name("vlmbias.observers.pool:PooledObserver")(model, options)
    if isinstance(model, Observer):
        return model
    if isinstance(model, tuple) and len(model) == 2:
        return pkgutil.resolve_name("vlmbias.observers.loaded:from_loaded")(*model, options)
    if not isinstance(model, str):
        raise InputError("A model is a name, a folder, a loaded (model, processor) pair or a vlmbias.Observer.")

    prefix, name = split_prefix(model)
    if prefix in ("openai", "vllm"):
        options.refuse(("base_model", *FOR_ENCODERS), model)
    if prefix:
        return pkgutil.resolve_name(_BY_PREFIX[prefix])(name, options)
    checkpoint = find_model(model, options.revision, options.base_model)
    if checkpoint.config_file == "open_clip_config.json":
        return open_observer(f"open_clip:{model}", options)
    if "pretrained_cfg" in checkpoint.config and "architecture" in checkpoint.config:
        # open_clip's repositories also describe their image tower to timm, with no head.
        is_tower = checkpoint.config.get("num_classes") != 1000 and _has_open_clip_config(model, options.revision)
        return open_observer(f"{'open_clip' if is_tower else 'timm'}:{model}", options)
    return pkgutil.resolve_name(_transformers_kind(checkpoint))(checkpoint, options)


def split_prefix(model: str) -> tuple[str | None, str]:
    """The back end that a model's name asks for, if any, and the rest of the name."""
    prefix, colon, name = model.partition(":")
    if not colon or len(prefix) == 1 or not prefix.replace("-", "_").isidentifier():  # one letter is a drive
        return None, model
    if prefix not in _BY_PREFIX:
        raise unknown("back end", prefix, _BY_PREFIX)
    if not name:
        raise InputError(f"{model} needs a model's name after the colon.")
    return prefix, name


def _has_open_clip_config(model: str, revision: str | None) -> bool:
    try:
        return bool(find_checkpoint(model, revision, ("open_clip_config.json",)))
    except InputError:
        return False


def _transformers_kind(checkpoint: Checkpoint) -> str:
    from transformers.models.auto import modeling_auto as auto

    config = checkpoint.config
    kind, own_code = config.get("model_type"), config.get("auto_map", {})
    if any("ForImageClassification" in name for name in config.get("architectures") or ()):
        return _CLASSIFIER
    if kind in auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES or "AutoModelForImageTextToText" in own_code:
        return _VLM
    if kind in auto.MODEL_FOR_ZERO_SHOT_IMAGE_CLASSIFICATION_MAPPING_NAMES:
        return _CLIP
    if own_code and any("vision" in key or "visual" in key for key in config):
        return _VLM
    if kind in auto.MODEL_MAPPING_NAMES or kind in auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
        raise InputError(
            f"{checkpoint.name} ({kind}) is text-only or has no head that names an image. "
            f"Give a vision-language model, a CLIP-like model or a classifier. {NO_HEAD}"
        )
    raise InputError(
        f"{checkpoint.name} is of the kind {kind!r}, which this version of transformers does not know. "
        "Upgrade transformers, or serve the model and use openai:NAME."
    )
