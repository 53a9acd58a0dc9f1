"""One image and one question through transformers' own `generate`, as each family's documentation has it."""

from contextlib import ExitStack
from dataclasses import dataclass
from unittest.mock import patch

import numpy as np
import torch
from PIL import Image
from transformers import GenerationConfig


@dataclass
class Reference:
    inputs: dict  # what `generate` was given, with a batch of one
    tokens: list[int]  # the new ones, with the end token if it came
    reply: str  # decoded without special tokens, and not stripped
    logprobs: torch.Tensor  # float32, one row over the vocabulary for each new token


def picture(seed, size=(64, 64)):
    """Blotches round a colour of their own. Plain noise would look the same for every seed once it is resized."""
    random = np.random.default_rng(seed)
    blotches = random.integers(0, 128, 3) + random.integers(0, 128, (4, 4, 3))
    return Image.fromarray(blotches.astype(np.uint8)).resize(size, Image.Resampling.NEAREST)


def _inputs(model, processor, image, text):
    if processor.chat_template:
        messages = [{"role": "user", "content": [{"type": "image", "image": image}, {"type": "text", "text": text}]}]
        # Tokenizing here, not in a second call, is what keeps the start token single.
        return processor.apply_chat_template(
            messages,
            add_generation_prompt=True,
            tokenize=True,
            return_dict=True,
            return_tensors="pt",
            **({"enable_thinking": False} if "enable_thinking" in processor.chat_template else {}),
        )
    if model.config.model_type == "paligemma":
        text = "<image>" + text
    inputs = processor(images=image, text=text, return_tensors="pt")
    inputs.pop("labels", None)
    return inputs


def _bare(defaults, tokenizer):
    """A generation config that says where a reply starts and ends, and nothing on how tokens are chosen."""
    ends = sorted({*np.ravel([defaults.eos_token_id]).tolist(), tokenizer.eos_token_id} - {None})
    return GenerationConfig(
        eos_token_id=ends, pad_token_id=ends[0], decoder_start_token_id=defaults.decoder_start_token_id
    )


def reference(model, processor, image, text, max_new_tokens):
    """The likeliest token at each step, whatever the checkpoint's generation config says."""
    inputs = dict(_inputs(model, processor, image, text).to(model.device, dtype=model.dtype))
    # `generate` fills in whatever a call leaves unsaid from the model's own defaults, so those have to go.
    with ExitStack() as patches:
        for part in model.modules():
            if defaults := vars(part).get("generation_config"):
                patches.enter_context(patch.object(part, "generation_config", _bare(defaults, processor.tokenizer)))
        output = model.generate(
            **inputs, max_new_tokens=max_new_tokens, output_logits=True, return_dict_in_generate=True
        )
    tokens = output.sequences[0, -len(output.logits) :].tolist()
    assert tokens == torch.cat(output.logits).argmax(-1).tolist()
    reply = processor.decode(tokens, skip_special_tokens=True)
    return Reference(inputs, tokens, reply, torch.cat(output.logits).float().log_softmax(-1))
