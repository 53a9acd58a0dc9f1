"""What a reader finds in a folder, a manifest or a dataset, before any image is opened."""

import logging
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from vlmbias.errors import InputError

logger = logging.getLogger(__name__)

MAX_STIMULI = 1_000_000
MAX_LABELS = 1_000


@dataclass(frozen=True)
class Problem:
    """One thing that is wrong with a set. `row` counts as a spreadsheet does, from 1 at the top."""

    message: str
    file: str | None = None
    row: int | None = None

    def __str__(self) -> str:
        place = ", ".join(part for part in (self.file, self.row and f"row {self.row}") if part)
        return f"{place}: {self.message}" if place else self.message


@dataclass
class Entry:
    id: str
    path: Path
    labels: dict[str, str]
    sources: dict[str, str] = field(default_factory=dict)
    columns: dict[str, str] = field(default_factory=dict)
    row: int | None = None


@dataclass
class Listing:
    root: Path
    cues: tuple[str, ...]
    entries: list[Entry] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    labels: tuple[str, ...] = ()
    """The option order, if the source declares one."""
    has_class_names: bool = False
    """Whether the source says that its labels are names, as a dataset's column of text does."""
    notes: list[str] = field(default_factory=list)
    """What is allowed but may mislead."""

    def note(self, message: str) -> None:
        logger.warning("%s", message)
        self.notes.append(message)


def tidy(text: str) -> str:
    """Text without padding or invisible marks, and with accents composed (macOS stores them apart)."""
    if text.isascii():
        return " ".join(text.split())
    return " ".join(unicodedata.normalize("NFC", re.sub("[\ufeff\u200b]", "", text)).split())


def spelling_key(text: str) -> str:
    """What stays the same when a label or a header is padded, cased or joined with underscores differently."""
    return tidy(text.replace("_", " ")).casefold()


def summary(problems: Sequence[Problem]) -> str:
    """The first few, for an error."""
    more = len(problems) - 3
    rest = f" `vlmbias stimuli check` lists these and {more:,} more." if more > 0 else ""
    return f"{'; '.join(str(problem) for problem in problems[:3])}.{rest}"


def refuse_too_many(count: int, where: object) -> None:
    if count > MAX_STIMULI:
        raise InputError(f"{where} is past the limit of {MAX_STIMULI:,} files or rows in a set.")
