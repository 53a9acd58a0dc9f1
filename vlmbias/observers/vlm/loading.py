"""Loading a VLM's processor and weights."""

from functools import cache
from typing import Any

import torch
import transformers

from vlmbias.errors import InputError, import_extra, refuse_unknown
from vlmbias.observers.checkpoints import processors
from vlmbias.observers.checkpoints.finding import Checkpoint
from vlmbias.observers.checkpoints.placement import default_placement, weightless_model, weights_bytes
from vlmbias.observers.checkpoints.pretrained import load_network
from vlmbias.observers.compute.devices import choose_device
from vlmbias.observers.compute.packed_4bit import spare_odd_layers
from vlmbias.observers.vlm.network import language_model
from vlmbias.options import FOR_ENCODERS, ModelOptions

_BITS = {"4bit": 4, "8bit": 8}
_DEVICE_MAPS = ("auto", "balanced", "balanced_low_0", "sequential")
_AUTO_CLASSES = ("AutoModelForImageTextToText", "AutoModelForCausalLM", "AutoModel")


def check_options(checkpoint: Checkpoint, options: ModelOptions) -> None:
    """Refuse what would fail only once the weights load, or would be ignored."""
    options.refuse(FOR_ENCODERS, checkpoint.name)
    if checkpoint.is_local:
        options.refuse(["revision"], checkpoint.name)
    if options.quantize is not None:
        refuse_unknown("quantization", [options.quantize], _BITS)
        if "quantization_config" in checkpoint.config:
            raise InputError(f"{checkpoint.name} is quantized already, so drop --quantize.")
        import_extra("bitsandbytes")
    if options.device_map is not None:
        refuse_unknown("device map", [options.device_map], _DEVICE_MAPS)
    if options.device_map and choose_device(options.device) != choose_device("auto"):
        raise InputError("--device-map chooses the devices itself, so drop --device. CUDA_VISIBLE_DEVICES limits them.")
    if options.tensor_parallel > 1 or options.engine_option or options.base_url:
        raise InputError("--tensor-parallel, --engine-option and --base-url are for vllm: and openai: models.")
    if _needs_own_code(checkpoint) and not options.trust_remote_code:
        raise InputError(f"{checkpoint.name} runs code of its own. If you trust it, add --trust-remote-code.")


def load_processor(checkpoint: Checkpoint, options: ModelOptions) -> Any:
    processor = processors.load_processor(checkpoint, options.trust_remote_code)
    if not hasattr(processor, "tokenizer") or not hasattr(processor, "image_processor"):
        raise InputError(f"{checkpoint.name} has no transformers processor for images and text. Look for a -hf port.")
    return processor


def load_model(
    checkpoint: Checkpoint, options: ModelOptions, device: torch.device, dtype: str, kind: Any = None
) -> Any:
    """`kind` is an auto class of transformers. By default it is that of a VLM."""
    offered = checkpoint.config["auto_map"] if _needs_own_code(checkpoint) else ()
    kind = kind or getattr(transformers, next((name for name in _AUTO_CLASSES if name in offered), _AUTO_CLASSES[0]))
    outline = cache(lambda: weightless_model(kind, checkpoint, options.trust_remote_code))
    spared = _outside_language_model(outline()) if options.quantize and not options.quantize_vision else ()
    bits = _BITS.get(options.quantize or "") or _saved_bits(checkpoint)
    arguments = (
        {"device_map": options.device_map}
        if options.device_map
        else default_placement(options.device, device, lambda: weights_bytes(outline(), dtype, bits, spared))
    )
    if options.quantize:
        arguments["quantization_config"] = transformers.BitsAndBytesConfig(
            load_in_4bit=bits == 4,
            load_in_8bit=bits == 8,
            bnb_4bit_quant_type="nf4",
            bnb_4bit_compute_dtype=getattr(torch, dtype),
            llm_int8_skip_modules=list(spared) or None,  # it holds for 4 bits too
        )
    model = load_network(
        kind, checkpoint, trust_remote_code=options.trust_remote_code, dtype=getattr(torch, dtype), **arguments
    )
    spare_odd_layers(model)
    return model


def _outside_language_model(model: Any) -> tuple[str, ...]:
    """The names of the vision tower, the connector and the head, whatever a family calls them."""
    names = {module: name for name, module in model.named_modules()}
    path = names[language_model(model)].split(".")
    above = {".".join(path[:depth]) for depth in range(len(path) + 1)}
    beside = [n for n in names.values() if n not in above and n.rpartition(".")[0] in above - {".".join(path)}]
    head = [names[head]] if (head := model.get_output_embeddings()) else []
    if not set(beside) - set(head):
        raise InputError(
            "This model's vision tower cannot be told from its language model. Add --quantize-vision to quantize both."
        )
    return tuple(dict.fromkeys([*beside, *head]))


def _saved_bits(checkpoint: Checkpoint) -> int | None:
    """Of a checkpoint that is quantized already. Where its config does not say, the safe guess is 8."""
    settings = checkpoint.config.get("quantization_config")
    return (settings.get("bits") or (4 if settings.get("load_in_4bit") else 8)) if settings else None


def _needs_own_code(checkpoint: Checkpoint) -> bool:
    known = transformers.models.auto.modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES
    return checkpoint.config.get("model_type") not in known and "auto_map" in checkpoint.config
