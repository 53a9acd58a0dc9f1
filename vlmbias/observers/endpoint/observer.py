"""`openai:NAME`: a model behind an OpenAI-compatible endpoint."""

import contextlib
import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from string import ascii_uppercase
from typing import Any, TypeVar

import numpy as np
import PIL.Image
from PIL.Image import Image
from pydantic import BaseModel

from vlmbias.errors import InputError, VlmbiasError
from vlmbias.observers.base import BLOCKED, Observer, Question, Scores, Turn, earlier_images, generated
from vlmbias.observers.control_tokens import refuse_control_tokens
from vlmbias.observers.endpoint.address import Address
from vlmbias.observers.endpoint.client import EndpointClient
from vlmbias.observers.endpoint.connection import RequestFailed, RequestRejected
from vlmbias.observers.endpoint.letters import letters_at, read_letters
from vlmbias.observers.endpoint.messages import CONTROL_TOKEN, Message, MessageWriter
from vlmbias.observers.endpoint.replies import Reply
from vlmbias.observers.engine_options import NEUTRAL_SAMPLING, parse_engine_options
from vlmbias.options import ModelOptions
from vlmbias.records import ObserverRecord, ServedModel
from vlmbias.storage.files import cache_dir, content_key, write_whole

T = TypeVar("T")
Answering = Callable[[Image, list[Message], Question], T]

_TOP_LOGPROBS = (20, 5)  # the caps of OpenAI and of Qwen
_PROBE = "Reply with the letter A."
_PROBE_TOKENS = (16, 4096)  # the second is for a model that must reason before it shows anything


class Offer(BaseModel):
    """What an endpoint was seen to do."""

    model: str | None = None
    from_vllm: bool = False
    neutral_sampling: dict[str, Any] = {}
    top_logprobs: int = 0
    letter_tokens: dict[int, str] = {}
    """Each token that spells a letter, if the server returns the log-probability of any token asked for."""
    letter_logp: tuple[float, ...] = ()
    """What those letters got at the start of the reply about the blank image."""

    @property
    def logprobs(self) -> str:
        if self.letter_tokens:
            return "exact"
        return f"top {self.top_logprobs}" if self.top_logprobs else "none"

    def request_fields(self, letters: Sequence[str]) -> dict[str, Any]:
        """What a request adds to get the letters' log-probabilities."""
        if self.letter_tokens:
            tokens = [token for token, letter in self.letter_tokens.items() if letter in letters]
            return {"logprobs": True, "logprob_token_ids": tokens}
        return {"logprobs": True, "top_logprobs": self.top_logprobs} if self.top_logprobs else {}


