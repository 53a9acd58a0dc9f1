"""The observer for any image-text-to-text model of transformers."""

import logging
from collections.abc import Callable, Sequence
from typing import Any, Self, TypeVar

import numpy as np
import torch
import transformers
from PIL.Image import Image

from vlmbias.errors import InputError, VlmbiasError, first_line, is_out_of_memory
from vlmbias.files import content_key
from vlmbias.observers.chat import ChatFormat
from vlmbias.observers.checkpoints import Checkpoint
from vlmbias.observers.devices import choose_device, choose_dtype
from vlmbias.observers.encoder import processing_digest
from vlmbias.observers.feature_cache import FeatureCache, FeaturesInMemory
from vlmbias.observers.protocols import Comparison, Observer, Question, Scores, generated
from vlmbias.observers.spellings import Reads, Spellings, Tokens
from vlmbias.observers.vlm.loading import check_options, load_model, load_processor
from vlmbias.observers.vlm.network import Network, is_encoder_decoder
from vlmbias.observers.vlm.paths import FastPath, PlainPath, reply_gaps, score_gaps
from vlmbias.options import FOR_ENCODERS, ModelOptions
from vlmbias.runs.records import ObserverRecord

log = logging.getLogger(__name__)

T = TypeVar("T")

_ANY_TOKENS = range(16)
# Features that 0.1.0 cached may come from a model with a hook, so they have another key.
_FEATURES_VERSION = 2


