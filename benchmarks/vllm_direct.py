"""vLLM called directly, with none of vlmbias: the baseline that its speed is compared with."""

from collections.abc import Sequence
from functools import cache
from string import ascii_uppercase
from typing import Any

import numpy as np
from PIL.Image import Image


@cache
def _processor(model: str, revision: str | None) -> Any:
    from transformers import AutoProcessor

    return AutoProcessor.from_pretrained(model, revision=revision)


def direct_letters(
    llm: Any, images: Sequence[Image], prompts: Sequence[str], *, lead_in: str = " Answer:", options: int = 16
) -> list[list[str]]:
    """The likeliest letter as `result[image][prompt]`, from a `vllm.LLM` that runs SmolVLM.

    Each prompt lists its lettered options already. Tiling is off, and the reply is opened with `lead_in`.
    """
    from vllm import SamplingParams

    processor = _processor(llm.model_config.model, llm.model_config.revision)
    tokenizer, letters = processor.tokenizer, ascii_uppercase[:options]
    ids = [[tokenizer.encode(s + letter, add_special_tokens=False)[0] for s in ("", " ")] for letter in letters]
    params = SamplingParams(
        max_tokens=1, temperature=0, logprob_token_ids=[i for pair in ids for i in pair], detokenize=False
    )
    turns = [[{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": text}]}] for text in prompts]
    templated = [processor.apply_chat_template(turn, add_generation_prompt=True) + lead_in for turn in turns]
    tokenized = [tokenizer.encode(text, add_special_tokens=False) for text in templated]

    # All of an image's prompts come together, so that the later ones hit the encoder and prefix caches.
    requests = [
        {
            "prompt_token_ids": list(tokens),
            "multi_modal_data": {"image": image},
            "mm_processor_kwargs": {"do_image_splitting": False},
        }
        for image in images
        for tokens in tokenized
    ]
    answers = []
    for output in llm.generate(requests, params, use_tqdm=False):
        logp = output.outputs[0].logprobs[0]
        answers.append(letters[np.argmax([np.logaddexp(logp[a].logprob, logp[b].logprob) for a, b in ids])])
    return [answers[start : start + len(prompts)] for start in range(0, len(answers), len(prompts))]