class EndpointObserver(Observer):
    """It gets only the pixels and the question. A first request, with a blank image, shows what it offers."""

    takes_opening = False
    takes_turns = True
    is_pinned = True  # hosted models answer a little differently each time, so `served_models` is checked instead

    def __init__(self, name: str, options: ModelOptions) -> None:
        options.refuse(("revision", "dtype", "quantize", "tiling"), "an endpoint, whose server decides that")
        fields = parse_engine_options(options.engine_option, ("model", "messages", "stream", "n"))
        if "api_key" in fields:
            variable = Address(options.base_url).key_variable
            raise InputError(f"Put the key in {variable}. An engine option is a field of the request's body.")
        if fields.get("temperature") is not None:
            raise InputError("Use --temperature. --engine-option takes only temperature=null, which leaves it out.")
        wants_logprobs, cap = fields.pop("logprobs", True), fields.pop("top_logprobs", None)
        if cap is not None and (type(cap) is not int or cap < 2):
            raise InputError("--engine-option top_logprobs must be a whole number, 2 or more.")
        caps = (cap,) if cap else _TOP_LOGPROBS
        self._caps = caps if wants_logprobs else ()
        self.name = f"openai:{name}"
        self.client = EndpointClient(
            name, options.base_url, concurrency=options.concurrency, fields=fields, for_vllm=_thinking(False)
        )
        self._unreachable: VlmbiasError | None = None
        self._taken_orders: set[tuple[str, ...]] = set()
        """The roles of the earlier turns that the server was seen to pass on."""

    @property
    def record(self) -> ObserverRecord:
        """It names the log-probabilities on offer. They decide the default readout, which a resume must not change."""
        fields = json.loads(self.client.address.redact(json.dumps(self.client.fields)))
        if self.client.wants_neutral_sampling and self._offer.neutral_sampling:
            fields[NEUTRAL_SAMPLING] = self._offer.neutral_sampling
        return ObserverRecord(
            model=self.name,
            backend="openai",
            revision=self._offer.model,
            preprocessing={**fields, "address": self.client.address.url, "logprobs": self._offer.logprobs},
        )

    @property
    def served_models(self) -> dict[str, ServedModel]:
        """What is behind the name now. Empty if the server is gone."""
        offer = self._offer
        return {} if self._unreachable else self.client.served(offer.letter_logp)

    @property
    def abilities(self) -> frozenset[str]:
        return frozenset({"generate", "score_letters"} if self._offer.top_logprobs else {"generate"})

    def render(self, question: Question) -> str:
        if question.opening:
            raise InputError(f"An endpoint's reply cannot be opened with {question.opening!r}. Drop the opening.")
        turns = question.conversation
        for turn in turns:
            refuse_control_tokens(turn.text, CONTROL_TOKEN.findall(turn.text))
        return "\n".join(map(_shown, turns)) if len(turns) > 1 else question.text

    def load(self) -> None:
        if self._offer and self._unreachable:
            raise self._unreachable
        if self._offer.from_vllm and not self.client.wants_neutral_sampling:
            self.client.warn_once(
                "This run leaves the server its own sampling defaults, which may hold a repetition penalty, top-k or "
                "top-p. A run in a new folder sends neutral values, unless it is told not to."
            )

    def close(self) -> None:
        self.client.close()

    def batch_size(self, ability: str) -> int:
        # Small, since Ctrl-C loses the batch in hand, which has been paid for.
        return 2 * self.client.concurrency

    def score_letters(self, images: Sequence[Image], questions: Sequence[Question]) -> list[list[Scores | None]]:
        return self._crossed(self._letters, images, questions)

    def score_letters_in_pairs(self, images: Sequence[Image], questions: Sequence[Question]) -> list[Scores | None]:
        return self._each(self._letters, list(zip(images, questions, strict=True)))

    def generate(self, images: Sequence[Image], questions: Sequence[Question]) -> list[list[str | None]]:
        return self._crossed(self._reply, images, questions)

    def _letters(self, image: Image, messages: list[Message], question: Question) -> Scores:
        reply = self._ask(messages, question, **self._offer.request_fields(question.choices))
        return Scores(read_letters(reply, question.choices), _text(reply))

    def _reply(self, image: Image, messages: list[Message], question: Question) -> str:
        fields = _thinking(True) if question.thinks and self.client.takes("chat_template_kwargs") else {}
        reply = self._ask(messages, question, seed=question.seed_for(image) if question.temperature else None, **fields)
        if question.thinks and reply.reasoning:
            reply = reply.model_copy(update={"text": f"<think>{reply.reasoning}</think>{reply.text}"})
        return _text(reply)

    def _crossed(
        self, answer: Answering[T], images: Sequence[Image], questions: Sequence[Question]
    ) -> list[list[T | None]]:
        # Question by question: one image that always fails must not look like a row of failures from a dead server.
        answers = self._each(answer, [(image, question) for question in questions for image in images])
        return [answers[index :: len(images)] for index in range(len(images))]

    def _each(self, answer: Answering[T], pairs: Sequence[tuple[Image, Question]]) -> list[T | None]:
        self.load()
        for _, question in pairs:
            self._check_earlier_turns(question.earlier)
        writer = MessageWriter()
        requests = [(image, writer.messages(question.conversation, image), question) for image, question in pairs]
        return self.client.map(lambda request: answer(*request), requests)

    def _check_earlier_turns(self, earlier: tuple[Turn, ...]) -> None:
        """A server's chat template may drop a system prompt or an image in silence. Its count of tokens shows that."""
        if not earlier or (order := tuple(turn.role for turn in earlier)) in self._taken_orders:
            return

        def tokens(*turns: Turn) -> int | None:
            question = Question(_PROBE, max_tokens=_PROBE_TOKENS[0], earlier=turns)
            return self._ask(MessageWriter().messages(question.conversation, _blank()), question).prompt_tokens

        has_examples = bool(earlier_images(earlier))
        try:
            count = tokens(*earlier)
        except RequestRejected as error:
            given = "the worked examples of --shots" if has_examples else "a system prompt"
            raise InputError(f"{self.name} does not take {given}. {error}") from error
        first, *others = earlier
        if count and first.role == "system" and count == tokens(replace(first, text=f"{first.text} {_PROBE}"), *others):
            raise InputError(
                f"The server of {self.name} leaves out a system prompt. Put that text at the start of --prompt instead."
            )
        if count and has_examples and count == tokens(*(replace(turn, image=None) for turn in earlier)):
            raise InputError(f"The server of {self.name} takes one image, so it cannot be given --shots.")
        self._taken_orders.add(order)

    def _ask(self, messages: list[Message], question: Question, **fields: Any) -> Reply:
        return self.client.ask(messages, max_tokens=question.max_tokens, temperature=question.temperature, **fields)

    @cached_property
    def _offer(self) -> Offer:
        """Each command asks for it. The last one is kept on disk, so that a finished run opens with the server gone."""
        client = self.client
        memo = cache_dir() / "endpoints" / content_key(client.address.url, self.name, client.fields, self._caps)
        try:
            offer = self._find_offer().model_copy(update={"neutral_sampling": client.neutral_sampling})
        except VlmbiasError as error:
            with contextlib.suppress(OSError, ValueError):
                offer, self._unreachable = Offer.model_validate_json(memo.read_bytes()), error
                return offer
            raise
        with contextlib.suppress(OSError):
            write_whole(memo, offer.model_dump_json())
        return offer

    def _find_offer(self) -> Offer:
        for cap in self._caps:
            try:
                reply = self._probe(Offer(top_logprobs=cap))
            except VlmbiasError as error:
                # A failure that may pass says nothing of what is offered, and must not decide the readout.
                if isinstance(error, RequestRejected) or "logprob" in str(error).replace("_", "").lower():
                    continue
                raise
            is_offered = any(len(token.top_logprobs or ()) > 1 for token in reply.tokens or ())
            offer = Offer(model=reply.model, from_vllm=reply.from_vllm, top_logprobs=cap if is_offered else 0)
            return self._with_exact_letters(offer) if is_offered and reply.from_vllm else offer
        reply = self._probe(Offer())
        return Offer(model=reply.model, from_vllm=reply.from_vllm)

    def _with_exact_letters(self, offer: Offer) -> Offer:
        """A vLLM server returns the tokens asked for. An older one ignores the request, so the reply is checked."""
        text = "\n".join(["", *ascii_uppercase, " ".join(["and", *ascii_uppercase])])
        body = {"model": self.client.model, "prompt": text, "add_special_tokens": False, "return_token_strs": True}
        try:
            found = self.client.post(self.client.address.url.removesuffix("/v1") + "/tokenize", body)
            spelled = zip(found["tokens"], (each.lstrip("Ġ▁ ") for each in found["token_strs"]), strict=True)
            tokens = {token: letter for token, letter in spelled if len(letter) == 1 and letter in ascii_uppercase}
            exact = offer.model_copy(update={"letter_tokens": tokens})
            reply = self._probe(exact)
        except RequestFailed:
            raise
        except (InputError, LookupError, TypeError, AttributeError, ValueError):
            return offer
        if not reply.tokens or not np.isfinite(logp := letters_at(reply.tokens[0], ascii_uppercase)).all():
            return offer
        return exact.model_copy(update={"letter_logp": tuple(logp.round(3).tolist())})

    def _probe(self, offer: Offer) -> Reply:
        for limit in _PROBE_TOKENS:
            question = Question(_PROBE, max_tokens=limit)
            messages = MessageWriter().messages(question.conversation, _blank())
            reply = self._ask(messages, question, **offer.request_fields(ascii_uppercase))
            if not (reply.cut_off and reply.is_error):
                break
        return reply


def _blank() -> Image:
    return PIL.Image.new("RGB", (64, 64), "grey")


def _thinking(is_on: bool) -> dict[str, Any]:
    """The field by which a vLLM server switches a model's thinking."""
    return {"chat_template_kwargs": {"enable_thinking": is_on}}


def _shown(turn: Turn) -> str:
    image = f"[image {turn.image_digest[:12]}] " if turn.image_digest else ""
    return f"{turn.role}: {image}{turn.text}"


def _text(reply: Reply) -> str:
    # A refusal's own words may name a label, which would be taken for an answer.
    return BLOCKED if reply.refused else generated(reply.text, cut_off=reply.cut_off)
