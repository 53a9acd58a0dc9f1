"""Chat requests to one model at an OpenAI-compatible endpoint, several at once."""

import logging
import re
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from multiprocessing.pool import ThreadPool
from typing import Any, TypeVar

import cachetools

from vlmbias.credentials import credentials_in
from vlmbias.errors import InputError, VlmbiasError
from vlmbias.observers.endpoint.address import Address
from vlmbias.observers.endpoint.connection import Connection, OutOfTokens, RequestFailed, RequestRejected
from vlmbias.observers.endpoint.replies import Reply, read_reply
from vlmbias.observers.engine_options import NEUTRAL_SAMPLING
from vlmbias.records import ServedModel

log = logging.getLogger(__name__)

T = TypeVar("T")
R = TypeVar("R")

_TIMEOUT = 120  # seconds
_RETRIES = 6
_RETRIES_AT_FIRST = 2
_FEWEST_FAILURES_TO_STOP = 4
# OpenAI, Azure and Qwen turn an image down with HTTP 400 and one of these codes.
_REFUSAL_CODES = ("content_policy_violation", "content_filter", "data_inspection_failed", "DataInspectionFailed")
# A vLLM server takes any of these that a request leaves out from the checkpoint's generation_config.json.
_NEUTRAL = {
    "repetition_penalty": 1.0,
    "presence_penalty": 0.0,
    "frequency_penalty": 0.0,
    "top_p": 1.0,
    "top_k": -1,  # older servers reject 0
    "min_p": 0.0,
    "skip_special_tokens": True,
}


