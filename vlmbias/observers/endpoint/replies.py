"""A chat completion, read from what an endpoint answers."""

from typing import Any

from pydantic import BaseModel, Field, ValidationError

from vlmbias.observers.endpoint.connection import OUT_OF_TOKENS, Connection, RequestFailed

# The protocol's finish reason, Mistral's, and those of Gemini and Anthropic that a gateway may pass on.
_CUT_OFF = {"length", "model_length", "max_tokens", "model_context_window_exceeded"}
_REASONING = ("reasoning", "reasoning_content")


class Token(BaseModel):
    token: str
    logprob: float | None = Field(le=1e-3)
    top_logprobs: list["Token"] | None = None


class Reply(BaseModel):
    text: str = ""
    reasoning: str = ""
    """What a server that sets the model's thinking apart from its text shows of that."""
    prompt_tokens: int | None = None
    tokens: list[Token] | None = None
    """The generated tokens, if the endpoint gave log-probabilities."""
    refused: bool = False
    """The endpoint marked it as a refusal, or filtered it."""
    cut_off: bool = False
    model: str | None = None
    """What the endpoint calls the model, which may be a dated version of the name asked for."""
    from_vllm: bool = False
    is_error: bool = False
    """The endpoint sent a refusal or a spent token limit as an error, which says nothing about the model."""


def read_reply(answer: Any, connection: Connection) -> Reply:
    # A gateway that has sent its status already puts the provider's error in the body.
    if isinstance(answer, dict) and OUT_OF_TOKENS in str(answer.get("error")):
        return Reply(cut_off=True, is_error=True)
    try:
        choice = answer["choices"][0]
        message, finish = choice.get("message") or {}, str(choice.get("finish_reason") or "").lower()
        text = message.get("content") or message.get("refusal") or ""
        if isinstance(text, list):
            text = "".join(part["text"] for part in text if part["type"] == "text")
        reasoning = next((each for name in _REASONING if isinstance(each := message.get(name), str)), "")
        refused = bool(message.get("refusal")) or finish.startswith("content_filter")
        cut_off = finish in _CUT_OFF
        # An empty reply is the model's own only if the server says that the model had finished.
        if finish not in ("error", "abort") and (text or refused or cut_off or finish == "stop"):
            return Reply(
                text=connection.redact(text).encode(errors="replace").decode(),
                reasoning=connection.redact(reasoning).encode(errors="replace").decode(),
                prompt_tokens=counted
                if isinstance(counted := (answer.get("usage") or {}).get("prompt_tokens"), int)
                else None,
                tokens=(choice.get("logprobs") or {}).get("content") or None,
                refused=refused,
                cut_off=cut_off,
                model=connection.quote(answer.get("model")) or None,
                from_vllm="prompt_logprobs" in answer,
            )
    except (LookupError, TypeError, AttributeError, ValidationError):
        pass
    said = connection.quote(answer) or "nothing"
    raise RequestFailed(f"{connection.address.url} answered with no chat completion: {said}.")
