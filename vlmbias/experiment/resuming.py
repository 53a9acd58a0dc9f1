"""The model options with which a stored run goes on."""

from dataclasses import replace
from typing import Any

from vlmbias.observers.engine_options import NEUTRAL_SAMPLING, QUANTIZATION_CONFIG, TEXT_HEAD_DTYPE
from vlmbias.observers.opening import split_prefix
from vlmbias.options import ModelOptions
from vlmbias.records import ADAPTER_BASE, QUANTIZED, ObserverRecord, is_commit
from vlmbias.runs.folder import RunFolder
from vlmbias.storage.files import user_path


def as_begun(folder: RunFolder, model: Any, options: ModelOptions) -> ModelOptions:
    """A resumed run keeps its revision and precision, even if the Hub, the machine or a default has changed since."""
    if not folder.exists or not isinstance(model, str):
        return options
    held = folder.record.observer
    kept: dict[str, Any] = {}
    if options.dtype == "auto" and held.dtype and split_prefix(model)[0] not in ("openai", "python"):
        kept["dtype"] = held.dtype
    name = split_prefix(model)[1]
    is_same_model = split_prefix(held.model)[1] in (name, str(user_path(name).resolve()))
    if options.revision is None and is_same_model and is_commit(held.revision):
        kept["revision"] = held.revision
    base = held.preprocessing.get(ADAPTER_BASE)
    is_same_base = base and is_same_model and options.base_model in (None, base["model"])
    if base and is_same_base and base["model"] != held.model and is_commit(base["revision"]):
        kept["base_model"] = f"{base['model']}@{base['revision']}"
    if options.quantize and held.preprocessing.get(QUANTIZED) == "all":
        kept["quantize_vision"] = True
    if split_prefix(model)[0] == held.backend and (earlier := _earlier_defaults(held, options)):
        given = options.engine_option
        kept["engine_option"] = [*earlier, *([given] if isinstance(given, str) else given)]
    return replace(options, **kept)


def _earlier_defaults(held: ObserverRecord, options: ModelOptions) -> list[str]:
    """The engine options that switch off each remedy which the record doesn't name, so that its trials stay alike."""
    named, earlier = held.preprocessing.keys(), []
    if held.backend == "openai" and NEUTRAL_SAMPLING not in named:
        earlier.append(f"{NEUTRAL_SAMPLING}=false")
    if held.backend == "vllm" and held.dtype != "float32" and TEXT_HEAD_DTYPE not in named:
        earlier.append(f"{TEXT_HEAD_DTYPE}=null")
    if held.backend == "vllm" and options.quantize and not named & {QUANTIZED, QUANTIZATION_CONFIG}:
        earlier.append(f"{QUANTIZATION_CONFIG}=null")
    return earlier
