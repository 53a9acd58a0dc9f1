"""A table with a row for each stimulus: its file, a label for each cue, and anything else."""

import contextlib
import os
import posixpath
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from vlmbias.stimuli.cards import Card
from vlmbias.stimuli.columns import cue_columns, file_column, find_column
from vlmbias.stimuli.file_names import split_name
from vlmbias.stimuli.listing import Entry, Listing, Problem, spelling_key, tidy
from vlmbias.stimuli.tables import Table

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_WHOLE_NUMBER = re.compile(r"^(-?\d+)\.0$")  # as pandas writes a column that once had a gap
_SPREADSHEET_ERROR = re.compile(r"#(N/A|REF!|VALUE!|NAME\?|DIV/0!|NULL!|NUM!)")


def read_manifest(table: Table, root: Path, card: Card, cues: Sequence[str] | None, where: str) -> Listing:
    """List a table whose file names are relative to `root`. `where` is how messages call it."""
    file = file_column(table, where)
    columns = cue_columns(table, file, card, cues, where)
    sources = {cue: name for cue in columns if (name := find_column(table, f"{cue}_source"))}
    others = [name for name in table.header if name not in {file, *columns.values(), *sources.values()}]
    listing = Listing(root, tuple(columns), problems=list(table.problems))
    files, first_row = _Files(root, table.column(file)), dict[str, int]()
    for number, values in table.rows:
        cells = dict(zip(table.header, values, strict=True))
        if not cells[file]:
            listing.problems.append(Problem(f"the cell under {file} is empty", row=number))
            continue
        id, path = files.find(cells[file])
        if first_row.setdefault(id, number) != number:
            listing.problems.append(Problem(f"the file is also in row {first_row[id]}", id, number))
            continue
        entry = Entry(id, path, {}, columns={name: tidy(cells[name]) for name in others}, row=number)
        for cue, name in columns.items():
            label = _WHOLE_NUMBER.sub(r"\1", tidy(cells[name]))
            if not label or _SPREADSHEET_ERROR.fullmatch(label):
                listing.problems.append(Problem(f"there is no label under {name}", id, number))
            elif _CONTROL.search(label):
                listing.problems.append(Problem(f"the label {label!r} holds a control character", id, number))
            else:
                entry.labels[cue] = label
        for cue, name in sources.items():
            if cells[name]:
                entry.sources[cue] = tidy(cells[name])
            else:
                listing.problems.append(Problem(f"there is no source under {name}", id, number))
        listing.entries.append(entry)
    for name in others:
        _one_spelling(listing.entries, name)
    if not sources:
        _sources_from_names(listing)
    return listing


def _one_spelling(entries: Sequence[Entry], column: str) -> None:
    """Values that differ only in case take the commonest spelling, so that `--by` makes one group of them."""
    counts = Counter(entry.columns[column] for entry in entries)
    spellings = {value.casefold(): value for value in sorted(counts, key=lambda value: (counts[value], value))}
    for entry in entries:
        entry.columns[column] = spellings[entry.columns[column].casefold()]


def _sources_from_names(listing: Listing) -> None:
    """Take sources from names such as `cat1-dog2.png`, if every name agrees with its row."""
    found = []
    for entry in listing.entries:
        keys = {cue: spelling_key(label) for cue, label in entry.labels.items()}
        parts = split_name(PurePosixPath(entry.id).stem, set(keys.values()))
        if not parts:
            return
        found.append((keys, [spelling_key(label) for label, _ in parts], [source for _, source in parts]))
    for cue in listing.cues:
        for place in range(min((len(named) for _, named, _ in found), default=0)):
            if all(keys.get(cue) == named[place] for keys, named, _ in found):
                for entry, (_, _, sources) in zip(listing.entries, found, strict=True):
                    entry.sources[cue] = sources[place]
                break


class _Files:
    """Finds the files of a manifest that may have been written on another system."""

    def __init__(self, root: Path, cells: Sequence[str]) -> None:
        self.root = root
        absolute = [Path(name) for cell in cells if os.path.isabs(name := _slashes(cell))]  # noqa: PTH117
        inside = all(path.is_relative_to(root) for path in absolute)
        # Ids leave out the part of a path that says where the set lies.
        self.base = root if inside else Path(os.path.commonpath([path.parent for path in absolute]))
        self._folders: dict[Path, dict[str, list[str]]] = {}

    def find(self, cell: str) -> tuple[str, Path]:
        """The id and the path of the file that a cell names."""
        name = Path(_slashes(cell))
        base, name = (self.base, name.relative_to(self.base)) if name.is_absolute() else (self.root, name)
        parts: list[str] = []
        for part in name.parts:
            # Windows and macOS find a file whatever its case and the form of its accents.
            same = self._names_in(base.joinpath(*parts)).get(_loosely(part), [])
            parts.append(same[0] if len(same) == 1 else part)
        return unicodedata.normalize("NFC", "/".join(parts)), base.joinpath(*parts)

    def _names_in(self, folder: Path) -> dict[str, list[str]]:
        if folder not in self._folders:
            names = self._folders[folder] = defaultdict(list)
            with contextlib.suppress(OSError, ValueError):  # the check of the images reports it
                for path in folder.iterdir():
                    names[_loosely(path.name)].append(path.name)
        return self._folders[folder]


def _loosely(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _slashes(cell: str) -> str:
    return posixpath.normpath(cell.strip("\ufeff\u200b").replace("\\", "/"))
