"""Prompts: named ones, free text and files, and how a question lists its options."""

import difflib
import string
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import tomli_w
from pydantic import BaseModel, ConfigDict, ValidationError

from vlmbias.errors import InputError, unknown
from vlmbias.files import content_key, shipped, user_path
from vlmbias.text_files import read_text

NEUTRAL = "neutral"
LETTERS = string.ascii_uppercase
OPENING_MARK = "=>"
"""In free text, what parts the instruction from the opening of the reply."""

MAX_CHARACTERS = 50_000
_LONGEST_NAME = 300
_ANY_CUE = "{cue}"
_LETTER_REQUEST = "Answer with the option's letter from the given choices directly."
# The parts of a wording that each readout uses.
_PARTS = {
    "letter": {"instruction", "option"},
    "text": {"instruction", "option"},
    "label": {"instruction", "opening"},
    "caption": {"instruction", "opening"},
    "zero-shot": {"templates"},
    "classifier": set(),
}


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

    def with_options(self, labels: Sequence[str]) -> str:
        """The multiple-choice question, with the labels lettered in this order."""
        options = [f"{LETTERS[i]}. {self.option.replace('{label}', label)}" for i, label in enumerate(labels)]
        return "\n".join(filter(None, [self.instruction, *options, _LETTER_REQUEST]))


@dataclass(frozen=True)
class Prompt:
    """A name, and a wording for each readout that the prompt suits."""

    name: str
    wordings: Mapping[str, Wording] = field(hash=False)

    def wording(self, readout: str) -> Wording:
        if readout not in self.wordings:
            hint = " A template needs {label}, as in 'a sketch of a {label}.'" if readout == "zero-shot" else ""
            raise InputError(
                f"The prompt {self.name!r} has no wording for the {readout} readout, "
                f"only for {', '.join(self.wordings)}.{hint}"
            )
        wording = self.wordings[readout]
        length = max(map(len, (wording.instruction, wording.opening, wording.option, *wording.templates)))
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
        return _from_table(text, {"label": parts, "caption": parts})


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
        sets = {p.stem: p for p in sorted(shipped("prompts").glob("*.toml")) if p.stem != "named"}
        if path.suffix or len(path.parts) > 1:
            raise InputError(f"There is no prompt file {spec}.")
        if str(spec) not in sets:
            raise unknown("prompt set", str(spec), sets)
        path = sets[str(spec)]
    if path.suffix.lower() not in (".toml", ".txt", ""):
        raise InputError(f"{path}: a prompt file is .toml, or .txt with one prompt on each line.")
    text = read_text(path)
    try:
        if path.suffix.lower() == ".toml":
            prompts = [_from_table(name, table) for name, table in tomllib.loads(text).items()]
        else:
            lines = (line.strip() for line in text.splitlines())
            prompts = [_name_or_text(line, known) for line in lines if line and not line.startswith("#")]
    except (tomllib.TOMLDecodeError, InputError) as error:
        raise InputError(f"{path}: {error}") from error
    if not prompts:
        raise InputError(f"{path} holds no prompt.")
    return prompts


def prompts_as_toml(prompts: Iterable[Prompt]) -> str:
    """The text of a file that `--prompts` reads back to the same prompts."""
    return tomli_w.dumps(
        {
            prompt.name: {readout: w.model_dump(include=_PARTS[readout]) for readout, w in prompt.wordings.items()}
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
        if word.endswith((".toml", ".txt")) or word in {p.stem for p in shipped("prompts").glob("*.toml")}:
            raise InputError(f"{text!r} looks like a file or set of prompts. Give it with --prompts.")
        if "," in word and set(word.split(",")) <= set(known):
            raise InputError(f"{text!r} names several prompts. Give each its own --prompt.")
        for path in sorted(shipped("prompts").glob("*.toml")):
            if path.stem != "named" and word in tomllib.loads(path.read_text(encoding="utf-8")):
                raise InputError(f"{text!r} is a prompt of the set {path.stem}. Give the set with --prompts.")
    return Prompt.from_text(text)


@cache
def _named_tables() -> dict[str, Any]:
    return tomllib.loads((shipped("prompts") / "named.toml").read_text(encoding="utf-8"))


def _fill_cue(value: Any, phrase: str) -> Any:
    if isinstance(value, dict):
        return {key: _fill_cue(item, phrase) for key, item in value.items()}
    return [_fill_cue(item, phrase) for item in value] if isinstance(value, list) else value.replace(_ANY_CUE, phrase)


def _from_table(name: str, table: Any) -> Prompt:
    """Keys at the top hold for every readout that uses them, and a table named for a readout overrides them."""
    name = short_name(name)
    if name in Wording.model_fields:
        raise InputError(f"the prompt with this {name} needs a name: put a line such as [my-prompt] above it.")
    if isinstance(table, str):
        return Prompt(name, Prompt.from_text(table).wordings)
    if not isinstance(table, dict):
        raise InputError(f"the prompt {name!r} must be a text or a table such as [my-prompt].")
    for key in table.keys() - _PARTS.keys() - Wording.model_fields.keys():
        raise unknown(f"key in the prompt {name!r}:", key, [*Wording.model_fields, *_PARTS])
    shared = {key: value for key, value in table.items() if key not in _PARTS}
    if "{label}" in str(shared.get("instruction")):
        shared.setdefault("templates", [shared["instruction"]])

    wordings = {}
    for readout, used in _PARTS.items():
        own = table.get(readout, table.get("letter") if readout == "text" else None)
        if own is not None and (not isinstance(own, dict) or own.keys() - used):
            raise InputError(f"in the prompt {name!r}, {readout} is a table with only: {', '.join(sorted(used))}.")
        parts = {key: value for key, value in shared.items() if key in used} | (own or {})
        if parts.keys() & {"instruction", "templates"} or (own is not None and not used):
            wordings[readout] = _wording(name, readout, parts)
    if not wordings:
        raise InputError(f"the prompt {name!r} has neither an instruction nor templates.")
    return Prompt(name, wordings)


def _wording(name: str, readout: str, parts: dict[str, Any]) -> Wording:
    if readout == "label":
        parts.setdefault("opening", _named_tables()[NEUTRAL]["label"]["opening"])
    try:
        wording = Wording(**parts)
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(f"in the prompt {name!r}, {problem['loc'][0]}: {problem['msg']}.") from error
    if readout == "zero-shot" and not wording.templates:
        raise InputError(f"the prompt {name!r} has an empty list of templates.")
    for text in (wording.option, *wording.templates):
        if "{label}" not in text and text != "@imagenet":
            raise InputError(f"in the prompt {name!r}, {short_name(text)!r} lacks {{label}}.")
    return wording
