"""Prompts: named ones, free text and files, and how a question lists its options."""

import difflib
import operator
import string
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import tomli_w
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from vlmbias.errors import InputError, refuse_unknown
from vlmbias.readout_kinds import READOUTS, ReadoutKind, readout_kind
from vlmbias.storage.files import content_key, shipped, user_path
from vlmbias.storage.text import read_text
from vlmbias.storage.toml import explain, read_toml

NEUTRAL = "neutral"
LETTERS = string.ascii_uppercase
OPENING_MARK = "=>"
"""In free text, what parts the instruction from the opening of the reply."""

LETTER_REQUEST = "Answer with the option's letter from the given choices directly."

MAX_CHARACTERS = 50_000
_LONGEST_NAME = 300
_TEMPLATE_HINT = " A template needs {label}, as in 'a sketch of a {label}.'"
_ANY_CUE = "{cue}"
_REASONING_REQUEST = "Do not answer yet. First describe what you see in the image, and reason about it step by step."


class Wording(BaseModel):
    """What a prompt says under one readout."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    instruction: str = ""
    opening: str = ""
    """The start of the model's reply, which is filled in for it."""
    option: str = "{label}"
    """How a label is written in a list of options."""
    templates: tuple[str, ...] = ()
    """The texts that a CLIP-like model compares with the image, each with `{label}`."""
    system: str = Field(default="", exclude_if=operator.not_)
    """The system prompt."""
    reasoning: str = Field(default="", exclude_if=operator.not_)
    """What follows the options under the reasoned readout."""

    def with_options(self, labels: Sequence[str], request: str = LETTER_REQUEST) -> str:
        """The multiple-choice question, with the labels lettered in this order."""
        options = [f"{LETTERS[i]}. {self.option.replace('{label}', label)}" for i, label in enumerate(labels)]
        return "\n".join(filter(None, [self.instruction, *options, request]))


@dataclass(frozen=True)
class Prompt:
    """A name, and a wording for each readout that the prompt suits."""

    name: str
    wordings: Mapping[str, Wording] = field(hash=False)

    def wording(self, readout: str) -> Wording:
        if readout not in self.wordings:
            hint = _TEMPLATE_HINT if readout_kind(readout).uses_templates else ""
            raise InputError(
                f"The prompt {self.name!r} has no wording for the {readout} readout, "
                f"only for {', '.join(self.wordings)}.{hint}"
            )
        wording = self.wordings[readout]
        texts = wording.instruction, wording.opening, wording.option, wording.system, wording.reasoning
        length = max(map(len, (*texts, *wording.templates)))
        if length > MAX_CHARACTERS:
            raise InputError(
                f"The prompt {short_name(self.name)!r} has {length:,} characters, and the limit is {MAX_CHARACTERS:,}."
            )
        return wording

    @classmethod
    def from_text(cls, text: str) -> "Prompt":
        """A prompt named by its own text: an instruction, `instruction => opening`, or a zero-shot template."""
        if not text.strip():
            raise InputError("A prompt is empty. To ask with no instruction, use `--prompts vqa-ablations`.")
        instruction, mark, opening = text.partition(OPENING_MARK)
        if not mark:
            return _from_table(text, {"instruction": text})
        parts = {"instruction": instruction.strip(), "opening": opening.strip()}
        return _from_table(text, {kind.name: parts for kind in READOUTS.values() if "opening" in kind.wording_parts})


def short_name(name: str) -> str:
    """What a row is called whose prompt has this name or text. A long one is cut, and a digest tells it from others."""
    return name if len(name) <= _LONGEST_NAME else f"{' '.join(name[:60].split())}… {content_key(name)[:6]}"


def rotated(labels: Sequence[str], order: int) -> tuple[str, ...]:
    """The options as shown when rotated by `order` places."""
    return (*labels[order:], *labels[:order])


def resolve_prompts(
    prompts: Iterable[str | Prompt] = (),
    sets: Iterable[str | Path] = (),
    phrases: Mapping[str, str] | None = None,
) -> list[Prompt]:
    """The prompts that names, texts, shipped sets and files stand for, each once; `neutral` if none is given.

    `phrases` maps the stimuli's cues to what prompts call them, and makes each cue a name.
    """
    known = named_prompts(phrases or {})
    found = [prompt if isinstance(prompt, Prompt) else _name_or_text(prompt, known) for prompt in prompts]
    for spec in sets:
        found += read_prompts(spec, known)
    by_name: dict[str, Prompt] = {}
    for prompt in found:
        earlier = by_name.setdefault(prompt.name, prompt)
        if earlier != prompt:
            raise InputError(f"Two different prompts are named {prompt.name!r}. Rename one, or give only one.")
    return list(by_name.values()) or [known[NEUTRAL]]


def named_prompts(phrases: Mapping[str, str]) -> dict[str, Prompt]:
    """The shipped prompts, and one for each cue."""
    tables = dict(_named_tables())
    pattern = tables.pop(_ANY_CUE)
    for cue, phrase in phrases.items():
        if cue != NEUTRAL and (cue not in tables or phrase != cue):
            tables[cue] = _fill_cue(pattern, phrase)
    return {name: _from_table(name, table) for name, table in tables.items()}