class VlmObserver(Observer):
    def __init__(self, checkpoint: Checkpoint, options: ModelOptions, loaded: tuple[Any, Any] | None = None) -> None:
        self.checkpoint = checkpoint
        self.options = options
        self.model: Any = None
        self.is_pinned = loaded is None
        if loaded is None:
            check_options(checkpoint, options)
            processor = load_processor(checkpoint, options)
            self.device = choose_device(options.device)
            saved = checkpoint.config.get("dtype") or checkpoint.config.get("torch_dtype")
            self.dtype = choose_dtype(options.dtype, self.device, saved)
        else:
            self.model, processor = loaded
            self.device, self.dtype = self.model.device, str(self.model.dtype).removeprefix("torch.")
        self.chat = ChatFormat(
            processor, tiling=options.tiling, is_encoder_decoder=is_encoder_decoder(checkpoint.config)
        )
        unpinned = processing_digest(processor.image_processor) if loaded else checkpoint.base_record
        self._preprocessing = self.chat.preprocessing | unpinned
        self._plain: PlainPath | None = None
        self._fast: FastPath | None = None
        self._checked: set[tuple[str, int]] = set()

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
            quantization=self.options.quantize
            or self.checkpoint.config.get("quantization_config", {}).get("quant_method"),
            preprocessing=self._preprocessing,
        )

    def batch_size(self, ability: str) -> int:
        # A CPU gains little from more when it reads a prompt. Each generated token loads all the weights, though.
        return 32 if ability == "generate" or self.device.type == "cuda" else 8

    def render(self, question: Question) -> str:
        return self.chat.render(question)

    def load(self) -> None:
        if self._plain is None:
            if self.model is None:
                log.info("Loading %s (%s, %s).", self.checkpoint.name, self.dtype, self.device.type)
                self.model = load_model(self.checkpoint, self.options, self.device, self.dtype)
            self._plain = PlainPath(Network(self.model, self.chat))
            self._fast = None if self.options.plain else self._new_fast_path()

    def fetch(self) -> None:
        self.checkpoint.fetch()

    def score_letters(self, images: Sequence[Image], questions: Sequence[Question]) -> list[list[Scores | None]]:
        return self._score(images, Spellings(self.chat, questions, letters=True))

    def score_labels(self, images: Sequence[Image], questions: Sequence[Question]) -> list[list[Scores | None]]:
        return self._score(images, Spellings(self.chat, questions, letters=False))

    def generate(self, images: Sequence[Image], questions: Sequence[Question]) -> list[list[str | None]]:
        def gaps(replies: Any) -> np.ndarray:
            if not replies[-1][-1].steps:  # the model's own `generate` wrote them, and only the features are reused
                return self._scoring_gaps(images[-1:], {questions[-1].text: {(): _ANY_TOKENS}})
            return reply_gaps(self._plain_path, images[-1], questions[-1], replies[-1][-1])

        def text(question: Question, tokens: Tokens) -> str:
            # The end token is not among them, so a reply that has ended is shorter than the limit.
            return generated(self.chat.reply_text(question, tokens), cut_off=len(tokens) >= question.max_tokens)

        replies = self._run(("generate", int(len(questions) > 1)), lambda path: path.generate(images, questions), gaps)
        return [[text(q, reply.tokens) for q, reply in zip(questions, row, strict=True)] for row in replies]

    def selftest(self, images: Sequence[Image], questions: dict[str, Sequence[Question]]) -> list[Comparison]:
        """Compare the two paths on every image, for the questions of each ability."""
        plain, replies = self._plain_path, questions["generate"]
        self._fast = fast = self._fast or self._new_fast_path()
        gaps = {}
        try:
            for name in ("letters", "labels"):
                spellings = Spellings(self.chat, questions[f"score_{name}"], letters=name == "letters")
                gaps[name] = self._scoring_gaps(images, spellings.reads)
            if fast.shares_prefix:
                rows = zip(images, fast.generate(images, replies), strict=True)
                pairs = [(image, *pair) for image, row in rows for pair in zip(replies, row, strict=True)]
                gaps["replies"] = np.concatenate([reply_gaps(plain, *pair) for pair in pairs])
        except Exception as error:
            raise VlmbiasError(f"The comparison failed ({first_line(error)}). Try `measure --plain`.") from error
        return [self._compare(f"{name}: fast against plain", values) for name, values in gaps.items()]

    def _score(self, images: Sequence[Image], spellings: Spellings) -> list[list[Scores | None]]:
        reads = spellings.reads
        text = list(reads)[-1]
        # A reply costs the plain path a pass, and its starts come free. The longest reaches furthest, and the last
        # follows the others in a tree, so it shows a mask that leaks.
        ends = max(reads[text], key=len), list(reads[text])[-1]
        sample = {text: {s: tokens for s, tokens in reads[text].items() if any(s == end[: len(s)] for end in ends)}}
        found = self._run(
            ("score", 2 if len(reads) > 1 else int(len(reads[text]) > 1)),
            lambda path: path.score(images, reads),
            lambda found: score_gaps(self._plain_path, images[-1], len(images) - 1, sample, found),
        )
        return spellings.add_up(found)

    def _run(self, kind: tuple[str, int], work: Callable[[PlainPath], T], gaps: Callable[[T], np.ndarray]) -> T:
        """Use the fast path for as long as it works. The first batch of each kind is compared with the plain path.

        A kind is a task and how its sequences branch: not at all (0), in the reply (1), or in the question (2).
        """
        plain = self._plain_path
        if self._fast is not None:
            try:
                result = work(self._fast)
                if kind in self._checked or (comparison := self._compare("", gaps(result))).passed:
                    self._checked |= {kind, (kind[0], 0)}
                    return result
                cause = f"its log-probabilities were {comparison.difference:.3g} from the plain path's"
            except Exception as error:
                if is_out_of_memory(error) or isinstance(error, InputError):
                    raise
                cause = first_line(error)
            log.warning("The fast path is off for this model (%s). The plain path takes over, more slowly.", cause)
            self._fast = None
        try:
            return work(plain)
        except (RuntimeError, ValueError, TypeError, IndexError) as error:
            if is_out_of_memory(error) or isinstance(error, VlmbiasError):
                raise
            raise VlmbiasError(
                f"{self.checkpoint.name} failed on an image and a prompt: {first_line(error)}"
            ) from error

    def _scoring_gaps(self, images: Sequence[Image], reads: Reads) -> np.ndarray:
        assert self._fast is not None
        found = self._fast.score(images, reads)
        return np.concatenate([score_gaps(self._plain_path, im, row, reads, found) for row, im in enumerate(images)])

    def _compare(self, name: str, gaps: np.ndarray) -> Comparison:
        """In float32 every value must agree. With fewer bits single values stray, so their mean is what counts."""
        if self.dtype == "float32" and not self.record.quantization:
            return Comparison(name, float(gaps.max()), 1e-3)
        is_fine = self.dtype == "float16" and not self.record.quantization
        return Comparison(name, float(gaps.mean()), 0.1 if is_fine else 0.5)

    @property
    def _plain_path(self) -> PlainPath:
        self.load()
        assert self._plain is not None
        return self._plain

    def _new_fast_path(self) -> FastPath:
        settings = self.chat.processor.image_processor.to_json_string(), self.model.config.to_json_string()
        versions = transformers.__version__, torch.__version__, _FEATURES_VERSION
        identity = content_key(self.record.model_dump(), settings, self.device.type, versions)
        # A loaded model may have hooks or patches that `identity` knows nothing of.
        return FastPath(self._plain_path.network, identity, FeatureCache() if self.is_pinned else FeaturesInMemory())
