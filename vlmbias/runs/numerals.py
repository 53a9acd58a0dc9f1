"""Numbers as spreadsheets write them: with a decimal point or comma, marks between thousands, and % signs."""

import re
import unicodedata
from collections.abc import Callable

import pandas as pd

from vlmbias.stimuli.listing import tidy

_BLANK = {"", "-", "--", "–", "—", "?", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "none", "null"}
_NUMERAL = re.compile(r"[+-]?(?:inf|(?:\d[\d.,]*|[.,]\d+)(?:e[+-]?\d+)?%?)")
_WITH_MARK = {
    mark: re.compile(
        rf"[+-]?(?:inf|(?:[1-9]\d{{0,2}}(?:[{thousands}]\d{{3}})+|\d*)(?:[{mark}]\d*)?(?:e[+-]?\d+)?%?)", re.ASCII
    )
    for mark, thousands in {".": ",", ",": "."}.items()
}
_SPACING = re.compile(r"\s(?=%)|(?<=\d)[\s'’](?=\d{3}\b)")

Require = Callable[[pd.Series, str], None]
"""Raises for the first cell that is not marked as good, with the problem that is given."""


def numerals(cells: pd.Series) -> pd.Series:
    """The cells that are not blank, in one spelling."""
    plain = cells.map(lambda cell: tidy(unicodedata.normalize("NFKC", cell)).casefold().replace("−", "-"))
    return plain[~plain.isin(_BLANK)].map(lambda cell: _SPACING.sub("", cell)).astype(str)


def is_numeral(cells: pd.Series) -> pd.Series:
    return _matching(_NUMERAL, cells)


def decimal_marks(cells: pd.Series) -> set[str]:
    """The marks under which every cell is a number. Both are left for 1,234 and for 12."""
    return {mark for mark, pattern in _WITH_MARK.items() if all(map(pattern.fullmatch, cells))}


def values(cells: pd.Series, marks_of_file: Callable[[], set[str]], require: Require) -> pd.Series:
    """The numbers that `numerals` stand for. Where they leave their decimal mark open, the file's others settle it."""
    require(is_numeral(cells), "is not a number. Mend it, or leave the cell blank")
    has_sign = cells.str.endswith("%")
    if has_sign.any():
        require(has_sign, "has no % sign, and others in its column have, so its scale is unclear")
    marks = decimal_marks(cells)
    if not marks:
        nearest = max((_matching(pattern, cells) for pattern in _WITH_MARK.values()), key=sum)
        require(nearest, "is not written like the other numbers in its column")
    if len(marks) > 1 and cells.str.contains("[.,]").any():
        marks = marks_of_file()
        if len(marks) != 1:
            require(~cells.str.contains(","), "may hold thousands or a decimal comma. Write it without a comma")
    plain = cells.str.replace("." if marks == {","} else ",", "", regex=False).str.replace(",", ".")
    return plain.str.removesuffix("%").map(float).astype(float) / (100 if has_sign.any() else 1)


def _matching(pattern: re.Pattern[str], cells: pd.Series) -> pd.Series:
    return cells.map(lambda cell: bool(pattern.fullmatch(cell))).astype(bool)
