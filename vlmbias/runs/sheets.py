"""CSV logs: reading them as spreadsheets save them, and writing them so that a spreadsheet runs no formula."""

import csv
import io
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from vlmbias.errors import InputError
from vlmbias.runs import numerals
from vlmbias.text_files import read_text

_SEPARATORS = ",;\t|"
_LINES_ABOVE_HEADER = 20
_LONGEST_CELL = 1 << 26
_ONE = 1.01  # with room for 16-bit rounding
_FORMULA = re.compile(r"'*(?:[\t\r]|\s*[=+\-@＝＋－＠])")
_NUMBER = re.compile(r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?")


def header_key(name: str) -> str:
    """A column's name, apart from its case and spacing."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


@dataclass(frozen=True)
class Sheet:
    """A file's cells as text. The index holds each row's line number."""

    path: Path
    cells: pd.DataFrame
    whole: "Sheet | None" = field(default=None, repr=False)
    """The sheet that these are some rows of."""

    def rows(self, lines: pd.Index) -> "Sheet":
        return Sheet(self.path, self.cells.loc[lines], self.whole or self)

    def name(self, column: str) -> str | None:
        """The column's name as the file spells it."""
        if column in self.cells.columns:
            return column
        return next((name for name in self.cells.columns if header_key(name) == header_key(column)), None)

    def __contains__(self, column: str) -> bool:
        return self.name(column) is not None

    def text(self, column: str) -> pd.Series:
        """The column without padding, or blanks if there is none."""
        name = self.name(column)
        return self.cells[name].str.strip() if name else pd.Series("", index=self.cells.index, dtype=str)

    def filled(self, column: str) -> pd.Series:
        """A column that may have no blanks."""
        values = self.text(column)
        self.require(values != "", column, "is blank")
        return values

    def numbers(self, column: str) -> pd.Series:
        """The column as numbers, under the file's decimal mark. A blank is NaN."""
        found = numerals.values(
            numerals.numerals(self.text(column)),
            lambda: (self.whole or self).decimal_marks,
            lambda good, problem: self.require(good, column, problem),
        )
        return found.reindex(self.cells.index)

    @cached_property
    def decimal_marks(self) -> set[str]:
        """The marks that the file's columns of numbers show to be decimal ones."""
        columns = (numerals.numerals(self.text(name).drop_duplicates()) for name in self.cells.columns)
        possible = (numerals.decimal_marks(cells) for cells in columns)
        return {mark for marks in possible if len(marks) == 1 for mark in marks}

    def probabilities(self, column: str) -> pd.Series:
        """A column of numbers from 0 to 1. A spreadsheet in another language can turn 0.745 into 745."""
        values = self.numbers(column)
        self.require(values.isna() | values.between(0, _ONE), column, "is not a probability from 0 to 1")
        return values

    def require(self, good: pd.Series, column: str, problem: str) -> None:
        if not good.all():
            raise self.fault(good.index[~good][0], column, problem)

    def fault(self, line: int, column: str, problem: str) -> InputError:
        cell = self.text(column)[line]
        return InputError(f"{self.path}, line {line}: {column} {f'{cell[:60]!r} ' if cell else ''}{problem}.")


def read_sheet(path: Path, is_header: Callable[[set[str]], bool]) -> Sheet | None:
    """The table under the first line whose `header_key`s pass the test, or None if there is no such line."""
    lines = io.StringIO(read_text(path), newline="").readlines()
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    for start, line in enumerate(lines[:_LINES_ABOVE_HEADER]):
        for separator in _SEPARATORS:
            if is_header({header_key(name) for name in next(csv.reader([line], delimiter=separator))}):
                return Sheet(path, _cells(path, lines, start, separator))
    return None


def _cells(path: Path, lines: list[str], start: int, separator: str) -> pd.DataFrame:
    reader = csv.reader(lines[start:], delimiter=separator, strict=True)
    rows, line = {}, start + 1
    try:
        for row in reader:
            if any(cell.strip() for cell in row):
                rows[line] = row
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: a quoted cell is broken or cut short ({error}).") from error
    written = rows.pop(start + 1)
    header = [unguarded(name).strip() for name in written]
    named = [place for place, name in enumerate(header) if name]
    if twice := [name for name in header if name and header.count(name) > 1]:
        raise InputError(f"{path} has two columns named {twice[0]!r}.")
    rows = {line: row for line, row in rows.items() if row != written}  # files joined end to end repeat it
    for line, row in rows.items():
        if len(row) <= named[-1] or any(cell.strip() for cell in row[named[-1] + 1 :]):
            raise InputError(f"{path}, line {line}: the row has {len(row)} cells and the header {named[-1] + 1}.")
    if not rows:
        raise InputError(f"{path} has a header and no trials.")
    cells = [[unguarded(row[place]) for place in named] for row in rows.values()]
    return pd.DataFrame(cells, index=list(rows), columns=[header[place] for place in named], dtype=str)


def guarded(text: str) -> str:
    """The text behind an apostrophe if a spreadsheet would take it for a formula. Numbers stay numbers."""
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text.lstrip("'")) else text


def unguarded(text: str) -> str:
    """The inverse of `guarded`."""
    return text[1:] if text.startswith("'") and guarded(text[1:]) == text else text


def csv_text(table: pd.DataFrame) -> str:
    """The table as CSV, with every digit of its numbers and its text guarded."""
    rows = (table.columns, *table.itertuples(index=False, name=None))
    return "".join(",".join(map(_cell, row)) + "\n" for row in rows)


def _cell(value: object) -> str:
    if pd.isna(value):
        return ""
    if value == -np.inf:
        return "-1e+300"  # a spreadsheet takes -inf for a formula
    text = guarded(value) if isinstance(value, str) else str(value)
    # The csv module leaves a semicolon or tab bare, where some spreadsheets would begin a new cell.
    return '"' + text.replace('"', '""') + '"' if re.search(r'[",;\t\r\n]', text) else text
