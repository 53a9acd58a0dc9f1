"""The plain path: the model's own forward pass or `generate` for each question, with no padding."""

import itertools
from collections.abc import Callable, Sequence

from transformers import LogitsProcessorList

from vlmbias.observers.protocols import Question
from vlmbias.observers.spellings import Found, Reads, Tokens
from vlmbias.observers.vlm.network import Inputs, Network
from vlmbias.observers.vlm.sampling import Sampler

# A model's own generation settings would otherwise bend the reply away from greedy decoding.
_GREEDY = {"do_sample": False, "num_beams": 1, "repetition_penalty": 1.0, "no_repeat_ngram_size": 0, "min_length": 0}


def score(network: Network, inputs_for: Callable[[str], Inputs], reads: Reads) -> Found:
    found: Found = {}
    for text, wanted in reads.items():
        inputs = inputs_for(text)
        for reply in sorted(wanted, key=len, reverse=True):
            # One pass over a reply also answers for all that it starts with.
            starts = [
                reply[:n] for n in range(len(reply) + 1) if reply[:n] in wanted and (text, reply[:n]) not in found
            ]
            if starts:
                values, _ = network.forward(
                    network.with_reply(inputs, reply) | {"use_cache": False},
                    {len(start) - len(reply) - 1: wanted[start] for start in starts},
                )
                found.update(zip(((text, start) for start in starts), values, strict=True))
    return found


def generate(network: Network, inputs: Inputs, question: Question, seeds: Sequence[int]) -> list[Tokens]:
    """Each image's reply after the opening, without its end token."""
    inputs = network.with_reply(inputs, network.chat.opening_tokens(question))
    sequences = network.model.generate(
        **inputs,
        **_GREEDY,
        max_new_tokens=question.max_tokens,
        eos_token_id=network.end_tokens,
        pad_token_id=network.end_tokens[0],
        logits_processor=LogitsProcessorList([Sampler(question.temperature, seeds)]),
        return_dict_in_generate=False,
    )
    given = inputs.get("decoder_input_ids", inputs["input_ids"]).shape[1]
    return [
        tuple(itertools.takewhile(lambda token: token not in network.end_tokens, row))
        for row in sequences[:, given:].tolist()
    ]
