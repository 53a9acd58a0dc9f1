"""Chat requests to an OpenAI-compatible endpoint: several at once, retried, and with no key in any message."""

import logging
import re
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from multiprocessing.pool import ThreadPool
from typing import Any, TypeVar

import openai
from pydantic import BaseModel, Field, ValidationError

from vlmbias.credentials import credentials_in, redact
from vlmbias.errors import InputError, VlmbiasError, first_line
from vlmbias.observers.endpoint_address import Address
from vlmbias.runs.records import ServedModel

log = logging.getLogger(__name__)

T = TypeVar("T")
R = TypeVar("R")

_TIMEOUT = 120  # seconds
_RETRIES = 6
_RETRIES_AT_FIRST = 2
_FEWEST_FAILURES_TO_STOP = 4
# OpenAI, Azure and Qwen turn an image down with HTTP 400 and one of these codes.
_REFUSAL_CODES = ("content_policy_violation", "content_filter", "data_inspection_failed", "DataInspectionFailed")
# The official client adds others from the environment, such as the organisation, which are meant for OpenAI.
_PLAIN_HEADERS = {"host", "accept", "accept-encoding", "connection", "content-type", "content-length", "user-agent"}


class RequestFailed(VlmbiasError):
    """No answer came, even after retries. One may come later."""


class RequestRejected(InputError):
    """The endpoint will not take this request, though it may take others."""


class Token(BaseModel):
    token: str
    logprob: float | None = Field(le=1e-3)
    top_logprobs: list["Token"] | None = None


class Reply(BaseModel):
    text: str = ""
    tokens: list[Token] | None = None
    """The generated tokens, if the endpoint gave log-probabilities."""
    refused: bool = False
    """The endpoint marked it as a refusal, or filtered it."""
    cut_off: bool = False
    model: str | None = None
    """What the endpoint calls the model, which may be a dated version of the name asked for."""
    from_vllm: bool = False


