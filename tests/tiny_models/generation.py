"""The generation defaults that each family's checkpoints come with. docs/reference/families.md has their sources."""

import json

_QWEN_ENDS = ["<|im_end|>", "<|endoftext|>"]
_DEFAULTS = {
    "qwen2.5-vl": {"eos_token_id": _QWEN_ENDS, "do_sample": True, "temperature": 1e-6, "repetition_penalty": 1.05},
    "qwen3-vl": {"eos_token_id": _QWEN_ENDS, "do_sample": True, "temperature": 0.7, "top_k": 20, "top_p": 0.8},
    "gemma3": {"do_sample": True, "top_k": 64, "top_p": 0.95, "cache_implementation": "hybrid"},
}
# Inherited from an early conversion of Llama. They name <unk> as the start, <s> as the end, and no token as padding.
_STALE_IDS = {"bos_token_id": 0, "eos_token_id": 1, "pad_token_id": -1}


def write_defaults(family, folder, tokenizer):
    """Edits the saved files, since transformers refuses to save some of what it loads."""
    defaults = dict(_DEFAULTS.get(family, {}))
    if "eos_token_id" in defaults:
        defaults["eos_token_id"] = tokenizer.convert_tokens_to_ids(defaults["eos_token_id"])
    if family == "instructblip":
        defaults |= _STALE_IDS
        update_json(folder / "config.json", {"text_config": _STALE_IDS})
    if defaults:
        update_json(folder / "generation_config.json", defaults | {"_from_model_config": False})


def update_json(path, changes):
    """Merges the changes into a file, at every depth."""
    path.write_text(json.dumps(_merged(json.loads(path.read_text()) if path.exists() else {}, changes), indent=2))


def _merged(old, new):
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    return old | {key: _merged(old.get(key), value) for key, value in new.items()}
