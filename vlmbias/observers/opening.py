"""From what the user calls a model to the observer for it."""

import pkgutil
from collections.abc import Mapping
from typing import Any

from vlmbias.errors import InputError, refuse_unknown
from vlmbias.observers.base import Observer
from vlmbias.observers.checkpoints.adapters import find_model
from vlmbias.observers.checkpoints.finding import OPEN_CLIP_CONFIG, Checkpoint
from vlmbias.observers.encoders.heads import WHAT_TO_GIVE
from vlmbias.options import FOR_ENCODERS, ModelOptions
from vlmbias.storage.files import user_path

# Each is called with the name after its prefix and the options. They are imported on use, since some are extras.
_BY_PREFIX = {
    "open_clip": "vlmbias.observers.encoders.open_clip:open_open_clip",
    "openai": "vlmbias.observers.endpoint.observer:EndpointObserver",
    "python": "vlmbias.observers.custom:load_custom",
    "timm": "vlmbias.observers.encoders.timm:open_timm",
    "torchvision": "vlmbias.observers.encoders.torchvision_file:TorchvisionFile",
    "vllm": "vlmbias.observers.vllm.observer:VllmObserver",
}
_VLM = "vlmbias.observers.vlm.observer:VlmObserver"
_CLIP = "vlmbias.observers.encoders.transformers:ClipObserver"
_CLASSIFIER = "vlmbias.observers.encoders.transformers:ClassifierObserver"
_HEADLESS = "vlmbias.observers.encoders.transformers:HeadlessObserver"
_VISION_TOWER = "vlmbias.observers.vlm.vision_tower:VisionTower"

VISION = "#vision"
"""After a VLM's name, it means that VLM's vision tower alone."""
_ENCODER_ENDINGS = ("Model", "WithProjection", "ForPreTraining", "ForMaskedImageModeling", "Backbone")


def open_observer(model: Any, options: ModelOptions) -> Observer:
    """The observer for a name, a folder, a loaded `(model, processor)` pair, or an observer. It loads no weights."""
    if options.workers > 1 or options.ray_address:
        return pkgutil.resolve_name("vlmbias.observers.pool.observer:PooledObserver")(model, options)
    if isinstance(model, Observer):
        return model
    if isinstance(model, tuple) and len(model) == 2:
        return pkgutil.resolve_name("vlmbias.observers.loaded:from_loaded")(*model, options)
    if not isinstance(model, str):
        raise InputError("A model is a name, a folder, a loaded (model, processor) pair or a vlmbias.Observer.")

    prefix, name = split_prefix(model)
    if model.endswith(VISION) and not user_path(name).exists():
        return _vision_tower(model.removesuffix(VISION), options)
    if prefix in ("openai", "vllm"):
        options.refuse(("base_model", *FOR_ENCODERS), model)
    if prefix:
        return pkgutil.resolve_name(_BY_PREFIX[prefix])(name, options)
    checkpoint = find_model(model, options.revision, options.base_model)
    if checkpoint.config_file == OPEN_CLIP_CONFIG:
        return open_observer(f"open_clip:{model}", options)
    if "pretrained_cfg" in checkpoint.config and "architecture" in checkpoint.config:
        # open_clip's repositories also describe their image tower to timm, with no head.
        is_tower = checkpoint.config.get("num_classes") != 1000 and checkpoint.has(OPEN_CLIP_CONFIG)
        return open_observer(f"{'open_clip' if is_tower else 'timm'}:{model}", options)
    return pkgutil.resolve_name(_transformers_kind(checkpoint))(checkpoint, options)


def split_prefix(model: str) -> tuple[str | None, str]:
    """The back end that a model's name asks for, if any, and the rest of the name."""
    prefix, colon, name = model.partition(":")
    if not colon or len(prefix) == 1 or not prefix.replace("-", "_").isidentifier():  # one letter is a drive
        return None, model
    refuse_unknown("back end", [prefix], _BY_PREFIX)
    if not name:
        raise InputError(f"{model} needs a model's name after the colon.")
    return prefix, name


def is_image_encoder(config: Mapping[str, Any]) -> bool:
    """Whether a config of transformers is that of a model that only turns an image into features."""
    from transformers.models.auto import modeling_auto as auto

    kind = str(config.get("model_type"))
    is_tower = kind.endswith("_vision_model") and kind in auto.MODEL_MAPPING_NAMES
    is_bare = all(name.endswith(_ENCODER_ENDINGS) for name in config.get("architectures") or ())
    is_for_video = "num_frames" in config
    return is_bare and not is_for_video and (is_tower or kind in auto.MODEL_FOR_IMAGE_MAPPING_NAMES)


def _vision_tower(model: str, options: ModelOptions) -> Observer:
    if prefix := split_prefix(model)[0]:
        raise InputError(f"{VISION} is for a VLM that runs here through transformers, so it cannot follow {prefix}:.")
    checkpoint = find_model(model, options.revision, options.base_model)
    if "model_type" not in checkpoint.config or _transformers_kind(checkpoint) != _VLM:
        raise InputError(f"{model} is no VLM, so leave out {VISION}. --readout nearest reads its image features.")
    return pkgutil.resolve_name(_VISION_TOWER)(checkpoint, options)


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
    if is_image_encoder(config):
        return _HEADLESS
    if kind in auto.MODEL_MAPPING_NAMES or kind in auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
        raise InputError(f"{checkpoint.name} ({kind}) is text-only or has a head for another task. {WHAT_TO_GIVE}")
    raise InputError(
        f"{checkpoint.name} is of the kind {kind!r}, which this version of transformers does not know. "
        "Upgrade transformers, or serve the model and use openai:NAME."
    )
