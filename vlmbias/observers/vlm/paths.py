"""The plain and the fast path over any batch of images, and how far apart their answers are."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from PIL.Image import Image

from vlmbias.observers.feature_cache import FeatureStore
from vlmbias.observers.kernels import tuned_kernels
from vlmbias.observers.protocols import Question
from vlmbias.observers.spellings import Found, Reads, Tokens
from vlmbias.observers.vlm import plain
from vlmbias.observers.vlm.features import Encoder
from vlmbias.observers.vlm.network import Inputs, Network
from vlmbias.observers.vlm.prefix import Reply, SharedPrefix


class PlainPath:
    """The whole model on every image and question."""

    def __init__(self, network: Network) -> None:
        self.network = network

    def score(self, images: Sequence[Image], reads: Reads) -> Found:
        found = {(text, reply): np.empty((len(images), len(t))) for text in reads for reply, t in reads[text].items()}
        for group in self._groups(images):
            with torch.inference_mode(), self._seeing([images[row] for row in group]) as inputs_for:
                for key, values in self._score(inputs_for, reads).items():
                    found[key][group] = values
        return found

    def generate(self, images: Sequence[Image], questions: Sequence[Question]) -> list[list[Reply]]:
        """`result[image][question]`."""
        replies: dict[int, list[Reply]] = {}
        for group in self._groups(images):
            seeds = [[q.seed_for(images[row]) if q.temperature else 0 for row in group] for q in questions]
            with torch.inference_mode(), self._seeing([images[row] for row in group]) as inputs_for:
                by_question = self._generate(inputs_for, questions, seeds)
            replies.update(zip(group, map(list, zip(*by_question, strict=True)), strict=True))
        return [replies[row] for row in range(len(images))]

    def _groups(self, images: Sequence[Image]) -> list[list[int]]:
        groups = defaultdict(list)
        for row, image in enumerate(images):
            groups[image.size].append(row)
        return list(groups.values())

    @contextmanager
    def _seeing(self, images: Sequence[Image]) -> Iterator[Callable[[str], Inputs]]:
        yield lambda text: self.network.on_device(self.network.process(images, text))

    def _score(self, inputs_for: Callable[[str], Inputs], reads: Reads) -> Found:
        return plain.score(self.network, inputs_for, reads)

    def _generate(
        self, inputs_for: Callable[[str], Inputs], questions: Sequence[Question], seeds: Sequence[Sequence[int]]
    ) -> list[list[Reply]]:
        return [
            [Reply(tokens, ()) for tokens in plain.generate(self.network, inputs_for(q.text), q, own_seeds)]
            for q, own_seeds in zip(questions, seeds, strict=True)
        ]


class FastPath(PlainPath):
    """Each image is encoded once, and what its questions share is read once."""

    def __init__(self, network: Network, identity: str, cache: FeatureStore) -> None:
        super().__init__(network)
        self.encoder = Encoder(network, identity, cache)
        self.shares_prefix = not (network.has_qformer or network.is_encoder_decoder)
        self._kernels = tuned_kernels(network.model)

    def _groups(self, images: Sequence[Image]) -> list[list[int]]:
        return self.encoder.groups(images)

    @contextmanager
    def _seeing(self, images: Sequence[Image]) -> Iterator[Callable[[str], Inputs]]:
        with self._kernels, self.encoder.playing(self.encoder.features(images)):
            yield partial(self.encoder.inputs, images)

    def _score(self, inputs_for: Callable[[str], Inputs], reads: Reads) -> Found:
        if not self.shares_prefix:
            return super()._score(inputs_for, reads)
        return SharedPrefix(self.network, inputs_for).score(reads)

    def _generate(
        self, inputs_for: Callable[[str], Inputs], questions: Sequence[Question], seeds: Sequence[Sequence[int]]
    ) -> list[list[Reply]]:
        if not self.shares_prefix:
            return super()._generate(inputs_for, questions, seeds)
        return SharedPrefix(self.network, inputs_for).generate(questions, seeds)


def score_gaps(reference: PlainPath, image: Image, row: int, reads: Reads, found: Found) -> np.ndarray:
    """How far each log-probability in one row of `found` is from the plain path's."""
    expected = reference.score([image], reads)
    return np.concatenate([_gaps(found[key][row], values[0]) for key, values in expected.items()])


def reply_gaps(reference: PlainPath, image: Image, question: Question, reply: Reply) -> np.ndarray:
    """The same for a reply's tokens. Comparing the texts would fail on any near tie."""
    opening = reference.network.chat.opening_tokens(question)
    starts: Iterator[Tokens] = itertools.accumulate(((token,) for token, _ in reply.steps), initial=opening)
    steps = list(zip(starts, reply.steps, strict=False))
    reads = {question.text: {start: [token] for start, (token, _) in steps}}
    found = {(question.text, start): np.array([[value]]) for start, (_, value) in steps}
    return score_gaps(reference, image, 0, reads, found)


def _gaps(found: Any, expected: Any) -> np.ndarray:
    return np.abs(np.subtract(found, expected, out=np.zeros(len(expected)), where=found != expected))
