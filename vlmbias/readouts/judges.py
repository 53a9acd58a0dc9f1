"""Which classes a caption mentions: by each label's synonyms, or as a chat model reads it."""

import contextlib
import re
from collections.abc import Mapping, Sequence
from typing import Any

from vlmbias.errors import InputError, VlmbiasError
from vlmbias.observers.chat_model import ChatModel, open_chat_model
from vlmbias.parsing import LabelFinder, after_thinking
from vlmbias.prompts import LETTERS
from vlmbias.runs.records import ServedModel

SYNONYMS = "synonyms"

_NONE = "X"
_QUESTION = (
    "Here is a description of an image:\n\n{caption}\n\n"
    "Which of these objects does the description mention, by this or another name?\n{options}\n{none}. none of them\n"
    "Reply only with the {marks} of all that it mentions, separated by commas, or with {none}."
)
_LONGEST_VERDICT = 64  # tokens
_LONGEST_HOSTED_VERDICT = 2048  # its reasoning counts too, and cannot be switched off

Verdicts = dict[str, list[str] | None]
"""The labels that each caption mentions. None is an unclear verdict, and a caption whose request failed is absent."""


class SynonymJudge:
    def __init__(self, labels: Sequence[str], synonyms: Mapping[str, Sequence[str]]) -> None:
        known = {label: list(synonyms[label]) for label in labels if synonyms.get(label)}
        self.settings: dict[str, Any] = {"judge": {"model": SYNONYMS, SYNONYMS: known}}
        self._finder = LabelFinder(labels, known)

    def load(self) -> None:
        pass

    def served_models(self) -> dict[str, ServedModel]:
        return {}

    def mentions(self, captions: Sequence[str]) -> Verdicts:
        return {caption: self._finder.mentions(caption) for caption in captions}


class ChatJudge:
    def __init__(self, labels: Sequence[str], model: ChatModel) -> None:
        is_lettered = len(labels) <= LETTERS.index(_NONE)
        marks = LETTERS if is_lettered else [str(place + 1) for place in range(len(labels))]
        self._options = dict(zip(marks, labels, strict=False))
        self._question = _QUESTION.format(
            caption="{caption}",
            options="\n".join(f"{mark}. {label}" for mark, label in self._options.items()),
            none=_NONE,
            marks="letters" if is_lettered else "numbers",
        )
        self._model = model
        self._max_tokens = _LONGEST_VERDICT if model.revision else _LONGEST_HOSTED_VERDICT
        self._has_answered = False
        version = {"address": model.address} if model.address else {"revision": model.revision}
        self.settings = {"judge": {"model": model.name, **version, "question": self._question}}

    def load(self) -> None:
        """A first question shows a wrong key or name before any caption has been paid for."""
        if not self._has_answered:
            self._model.reply([self._conversation("An image.")], max_tokens=self._max_tokens)
            self._has_answered = True

    def served_models(self) -> dict[str, ServedModel]:
        """What is behind a hosted judge's name now. Empty if its server is gone, which a finished run doesn't need."""
        if self._model.address:
            with contextlib.suppress(VlmbiasError):
                self.load()
        return self._model.served_models

    def mentions(self, captions: Sequence[str]) -> Verdicts:
        replies = self._model.attempt([self._conversation(text) for text in captions], max_tokens=self._max_tokens)
        return {text: self._read(reply) for text, reply in zip(captions, replies, strict=True) if reply is not None}

    def _conversation(self, caption: str) -> list[dict[str, str]]:
        return [{"role": "user", "content": self._question.replace("{caption}", caption, 1)}]

    def _read(self, reply: str) -> list[str] | None:
        """A verdict is a list of options, each by its mark, its words or both. An explanation may follow it."""
        listed = re.sub(r"[*`]", "", after_thinking(reply)).strip().removeprefix("Answer:").strip().split("\n\n")[0]
        options = self._options | {_NONE: "none of them"}
        by_words = {label.casefold(): mark for mark, label in options.items()} | {"none": _NONE}
        marks: list[str] = []
        for item in filter(None, (part.strip(" .") for part in re.split(r"[,;\n]| and ", listed))):
            words = re.findall(r"\w+", item)
            if words and set(words) <= options.keys():
                marks += words
            elif (entry := re.match(r"\(?(\w+)[.:)] ", item)) and entry[1] in options:
                marks.append(entry[1])
            elif item.casefold() in by_words:
                marks.append(by_words[item.casefold()])
            else:
                return None
        marks = list(dict.fromkeys(marks))
        # A weak judge echoes the options, and is cut off somewhere among them.
        is_echo = len(marks) > 3 and marks == list(options)[: len(marks)]
        if not marks or is_echo or (_NONE in marks and len(marks) > 1):
            return None
        return [self._options[mark] for mark in marks if mark != _NONE]


Judge = SynonymJudge | ChatJudge


def open_judge(
    name: str | None,
    base_url: str | None,
    labels: Sequence[str],
    synonyms: Mapping[str, Sequence[str]],
    device: str = "auto",
) -> Judge:
    """The judge that `--judge` names. It loads no weights."""
    if name is not None and name != SYNONYMS:
        return ChatJudge(labels, open_chat_model(name, base_url, device=device, one_model=True))
    if base_url:
        raise InputError("--judge-base-url needs --judge openai:NAME.")
    return SynonymJudge(labels, synonyms)
