"""`vllm:ID`: a VLM on vLLM's offline engine, given the same tokens as under transformers."""

import logging
import math
import uuid
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from cachetools import LRUCache
from PIL.Image import Image

from vlmbias.errors import InputError
from vlmbias.interventions import Intervention
from vlmbias.observers.base import (
    Comparison,
    Conversation,
    Observer,
    Question,
    Scores,
    earlier_images,
    generated,
    pixel_digest,
)
from vlmbias.observers.chat_format import KEPT_CONVERSATIONS, ChatFormat
from vlmbias.observers.checkpoints.adapters import MERGE, find_model
from vlmbias.observers.checkpoints.processors import load_processor
from vlmbias.observers.compute.devices import choose_dtype
from vlmbias.observers.compute.precision import Overflow
from vlmbias.observers.spellings import Spellings, Tokens
from vlmbias.observers.view import View
from vlmbias.observers.vllm.engine import (
    engine_settings,
    explain,
    import_vllm,
    recorded_options,
    start_engine,
    stop_engine,
)
from vlmbias.observers.vllm.gpu_sharing import SharesGpus
from vlmbias.observers.vllm.precision import head_precision, vision_precision
from vlmbias.observers.vllm.vectors import add_vectors, refuse_unless_applicable, remove_vectors
from vlmbias.options import ModelOptions
from vlmbias.records import ObserverRecord
from vlmbias.storage.files import content_key

log = logging.getLogger(__name__)

_MOST_TOKEN_IDS = 128  # vLLM's limit on the log-probabilities that one request may ask for
_MOST_REQUESTS = 4096  # handed to the engine at once, since each holds its own copy of the prompt


@dataclass(frozen=True)
class _Request:
    image: int
    conversation: Conversation
    reply: Tokens
    """The tokens of the reply that are filled in."""
    sampling: dict[str, Any]


