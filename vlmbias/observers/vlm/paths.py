"""The plain and the fast path over any batch of images."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch
from PIL.Image import Image

from vlmbias.interventions import Site
from vlmbias.observers.base import Conversation, Question, earlier_images
from vlmbias.observers.compute.feature_cache import FeatureStore
from vlmbias.observers.compute.kernels import tuned_kernels
from vlmbias.observers.compute.precision import full_float32
from vlmbias.observers.spellings import Found, Reads
from vlmbias.observers.vlm import plain
from vlmbias.observers.vlm.batching import Batching
from vlmbias.observers.vlm.example_start import ExampleStart
from vlmbias.observers.vlm.features import Encoder
from vlmbias.observers.vlm.image_start import ImageStart
from vlmbias.observers.vlm.layouts import ANY_CONVERSATION, Layouts
from vlmbias.observers.vlm.memory import Memory, Work
from vlmbias.observers.vlm.network import Inputs, Network
from vlmbias.observers.vlm.prefix import Reply, SharedPrefix, tree_tokens

T = TypeVar("T")
K = TypeVar("K")
InputsFor = Callable[[Conversation], Inputs]
"""Gives the model's inputs for a batch of images and a conversation."""


class PlainPath:
    """The whole model on every image and question."""

    def __init__(self, network: Network, batching: Batching) -> None:
        self.network = network
        self.layouts = Layouts(network)
        self.memory = Memory(network, batching)

    def score(self, images: Sequence[Image], reads: Reads) -> Found:
        def answer(rows: list[int], inputs_for: InputsFor) -> Found:
            return self._score([images[row] for row in rows], inputs_for, reads)

        with self.network.hooks.gradient_mode(), full_float32():
            return _in_order(self._map(answer, images, reads, self._work(reads)), torch.cat)

    def generate(self, images: Sequence[Image], questions: Sequence[Question]) -> list[list[Reply]]:
        """`result[image][question]`."""

        def answer(rows: list[int], inputs_for: InputsFor) -> list[list[Reply]]:
            seeds = [[q.seed_for(images[row]) if q.temperature else 0 for row in rows] for q in questions]
            return self._generate(inputs_for, questions, seeds)

        work = Work(max(question.max_tokens for question in questions), positions=1, keeps_cache=True)
        with torch.no_grad(), full_float32():
            batches = self._map(answer, images, [question.conversation for question in questions], work)
        replies: dict[int, list[Reply]] = {}
        for rows, by_question in batches:
            replies.update(zip(rows, map(list, zip(*by_question, strict=True)), strict=True))
        return [replies[row] for row in range(len(images))]

    def activations(self, images: Sequence[Image], question: Question, sites: Sequence[Site]) -> dict[Site, np.ndarray]:
        network = self.network
        opening = network.chat.opening_tokens(question)

        def answer(rows: list[int], inputs_for: InputsFor) -> dict[Site, np.ndarray]:
            inputs = network.with_reply(inputs_for(question.conversation), opening) | {"use_cache": False}
            # Two positions, since a model that is asked for the last alone may skip the others in its later layers.
            return network.hooks.pooled(sites, len(rows), lambda: network.logits(inputs, [-1, -1]))

        with torch.no_grad(), full_float32():
            work = Work(len(opening), positions=2, keeps_cache=False)
            return _in_order(self._map(answer, images, [question.conversation], work), np.concatenate)

    def in_batches(
        self,
        answer: Callable[[list[int], InputsFor], Mapping[K, Any]],
        images: Sequence[Image],
        join: Callable[[list[Any]], Any],
    ) -> dict[K, Any]:
        """For work that asks no question: `answer`'s arrays for each batch, joined in the order of the images."""
        return _in_order(self._map(answer, images, [ANY_CONVERSATION], Work(0, positions=1, keeps_cache=False)), join)

    def _map(
        self,
        answer: Callable[[list[int], InputsFor], T],
        images: Sequence[Image],
        conversations: Iterable[Conversation],
        work: Work,
    ) -> list[tuple[list[int], T]]:
        """Call `answer` on batches that need no padding and fit in memory. Returns each one's rows and result."""
        groups, results = defaultdict(list), []
        for row, image in enumerate(images):
            groups[image.size].append(row)
        for group in groups.values():
            one = self.layouts.inputs([images[group[0]]], _longest(conversations))
            need = max(self.memory.for_tower(one), self.memory.for_language_model(one, work))
            for rows in self.memory.batches(group, [need] * len(group)):
                results.append((rows, answer(rows, partial(self.network.process, [images[row] for row in rows]))))
        return results

    def _work(self, reads: Reads) -> Work:
        longest = max(len(reply) for replies in reads.values() for reply in replies)
        return Work(longest, positions=longest + 1, keeps_cache=False)

    def _score(self, images: Sequence[Image], inputs_for: InputsFor, reads: Reads) -> Found:
        return plain.score(self.network, inputs_for, reads)

    def _generate(
        self, inputs_for: InputsFor, questions: Sequence[Question], seeds: Sequence[Sequence[int]]
    ) -> list[list[Reply]]:
        return [
            [Reply(tokens, ()) for tokens in plain.generate(self.network, inputs_for(q.conversation), q, own_seeds)]
            for q, own_seeds in zip(questions, seeds, strict=True)
        ]


