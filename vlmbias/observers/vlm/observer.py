"""The observer for any image-text-to-text model of transformers."""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self, TypeVar

import numpy as np
import torch
from PIL.Image import Image

from vlmbias.errors import InputError, VlmbiasError, first_line, is_out_of_memory
from vlmbias.interventions import Intervention, Site
from vlmbias.observers.base import Comparison, Conversation, Question, Scores, earlier_images, generated
from vlmbias.observers.chat_format import ChatFormat
from vlmbias.observers.checkpoints.finding import Checkpoint
from vlmbias.observers.checkpoints.identity import checkpoint_revisions
from vlmbias.observers.compute.devices import choose_device, choose_dtype, working_devices, working_dtype
from vlmbias.observers.compute.feature_cache import FeatureCache, FeaturesInMemory, feature_identity
from vlmbias.observers.compute.layers import Layers, vlm_layers
from vlmbias.observers.compute.precision import Overflow
from vlmbias.observers.compute.soft_prompt import spelling_tokens
from vlmbias.observers.encoders.base import processing_digest
from vlmbias.observers.in_torch import TorchObserver
from vlmbias.observers.spellings import Spellings, Tokens
from vlmbias.observers.vlm.batching import Batching
from vlmbias.observers.vlm.checking import Checker
from vlmbias.observers.vlm.loading import check_options, load_model, load_processor
from vlmbias.observers.vlm.network import Network, end_tokens_of, is_encoder_decoder, language_model
from vlmbias.observers.vlm.paths import FastPath, PlainPath
from vlmbias.observers.vlm.pruning import PrunedNetwork
from vlmbias.options import FOR_ENCODERS, ModelOptions
from vlmbias.records import QUANTIZED, ObserverRecord

log = logging.getLogger(__name__)

T = TypeVar("T")


@dataclass(frozen=True)
class _Kind:
    """What a batch asks of the fast path."""

    task: str
    branching: int
    """Its sequences part not at all (0), in the reply (1), or in the question (2)."""
    images: int
    """1, or 2 for several."""
    change: Hashable = None
    """Stands for the intervention, if there is one."""
    has_examples: bool = False

    @property
    def covered(self) -> set["_Kind"]:
        """The kinds that need no check of their own once this has passed."""
        return {
            replace(self, branching=each, images=images) for each in (0, self.branching) for images in (1, self.images)
        }


def _likeness(intervention: Intervention) -> Hashable:
    """Interventions that share this need one check between them. A much smaller one could hide a fault of a larger."""
    if intervention.is_being_learned:
        return intervention.sites
    if intervention.kind == "weights":
        return intervention.digest
    largest = abs(intervention.strength) * max(np.linalg.norm(value) for value in intervention.values.values())
    return intervention.sites, math.floor(math.log10(largest)) if largest else None


def _by_examples(questions: Sequence[Question], answer: Callable[[list[Question]], list[list[T]]]) -> list[list[T]]:
    """`result[image][question]`, from one call for each list of images that questions show before the stimulus."""
    groups, columns = defaultdict(list), dict[int, tuple[T, ...]]()
    for place, question in enumerate(questions):
        groups[tuple(turn.image_digest for turn in question.earlier if turn.image)].append(place)
    for places in groups.values():
        rows = answer([questions[place] for place in places])
        columns.update(zip(places, zip(*rows, strict=True), strict=True))
    return [list(row) for row in zip(*(columns[place] for place in range(len(questions))), strict=True)]


