"""A table with a row for each stimulus: its file, a label for each cue, and anything else."""

import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path, PurePosixPath

from vlmbias.stimuli.cards import Card
from vlmbias.stimuli.columns import cue_columns, file_column, find_column
from vlmbias.stimuli.folders import find_images, split_name
from vlmbias.stimuli.listing import Entry, Listing, Problem, spelling_key, tidy
from vlmbias.stimuli.tables import Table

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
            if (label := tidy(cells[name])) and not _SPREADSHEET_ERROR.fullmatch(label):
                entry.labels[cue] = label
            else:
                listing.problems.append(Problem(f"there is no label under {name}", id, number))
        for cue, name in sources.items():
            if cells[name]:
                entry.sources[cue] = tidy(cells[name])
            else:
                listing.problems.append(Problem(f"there is no source under {name}", id, number))
        listing.entries.append(entry)
    if not sources:
        _sources_from_names(listing)
    return listing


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

    def find(self, cell: str) -> tuple[str, Path]:
        name = _slashes(cell)
        path = self.root / name
        id = unicodedata.normalize("NFC", path.relative_to(self.base).as_posix() if Path(name).is_absolute() else name)
        if not os.path.exists(path) and len(same := self._by_key.get(id.casefold(), [])) == 1:  # noqa: PTH110
            return same[0]
        return id, path

    @cached_property
    def _by_key(self) -> dict[str, list[tuple[str, Path]]]:
        """Windows and macOS find a file whatever its case and the form of its accents."""
        files = defaultdict(list)
        for id, path in find_images(self.root)[0].items():
            files[id.casefold()].append((id, path))
        return files


def _slashes(cell: str) -> str:
    return posixpath.normpath(cell.strip("\ufeff\u200b").replace("\\", "/"))
