"""A table with a row for each stimulus: its file, a label for each cue, and anything else."""

import contextlib
import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path, PurePosixPath

import pandas as pd

from vlmbias.errors import InputError
from vlmbias.stimuli.cards import Card
from vlmbias.stimuli.reading.columns import cue_columns, file_column, find_column, has_plain_cues
from vlmbias.stimuli.reading.file_names import split_name
from vlmbias.stimuli.reading.layouts import SPLIT, plain_paths, splits_of
from vlmbias.stimuli.reading.listing import (
    Entry,
    Listing,
    Problem,
    commonest_spellings,
    refuse_too_many,
    spelling_key,
    tidy,
)
from vlmbias.stimuli.reading.tables import FILE_HEADERS, READERS, read_table
from vlmbias.trials import ABSENT

MANIFEST_STEMS = ("manifest", "metadata")
# .json and .txt files in a folder are mostly something else, so they are read only when passed by name.
MANIFEST_SUFFIXES = READERS.keys() - {".json", ".txt"}

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_LIST = re.compile(r"""\[(["'\d].*)?\]|\{["'].*\}""")
_WINDOWS_ROOT = re.compile(r"^(?://|(?=[A-Za-z]:/))")
_WHOLE_NUMBER = re.compile(r"^(-?\d+)\.0$")  # as pandas writes a column that once had a gap
_SPREADSHEET_ERROR = re.compile(r"#(N/A|REF!|VALUE!|NAME\?|DIV/0!|NULL!|NUM!)")


def is_manifest(name: str) -> bool:
    """Whether a file is read as its folder's manifest without being named."""
    stem, _, suffix = name.lower().rpartition(".")
    return stem in MANIFEST_STEMS and f".{suffix}" in MANIFEST_SUFFIXES


def only_manifest(manifests: Sequence[Path]) -> Path:
    if len(manifests) > 1:
        names = ", ".join(path.name for path in manifests)
        raise InputError(f"{manifests[0].parent} has several manifests ({names}). Pass one.")
    return manifests[0]


def read_manifests(paths: Sequence[Path], root: Path, card: Card, cues: Sequence[str] | None) -> Listing:
    """List the manifests of the folders under `root`, such as `train` and `test`, as one set."""
    by_folder = defaultdict(list)
    for path in paths:
        by_folder[path.parent.relative_to(root).parts].append(path)
    splits, tables, problems, count = splits_of(by_folder), [], [], 0
    for folder, manifests in by_folder.items():
        table, faults = read_table(path := only_manifest(manifests))
        refuse_too_many(count := count + len(table), root)
        problems += [replace(fault, file=path.relative_to(root).as_posix()) for fault in faults]
        files = [name and posixpath.join(*folder, _slashes(name)) for name in table.pop(file_column(table, str(path)))]
        table[FILE_HEADERS[0]] = pd.Series(files, table.index, dtype=object)
        if splits and SPLIT not in table:
            table.insert(0, SPLIT, splits[folder])
        tables.append(table)
    table = pd.concat(tables).fillna("")
    # Beside folders that may be the classes, a table's only column need not be the label.
    may_be_classes = len(set(plain_paths(by_folder).values())) > 1
    if may_be_classes and not (cues or card.cues) and not has_plain_cues(table, FILE_HEADERS[0]):
        raise InputError(
            f"{root}: it isn't plain whether the folders' names or their tables, such as {paths[0].relative_to(root)}, "
            "hold the labels. Pick the tables' columns with --cues, or rename the tables to use the folders."
        )
    return read_manifest(table, problems, root, card, cues, str(root))