class FastPath(PlainPath):
    """Each image is encoded once, and what its questions share is read once.

    The questions of one call must have the same worked examples, or none.
    """

    def __init__(self, network: Network, batching: Batching, identity: str, store: FeatureStore) -> None:
        super().__init__(network, batching)
        self.encoder = Encoder(self.layouts, self.memory, identity, store)
        self.shares_prefix = not (network.has_qformer or network.is_encoder_decoder)
        self._image_start = ImageStart(network)
        self._example_start = ExampleStart(network)
        self._kernels = tuned_kernels(network.model, fuses=batching is not Batching.FIRST_RELEASE)

    def _map(
        self,
        answer: Callable[[list[int], InputsFor], T],
        images: Sequence[Image],
        conversations: Iterable[Conversation],
        work: Work,
    ) -> list[tuple[list[int], T]]:
        results, longest = [], _longest(conversations)
        if examples := earlier_images(longest):
            work = replace(work, keeps_cache=True)
        with self._kernels, self.encoder.features(examples) as before, self.encoder.features(images) as features:
            for group in self.layouts.groups(images):
                one = self.layouts.inputs([images[group[0]]], longest)
                if examples and self._image_tokens(one) != sum(map(self._tokens_alone, (*examples, images[group[0]]))):
                    raise NotImplementedError("its processor cuts an image up differently when there are several")
                for rows in self.memory.batches(group, [self.memory.for_language_model(one, work)] * len(group)):
                    with self.encoder.tower.playing([each for row in rows for each in (*before, features[row])]):
                        results.append((rows, answer(rows, partial(self.layouts.inputs, [images[r] for r in rows]))))
        return results

    def _tokens_alone(self, image: Image) -> int:
        return self._image_tokens(self.layouts.inputs([image], ANY_CONVERSATION))

    def _image_tokens(self, inputs: Inputs) -> int:
        return int((inputs["input_ids"] == self.network.model.config.image_token_id).sum())

    def _work(self, reads: Reads) -> Work:
        positions = sum(map(len, reads.values()))
        if not self.shares_prefix or positions == 1:
            return super()._work(reads)
        return Work(tree_tokens(self.network), min(positions, tree_tokens(self.network)), keeps_cache=True)

    def _score(self, images: Sequence[Image], inputs_for: InputsFor, reads: Reads) -> Found:
        if not self.shares_prefix:
            return super()._score(images, inputs_for, reads)
        shared = SharedPrefix(self.network, inputs_for, self._example_start)
        return shared.score(reads, partial(self._image_start.read, images))

    def _generate(
        self, inputs_for: InputsFor, questions: Sequence[Question], seeds: Sequence[Sequence[int]]
    ) -> list[list[Reply]]:
        if not self.shares_prefix:
            return super()._generate(inputs_for, questions, seeds)
        return SharedPrefix(self.network, inputs_for, self._example_start).generate(questions, seeds)


def _longest(conversations: Iterable[Conversation]) -> Conversation:
    """The one that takes most memory."""
    return max(conversations, key=lambda turns: (len(earlier_images(turns)), sum(len(turn.text) for turn in turns)))


def _in_order(batches: Sequence[tuple[list[int], Mapping[K, Any]]], join: Callable[[list[Any]], Any]) -> dict[K, Any]:
    """Join the batches' arrays under each key, and put their rows back in the order of the images."""
    order = np.argsort([row for rows, _ in batches for row in rows])
    return {key: join([arrays[key] for _, arrays in batches])[order] for key in batches[0][1]}