class VllmObserver(SharesGpus):
    """Requests go image by image, so all but an image's first hit the engine's encoder and prefix caches."""

    is_pinned = True
    takes_turns = True

    def __init__(self, name: str, options: ModelOptions) -> None:
        if find_spec("vllm") is None:
            import_vllm()  # names the extra. Importing an installed vLLM is slow, and waits until `load`.
        self.checkpoint = find_model(name, options.revision, config_files=("config.json",))
        if self.checkpoint.base:
            raise InputError(f"{name} is a LoRA adapter, which vllm: does not apply. Give it without vllm:, or {MERGE}")
        self.options = options
        self.name = f"vllm:{self.checkpoint.name}"
        config = self.checkpoint.config
        device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        if device.type == "cpu" and config.get("model_type") == "gemma3":
            raise InputError(
                f"On a CPU, vLLM does not let the image's tokens of {name} attend to later ones, so its answers would "
                "be wrong. Give it without vllm:."
            )
        self.dtype = choose_dtype(options.dtype, device, self.checkpoint.saved_dtype)
        self.settings = engine_settings(self.checkpoint, options, self.dtype)
        self._head, self._vision = head_precision(config, options, self.dtype), vision_precision(config, options)
        processor = load_processor(self.checkpoint, options.trust_remote_code)
        if not (hasattr(processor, "image_processor") and getattr(processor, "chat_template", None)):
            raise InputError(f"vllm: takes a vision-language model with a chat template. Try {name} without vllm:.")
        self.chat = ChatFormat(processor, tiling=options.tiling, end_tokens=self.checkpoint.end_tokens())
        self.llm: Any = None
        """The `vllm.LLM`, once loaded."""
        self._reuses = not options.plain
        self._compared: set[int] = set()
        """The numbers of earlier images with which the engine's tokens have been checked."""
        self._prompts = LRUCache[Conversation, tuple[Tokens, list[str]]](KEPT_CONVERSATIONS)
        """Each one's tokens, and the digests of its earlier images."""
        self._intervention: Intervention | None = None
        """That of the call in progress."""

    @property
    def record(self) -> ObserverRecord:
        return ObserverRecord(
            model=self.name,
            backend="vllm",
            revision=self.checkpoint.revision,
            dtype=self.dtype,
            quantization=self.options.quantize or self.checkpoint.saved_quantization,
            preprocessing=self.chat.preprocessing
            | recorded_options(self.options)
            | self._head.recorded
            | self._vision.recorded,
        )

    @property
    def holds_gpus(self) -> bool:
        return self.llm is not None and torch.cuda.is_available()

    def render(self, question: Question) -> str:
        text = self.chat.render(question)
        self._allow_images_of([question.conversation])
        return text

    def _allow_images_of(self, conversations: Iterable[Conversation]) -> None:
        """An engine is told at its start how many images a request may have. Questions are rendered before that."""
        count = 1 + max((len(earlier_images(each)) for each in conversations), default=0)
        limits = self.settings["limit_mm_per_prompt"]
        if isinstance(allowed := limits.get("image"), int) and count > allowed:
            self.close()
            self.settings["limit_mm_per_prompt"] = limits | {"image": count}

    def load(self) -> None:
        if self.llm is None:
            for caveat in filter(None, (self._head.caveat, self._vision.caveat)):
                log.warning(caveat)
            log.info("Starting vLLM, which may take a few minutes.")
            self.llm = start_engine(self.settings)

    def fetch(self) -> None:
        self.checkpoint.fetch()

    def close(self) -> None:
        if self.llm is not None:
            llm, self.llm = self.llm, None
            stop_engine(llm)

    def batch_size(self, ability: str) -> int:
        # The engine schedules within a batch. Its size only sets how often trials are saved.
        return 32 if self.llm.llm_engine.vllm_config.device_config.device_type == "cpu" else 256

    def score_letters(self, images: Sequence[Image], questions: Sequence[Question]) -> list[list[Scores | None]]:
        return self._score(images, [(range(len(images)), Spellings(self.chat, questions, letters=True))])

    def score_letters_in_pairs(self, images: Sequence[Image], questions: Sequence[Question]) -> list[Scores | None]:
        asked = [([row], Spellings(self.chat, [question], letters=True)) for row, question in enumerate(questions)]
        return [scores for (scores,) in self._score(images, asked)]

    def score_labels(self, images: Sequence[Image], questions: Sequence[Question]) -> list[list[Scores | None]]:
        return self._score(images, [(range(len(images)), Spellings(self.chat, questions, letters=False))])

    def generate(self, images: Sequence[Image], questions: Sequence[Question]) -> list[list[str | None]]:
        def sampling(question: Question, image: Image) -> dict[str, Any]:
            return {
                "max_tokens": question.max_tokens,
                "temperature": question.temperature,
                "seed": question.seed_for(image) if question.temperature else None,
                "stop_token_ids": list(self.chat.end_tokens),
                # Those of the chosen tokens alone. Without them, NaN logits would pass for a reply.
                "logprobs": 0,
            }

        def text(question: Question, output: Any) -> str:
            return generated(self.chat.reply_text(question, output.token_ids), cut_off=output.finish_reason == "length")

        openings = [self.chat.opening_tokens(question) for question in questions]
        requests = [
            _Request(index, question.conversation, opening, sampling(question, image))
            for index, image in enumerate(images)
            for question, opening in zip(questions, openings, strict=True)
        ]
        outputs = iter(self._run(images, requests))
        return [[text(question, next(outputs)) for question in questions] for _ in images]

    def selftest(self, images: Sequence[Image], questions: dict[str, Sequence[Question]]) -> list[Comparison]:
        """Compare a batch that uses the caches with one image and question at a time that does not."""
        is_exact = self.dtype == "float32" and not self.record.quantization
        comparisons = []
        for name in ("letters", "labels"):
            score, asked = getattr(self, f"score_{name}"), questions[f"score_{name}"]
            together = [scores for row in score(images, asked) for scores in row]
            reuses, self._reuses = self._reuses, False
            try:
                alone = [score([image], [question])[0][0] for image in images for question in asked]
            finally:
                self._reuses = reuses
            gaps = np.concatenate([abs(a.logp - b.logp) for a, b in zip(together, alone, strict=True)])
            # With fewer bits single values stray, so their mean is what counts.
            gap, tolerance = (gaps.max(), 1e-3) if is_exact else (gaps.mean(), 0.5)
            comparisons.append(Comparison(f"{name}: batched and cached against alone", float(gap), tolerance))
        return comparisons

    def learning(self, intervention: Intervention) -> Observer:
        raise InputError(f"vLLM gives no gradients. Learn with {self.checkpoint.name} without vllm:.")

    def _under(self, intervention: Intervention) -> Observer:
        refuse_unless_applicable(intervention, self.settings)
        return View(self, intervention, self._call_under)

    def _call_under(self, intervention: Intervention, method: str, *arguments: Any) -> Any:
        self._intervention = intervention
        try:
            return getattr(self, method)(*arguments)
        finally:
            self._intervention = None

    def _score(
        self, images: Sequence[Image], asked: Sequence[tuple[Sequence[int], Spellings]]
    ) -> list[list[Scores | None]]:
        """The rows of scores for each group of images and its questions, one group after another.

        There is one request for each distinct start of a reply, which reads all the tokens that may follow it. Prompt
        log-probabilities would take one for each label, and they bypass the prefix cache.
        """
        groups = [
            [
                _Request(row, conversation, reply, {"max_tokens": 1, "temperature": 0, "logprob_token_ids": list(some)})
                for row in rows
                for conversation, replies in spellings.reads.items()
                for reply, tokens in replies.items()
                for some in (tokens[at : at + _MOST_TOKEN_IDS] for at in range(0, len(tokens), _MOST_TOKEN_IDS))
            ]
            for rows, spellings in asked
        ]
        outputs, scores = iter(self._run(images, [request for group in groups for request in group])), []
        for (rows, spellings), requests in zip(asked, groups, strict=True):
            values: dict[tuple[Conversation, Tokens], list[float]] = defaultdict(list)
            for request, output in zip(requests, outputs, strict=False):
                tokens = request.sampling["logprob_token_ids"]
                values[request.conversation, request.reply] += [output.logprobs[0][token].logprob for token in tokens]
            scores += spellings.add_up({key: np.reshape(logp, (len(rows), -1)) for key, logp in values.items()})
        return scores

    def _run(self, images: Sequence[Image], requests: Sequence[_Request]) -> list[Any]:
        """The completion of each request. The engine holds an intervention's vectors only for this long."""
        self._allow_images_of({request.conversation for request in requests})
        self.load()
        fault = None
        try:
            if self._intervention:
                add_vectors(self.llm, self._intervention)
            completions = self._complete(images, requests)
        finally:
            if self.llm.llm_engine.has_unfinished_requests():
                # They would go on in the next call, and fill the caches under that call's vectors.
                self.close()
            elif self._intervention:
                fault = remove_vectors(self.llm)
        if fault and requests:
            raise InputError(fault)
        return completions

    def _complete(self, images: Sequence[Image], requests: Sequence[_Request]) -> list[Any]:
        params = import_vllm().SamplingParams
        # Naming an image saves the engine from hashing its pixels again for each request. Its caches go by that name,
        # so with a new one nothing is shared with another strength, and the tower must run, which can be checked.
        is_shared = self._reuses and not self._intervention
        salt = "" if is_shared else uuid.uuid4().hex
        names = [pixel_digest(image) for image in images]
        completions = []
        for start in range(0, len(requests), _MOST_REQUESTS):
            batch = requests[start : start + _MOST_REQUESTS]
            prompts = [self._engine_prompt(r, images[r.image], names[r.image], salt) for r in batch]
            try:
                outputs = self.llm.generate(
                    prompts, [params(detokenize=False, **r.sampling) for r in batch], use_tqdm=False
                )
            except Exception as error:
                raise explain(error, "vLLM failed", self.settings) from error
            if (count := len(earlier_images(batch[0].conversation))) not in self._compared:
                self._compared.add(count)
                self._compare_tokens(batch[0], images[batch[0].image], outputs[0].prompt_token_ids)
            completions += [self._checked(output.outputs[0]) for output in outputs]
        return completions

    def _checked(self, completion: Any) -> Any:
        """One logit that is NaN or has overflowed spoils every log-probability at its place."""
        if not all(each.logprob < math.inf for place in completion.logprobs for each in place.values()):
            raise Overflow(self.dtype)
        return completion

    def _engine_prompt(self, request: _Request, image: Image, name: str, salt: str) -> dict[str, Any]:
        if request.conversation not in self._prompts:
            prompt = self.chat.prompt(request.conversation)
            tokens = self.chat.tokenizer.encode(prompt, add_special_tokens=self.chat.adds_special_tokens(prompt))
            self._prompts[request.conversation] = (
                tuple(tokens),
                [t.image_digest for t in request.conversation if t.image_digest],
            )
        start, earlier = self._prompts[request.conversation]
        options = self._image_options(image)
        # An example is processed with the stimulus's options, so they are part of its name.
        names = [*(content_key(digest, options) for digest in earlier), name]
        return {
            "prompt_token_ids": [*start, *request.reply],
            "multi_modal_data": {"image": [*earlier_images(request.conversation), image]},
            "multi_modal_uuids": {"image": [each + salt for each in names]},
            "mm_processor_kwargs": options,
            **({} if self._reuses else {"cache_salt": uuid.uuid4().hex}),
        }

    def _image_options(self, image: Image) -> dict[str, Any]:
        return self.chat.image_options(image) | (self.settings.get("mm_processor_kwargs") or {})

    def _compare_tokens(self, request: _Request, image: Image, got: Sequence[int]) -> None:
        """vLLM expands the image's placeholder with code of its own, which might differ from the processor's."""
        prompt = self.chat.prompt(request.conversation)
        inputs = self.chat.processor(
            text=[prompt],
            images=[[*earlier_images(request.conversation), image]],
            add_special_tokens=self.chat.adds_special_tokens(prompt),
            **self._image_options(image),
        )
        expected = [*map(int, inputs["input_ids"][0]), *request.reply]
        if got[-1] != expected[-1]:
            raise InputError(f"vLLM adds tokens after this model's prompt. Use {self.checkpoint.name} without vllm:.")
        if list(got) != expected:
            log.warning(
                "vLLM gives this model other tokens than its own processor does (%d against %d), "
                "so the answers may differ from those under transformers.",
                len(got),
                len(expected),
            )
