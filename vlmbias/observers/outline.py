"""A model as its name, its config and its run folder tell it: enough to count trials, with no model library."""

from typing import Any

from vlmbias.observers.base import Observer
from vlmbias.observers.checkpoints.adapters import find_model
from vlmbias.observers.checkpoints.finding import ADAPTER_CONFIG, CONFIG_FILES, OPEN_CLIP_CONFIG, find_checkpoint
from vlmbias.observers.opening import VISION, split_prefix
from vlmbias.options import ModelOptions
from vlmbias.records import ADAPTER_BASE, ObserverRecord

VLM = frozenset({"score_letters", "score_labels", "generate"})
CLIP_LIKE = frozenset({"embed_images", "image_features"})
CLASSIFIER = frozenset({"classify", "image_features"})

_BY_PREFIX = {"open_clip": CLIP_LIKE, "timm": CLASSIFIER, "torchvision": CLASSIFIER}


class Outline(Observer):
    """It stands in for an observer in a plan, and cannot answer. A classifier is taken to have ImageNet's head."""

    embed_texts = None  # the zero-shot readout looks for it

    def __init__(self, record: ObserverRecord, abilities: frozenset[str]) -> None:
        self._record, self._abilities = record, abilities

    @property
    def record(self) -> ObserverRecord:
        return self._record

    @property
    def abilities(self) -> frozenset[str]:
        return self._abilities


def outline(model: str, options: ModelOptions, held: ObserverRecord | None) -> Outline | None:
    """The model's outline, for a new run or for one that `held` began.

    None if it takes the model's library to tell what kind it is, or whether it is the one that began the run.
    """
    prefix, name = split_prefix(model)
    if name.endswith(VISION):
        return None
    if prefix in _BY_PREFIX:
        # Only the library knows which files such a name stands for, and those on disk may have changed.
        is_from_disk = held is not None and str(held.revision).startswith("sha256:")
        abilities = None if is_from_disk else _BY_PREFIX[prefix]
        revision, quantization, base = options.revision, options.quantize, None
    elif prefix in (None, "vllm"):
        found = find_checkpoint(name, options.revision, (*CONFIG_FILES, ADAPTER_CONFIG))
        if found.config_file == ADAPTER_CONFIG or options.base_model:
            found = find_model(name, options.revision, options.base_model)
        model = f"{prefix}:{found.name}" if prefix else found.name
        abilities = CLIP_LIKE if found.config_file == OPEN_CLIP_CONFIG else abilities_in(found.config)
        quantization = options.quantize or found.saved_quantization
        revision, base = found.revision, found.base_record.get(ADAPTER_BASE)
    else:
        return None
    if abilities is None:
        return None
    if held is None:
        return Outline(ObserverRecord(model=model, backend="outline"), abilities)
    wanted = model, revision or held.revision, options.dtype, quantization, base
    begun = held.model, held.revision, held.dtype, held.quantization, held.preprocessing.get(ADAPTER_BASE)
    return Outline(held, abilities) if wanted == begun else None


def abilities_in(config: dict[str, Any]) -> frozenset[str] | None:
    """What a config.json shows that its model can do, where that is beyond doubt."""
    saved_as = " ".join(config.get("architectures") or ())
    if "ForImageClassification" in saved_as or ("pretrained_cfg" in config and config.get("num_classes") == 1000):
        return CLASSIFIER
    if config.get("model_type") in ("clip", "siglip", "siglip2"):
        return CLIP_LIKE
    return VLM if "ForConditionalGeneration" in saved_as and "vision_config" in config else None
