"""What a reader finds in a folder, a manifest or a dataset, before any image is opened."""

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from vlmbias.errors import InputError
from vlmbias.storage.archives import MAX_MEMBERS

logger = logging.getLogger(__name__)

MAX_STIMULI = MAX_MEMBERS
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
    absent: set[str] = field(default_factory=set)
    """The cues that the image does not show."""


@dataclass
class Listing:
    root: Path
    cues: tuple[str, ...]
    entries: list[Entry] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    labels: tuple[str, ...] = ()
    """The option order, if the dataset declares one."""
    has_class_names: bool = False
    """Whether the labels are declared to be names and not codes, as by a dataset's column of text."""
    notes: list[str] = field(default_factory=list)
    """What is allowed but may mislead."""

    def note(self, message: str) -> None:
        logger.warning("%s", message)
        self.notes.append(message)

    def label_counts(self) -> Counter[str]:
        return Counter(label for entry in self.entries for label in entry.labels.values())


def tidy(text: str) -> str:
    """Text without padding or invisible marks, and with accents composed (macOS stores them apart)."""
    if text.isascii():
        return " ".join(text.split())
    return " ".join(unicodedata.normalize("NFC", re.sub("[\ufeff\u200b]", "", text)).split())


def plain_letters(text: str) -> str:
    """Tidy text in which full-width letters, ligatures and the like are ordinary ones."""
    return tidy(unicodedata.normalize("NFKC", text))


def spelling_key(text: str) -> str:
    """A label or a header in a form for comparing, which ignores case, padding, and underscores for spaces."""
    return tidy(text.replace("_", " ")).casefold()


def commonest_spellings(texts: Iterable[str], key: Callable[[str], str] = spelling_key) -> dict[str, str]:
    """For each text, the commonest of those that have its key. On a tie, lower case wins."""
    counts = Counter(texts)
    winners = {key(text): text for text in sorted(counts, key=lambda text: (counts[text], text))}
    return {text: winners[key(text)] for text in counts}


def summary(problems: Sequence[Problem]) -> str:
    """The first three problems, as the text of an error."""
    more = len(problems) - 3
    rest = f" `vlmbias stimuli check` lists these and {more:,} more." if more > 0 else ""
    return f"{'; '.join(str(problem) for problem in problems[:3])}.{rest}"


def refuse_too_many(count: int, where: object) -> None:
    if count > MAX_STIMULI:
        raise InputError(f"{where} is past the limit of {MAX_STIMULI:,} files or rows in a set.")
