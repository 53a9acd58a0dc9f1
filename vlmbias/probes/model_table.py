"""A CSV with a row for each model, and its figures in columns."""

import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from vlmbias.errors import InputError
from vlmbias.runs.sheets import Sheet, header_key, read_sheet
from vlmbias.stimuli.listing import spelling_key, tidy

NAME_COLUMNS = ("model", "model_name", "model_id", "name", "network", "checkpoint")
_COLUMNS_OF_A_LOG = {"pred_label", "object_response"}
_BLANK = {"", "-", "--", "–", "—", "?", "na", "n/a", "n.a.", "#n/a", "nan", "none", "null"}
_NUMBER = r"[+-]?(?:\d[\d.,]*|[.,]\d+)(?:e[+-]?\d+)?%?"
_WITH_MARK = {
    mark: rf"[+-]?(?:[1-9]\d{{0,2}}(?:[{thousands}]\d{{3}})+|\d*)(?:[{mark}]\d*)?(?:e[+-]?\d+)?%?"
    for mark, thousands in {".": ",", ",": "."}.items()
}


@dataclass(frozen=True, eq=False)
class ModelTable:
    cells: pd.DataFrame
    """Numbers and text by model."""
    percentages: set[str]
    """The columns that were written with % signs, and now hold fractions."""


def read_model_table(path: Path, name: str | None = None, text: str | None = None) -> ModelTable | None:
    """The table, or None if the file is a log of trials.

    `name` is the column of the models' names, and `text` one that stays text even if it holds numbers.
    """
    wanted = (header_key(name),) if name else NAME_COLUMNS
    with path.open("rb") as file:
        if file.read(4) in (b"PK\x03\x04", b"PAR1", b"\xd0\xcf\x11\xe0"):
            raise InputError(f"{path} is not a text file. Save the table as CSV.")
    try:
        sheet = read_sheet(path, lambda keys: len(keys - {""}) > 1 and bool(keys & {*wanted, *_COLUMNS_OF_A_LOG}))
    except InputError as error:
        raise InputError(str(error).replace("no trials", "no models")) from error
    if sheet is None:
        raise InputError(
            f"{path} has no header with a column called {name or 'model'} beside the figures. "
            "--name says which column holds the models' names."
        )
    if any(column in sheet for column in _COLUMNS_OF_A_LOG):
        return None
    key = next(found for column in wanted if (found := sheet.name(column)))
    models = sheet.filled(key).map(tidy)
    sheet.require(~models.str.casefold().duplicated(), key, "is there twice, and a model may count only once")
    is_summary = models.str.fullmatch(r"(?i)(total|sum|mean|average|avg|median|overall)\.?")
    sheet.require(~is_summary, key, "is a summary, not a model")
    texts = {column: sheet.text(column).map(_plain) for column in sheet.cells.columns if column != key}
    numerals = {c: cells for c in texts if c != sheet.name(text or "") and (cells := _numerals(sheet, c)) is not None}
    marks = {column: _decimal_marks(cells) for column, cells in numerals.items()}
    settled = {mark for possible in marks.values() if len(possible) == 1 for mark in possible}
    columns = {
        tidy(column): _numbers(sheet, column, numerals[column], marks[column], settled)
        if column in numerals
        else _one_spelling(cells)
        for column, cells in texts.items()
    }
    percentages = {tidy(column) for column, cells in numerals.items() if cells.str.endswith("%").any()}
    return ModelTable(pd.DataFrame(columns, index=sheet.cells.index).set_axis(models.tolist()), percentages)


def _plain(text: str) -> str:
    return tidy(unicodedata.normalize("NFKC", text))


def _one_spelling(cells: pd.Series) -> pd.Series:
    """`CNN` and `cnn.` are one group, under the spelling that comes first."""
    return cells.groupby(cells.map(lambda cell: spelling_key(cell).rstrip("."))).transform("first")


def _numerals(sheet: Sheet, column: str) -> pd.Series | None:
    """The column's filled cells if most are numbers, and then a cell that is none is an error."""
    cells = sheet.text(column).map(_plain).str.casefold()
    cells = cells[~cells.isin(_BLANK)].str.replace("−", "-")
    cells = cells.map(lambda cell: re.sub(r"\s(?=%)|(?<=\d)[\s'’](?=\d{3}\b)", "", cell))
    is_number = _matching(_NUMBER, cells)
    if is_number.sum() <= len(cells) / 2:
        return None
    sheet.require(is_number, column, "is not a number. Mend it, or leave the cell blank")
    if (has_sign := cells.str.endswith("%")).any():
        sheet.require(has_sign, column, "has no % sign, and others in its column have, so its scale is unclear")
    return cells


def _matching(pattern: str, cells: pd.Series) -> pd.Series:
    return cells.map(lambda cell: bool(re.fullmatch(pattern, cell))).astype(bool)


def _decimal_marks(cells: pd.Series) -> set[str]:
    """The marks under which every cell is a number. Both are left for 1,234 and for 12."""
    return {mark for mark, pattern in _WITH_MARK.items() if _matching(pattern, cells).all()}


def _numbers(sheet: Sheet, column: str, cells: pd.Series, possible: set[str], settled: set[str]) -> pd.Series:
    """Where a column leaves its decimal mark open, the file's other columns settle it."""
    if not possible:
        nearest = max((_matching(pattern, cells) for pattern in _WITH_MARK.values()), key=sum)
        sheet.require(nearest, column, "is not written like the other numbers in its column")
    if len(possible) > 1 and len(settled) != 1:
        sheet.require(
            ~cells.str.contains(","), column, "may hold thousands or a decimal comma. Write it without a comma"
        )
    has_comma = possible == {","} or (len(possible) > 1 and settled == {","})
    plain = cells.str.replace("." if has_comma else ",", "", regex=False).str.replace(",", ".")
    values = plain.str.removesuffix("%").astype(float) / (100 if cells.str.endswith("%").any() else 1)
    sheet.require(np.isfinite(values), column, "is too large")
    return values