class EndpointClient:
    """One model at one endpoint. Creating it sends nothing.

    `fields` go into every request, over the caller's own, and None drops a field. Two of them set the client instead:
    `timeout`, in seconds, and `max_retries`. The official client does the retrying, and honours Retry-After.

    With `one_model`, an answer is given only if it is of the model that answered first.
    """

    def __init__(
        self,
        model: str,
        base_url: str | None = None,
        *,
        concurrency: int = 8,
        fields: Mapping[str, Any] | None = None,
        one_model: bool = True,
    ) -> None:
        self.model = model
        self.address = Address(base_url)
        self.concurrency = concurrency
        self.fields = dict(fields or {})
        self._timeout = self.fields.pop("timeout", _TIMEOUT)
        self._retries = self.fields.pop("max_retries", _RETRIES)
        if type(self._timeout) not in (int, float) or not self._timeout > 0:
            raise InputError("--engine-option timeout must be a number of seconds above 0.")
        if type(self._retries) is not int or self._retries < 0:
            raise InputError("--engine-option max_retries must be a whole number, 0 or more.")
        self._limit_field = "max_completion_tokens" if "max_completion_tokens" in self.fields else "max_tokens"
        self._secrets = list(credentials_in(self.fields))
        self._one_model = one_model
        self._first: Reply | None = None
        self._has_answered = False
        self._failures = 0
        """In a row."""
        self._stop: VlmbiasError | None = None
        self._warned: set[str] = set()
        self._lock = threading.Lock()

    def ask(self, messages: Sequence[Mapping[str, Any]], **fields: Any) -> Reply:
        """One reply. Raises InputError for a wrong key, model or request, and RequestFailed if no answer came."""
        limit_field = self._limit_field
        named = {limit_field if name == "max_tokens" else name: value for name, value in fields.items()}
        body = {name: value for name, value in (named | self.fields).items() if value is not None}
        try:
            reply = self._read(self.post("/chat/completions", {**body, "model": self.model, "messages": messages}))
        except RequestRejected as error:
            if any(code in str(error) for code in _REFUSAL_CODES):
                return Reply(refused=True)
            # OpenAI's newer models know the limit only by its new name, and many servers only by the old.
            if limit_field == "max_tokens" and "max_completion_tokens" in str(error):
                self._limit_field = "max_completion_tokens"
                return self.ask(messages, **fields)
            raise
        self._has_answered = True
        with self._lock:
            # What a filter sends in the model's place may name no model.
            if self._first is None and (reply.model or not reply.refused):
                self._first = reply
        if self._one_model and self._first and reply.model not in (None, self._first.model):
            raise self._changed(self._first.model, reply.model)
        return reply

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
            stop, self._stop, self._failures = self._stop, None, 0
            raise stop
        # A reply names only what was asked for, so a server that was restarted with other weights shows it just here.
        if self._one_model and self._first and self._weights and (now := self._ask_weights()) != self._weights:
            raise self._changed(self._weights, now)
        return results

    def post(self, path: str, body: Mapping[str, Any]) -> Any:
        """The JSON that a path under the base URL, or a full URL, answers with."""
        retries = self._retries if self._has_answered else min(self._retries, _RETRIES_AT_FIRST)
        return self._send(self._client.post, path, body=body, options={"max_retries": retries})

    def _send(self, method: Callable[..., Any], path: str, **arguments: Any) -> Any:
        failure: VlmbiasError
        try:
            return method(path, cast_to=object, **arguments)
        except InputError as error:
            failure = InputError(str(error))
        except openai.APIStatusError as error:
            failure = self._explain(error.status_code, error.body)
        except openai.APITimeoutError:
            failure = RequestFailed(f"{self.address.url} gave no answer within {self._timeout:g} s.")
        except openai.APIConnectionError as error:
            cause = self._quote(first_line(error.__cause__ or error))
            failure = RequestFailed(f"Cannot reach {self.address.url}: {cause}.")
        except (openai.OpenAIError, ValueError, RecursionError):
            failure = RequestFailed(f"{self.address.url} answered with something that is not JSON.")
        # Raised out here, so that no traceback carries the library's error, which may quote the key.
        raise failure

    def warn_once(self, message: str) -> None:
        with self._lock:
            # Servers put request ids and times in their messages.
            kind = re.sub(r"(?<!HTTP )\b\w*\d\w*", "", message)
            if kind not in self._warned:
                self._warned.add(kind)
                log.warning("%s", message)

    def close(self) -> None:
        if client := self.__dict__.pop("_client", None):
            client.close()
            for name in ("httpx", "httpx2"):
                logging.getLogger(name).removeFilter(self._redact_record)

    @cached_property
    def _client(self) -> Any:
        self.address.check_key(in_request=bool(self._secrets))
        # The transport logs each URL with its query.
        for name in ("httpx", "httpx2"):
            logging.getLogger(name).addFilter(self._redact_record)
        return openai.OpenAI(
            base_url=self.address.url,
            api_key=self.address.key or "none",
            default_headers={"Authorization": self.address.authorization} if self.address.has_credentials else {},
            default_query=self.address.query,
            timeout=openai.Timeout(self._timeout, connect=min(self._timeout, 10)),
            # A proxy from the environment cannot reach this machine's loopback.
            http_client=openai.DefaultHttpxClient(
                trust_env=not self.address.is_loopback, event_hooks={"request": [self._guard]}
            ),
        )

    def _guard(self, request: Any) -> None:
        """Sees each request as it leaves, also after a redirect."""
        if not self.address.covers(str(request.url)):
            target = self._quote(f"{request.url.scheme}://{request.url.netloc.decode()}")
            raise InputError(f"{self.address.url} redirects to {target}. If you trust that server, give its address.")
        if not self.address.gets_openai_settings:
            for name in set(request.headers) - _PLAIN_HEADERS:
                del request.headers[name]
            request.headers["Authorization"] = self.address.authorization

    @cached_property
    def _weights(self) -> str | None:
        """Most providers don't tell, and some have no list of models."""
        try:
            return self._ask_weights(_RETRIES_AT_FIRST if self._first and self._first.from_vllm else 0)
        except VlmbiasError:
            return None

    def _ask_weights(self, retries: int = _RETRIES) -> str | None:
        """The Hub id or folder that the server loaded, which vLLM lists as the model's `root`."""
        listed = self._send(self._client.get, "/models", options={"max_retries": min(retries, self._retries)})
        try:
            return next((self._quote(m.get("root")) or None for m in listed["data"] if m["id"] == self.model), None)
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
                self._failures += 1
                failures = self._failures
            is_passing = isinstance(error, RequestFailed) or (isinstance(error, RequestRejected) and self._has_answered)
            if self._stop:
                return None
            if not is_passing:
                self._stop = error
            elif failures >= max(self.concurrency, _FEWEST_FAILURES_TO_STOP):
                self._stop = RequestFailed(f"Stopped after {failures} failed requests in a row. {error}")
            if self._has_answered or not self._stop:
                self.warn_once(f"A request failed. {error}")
            return None
        self._failures = 0
        return result

    def _explain(self, status: int, body: Any) -> VlmbiasError:
        url = self.address.url
        if status == 401:
            # Its body is left out, since providers quote part of the key there.
            fault = "refuses the key" if self.address.has_credentials else "needs a key"
            return InputError(f"{url} {fault}. {self.address.key_advice}")
        body = body[0] if isinstance(body, list) and body else body  # Gemini wraps it in a list
        body = body.get("error", body) if isinstance(body, dict) else body
        message, code = (body.get("message", body), body.get("code")) if isinstance(body, dict) else (body, None)
        coded = f", {self._quote(code)}" if isinstance(code, str) else ""
        said = f"(HTTP {status}{coded}): {self._quote(message) or 'no reason given'}."
        # Some providers answer a missing key with another status.
        if not self.address.has_credentials and (status == 403 or re.search("(?i)api.?key|authoriz", said)):
            said += f" It was sent no key. {self.address.key_advice}"
        if status in (402, 403) or code == "insufficient_quota":
            return InputError(f"{url} denies the use of {self.model} {said}")
        if status in (404, 405):
            return InputError(
                f"{url} does not serve {self.model} {said} Check the name, and the address, which often ends in /v1."
            )
        if 400 <= status < 500 and status not in (408, 409, 429):
            return RequestRejected(f"{url} rejects the request {said}")
        return RequestFailed(f"{url} failed {said}")

    def _read(self, answer: Any) -> Reply:
        try:
            choice = answer["choices"][0]
            message, finish = choice.get("message") or {}, str(choice.get("finish_reason") or "")
            text = message.get("content") or message.get("refusal") or ""
            if isinstance(text, list):
                text = "".join(part["text"] for part in text if part["type"] == "text")
            refused = bool(message.get("refusal")) or finish.startswith("content_filter")
            # An empty reply is the model's own only if the server says that the model had finished.
            if finish not in ("error", "abort") and (text or refused or finish in ("stop", "length")):
                return Reply(
                    text=self._redact(text).encode(errors="replace").decode(),
                    tokens=(choice.get("logprobs") or {}).get("content") or None,
                    refused=refused,
                    cut_off=finish == "length",
                    model=self._quote(answer.get("model")) or None,
                    from_vllm="prompt_logprobs" in answer,
                )
        except (LookupError, TypeError, AttributeError, ValidationError):
            pass
        raise RequestFailed(f"{self.address.url} answered with no chat completion: {self._quote(answer) or 'nothing'}.")

    def _quote(self, said: Any) -> str:
        text = " ".join(self._redact(str(said or "")).split()).rstrip(".")
        return text if len(text) <= 300 else text[:300] + "…"

    def _redact(self, text: str) -> str:
        return redact(self.address.redact(text), self._secrets)

    def _redact_record(self, record: logging.LogRecord) -> bool:
        record.msg, record.args = self.address.redact(record.getMessage()), ()
        return True
