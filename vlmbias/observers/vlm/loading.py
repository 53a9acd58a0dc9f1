"""Loading a VLM's processor and weights."""

from typing import Any

import torch
import transformers

from vlmbias.errors import InputError, import_extra, unknown
from vlmbias.observers import processors
from vlmbias.observers.checkpoints import Checkpoint
from vlmbias.observers.pretrained import load_network
from vlmbias.options import FOR_ENCODERS, ModelOptions

_QUANTIZATIONS = ("4bit", "8bit")
_DEVICE_MAPS = ("auto", "balanced", "balanced_low_0", "sequential")
_AUTO_CLASSES = ("AutoModelForImageTextToText", "AutoModelForCausalLM", "AutoModel")


def check_options(checkpoint: Checkpoint, options: ModelOptions) -> None:
    """Refuse what would fail only once the weights load, or would be ignored."""
    options.refuse(FOR_ENCODERS, checkpoint.name)
    if options.revision and checkpoint.is_local:
        raise InputError(f"--revision has no effect on {checkpoint.name}, which does not come from the Hub.")
    if options.quantize is not None:
        if options.quantize not in _QUANTIZATIONS:
            raise unknown("quantization", options.quantize, _QUANTIZATIONS)
        if "quantization_config" in checkpoint.config:
            raise InputError(f"{checkpoint.name} is quantized already, so drop --quantize.")
        import_extra("bitsandbytes")
    if options.device_map not in (None, *_DEVICE_MAPS):
        raise unknown("device map", str(options.device_map), _DEVICE_MAPS)
    if options.tensor_parallel > 1 or options.engine_option or options.base_url:
        raise InputError("--tensor-parallel, --engine-option and --base-url are for vllm: and openai: models.")
    if _needs_own_code(checkpoint) and not options.trust_remote_code:
        raise InputError(f"{checkpoint.name} runs code of its own. If you trust it, add --trust-remote-code.")


def load_processor(checkpoint: Checkpoint, options: ModelOptions) -> Any:
    processor = processors.load_processor(checkpoint, options.trust_remote_code)
    if not hasattr(processor, "tokenizer") or not hasattr(processor, "image_processor"):
        raise InputError(f"{checkpoint.name} has no transformers processor for images and text. Look for a -hf port.")
    return processor


def load_model(checkpoint: Checkpoint, options: ModelOptions, device: torch.device, dtype: str) -> Any:
    spreads = options.device == "auto" and device.type == "cuda"
    arguments: dict[str, Any] = {"device_map": options.device_map or ("auto" if spreads else {"": device})}
    if options.quantize == "4bit":
        arguments["quantization_config"] = transformers.BitsAndBytesConfig(
            load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=getattr(torch, dtype)
        )
    elif options.quantize == "8bit":
        arguments["quantization_config"] = transformers.BitsAndBytesConfig(load_in_8bit=True)
    offered = checkpoint.config["auto_map"] if _needs_own_code(checkpoint) else ()
    auto_class = next((name for name in _AUTO_CLASSES if name in offered), _AUTO_CLASSES[0])
    return load_network(
        getattr(transformers, auto_class),
        checkpoint,
        trust_remote_code=options.trust_remote_code,
        dtype=getattr(torch, dtype),
        **arguments,
    )


def _needs_own_code(checkpoint: Checkpoint) -> bool:
    known = transformers.models.auto.modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES
    return checkpoint.config.get("model_type") not in known and "auto_map" in checkpoint.config
