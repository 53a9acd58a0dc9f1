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
from vlmbias.observers.engine_options import NEUTRAL_SAMPLING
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
# OpenAI and Azure can send this as an error when reasoning has used up the tokens. Gateways wrap it in their own.
_OUT_OF_TOKENS = "max_tokens or model output limit was reached"
# The protocol's finish reason, Mistral's, and those of Gemini and Anthropic that a gateway may pass on.
_CUT_OFF = {"length", "model_length", "max_tokens", "model_context_window_exceeded"}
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
# The official client adds others from the environment, such as the organisation, which are meant for OpenAI.
_PLAIN_HEADERS = {"host", "accept", "accept-encoding", "connection", "content-type", "content-length", "user-agent"}


class RequestFailed(VlmbiasError):
    """No answer came, even after retries. One may come later."""


class RequestRejected(InputError):
    """The endpoint will not take this request, though it may take others."""


class _OutOfTokens(RequestRejected):
    """The model took the request, and reached its limit before it had written anything."""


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
    is_error: bool = False
    """It stands for an error that says how the request ended, and so it shows nothing of the model."""


class EndpointClient:
    """One model at one endpoint. Creating it sends nothing.

    `fields` go into every request, over the caller's own, and None drops a field. Three of them set the client instead:
    `timeout`, in seconds, `max_retries` and `neutral_sampling`. The official client does the retrying, and honours
    Retry-After.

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
        self._timeout = self.fields.pop("timeout", _TIMEOUT)
        self._retries = self.fields.pop("max_retries", _RETRIES)
        self.wants_neutral_sampling = self.fields.pop(NEUTRAL_SAMPLING, True)
        if type(self.wants_neutral_sampling) is not bool:
            raise InputError(f"--engine-option {NEUTRAL_SAMPLING} must be true or false.")
        if type(self._timeout) not in (int, float) or not self._timeout > 0:
            raise InputError("--engine-option timeout must be a number of seconds above 0.")
        if type(self._retries) is not int or self._retries < 0:
            raise InputError("--engine-option max_retries must be a whole number, 0 or more.")
        self._limit_field = "max_completion_tokens" if "max_completion_tokens" in self.fields else "max_tokens"
        self._secrets = list(credentials_in(self.fields))
        self._for_vllm = {
            name: value for name, value in {**_NEUTRAL, **(for_vllm or {})}.items() if name not in self.fields
        }
        self._taken: dict[str, Any] | None = None
        """Those of them that the server takes, once it is known to be vLLM."""
        self._trying = threading.Lock()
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

    def _complete(self, messages: Sequence[Mapping[str, Any]], fields: Mapping[str, Any]) -> Reply:
        limit_field, merged = self._limit_field, {**fields, **self.fields}
        merged.setdefault(limit_field, merged.pop("max_tokens", None))
        body = {name: value for name, value in merged.items() if value is not None}
        try:
            reply = self._read(self.post("/chat/completions", {**body, "model": self.model, "messages": messages}))
        except _OutOfTokens:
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
            if self._taken is None:
                wanted = self._for_vllm
                self._taken = wanted if takes(wanted) else {k: v for k, v in wanted.items() if takes({k: v})}
        if refused := [name for name in self._for_vllm if name in _NEUTRAL and name not in self._taken]:
            self.warn_once(
                f"{self.address.url} rejects {', '.join(refused)}, so the server's own defaults apply there."
            )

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
        if _OUT_OF_TOKENS in str(body):
            return _OutOfTokens(f"{self.place} ran out of tokens.")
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
        # A gateway that has sent its status already puts the provider's error in the body.
        if isinstance(answer, dict) and _OUT_OF_TOKENS in str(answer.get("error")):
            return Reply(cut_off=True, is_error=True)
        try:
            choice = answer["choices"][0]
            message, finish = choice.get("message") or {}, str(choice.get("finish_reason") or "").lower()
            text = message.get("content") or message.get("refusal") or ""
            if isinstance(text, list):
                text = "".join(part["text"] for part in text if part["type"] == "text")
            refused = bool(message.get("refusal")) or finish.startswith("content_filter")
            cut_off = finish in _CUT_OFF
            # An empty reply is the model's own only if the server says that the model had finished.
            if finish not in ("error", "abort") and (text or refused or cut_off or finish == "stop"):
                return Reply(
                    text=self._redact(text).encode(errors="replace").decode(),
                    tokens=(choice.get("logprobs") or {}).get("content") or None,
                    refused=refused,
                    cut_off=cut_off,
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