class EndpointClient:
    """One model at one endpoint. Creating it sends nothing.

    `fields` go into every request, over the caller's own, and None drops a field. Three of them set the client instead:
    `timeout`, in seconds, `max_retries` and `neutral_sampling`.

    A server that turns out to be vLLM is also sent neutral sampling settings and `for_vllm`, as far as it takes them.
    Others get neither, since many reject a field that they don't know.

    With `one_model`, an answer is given only if it is of the model that answered first.
    """

    def __init__(
        self,
        model: str,
        base_url: str | None = None,
        *,
        concurrency: int = 8,
        fields: Mapping[str, Any] | None = None,
        for_vllm: Mapping[str, Any] | None = None,
        one_model: bool = True,
    ) -> None:
        self.model = model
        self.address = Address(base_url)
        self.concurrency = concurrency
        self.fields = dict(fields or {})
        timeout = self.fields.pop("timeout", _TIMEOUT)
        self._retries = self.fields.pop("max_retries", _RETRIES)
        self.wants_neutral_sampling = self.fields.pop(NEUTRAL_SAMPLING, True)
        if type(self.wants_neutral_sampling) is not bool:
            raise InputError(f"--engine-option {NEUTRAL_SAMPLING} must be true or false.")
        if type(timeout) not in (int, float) or not timeout > 0:
            raise InputError("--engine-option timeout must be a number of seconds above 0.")
        if type(self._retries) is not int or self._retries < 0:
            raise InputError("--engine-option max_retries must be a whole number, 0 or more.")
        self._limit_field = "max_completion_tokens" if "max_completion_tokens" in self.fields else "max_tokens"
        self._connection = Connection(self.address, model, timeout, credentials_in(self.fields))
        self._for_vllm = {
            name: value for name, value in {**_NEUTRAL, **(for_vllm or {})}.items() if name not in self.fields
        }
        self._taken: dict[str, Any] | None = None
        """Those of them that the server takes, once it is known to be vLLM."""
        self._trying = threading.Lock()
        self._one_model = one_model
        self._first: Reply | None = None
        self._has_answered = False
        self._failures_in_a_row = 0
        self._stop: VlmbiasError | None = None
        self.warn_once = cachetools.cached({}, key=_without_numbers)(log.warning)
        self._lock = threading.Lock()

    def ask(self, messages: Sequence[Mapping[str, Any]], **fields: Any) -> Reply:
        """One reply. Raises InputError for a wrong key, model or request, and RequestFailed if no answer came."""
        taken = self._taken
        added = {
            name: value for name, value in (taken or {}).items() if self.wants_neutral_sampling or name not in _NEUTRAL
        }
        reply = self._complete(messages, added | fields)
        if reply.from_vllm and taken is None:
            self._try_vllm_fields(messages, fields)
            return self.ask(messages, **fields)
        with self._lock:
            # What a filter or an error sends in the model's place may name no model.
            if self._first is None and (reply.model or not (reply.refused or reply.is_error)):
                self._first = reply
        if self._one_model and self._first and reply.model not in (None, self._first.model):
            raise self._changed(self._first.model, reply.model)
        return reply

    def takes(self, field: str) -> bool:
        """Whether the server was seen to take this field of `for_vllm`."""
        return field in (self._taken or {})

    @property
    def neutral_sampling(self) -> dict[str, Any]:
        """The neutral settings that the server was seen to take."""
        return {name: value for name, value in (self._taken or {}).items() if name in _NEUTRAL}

    def served(self, logp: Sequence[float] = ()) -> dict[str, ServedModel]:
        """What has answered, under the name by which a run folder keeps it. Empty if nothing has."""
        if self._first is None:
            return {}
        return {self.place: ServedModel(model=self._first.model, weights=self._weights, logp=tuple(logp))}

    @property
    def place(self) -> str:
        return f"{self.model} at {self.address.url}"

    def map(self, request: Callable[[T], R], items: Sequence[T]) -> list[R | None]:
        """Run a function that calls `ask` on each item, `concurrency` at a time. None marks a failed request.

        Once the endpoint is found dead, the rest are not sent. Answers that came are returned even so, since they
        have been paid for, and the next call raises.
        """
        # Its threads are daemons, so Ctrl-C does not wait for requests that hang.
        with ThreadPool(max(1, min(self.concurrency, len(items)))) as threads:
            results = threads.map(lambda item: self._attempt(request, item), items, chunksize=1)
        if self._stop and all(result is None for result in results):
            stop, self._stop, self._failures_in_a_row = self._stop, None, 0
            raise stop
        # A reply names only what was asked for, so a server that was restarted with other weights shows it just here.
        if self._one_model and self._first and self._weights and (now := self._ask_weights()) != self._weights:
            raise self._changed(self._weights, now)
        return results

    def post(self, path: str, body: Mapping[str, Any]) -> Any:
        """The JSON that a path under the base URL, or a full URL, answers with."""
        retries = self._retries if self._has_answered else min(self._retries, _RETRIES_AT_FIRST)
        return self._connection.post(path, body, retries)

    def close(self) -> None:
        self._connection.close()

    def _complete(self, messages: Sequence[Mapping[str, Any]], fields: Mapping[str, Any]) -> Reply:
        limit_field, merged = self._limit_field, {**fields, **self.fields}
        merged.setdefault(limit_field, merged.pop("max_tokens", None))
        body = {name: value for name, value in merged.items() if value is not None}
        try:
            answer = self.post("/chat/completions", {**body, "model": self.model, "messages": messages})
            reply = read_reply(answer, self._connection)
        except OutOfTokens:
            reply = Reply(cut_off=True, is_error=True)
        except RequestRejected as error:
            if any(code in str(error) for code in _REFUSAL_CODES):
                return Reply(refused=True, is_error=True)
            # OpenAI's newer models know the limit only by its new name, and many servers only by the old.
            if limit_field == "max_tokens" and "max_completion_tokens" in str(error):
                self._limit_field = "max_completion_tokens"
                return self._complete(messages, fields)
            raise
        self._has_answered = True
        return reply

    def _try_vllm_fields(self, messages: Sequence[Mapping[str, Any]], fields: Mapping[str, Any]) -> None:
        """Add them to a request that has just been answered, so that a rejection can only be theirs.

        Mistral's tokenizer takes no options for the chat template, and a gateway may let only some fields through.
        """

        def takes(added: Mapping[str, Any]) -> bool:
            try:
                self._complete(messages, {**added, **fields})
            except RequestRejected:
                return False
            return True

        with self._trying:
            if self._taken is not None:
                return
            wanted = self._for_vllm
            self._taken = wanted if takes(wanted) else {k: v for k, v in wanted.items() if takes({k: v})}
        if refused := ", ".join(name for name in wanted if name in _NEUTRAL and name not in self._taken):
            log.warning("%s rejects %s, so the server's own defaults apply there.", self.address.url, refused)

    @cached_property
    def _weights(self) -> str | None:
        """The weights that the server had at first. Most providers don't tell, and some have no list of models."""
        try:
            return self._ask_weights(_RETRIES_AT_FIRST if self._first and self._first.from_vllm else 0)
        except VlmbiasError:
            return None

    def _ask_weights(self, retries: int = _RETRIES) -> str | None:
        """The Hub id or folder that the server loaded, which vLLM lists as the model's `root`."""
        listed = self._connection.get("/models", min(retries, self._retries))
        try:
            root = next((model.get("root") for model in listed["data"] if model["id"] == self.model), None)
            return self._connection.quote(root) or None
        except (LookupError, TypeError, AttributeError):
            return None

    def _changed(self, first: str | None, now: str | None) -> VlmbiasError:
        return VlmbiasError(
            f"{self.place} changed from {first or 'an unnamed model'} to {now or 'an unnamed model'}. No answer of "
            "the second is saved. Go on when the first is back, or choose another --out."
        )

    def _attempt(self, request: Callable[[T], R], item: T) -> R | None:
        if self._stop:
            return None
        try:
            result = request(item)
        except VlmbiasError as error:
            with self._lock:
                self._note_failure(error)
            return None
        self._failures_in_a_row = 0
        return result

    def _note_failure(self, error: VlmbiasError) -> None:
        """Stop at a fault that every request would meet, or after many in a row of those that may pass."""
        if self._stop:
            return
        self._failures_in_a_row += 1
        may_pass = isinstance(error, RequestFailed) or (isinstance(error, RequestRejected) and self._has_answered)
        if not may_pass:
            self._stop = error
        elif self._failures_in_a_row >= max(self.concurrency, _FEWEST_FAILURES_TO_STOP):
            self._stop = RequestFailed(f"Stopped after {self._failures_in_a_row} failed requests in a row. {error}")
        if self._has_answered or not self._stop:
            self.warn_once(f"A request failed. {error}")


def _without_numbers(message: str) -> str:
    """What tells one warning from another. Servers put request ids and times in their messages."""
    return re.sub(r"(?<!HTTP )\b\w*\d\w*", "", message)