def read_manifest(
    table: pd.DataFrame, problems: list[Problem], root: Path, card: Card, cues: Sequence[str] | None, where: str
) -> Listing:
    """List a table whose file names are relative to `root`. `where` is how messages call it."""
    file, header = file_column(table, where), table.columns.tolist()
    columns = cue_columns(table, file, card, cues, where)
    sources = {cue: name for cue in columns if (name := find_column(table, f"{cue}_source"))}
    others = [name for name in header if name not in {file, *columns.values(), *sources.values()}]
    listing = Listing(root, tuple(columns), problems=problems)
    files, first_row = _Files(root, table[file].tolist()), dict[str, int]()
    for number, values in zip(table.index.tolist(), table.to_numpy().tolist(), strict=True):
        cells = dict(zip(header, values, strict=True))
        if not cells[file]:
            problems.append(Problem(f"the cell under {file} is empty", row=number))
            continue
        id, path = files.find(cells[file])
        if id in first_row:
            problems.append(Problem(f"the file is also in row {first_row[id]}", id, number))
            continue
        first_row[id] = number
        entry = Entry(id, path, {}, columns={name: tidy(cells[name]) for name in others}, row=number)
        for cue, name in columns.items():
            label = _WHOLE_NUMBER.sub(r"\1", tidy(cells[name]))
            if label.casefold() == ABSENT:
                entry.absent.add(cue)
            elif not label or _SPREADSHEET_ERROR.fullmatch(label):
                hint = f" (write {ABSENT} if the image lacks that cue)" if len(columns) > 1 and not label else ""
                problems.append(Problem(f"there is no label under {name}{hint}", id, number))
            elif _LIST.fullmatch(label):
                problems.append(Problem(f"there is a list under {name}, and not one label", id, number))
            elif _CONTROL.search(label):
                problems.append(Problem(f"the label {label!r} holds a control character", id, number))
            else:
                entry.labels[cue] = label
        for cue, name in sources.items():
            if cue in entry.absent:
                continue
            if cells[name]:
                entry.sources[cue] = tidy(cells[name])
            else:
                problems.append(Problem(f"there is no source under {name}", id, number))
        listing.entries.append(entry)
    for name in others:  # so that `--by` makes one group of values that differ only in case
        spellings = commonest_spellings((entry.columns[name] for entry in listing.entries), key=str.casefold)
        for entry in listing.entries:
            entry.columns[name] = spellings[entry.columns[name]]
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
        folders = map(_slashes, {cell[: max(cell.rfind("/"), cell.rfind("\\")) + 1] for cell in cells})
        absolute = [Path(folder) for folder in folders if Path(folder).is_absolute()]
        inside = all(path.is_relative_to(root) for path in absolute)
        # Ids leave out the part of a path that says where the set lies.
        self.base = root if inside else Path(os.path.commonpath(absolute))
        self._moved_to = self.base if inside or self.base.is_dir() else _new_place(self.base, root, cells[0])
        self._folder, self._names_in = cache(self._find_folder), cache(_names_in)

    def find(self, cell: str) -> tuple[str, Path]:
        """The id and the path of the file that a cell names."""
        folder, name = posixpath.split(_slashes(cell))
        prefix, path = self._folder(folder)
        name = self._as_stored(path, name)
        return unicodedata.normalize("NFC", prefix + name), path / name

    def _find_folder(self, text: str) -> tuple[str, Path]:
        name, prefix = Path(text), ""
        path, name = (self._moved_to, name.relative_to(self.base)) if name.is_absolute() else (self.root, name)
        for part in name.parts:
            part = self._as_stored(path, part)
            prefix, path = f"{prefix}{part}/", path / part
        return prefix, path

    def _as_stored(self, folder: Path, name: str) -> str:
        """The name as the folder spells it. Windows and macOS would find it whatever its case and accents' form."""
        same = self._names_in(folder).get(_loosely(name), [])
        return same[0] if len(same) == 1 else name


def _new_place(base: Path, root: Path, cell: str) -> Path:
    """Look for `base`, a folder on another machine, under `root`: by the longest end of its path that has the file."""
    file = Path(_slashes(cell))
    if not file.is_relative_to(base):
        return base
    places = (root.joinpath(*base.parts[start:]) for start in range(1, len(base.parts) + 1))
    return next((place for place in places if (place / file.relative_to(base)).is_file()), base)


def _names_in(folder: Path) -> dict[str, list[str]]:
    names = defaultdict(list)
    with contextlib.suppress(OSError, ValueError):  # the check of the images reports it
        for name in os.listdir(folder):  # noqa: PTH208 - a Path for each file is slow
            names[_loosely(name)].append(name)
    return names


def _loosely(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _slashes(cell: str) -> str:
    name = posixpath.normpath(cell.strip('\ufeff\u200b\u202a"').replace("\\", "/"))
    return name if os.name == "nt" else _WINDOWS_ROOT.sub("/", name)
