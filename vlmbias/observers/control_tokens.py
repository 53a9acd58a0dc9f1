"""A prompt must not spell one of a model's control tokens, such as `<image>`."""

from collections.abc import Iterable

from vlmbias.errors import InputError


def as_text(reply: str, tokens: Iterable[str]) -> str:
    """A model's own reply, to be shown to it again. A space breaks up any control token that it has spelled."""
    for token in sorted(tokens):
        reply = reply.replace(token, f"{token[0]} {token[1:]}")
    return reply


def refuse_control_tokens(text: str, tokens: Iterable[str]) -> None:
    for token in tokens:
        if token in text:
            raise InputError(f"{text[:60]!r} holds {token}, which the model would not read as text. Remove it.")
