"""The keys under which searches are stored.

A search resumes only under the key that it began with. So the entries of format 1 are always in a key, and any other
joins it only when it differs from its default.
"""

from collections.abc import Mapping
from typing import Any

from vlmbias.files import content_key
from vlmbias.options import ReadoutOptions
from vlmbias.steering.phrases import Phrases
from vlmbias.steering.record import Halves, Settings

_OPTIONS = {"answer_prefix", "temperature", "max_tokens", "embedder", "judge", "judge_base_url"}
_HALVES = {"kind", "search", "held_out", "dropped"}
_PHRASES = {"starts", "terms", "instructions", "hints", "openings", "templates", "styles"}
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


def trials_key(settings: Settings, options: ReadoutOptions, halves: Halves) -> str:
    """Searches with the same one ask the same stimuli in the same way, so they can share trials."""
    given = {name: value for name, value in vars(options).items() if name in _OPTIONS or value is not None}
    orders = [settings.orders] * (settings.orders != 1)
    return content_key(settings.readout, given, settings.seed, _entries(halves, _HALVES), *orders)[:16]


def search_key(trials: str, settings: Settings, *more: Phrases | str | None) -> str:
    """`trials` is the trials' key, and `more` is whatever else decides the search's course."""
    rest = (_entries(each, _PHRASES) if isinstance(each, Phrases) else each for each in more)
    return content_key(trials, _entries(settings, _SETTINGS), *rest)[:16]


def _entries(record: Settings | Halves | Phrases, always: set[str]) -> Mapping[str, Any]:
    return record.model_dump(exclude_defaults=True) | record.model_dump(include=always)
