"""The plain path: the model's own forward pass or `generate` for each question, with no padding."""

from collections.abc import Callable, Sequence

from vlmbias.observers.protocols import Question
from vlmbias.observers.spellings import Found, Reads, Tokens
from vlmbias.observers.vlm.network import Inputs, Network
from vlmbias.observers.vlm.sampling import Sampler, generate_with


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
    sampler = Sampler(question.temperature, seeds)
    return generate_with(network.model, network.on_device(inputs), sampler, question.max_tokens, network.end_tokens)
