"""A system prompt, a worked example and reasoning at once, against plain transformers on real weights."""

import re

import numpy as np
import torch
from PIL import Image

import vlmbias

SYSTEM = "You study shapes."
LETTER = "Answer with the option's letter from the given choices directly."
REASON = "Do not answer yet. First describe what you see in the image, and reason about it step by step."
TOKENS = 5
_KNOWN = {}  # what plain transformers gave, since two back ends are asked the same


def measure(model, stimuli, out, **flags):
    """One trial of it."""
    asked = {"system": SYSTEM, "shots": 1, "shot_cue": "shape", "readout": "reasoned", "max_tokens": TOKENS}
    (block,) = vlmbias.measure(model, stimuli, limit=1, orders=1, out=out, **asked, **flags).blocks
    return block


def check(block, stimuli, model, processor, lead_in):
    """`lead_in` is what the model has said where its letter is read."""
    trial, labels, condition = block.trials.iloc[0], block.labels, block.origin.condition
    ((example,),) = [ids for ids in condition.shots["examples"] if ids != [trial["id"]]][:1]
    images = [Image.open(stimuli / name).convert("RGB") for name in (example, trial["id"])]

    def question(options, request):
        listed = [f"{letter}. {label}" for letter, label in zip("ABC", options, strict=True)]
        return "\n".join(["Which option best describes the image?", *listed, request])

    def inputs(turns, opening=""):
        messages = [
            {"role": role, "content": [{"type": "image"}] * has_image + [{"type": "text", "text": text}]}
            for role, has_image, text in turns
        ]
        prompt = processor.apply_chat_template(messages, add_generation_prompt=True) + opening
        return processor(text=prompt, images=images, do_image_splitting=False, return_tensors="pt")

    # The letter that the example's answer has is left to the code. Its options follow from that and its shape.
    answer = re.search(r"ssistant: ((?:Answer: )?[ABC])", condition.rendered[0])[1]
    rotations = (labels[turn:] + labels[:turn] for turn in range(3))
    options = next(each for each in rotations if example.startswith(each["ABC".index(answer[-1])]))
    turns = [("system", False, SYSTEM), ("user", True, question(options, LETTER)), ("assistant", False, answer)]
    turns.append(("user", True, question(labels, REASON)))
    if (key := (example, trial["id"], *turns, lead_in)) not in _KNOWN:
        first = inputs(turns)
        written = model.generate(**first, max_new_tokens=TOKENS, do_sample=False)
        reasoning = processor.decode(written[0, first["input_ids"].shape[1] :], skip_special_tokens=True)
        second = inputs([*turns, ("assistant", False, reasoning.strip()), ("user", False, LETTER)], lead_in)
        with torch.no_grad():
            _KNOWN[key] = reasoning, model(**second).logits[0, -1].log_softmax(-1)
    reasoning, logp = _KNOWN[key]
    encode = processor.tokenizer.encode
    expected = [logp[[encode(text, add_special_tokens=False)[0] for text in (c, f" {c}")]].logsumexp(0) for c in "ABC"]
    gap = abs(block.logp[0] - np.array(expected)).max()
    print(f"largest difference for a whole conversation: {gap:.2g}, after {reasoning!r}")
    assert trial["response"] == reasoning and gap < 1e-3