def read_prompts(spec: str | Path, known: Mapping[str, Prompt]) -> list[Prompt]:
    """A shipped set, a TOML file, or a text file with one name or text on each line."""
    path = user_path(spec)
    if not path.is_file():
        if path.suffix or len(path.parts) > 1:
            raise InputError(f"There is no prompt file {spec}.")
        refuse_unknown("prompt set", [str(spec)], _shipped_sets())
        path = _shipped_sets()[str(spec)]
    if path.suffix.lower() not in (".toml", ".txt", ""):
        raise InputError(f"{path}: a prompt file is .toml, or .txt with one prompt on each line.")
    content = read_toml(path) if path.suffix.lower() == ".toml" else read_text(path)
    try:
        if isinstance(content, dict):
            prompts = [_from_table(name, table) for name, table in content.items()]
        else:
            lines = (line.strip() for line in content.splitlines())
            prompts = [_name_or_text(line, known) for line in lines if line and not line.startswith("#")]
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    if not prompts:
        raise InputError(f"{path} holds no prompt.")
    return prompts


def prompts_as_toml(prompts: Iterable[Prompt]) -> str:
    """The text of a file that `--prompts` reads back to the same prompts."""
    return tomli_w.dumps(
        {
            prompt.name: {
                readout: w.model_dump(include=set(READOUTS[readout].wording_parts))
                for readout, w in prompt.wordings.items()
            }
            for prompt in prompts
        }
    )


def _name_or_text(text: str, known: Mapping[str, Prompt]) -> Prompt:
    if text in known:
        return known[text]
    if len(text) <= _LONGEST_NAME and len(text.split()) == 1:
        word = text.strip().lower()
        if near := difflib.get_close_matches(word, known, n=1, cutoff=0.75):
            raise InputError(f"There is no prompt named {text!r}. Did you mean {near[0]!r}?")
        if word.endswith((".toml", ".txt")) or word in _shipped_sets():
            raise InputError(f"{text!r} looks like a file or set of prompts. Give it with --prompts.")
        if "," in word and set(word.split(",")) <= set(known):
            raise InputError(f"{text!r} names several prompts. Give each its own --prompt.")
        for path in _shipped_sets().values():
            if word in read_toml(path):
                raise InputError(f"{text!r} is a prompt of the set {path.stem}. Give the set with --prompts.")
    return Prompt.from_text(text)


def _shipped_sets() -> dict[str, Path]:
    return {path.stem: path for path in sorted(shipped("prompts").glob("*.toml")) if path.stem != "named"}


@cache
def _named_tables() -> dict[str, Any]:
    return read_toml(shipped("prompts") / "named.toml")


def _fill_cue(value: Any, phrase: str) -> Any:
    if isinstance(value, dict):
        return {key: _fill_cue(item, phrase) for key, item in value.items()}
    return [_fill_cue(item, phrase) for item in value] if isinstance(value, list) else value.replace(_ANY_CUE, phrase)


def _from_table(name: str, table: Any) -> Prompt:
    """Keys at the top hold for every readout that uses them, and a table named for a readout overrides them."""
    name = short_name(name)
    # A prompt may well be called reasoning, or system if it has a table.
    if name in ("instruction", "opening", "option", "templates") or (name == "system" and isinstance(table, str)):
        raise InputError(f"the prompt with this {name} needs a name: put a line such as [my-prompt] above it.")
    if isinstance(table, str):
        return Prompt(name, Prompt.from_text(table).wordings)
    if not isinstance(table, dict):
        raise InputError(f"the prompt {name!r} must be a text or a table such as [my-prompt].")
    refuse_unknown(f"key in the prompt {name!r}:", table, [*Wording.model_fields, *READOUTS])
    shared = {key: value for key, value in table.items() if key not in READOUTS}
    if "{label}" in str(shared.get("instruction")):
        shared.setdefault("templates", [shared["instruction"]])

    wordings = {}
    for readout, kind in READOUTS.items():
        own, used = table.get(readout, table.get(kind.worded_like)), kind.wording_parts
        if own is not None and (not isinstance(own, dict) or own.keys() - used):
            raise InputError(f"in the prompt {name!r}, {readout} is a table with only: {', '.join(sorted(used))}.")
        parts = {key: value for key, value in shared.items() if key in used} | (own or {})
        if "system" in shared and not kind.takes_turns:
            continue  # under this readout it would be another prompt than the one that was written
        if own and own.keys() & {"system", "reasoning"} and "instruction" not in own:
            parts |= table.get(kind.worded_like, {}) | own
        if parts.keys() & {"system", "reasoning"} and "instruction" not in parts:
            parts = _named_tables()[NEUTRAL][kind.worded_like or readout] | parts
        if parts.keys() & {"instruction", "templates"} or (own is not None and not used):
            wordings[readout] = _wording(name, kind, parts)
    if not wordings:
        raise InputError(f"the prompt {name!r} has no instruction, system prompt or templates.")
    return Prompt(name, wordings)


def _wording(name: str, kind: ReadoutKind, parts: dict[str, Any]) -> Wording:
    if kind.needs_opening:
        parts.setdefault("opening", _named_tables()[NEUTRAL][kind.worded_like or kind.name]["opening"])
    if kind.reasons:
        parts["reasoning"] = parts.get("reasoning") or _REASONING_REQUEST
    try:
        wording = Wording(**parts)
    except ValidationError as error:
        raise InputError(f"in the prompt {name!r}, {explain(error)}.") from error
    if kind.uses_templates and not wording.templates:
        raise InputError(f"the prompt {name!r} has an empty list of templates.")
    for text in (wording.option, *wording.templates):
        if "{label}" not in text and text != "@imagenet":
            raise InputError(f"in the prompt {name!r}, {short_name(text)!r} lacks {{label}}.")
    return wording
