"""A manifest's cells as text, from the formats and in the states in which people save them."""

import csv
import io
import itertools
import json
import math
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from vlmbias.errors import InputError, first_line
from vlmbias.stimuli.images import is_image
from vlmbias.stimuli.listing import Problem, refuse_too_many, spelling_key, tidy
from vlmbias.text_files import read_text, refuse_too_large

FILE_HEADERS = ("file", "file name", "filename", "path", "file path", "filepath", "image", "image path", "stimulus")

_HEADER_WITHIN = 100
Row = tuple[int, list[str]]


@dataclass
class Table:
    header: list[str]
    rows: list[Row]
    """Each row's number in the file, and a cell for each column."""
    problems: list[Problem] = field(default_factory=list)

    def column(self, name: str) -> list[str]:
        place = self.header.index(name)
        return [cells[place] for _, cells in self.rows]


def read_table(path: Path) -> Table:
    refuse_too_large(path, path.stat().st_size)
    table = READERS[path.suffix.lower()](path)
    if not table.rows and not table.problems:
        raise InputError(f"{path} has no rows of stimuli.")
    return table


def cell_text(value: Any) -> str:
    """A typed cell as a person would have typed it: 3 and not 3.0, and nothing for a missing value."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return (
        json.dumps(value, ensure_ascii=False, default=str) if isinstance(value, list | dict) else str(value)
    ).strip()


def header_name(text: str) -> str:
    return tidy(text).lower()


def from_records(records: Iterable[tuple[int, dict[str, Any]]], path: Path) -> Table:
    rows: list[tuple[int, dict[str, str]]] = []
    for number, record in records:
        refuse_too_many(len(rows) + 1, path)
        cells = {header_name(name): cell_text(value) for name, value in record.items()}
        if len(cells) < len(record):
            raise InputError(f"{path}, row {number}: two fields have the same name, apart from case or padding.")
        if any(cells.values()):
            rows.append((number, cells))
    header = list(dict.fromkeys(name for _, cells in rows for name in cells))
    return Table(header, [(number, [cells.get(name, "") for name in header]) for number, cells in rows])


def _find_header(top: list[Row]) -> int | None:
    """The header's place among the first rows, below any title."""
    first = next((i for i, (_, cells) in enumerate(top) if _is_data(cells)), len(top))
    wide = [i for i in range(first) if sum(map(bool, top[i][1])) > 1]
    named = [i for i in wide if any(spelling_key(cell) in FILE_HEADERS for cell in top[i][1])]
    # A row whose file name is mistyped is no header, which its labels show by coming again below.
    below = {(place, cell) for _, cells in top[first:] for place, cell in enumerate(cells) if cell}
    wide = [i for i in wide if not below & set(enumerate(top[i][1]))]
    return named[-1] if named else wide[-1] if wide and first < len(top) else None


def _is_data(cells: list[str]) -> bool:
    return sum(map(bool, cells)) > 1 and any(map(is_image, cells))


def _from_grid(rows: Iterator[Row], path: Path) -> Table:
    top = list(itertools.islice(rows, _HEADER_WITHIN))
    place = _find_header(top)
    if place is None:
        raise InputError(f"{path} has no header that names a file column and the cues, such as file,shape,texture.")
    names = [header_name(cell) for cell in top[place][1]]
    kept = [i for i, name in enumerate(names) if name]
    table = Table([names[i] for i in kept], [])
    for name in table.header:
        if table.header.count(name) > 1:
            raise InputError(f"{path}, row {top[place][0]}: two columns are named {name!r}. Rename one.")
    for number, cells in itertools.chain(top[place + 1 :], rows):
        refuse_too_many(len(table.rows) + len(table.problems) + 1, path)
        if any(cells[len(names) :]):
            message = f"the row has {len(cells)} cells and the header {len(names)}; quote a cell that holds a separator"
            table.problems.append(Problem(message, row=number))
            continue
        cells += [""] * (len(names) - len(cells))
        row = [cells[i] for i in kept]
        repeats_header = header_name(row[0]) == table.header[0] and list(map(header_name, row)) == table.header
        if any(row) and not repeats_header:
            table.rows.append((number, row))
    return table


