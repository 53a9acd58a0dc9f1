"""Which column of a manifest names the files, and which hold the cues."""

import logging
import re
from collections.abc import Sequence

import pandas as pd

from vlmbias.errors import InputError, unknown
from vlmbias.stimuli.cards import Card, known_cards
from vlmbias.stimuli.images import is_image
from vlmbias.stimuli.reading.layouts import SPLIT, is_split
from vlmbias.stimuli.reading.listing import spelling_key
from vlmbias.stimuli.reading.tables import FILE_HEADERS
from vlmbias.trials import ABSENT

logger = logging.getLogger(__name__)

_CLASS_HEADERS = ("label", "class", "category")
_NUMBER = re.compile(r"[-+]?[\d.,]+(e[-+]?\d+)?")
_FLAGS = frozenset({"true", "false", "yes", "no", "y", "n"})
_ANSWERS = re.compile(r"\b(answer|response|pred|predicted|prediction|guess|foil|distractor|option|choice)s?\b")
_NO_LABELS = frozenset({"caption", "text", "prompt", "description", "note", "notes", "comment", "url", "split"})


def find_column(table: pd.DataFrame, name: str) -> str | None:
    return next((column for column in table.columns if spelling_key(column) == spelling_key(name)), None)


def file_column(table: pd.DataFrame, where: str) -> str:
    some = table.iloc[:: len(table) // 1000 + 1]
    images = [name for name, cells in some.items() if 2 * sum(map(is_image, cells)) > len(cells)]
    named = [name for name in images or table.columns if spelling_key(name) in FILE_HEADERS]
    choices = [name for name in named if name == FILE_HEADERS[0]] or named or images
    if not choices:
        raise InputError(f"{where} has no column of image files among {', '.join(table.columns)}. Name it `file`.")
    if len(choices) > 1:
        raise InputError(f"{where} has image files in {' and '.join(choices)}. Name the stimuli's column `file`.")
    return choices[0]


def cue_columns(table: pd.DataFrame, file: str, card: Card, cues: Sequence[str] | None, where: str) -> dict[str, str]:
    """The column of each cue, in the cues' order."""
    others = table.drop(columns=file)
    # --cues may pick from a card's cues, which the loader does, or name other columns in their place.
    if card.cues and {spelling_key(cue) for cue in cues or ()} <= {spelling_key(cue) for cue in card.cues}:
        cues = card.cues
    if not cues:
        return _plain_cues(others, where)
    columns: dict[str, str] = {}
    for cue in cues:
        name = card.columns.get(cue, cue)
        if (column := find_column(others, name)) is None:
            raise InputError(f"{where}: {unknown('cue column', name, others)}")
        if column in columns.values():
            raise InputError(f"{where}: the column {column} is given for two cues.")
        columns[cue] = column
    return columns


def has_plain_cues(table: pd.DataFrame, file: str) -> bool:
    """Whether its columns show, by their names or their shared labels, that they hold cues."""
    return bool(_cue_groups(_candidates(table.drop(columns=file))))


def _candidates(table: pd.DataFrame) -> dict[str, set[str]]:
    """The values of each column that might hold a cue."""
    values = {name: {spelling_key(cell) for cell in set(cells)} - {"", ABSENT} for name, cells in table.items()}
    return {name: own for name, own in values.items() if own and not spelling_key(name).endswith(" source")}


def _known_cues() -> list[tuple[str, ...]]:
    return [card.cues for card in known_cards() if len(card.cues) > 1]


def _cue_groups(values: dict[str, set[str]]) -> list[set[str]]:
    """The groups of columns that could be the cues: those that have the usual names, or share their labels."""
    words = [name for name, own in values.items() if not all(map(_NUMBER.fullmatch, own)) and not own <= _FLAGS]
    groups = [{name} for name in values if name in _CLASS_HEADERS]
    groups += [set(names) for names in _known_cues() if set(names) <= set(values)]
    pool = words or ([] if groups else list(values))
    for first in pool:
        groups += [{first, second} for second in pool if first < second and _overlap(values[first], values[second])]
    merged: list[set[str]] = []
    for group in groups:
        merged = [other for other in merged if not other & group] + [group.union(*(o for o in merged if o & group))]
    return merged


def _is_no_label(name: str, values: set[str]) -> bool:
    """Captions, notes and splits are cues only if the user picks them."""
    return spelling_key(name) in _NO_LABELS or all(map(is_split, values))


def _plain_cues(table: pd.DataFrame, where: str) -> dict[str, str]:
    values, known = _candidates(table), _known_cues()
    candidates, merged = list(values), _cue_groups(values)
    for names in known:
        if set(names) <= set(table.columns) and (empty := set(names) - set(values)):
            raise InputError(f"{where}: the column {min(empty)} is empty. Fill it in, or pick the cues with --cues.")
    plausible = [name for name in candidates if not _is_no_label(name, values[name])]
    if not merged and len(plausible) == 1 and {*candidates} <= {*plausible, SPLIT}:
        merged = [set(plausible)]
    if not candidates:
        raise InputError(f"{where} has no column of labels beside its files.")
    # A column of answers shares the cues' labels too.
    has_answers = any(_ANSWERS.search(spelling_key(name)) for group in merged if len(group) > 1 for name in group)
    if len(merged) != 1 or has_answers or any(set(names) < merged[0] for names in known):
        raise InputError(
            f"{where}: it isn't plain which of {', '.join(candidates)} are the cues. Pick them with --cues."
        )
    order = next((names for names in known if set(names) == merged[0]), [n for n in candidates if n in merged[0]])
    if len(order) < len(candidates):
        logger.info("Taking %s as the cues of %s. --cues picks other columns.", ", ".join(order), where)
    return {name: name for name in order}


def _overlap(first: set[str], second: set[str]) -> bool:
    return 2 * len(first & second) >= min(len(first), len(second))