class VlmObserver(TorchObserver):
    takes_turns = True

    def __init__(self, checkpoint: Checkpoint, options: ModelOptions, loaded: tuple[Any, Any] | None = None) -> None:
        self.checkpoint = checkpoint
        self.options = options
        self.model: Any = None
        self.is_pinned = loaded is None
        if loaded is None:
            check_options(checkpoint, options)
            processor = load_processor(checkpoint, options)
            self.device = choose_device(options.device)
            self.dtype = choose_dtype(options.dtype, self.device, checkpoint.saved_dtype)
        else:
            self.model, processor = loaded
            self.device = working_devices(self.model)[0]
            self.dtype = str(working_dtype(self.model)).removeprefix("torch.")
        self.chat = ChatFormat(
            processor,
            tiling=options.tiling,
            is_encoder_decoder=is_encoder_decoder(checkpoint.config),
            end_tokens=end_tokens_of(self.model) if loaded else checkpoint.end_tokens(),
        )
        unpinned = processing_digest(processor.image_processor) if loaded else checkpoint.base_record
        self._preprocessing = self.chat.preprocessing | unpinned
        if options.quantize:
            self._preprocessing[QUANTIZED] = "all" if options.quantize_vision else "language model"
        self._precision = "quantized" if self.record.quantization else self.dtype
        self._batching = Batching.FASTEST if self.is_pinned or self._precision == "float32" else Batching.REPEATABLE
        self._plain: PlainPath | None = None
        self._checker: Checker | None = None
        """It holds the fast path, and is dropped with it."""
        self._checked: set[_Kind] = set()
        self._is_fast_with_examples = True

    @classmethod
    def from_loaded(cls, checkpoint: Checkpoint, model: Any, processor: Any, options: ModelOptions) -> Self:
        """A model that the user has loaded. It stays on its device and in its dtype."""
        options.refuse(("base_model", *FOR_ENCODERS), checkpoint.name)
        observer = cls(checkpoint, options, (model, processor))
        if options.dtype not in ("auto", observer.dtype) or options.quantize or options.device_map or options.revision:
            raise InputError(
                "A loaded model is used as it is, so dtype, quantize, device_map and revision cannot be set."
            )
        if model.training or any(isinstance(m, torch.nn.Dropout) and m.training and m.p for m in model.modules()):
            raise InputError(
                "The model is in training mode, where dropout makes its answers random. Call model.eval()."
            )
        return observer

    @property
    def record(self) -> ObserverRecord:
        return ObserverRecord(
            model=self.checkpoint.name,
            backend="transformers",
            revision=self.checkpoint.revision,
            dtype=self.dtype,
            quantization=self.options.quantize or self.checkpoint.saved_quantization,
            preprocessing=self._preprocessing,
        )

    @property
    def revisions(self) -> tuple[str, ...]:
        return checkpoint_revisions(self.checkpoint, self.model)

    def batch_size(self, ability: str) -> int:
        """The most. A batch is split further where free memory is short."""
        # More gains little when a prompt is read. Each generated token loads all the weights, though.
        if self.device.type == "cuda":
            return 128 if ability == "generate" else 64
        return 32 if ability == "generate" else 8

    def render(self, question: Question) -> str:
        return self.chat.render(question)

    def load(self) -> None:
        if self._plain is None:
            if self.model is None:
                log.info("Loading %s (%s, %s).", self.checkpoint.name, self.dtype, self.device.type)
                self.model = load_model(self.checkpoint, self.options, self.device, self.dtype)
            self._plain = PlainPath(Network(self.model, self.chat, self._hooks), self._batching)
            self._checker = None if self.options.plain else self._new_checker()

    def fetch(self) -> None:
        self.checkpoint.fetch()

    def score_letters(self, images: Sequence[Image], questions: Sequence[Question]) -> list[list[Scores | None]]:
        return _by_examples(questions, lambda own: self._score(images, Spellings(self.chat, own, letters=True)))

    def score_labels(self, images: Sequence[Image], questions: Sequence[Question]) -> list[list[Scores | None]]:
        return _by_examples(questions, lambda own: self._score(images, Spellings(self.chat, own, letters=False)))

    def generate(self, images: Sequence[Image], questions: Sequence[Question]) -> list[list[str | None]]:
        return _by_examples(questions, partial(self._generate, images))

    def _generate(self, images: Sequence[Image], questions: Sequence[Question]) -> list[list[str | None]]:
        def text(question: Question, tokens: Tokens) -> str:
            # The end token is not among them, so a reply that has ended is shorter than the limit.
            return generated(self.chat.reply_text(question, tokens), cut_off=len(tokens) >= question.max_tokens)

        replies = self._run(
            [question.conversation for question in questions],
            _Kind("generate", branching=int(len(questions) > 1), images=min(len(images), 2)),
            lambda path: path.generate(images, questions),
            lambda checker, replies: checker.replies(images, questions, replies),
        )
        return [[text(q, reply.tokens) for q, reply in zip(questions, row, strict=True)] for row in replies]

    def activations(self, images: Sequence[Image], question: Question, sites: Sequence[Site]) -> dict[Site, np.ndarray]:
        if earlier_images(question.conversation):
            raise InputError("Activations are those of the stimulus, so the question can hold no other image.")
        return self._run_plain(lambda path: path.activations(images, question, sites), self._plain_path)

    def selftest(self, images: Sequence[Image], questions: dict[str, Sequence[Question]]) -> list[Comparison]:
        """Compare the two paths on every image, for the questions of each ability."""
        self.load()
        checker, found = self._checker or self._new_checker(), {}
        try:
            for name in ("letters", "labels"):
                reads = Spellings(self.chat, questions[f"score_{name}"], letters=name == "letters").reads
                found[name] = checker.scores(images, reads, checker.fast.score(images, reads), whole=True)
            if checker.fast.shares_prefix:
                asked = questions["generate"]
                found["replies"] = checker.replies(images, asked, checker.fast.generate(images, asked), whole=True)
        except Overflow:
            raise
        except Exception as error:
            raise VlmbiasError(f"The comparison failed ({first_line(error)}). Try `measure --plain`.") from error
        return [replace(each, name=f"{name}: {each.name}") for name, own in found.items() for each in own]

    @contextmanager
    def rounding_as_first_released(self) -> Iterator[None]:
        """While this is open, it computes as version 0.1.0 did, so that trials stored by that can be recognised."""
        if (checker := self._checker) is None:
            yield
            return
        fast = checker.fast
        checker.fast = FastPath(self._plain_path.network, Batching.FIRST_RELEASE, "", FeaturesInMemory())
        try:
            yield
        finally:
            checker.fast = fast

    def _score(self, images: Sequence[Image], spellings: Spellings) -> list[list[Scores | None]]:
        reads = spellings.reads
        network = self._plain_path.network
        change = network.hooks.intervention
        # An encoder-decoder's reply always has a start token.
        has_no_reply = not network.is_encoder_decoder and any(set(starts) == {()} for starts in reads.values())
        if change and has_no_reply and all(site.role == "reply" for site in change.sites):
            raise InputError("The intervention acts only on the reply, which has no token yet. Give it an opening.")
        branching = 2 if len(reads) > 1 else int(sum(map(len, reads.values())) > 1)
        found = self._run(
            reads,
            _Kind("score", branching, images=min(len(images), 2)),
            lambda path: path.score(images, reads),
            lambda checker, found: checker.scores(images, reads, found),
        )
        return spellings.add_up(found)

    def _run(
        self,
        conversations: Iterable[Conversation],
        kind: _Kind,
        work: Callable[[PlainPath], T],
        check: Callable[[Checker, T], list[Comparison]],
    ) -> T:
        """Use the fast path for as long as it works. The first batch of each kind is compared with the plain path."""
        plain = self._plain_path
        if change := self._hooks.intervention:
            kind = replace(kind, change=_likeness(change))
        kind = replace(kind, has_examples=any(map(earlier_images, conversations)))
        if self._checker is not None and (self._is_fast_with_examples or not kind.has_examples):
            try:
                result = work(self._checker.fast)
                with torch.no_grad():
                    comparisons = [] if kind in self._checked else check(self._checker, result)
                if not (failed := [comparison for comparison in comparisons if not comparison.passed]):
                    self._checked |= kind.covered
                    return result
                cause = f"its log-probabilities were {failed[0].difference:.3g} from the plain path's"
            except Exception as error:
                if is_out_of_memory(error) or isinstance(error, InputError):
                    raise
                cause = first_line(error)
            result = self._run_plain(work, plain)  # if this fails too, the fault is not the fast path's
            what = "worked examples" if kind.has_examples else "this model"
            log.warning("The fast path is off for %s (%s). The plain path takes over, more slowly.", what, cause)
            if kind.has_examples:
                self._is_fast_with_examples = False
            else:
                self._checker = None
            return result
        return self._run_plain(work, plain)

    def _run_plain(self, work: Callable[[PlainPath], T], plain: PlainPath) -> T:
        try:
            return work(plain)
        except (RuntimeError, ValueError, TypeError, IndexError) as error:
            if is_out_of_memory(error) or isinstance(error, VlmbiasError):
                raise
            raise VlmbiasError(
                f"{self.checkpoint.name} failed on an image and a prompt: {first_line(error)}"
            ) from error

    @property
    def _plain_path(self) -> PlainPath:
        self.load()
        assert self._plain is not None
        return self._plain

    def _find_layers(self) -> Layers:
        has_two_halves = is_encoder_decoder(self.checkpoint.config)
        return vlm_layers(self.model, language_model(self.model), is_encoder_decoder=has_two_halves)

    def _own_tokens(self, question: Question, labels: Sequence[str]) -> set[int]:
        tokenizer = self.chat.tokenizer
        encode = partial(tokenizer.encode, add_special_tokens=False)
        asked, blank = (
            Counter(encode(self.chat.prompt(q.conversation))) for q in (question, replace(question, text=""))
        )
        tokens = {*(asked - blank), *self.chat.opening_tokens(question)} - {*tokenizer.all_special_ids}
        return {token for token in tokens - spelling_tokens(encode, labels) if tokenizer.decode(token).strip()}

    def _new_checker(self) -> Checker:
        settings = self.chat.processor.image_processor.to_json_string(), self.model.config.to_json_string()
        identity = feature_identity(self.record.model_dump(), settings, self.device.type)
        # A loaded model may have hooks or patches that `identity` knows nothing of.
        store = FeatureCache() if self.is_pinned else FeaturesInMemory()
        fast = FastPath(PrunedNetwork(self.model, self.chat, self._hooks), self._batching, identity, store)
        return Checker(self._plain_path, fast, self._precision)
