"""The observer for a model that the user has loaded already."""

from typing import Any
from weakref import WeakSet

import torch

from vlmbias.errors import InputError
from vlmbias.observers.base import Observer
from vlmbias.observers.checkpoints.finding import loaded_checkpoint
from vlmbias.observers.compute.layers import Layers, classifier_layers, clip_layers, vlm_layers
from vlmbias.observers.encoders.heads import WHAT_TO_GIVE
from vlmbias.observers.opening import is_image_encoder
from vlmbias.observers.vlm.network import is_encoder_decoder, language_model
from vlmbias.options import ModelOptions

STEERED: WeakSet[torch.nn.Module] = WeakSet()
"""The modules of each model that is inside `vlmbias.steered`."""


def from_loaded(model: Any, processor: Any, options: ModelOptions) -> Observer:
    """The model stays on its device and in its dtype. Its kind is told from what it can do."""
    if not isinstance(model, torch.nn.Module) or next(model.parameters(), None) is None:
        raise InputError(f"A loaded model is given as (model, processor), and a {type(model).__name__} is no model.")
    if not STEERED.isdisjoint(model.modules()):
        raise InputError("The model is inside `vlmbias.steered`, and would be recorded as plain. Use `intervene=FILE`.")
    if _is_open_clip(model):
        from vlmbias.observers.encoders.open_clip import LoadedOpenClip

        return LoadedOpenClip(model, processor, options)
    if not hasattr(model, "can_generate"):  # it is not from transformers
        from vlmbias.observers.encoders.timm import LoadedClassifier

        return LoadedClassifier(model, processor, options)
    from vlmbias.observers.encoders.transformers import ClassifierObserver, ClipObserver, HeadlessObserver
    from vlmbias.observers.vlm.observer import VlmObserver

    takes_both = hasattr(processor, "image_processor") and hasattr(processor, "tokenizer")
    if model.can_generate():
        if not takes_both:
            raise InputError("A model that writes text must be a VLM, given with its processor of images and text.")
        return VlmObserver.from_loaded(loaded_checkpoint(model), _inside_peft(model), processor, options)
    if _is_clip(model):
        if not takes_both:
            raise InputError("A CLIP-like model needs its processor, as `AutoProcessor.from_pretrained` gives it.")
        return ClipObserver(loaded_checkpoint(model), options, (model, processor))
    is_classifier = any("ForImageClassification" in type(module).__name__ for module in model.modules())
    inner = model.get_base_model() if hasattr(model, "get_base_model") else model
    config = inner.config.to_dict() | {"architectures": [type(inner).__name__]}
    if not is_classifier and not is_image_encoder(config):
        raise InputError(f"A {type(model).__name__} is text-only or has a head for another task. {WHAT_TO_GIVE}")
    if not callable(processor):
        raise InputError("An image model needs its processor, as `AutoImageProcessor.from_pretrained` gives it.")
    if is_classifier:
        return ClassifierObserver(loaded_checkpoint(model), options, (model, processor))
    return HeadlessObserver(loaded_checkpoint(model), options, (inner.base_model, processor))


def loaded_layers(model: Any) -> Layers:
    """The layers that its observer would find."""
    if hasattr(model, "can_generate") and model.can_generate():
        network = _inside_peft(model)
        has_two_halves = is_encoder_decoder(network.config.to_dict())
        return vlm_layers(network, language_model(network), is_encoder_decoder=has_two_halves)
    return clip_layers(model) if _is_open_clip(model) or _is_clip(model) else classifier_layers(model)


def _is_open_clip(model: Any) -> bool:
    return hasattr(model, "encode_image") and hasattr(model, "encode_text")


def _is_clip(model: Any) -> bool:
    return hasattr(model, "get_image_features") and hasattr(model, "get_text_features")


def _inside_peft(model: Any) -> Any:
    """A PeftModel hides the signature and the modules that the fast path needs. The model inside has its layers."""
    if not hasattr(model, "get_base_model"):
        return model
    for config in model.peft_config.values():
        is_activated = getattr(config, "alora_invocation_tokens", None)
        if config.is_prompt_learning or config.peft_type in ("XLORA", "POLY") or is_activated:
            raise InputError(
                f"This {config.peft_type.value} adapter works only through peft's own forward pass. "
                "Wrap the model in a vlmbias.Observer."
            )
    return model.get_base_model()
