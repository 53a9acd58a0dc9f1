"""The keys under which searches are stored.

A search resumes only under the key that it began with. So the entries of format 1 are always in a key, and any other
joins it only when it differs from its default.
"""

from typing import Any

from pydantic import BaseModel

from vlmbias.options import ReadoutOptions
from vlmbias.steering.record import Halves, Settings
from vlmbias.storage.files import content_key

_OPTIONS = {"answer_prefix", "temperature", "max_tokens", "embedder", "judge", "judge_base_url"}
_HALVES = {"kind", "search", "held_out", "dropped"}
_SETTINGS = {
    "toward",
    "method",
    "readout",
    "calibrated",
    "budget",
    "max_accuracy_drop",
    "seed",
    "llm",
    "away",
    "target",
}


def trials_key(settings: Settings, options: ReadoutOptions, halves: Halves, edition: int = 0) -> str:
    """Searches with the same one ask the same stimuli in the same way, so they can share trials."""
    given = {name: value for name, value in vars(options).items() if name in _OPTIONS or value is not None}
    more: list[object] = [] if settings.orders == 1 else [settings.orders]
    if edition:
        more.append({"edition": edition})
    return content_key(settings.readout, given, settings.seed, key_entries(halves, _HALVES), *more)[:16]


def search_key(trials: str, settings: Settings, *more: object) -> str:
    """`trials` is the trials' key, and `more` is whatever else decides the search's course."""
    return content_key(trials, key_entries(settings, _SETTINGS), *more)[:16]


def key_entries(record: BaseModel, always: set[str]) -> dict[str, Any]:
    """The fields that join a key: those named, and any other that differs from its default."""
    return record.model_dump(exclude_defaults=True) | record.model_dump(include=always)