def _read_delimited(path: Path) -> Table:
    text = read_text(path)
    refuse_too_many(text.count("\n") - 1, path)

    def rows(separator: str) -> Iterator[Row]:
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        return ((number, [cell.strip() for cell in cells]) for number, cells in enumerate(reader, 1))

    def fit(separator: str) -> tuple[int, int]:
        """How many rows are as wide as the header under this separator, and how wide that is."""
        top = list(itertools.islice(rows(separator), _HEADER_WITHIN))
        if (place := _find_header(top)) is None:
            return 0, 0
        return sum(len(cells) == len(top[place][1]) for _, cells in top[place:]), len(top[place][1])

    try:
        table = _from_grid(rows(max(",;\t|", key=fit)), path)
    except csv.Error as error:
        raise InputError(f"{path} is not valid CSV ({first_line(error)}). Is a quotation mark left open?") from error
    for number, cells in table.rows:
        # An open quote swallows the rows below it, which would otherwise vanish from the set.
        if any("\n" in cell and _is_data(re.split("[,;\t|\n]", cell.partition("\n")[2])) for cell in cells):
            raise InputError(f"{path}, row {number}: a quotation mark is left open, so a cell holds the next rows.")
    return table


def _read_json(path: Path) -> Table:
    text = read_text(path)
    problems = []

    def records() -> Iterator[tuple[int, dict[str, Any]]]:
        is_list = text.lstrip().startswith("[")
        for number, item in enumerate(json.loads(text) if is_list else text.split("\n"), 1):
            try:
                record = item if is_list else json.loads(item.strip() or "{}")
            except json.JSONDecodeError as error:
                problems.append(Problem(f"the line is not valid JSON ({error.msg})", row=number))
                continue
            if isinstance(record, dict):
                yield number, record
            else:
                problems.append(Problem("the row is not a JSON object", row=number))

    try:
        table = from_records(records(), path)
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON ({first_line(error)}).") from error
    if problems and not table.rows:
        raise InputError(f"{path}, {problems[0]}. A manifest has one object on each line, or one list of objects.")
    table.problems = problems
    return table


def _read_parquet(path: Path) -> Table:
    import pyarrow
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            refuse_too_many(file.metadata.num_rows, path)
            names = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
            return from_records(enumerate(file.read(names).to_pylist(), 1), path)
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"{path} is not a whole Parquet file ({first_line(error)}).") from error


def _read_workbook(path: Path) -> Table:
    import openpyxl

    def rows(sheet: Any) -> Iterator[Row]:
        sheet.reset_dimensions()  # some writers record a wrong size, which would cut the sheet short
        return ((n, [cell_text(value) for value in row]) for n, row in enumerate(sheet.iter_rows(values_only=True), 1))

    try:
        with zipfile.ZipFile(path) as zipped:
            refuse_too_large(path, sum(info.file_size for info in zipped.infolist()))
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            sheets = openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets
            listing = [
                sheet
                for sheet in sheets
                if sheet.sheet_state == "visible"
                and any(_is_data(cells) for _, cells in itertools.islice(rows(sheet), _HEADER_WITHIN))
            ]
            if len(listing) > 1:
                titles = ", ".join(sheet.title for sheet in listing)
                raise InputError(f"{path} lists images on several sheets ({titles}). Keep one, or hide the others.")
            return _from_grid(rows((listing or sheets)[0]), path)
    except InputError:
        raise
    except (zipfile.BadZipFile, KeyError, IndexError, ValueError, SyntaxError, OSError) as error:
        raise InputError(f"{path} is not a whole xlsx workbook ({first_line(error)}).") from error


READERS = {
    ".csv": _read_delimited,
    ".tsv": _read_delimited,
    ".txt": _read_delimited,
    ".jsonl": _read_json,
    ".ndjson": _read_json,
    ".json": _read_json,
    ".parquet": _read_parquet,
    ".xlsx": _read_workbook,
}
