"""The phrases from which `evolve` builds candidates."""

from functools import cache
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from vlmbias.errors import InputError, refuse_unknown
from vlmbias.steering.keys import key_entries
from vlmbias.stimuli import StimulusSet
from vlmbias.storage.files import shipped, user_path
from vlmbias.storage.toml import read_toml


class Phrases(BaseModel):
    """prompts/steering/phrases.toml explains the lists."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    starts: tuple[str, ...] = ()
    terms: tuple[str, ...] = ()
    instructions: tuple[str, ...] = ()
    hints: tuple[str, ...] = ()
    openings: tuple[str, ...] = ()
    templates: tuple[str, ...] = ()
    styles: tuple[str, ...] = ()
    systems: tuple[str, ...] = ()

    def in_key(self, *, is_system: bool) -> dict[str, Any]:
        used = self if is_system else self.model_copy(update={"systems": ()})
        return key_entries(used, {"starts", "terms", "instructions", "hints", "openings", "templates", "styles"})


def phrases_for(stimuli: StimulusSet, cue: str, file: str | Path | None = None) -> Phrases:
    """The user's phrases, then those shipped for a cue of this name, then those for any cue."""
    banks = [_read(user_path(file))] if file is not None else []
    banks += [_shipped().get(cue.casefold(), Phrases()), _shipped()["{cue}"]]
    others = " and the ".join(stimuli.phrase(other) for other in stimuli.cues if other != cue) or "rest"
    lists = {}
    for name in Phrases.model_fields:
        texts = (text for bank in banks for text in getattr(bank, name) if text.strip())
        filled = (text.replace("{cue}", stimuli.phrase(cue)).replace("{other}", others) for text in texts)
        lists[name] = tuple(dict.fromkeys(filled))
    return Phrases(**lists)


@cache
def _shipped() -> dict[str, Phrases]:
    tables = read_toml(shipped("prompts") / "steering" / "phrases.toml")
    return {cue: Phrases(**table) for cue, table in tables.items()}


def _read(path: Path) -> Phrases:
    if not path.is_file():
        raise InputError(f"There is no phrase file {path}.")
    table = read_toml(path)
    refuse_unknown(f"list in {path}:", table, Phrases.model_fields)
    try:
        phrases = Phrases(**table)
    except ValidationError as error:
        raise InputError(f"{path}: {error.errors()[0]['loc'][0]} must be a list of texts.") from error
    if phrases == Phrases():
        raise InputError(f"{path} holds no phrase.")
    for template in phrases.templates:
        if "{label}" not in template:
            raise InputError(f"{path}: the template {template!r} lacks {{label}}.")
    return phrases
