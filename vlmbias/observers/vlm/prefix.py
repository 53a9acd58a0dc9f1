"""Running the tokens that questions share once, and the rest from their key-value cache."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch

from vlmbias.observers.base import Conversation, Question, earlier_images
from vlmbias.observers.compute.hooks import ROLE_CODES
from vlmbias.observers.compute.precision import Overflow
from vlmbias.observers.spellings import Found, Reads, Tokens
from vlmbias.observers.vlm.example_start import ExampleStart
from vlmbias.observers.vlm.forking import fork
from vlmbias.observers.vlm.layouts import ANY_CONVERSATION
from vlmbias.observers.vlm.network import PER_TOKEN, ROLES, Inputs, Network
from vlmbias.observers.vlm.sampling import Sampler

Wanted = Mapping[Tokens, Sequence[int]]
"""For whole sequences of tokens, the next tokens whose probabilities are wanted."""
Values = dict[Tokens, torch.Tensor]
"""Their log-probabilities, as images x tokens."""


def tree_tokens(network: Network) -> int:
    """The most tokens of different branches that are read in one pass.

    More would waste attention on tokens that are masked from each other. A wider model has more other work to each.
    """
    return max(192, network.text_config.hidden_size // 4)


@dataclass(frozen=True)
class State:
    """The model after it has read the same `length` tokens with each image of a batch."""

    cache: Any
    length: int
    position: int
    """Of the next token. It is not `length` where an image has rotary positions of its own, as in Qwen-VL."""
    rows: int

    def fork(self, *, is_last_pass: bool = False) -> "State":
        """Reading on changes a cache, and a sliding window or a recurrent state cannot be wound back."""
        return replace(self, cache=fork(self.cache, is_last_pass=is_last_pass))


@dataclass(frozen=True)
class Reply:
    tokens: Tokens
    """Without the end token."""
    steps: Sequence[tuple[int, float]]
    """Every chosen token, the end token too, with its log-probability."""


class SharedPrefix:
    """Answers questions about one batch of images. `inputs_for` gives the model's inputs for a conversation."""

    def __init__(self, network: Network, inputs_for: Callable[[Conversation], Inputs], examples: ExampleStart) -> None:
        self.network = network
        self.inputs_for = inputs_for
        self.examples = examples
        self._reply_starts: dict[Tokens, int] = {}
        """For each whole sequence that is scored, the length of its prompt."""

    def score(self, reads: Reads, read_start: Callable[[Tokens, Callable[[Tokens], State]], State]) -> Found:
        """`read_start(stem, read)` calls `read` on as much of the tokens that all sequences share as it chooses."""
        found: Found = {}
        for prompts in self._sharing(reads):
            wanted: dict[Tokens, list[int]] = defaultdict(list)
            for conversation, prompt in prompts.items():
                for reply, tokens in reads[conversation].items():
                    wanted[prompt + reply] = sorted({*wanted[prompt + reply], *tokens})
                    self._reply_starts[prompt + reply] = len(prompt)
            values: Values = {}
            state = read_start(_common_start(wanted), partial(self._begin, next(iter(prompts)), wanted, values))
            self._branch(state, {s: tokens for s, tokens in wanted.items() if len(s) > state.length}, values)
            for conversation, prompt in prompts.items():
                for reply, tokens in reads[conversation].items():
                    columns = np.searchsorted(wanted[prompt + reply], tokens)
                    found[conversation, reply] = values[prompt + reply][:, columns]
        return found

    def generate(self, questions: Sequence[Question], seeds: Sequence[Sequence[int]]) -> list[list[Reply]]:
        """`result[question][image]`, with `seeds` in the same form."""
        replies: dict[int, list[Reply]] = {}
        for prompts in self._sharing(question.conversation for question in questions):
            sequences = {
                index: prompts[question.conversation] + self.network.chat.opening_tokens(question)
                for index, question in enumerate(questions)
                if question.conversation in prompts
            }
            stem = _common_start(sequences.values())
            state, logits = self._read_stem(next(iter(prompts)), stem, lambda given: self.network.logits(given, [-1]))
            for index, sequence in sequences.items():
                own, own_logits = state.fork() if len(sequences) > 1 else state, logits
                if rest := sequence[len(stem) :]:
                    reply_start = len(prompts[questions[index].conversation])
                    own, own_logits = self._step(own, torch.tensor([rest] * state.rows), reply_start)
                replies[index] = self._decode(own, own_logits, questions[index], seeds[index])
        return [replies[index] for index in range(len(questions))]

    def _sharing(self, conversations: Iterable[Conversation]) -> list[dict[Conversation, Tokens]]:
        """The conversations with their prompts' tokens, in groups whose shared start holds the whole image."""
        by_start = defaultdict(list)
        for each in conversations:
            by_start[tuple(itertools.takewhile(lambda turn: not turn.shows_stimulus, each))].append(each)
        return [group for own in by_start.values() for group in self._together_or_apart(own)]

    def _together_or_apart(self, conversations: Iterable[Conversation]) -> list[dict[Conversation, Tokens]]:
        """A prompt that is the start of another shares nothing, since its reply might be the rest of that prompt."""
        prompts = {each: tuple(self.inputs_for(each)["input_ids"][0].tolist()) for each in conversations}
        shared = len(_common_start(prompts.values()))
        image_token = self.network.model.config.image_token_id
        parts_in_image = any(image_token in prompt[shared:] for prompt in prompts.values())
        is_nested = any(b[: len(a)] == a for a, b in itertools.pairwise(sorted(set(prompts.values()))))
        if self.network.has_two_way_prompt or parts_in_image or is_nested:
            return [{conversation: prompt} for conversation, prompt in prompts.items()]
        return [prompts]

    def _begin(self, conversation: Conversation, wanted: Wanted, values: Values, stem: Tokens) -> State:
        here = {-1: wanted[stem]} if stem in wanted else {}
        goes_on = {"use_cache": len(wanted) > len(here)}
        state, found = self._read_stem(conversation, stem, lambda inputs: self.network.forward(inputs | goes_on, here))
        values.update((stem, value) for value in found)
        return state

    def _read_stem(
        self, conversation: Conversation, stem: Tokens, run: Callable[[Any], tuple[Any, Any]]
    ) -> tuple[State, Any]:
        """The only pass that holds the image. The model builds its own masks and positions for it."""
        inputs = self.inputs_for(conversation)
        inputs = self.network.with_reply(inputs, stem[inputs["input_ids"].shape[1] :])
        inputs = {name: t[:, : len(stem)] if name in PER_TOKEN else t for name, t in inputs.items()}
        seen: dict[str, Any] = {}
        decoder = self.network.model.get_decoder()
        with ExitStack() as hooks:
            note = decoder.register_forward_pre_hook(lambda _, __, keywords: seen.update(keywords), with_kwargs=True)
            hooks.enter_context(note)
            if earlier_images(conversation):
                own = self.inputs_for(ANY_CONVERSATION)[ROLES][0] == ROLE_CODES["image"]
                hooks.enter_context(self.examples.skipping(conversation, inputs, int(own.sum())))
            result, cache = run(inputs | {"use_cache": True})
        positions = seen.get("position_ids")
        if positions is not None and positions.ndim == 3:
            positions = positions[-3:]  # time, height and width; a fourth row before them only counts tokens
        position = len(stem) if positions is None else int(positions.max()) + 1
        return State(cache, len(stem), position, len(inputs["input_ids"])), result

    def _branch(self, state: State, wanted: Wanted, values: Values) -> None:
        """Read on from a state that all these sequences start with."""
        for part, is_tree in self._partition(state, wanted):
            own = state.fork(is_last_pass=is_tree or len(part) == 1)
            if is_tree:
                self._read_tree(own, part, values)
                continue
            stem = _common_start(part)
            here = {-1: part[stem]} if stem in part else {}
            tokens = torch.tensor([stem[state.length :]] * state.rows)
            inputs, own = self._continue(own, tokens, self._reply_starts[next(iter(part))])
            values.update((stem, value) for value in self.network.forward(inputs, here)[0])
            self._branch(own, {s: tokens for s, tokens in part.items() if s != stem}, values)

    def _partition(self, state: State, wanted: Wanted) -> Iterator[tuple[Wanted, bool]]:
        """Small branches are gathered into trees. A large one stands alone, and its stem is read first."""
        branches: dict[int, dict[Tokens, Sequence[int]]] = defaultdict(dict)
        for sequence, tokens in wanted.items():
            branches[sequence[state.length]][sequence] = tokens
        limit = self._tree_limit(state)
        tree: dict[Tokens, Sequence[int]] = {}
        size = 0
        for branch in branches.values():
            count = len(_nodes(branch, state.length))
            if count > limit:
                yield branch, False
                continue
            if size + count > limit:
                yield tree, True
                tree, size = {}, 0
            tree, size = tree | branch, size + count
        if tree:
            yield tree, True

    def _tree_limit(self, state: State) -> int:
        """How many tokens one mask of ours may cover. It cannot stand in for a window or a recurrent layer."""
        config = self.network.text_config
        window = getattr(config, "sliding_window", None)
        kinds = set(getattr(config, "layer_types", None) or ["sliding_attention" if window else "full_attention"])
        if config._attn_implementation not in ("sdpa", "eager") or kinds - {"full_attention", "sliding_attention"}:
            return 0
        most = tree_tokens(self.network)
        return min(most, window - state.length - 1) if window and "sliding_attention" in kinds else most

    def _read_tree(self, state: State, wanted: Wanted, values: Values) -> None:
        """One pass over many continuations, in which a token sees the cache and its own ancestors."""
        nodes = _nodes(wanted, state.length)
        sees = np.zeros((len(nodes), state.length + len(nodes)), dtype=bool)
        sees[:, : state.length] = True
        for node, index in nodes.items():
            if node[:-1] in nodes:
                sees[index] = sees[nodes[node[:-1]]]
            sees[index, state.length + index] = True
        mask = torch.zeros(sees.shape).masked_fill(torch.from_numpy(~sees), torch.finfo(self.network.dtype).min)
        inputs, _ = self._continue(state, torch.tensor([[node[-1] for node in nodes]] * state.rows))
        inputs["position_ids"] = inputs["position_ids"].new_tensor(
            [[state.position + len(n) - 1 for n in nodes]] * state.rows
        )
        is_reply = {
            sequence[state.length : end]: end > self._reply_starts[sequence]
            for sequence in wanted
            for end in range(state.length + 1, len(sequence) + 1)
        }
        inputs[ROLES] = _roles(torch.tensor([is_reply[node] for node in nodes]))
        inputs["attention_mask"] = mask.expand(state.rows, 1, -1, -1)
        found, _ = self.network.forward(inputs, {nodes[s[state.length :]] - len(nodes): t for s, t in wanted.items()})
        values.update(zip(wanted, found, strict=True))

    def _continue(self, state: State, tokens: torch.Tensor, reply_start: int = 0) -> tuple[dict[str, Any], State]:
        """The inputs that read these tokens next, and the state once they have been run.

        Tokens before the place `reply_start` still belong to the prompt.
        """
        rows, count = tokens.shape
        inputs = {"input_ids": tokens, "position_ids": (state.position + torch.arange(count)).repeat(rows, 1)}
        inputs[ROLES] = _roles(state.length + torch.arange(count) >= reply_start)
        after = State(state.cache, state.length + count, state.position + count, rows)
        return {**inputs, self.network.cache_argument: state.cache, "use_cache": True}, after

    def _step(self, state: State, tokens: torch.Tensor, reply_start: int = 0) -> tuple[State, torch.Tensor]:
        inputs, after = self._continue(state, tokens, reply_start)
        return after, self.network.logits(inputs, [-1])[0]

    def _decode(self, state: State, logits: torch.Tensor, question: Question, seeds: Sequence[int]) -> list[Reply]:
        """A reply that has ended leaves the batch, so the longest costs the others nothing."""
        sampler, ends = Sampler(question.temperature, seeds), self.network.end_tokens
        steps: list[list[tuple[int, float]]] = [[] for _ in seeds]
        active = list(range(len(seeds)))
        for remaining in reversed(range(question.max_tokens)):
            chosen = sampler(None, logits[:, -1]).argmax(-1, keepdim=True)
            logp = logits[:, -1].float().log_softmax(-1).gather(-1, chosen)
            for row, token, value in zip(active, chosen[:, 0].tolist(), logp[:, 0].tolist(), strict=True):
                if not math.isfinite(value):
                    raise Overflow(self.network.dtype)
                steps[row].append((token, value))
            going = [index for index, row in enumerate(active) if steps[row][-1][0] not in ends]
            if not going or not remaining:
                break
            if len(going) < len(active):
                state.cache.reorder_cache(torch.tensor(going, device=chosen.device))
                sampler.keep(going)
                active = [active[index] for index in going]
            state, logits = self._step(state, chosen[going])
        return [Reply(tuple(token for token, _ in row if token not in ends), row) for row in steps]


def _roles(is_reply: torch.Tensor) -> torch.Tensor:
    """For tokens after the image, which are the same in every row."""
    return torch.where(is_reply, ROLE_CODES["reply"], ROLE_CODES["prompt"])[None]


def _common_start(sequences: Iterable[Tokens]) -> Tokens:
    columns = itertools.takewhile(lambda tokens: len(set(tokens)) == 1, zip(*sequences, strict=False))
    return tuple(tokens[0] for tokens in columns)


def _nodes(sequences: Iterable[Tokens], depth: int) -> dict[Tokens, int]:
    """Every distinct continuation past `depth`, numbered so that each comes after its parent."""
    nodes: dict[Tokens, int] = {}
    for sequence in sequences:
        for end in range(depth + 1, len(sequence) + 1):
            nodes.setdefault(sequence[depth:end], len(nodes))
    return nodes
