"""A table, and how it is written as CSV, Markdown and LaTeX so that its text stays text."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import pandas as pd

from vlmbias.report.style import printable
from vlmbias.runs.sheets import csv_text

TABLE_FORMATS = ("csv", "md", "tex")
UNDEFINED = "–"

# For each kind of number: the factor from its stored value, the decimal places, and whether a plus sign is shown.
_NUMBERS = {
    "count": (1, 0, False),
    "percent": (100, 1, False),
    "points": (100, 1, True),
    "ratio": (1, 2, False),
    "change": (1, 2, True),
    "kappa": (1, 3, False),
    "p": (1, 3, False),
}
_LATEX = {sign: f"\\{sign}" for sign in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",
    # After the \\ that ends a row, these would be read as its options.
    "[": "{[}",
    "*": "{*}",
    "−": "$-$",
    "–": "--",
}


@dataclass(frozen=True)
class Column:
    """Texts, or numbers of one kind. A value may be None, and a number may be an interval's two ends."""

    title: str
    values: Sequence[Any]
    kind: str = "text"

    @property
    def is_text(self) -> bool:
        return self.kind == "text"

    @property
    def cells(self) -> list[str]:
        if self.is_text:
            return [printable(value or "") for value in self.values]
        return [
            " to ".join(map(self._number, value)) if isinstance(value, tuple) else self._number(value)
            for value in self.values
        ]

    def unrounded(self) -> list[tuple[str, list[Any]]]:
        """For a spreadsheet: in the same unit, with a column for each end of an interval."""
        if self.is_text:
            return [(self.title, list(self.values))]
        if not any(isinstance(value, tuple) for value in self.values):
            return [(self.title, [self._scaled(value) for value in self.values])]
        ends = [value or (None, None) for value in self.values]
        return [(f"{self.title} {end}", [self._scaled(e[i]) for e in ends]) for i, end in enumerate(("low", "high"))]

    def _scaled(self, value: float | None) -> float | None:
        factor = _NUMBERS[self.kind][0]
        return value if value is None or factor == 1 else round(factor * value, 10)

    def _number(self, value: float | None) -> str:
        if value is None or math.isnan(value):
            return UNDEFINED
        if self.kind == "p" and value < 0.001:
            return "<0.001"
        factor, places, signed = _NUMBERS[self.kind]
        return f"{round(factor * value, places) + 0.0:{'+' * signed},.{places}f}".replace("-", "−")


@dataclass(frozen=True)
class Table:
    columns: tuple[Column, ...]

    @classmethod
    def of(cls, *columns: Column) -> Self:
        """Columns with nothing to show are left out."""
        return cls(tuple(c for c in columns if any(value is not None and value != "" for value in c.values)))

    @classmethod
    def of_records(cls, records: Sequence[Sequence[tuple[str, Any, str]]]) -> Self:
        """From rows of title, value and kind, which all have the same titles."""
        return cls.of(*(Column(c[0][0], [value for _, value, _ in c], c[0][2]) for c in zip(*records, strict=True)))

    @property
    def rows(self) -> list[tuple[str, ...]]:
        return list(zip(*(column.cells for column in self.columns), strict=True))

    def files(self) -> dict[str, str]:
        return {"csv": self.csv(), "md": self.markdown(), "tex": self.latex()}

    def csv(self) -> str:
        titles, values = zip(*(part for column in self.columns for part in column.unrounded()), strict=True)
        return csv_text(pd.DataFrame(list(zip(*values, strict=True)), columns=list(titles), dtype=object))

    def markdown(self) -> str:
        header, *rows = [[_markdown(cell) for cell in row] for row in (self._titles, *self.rows)]
        rule = [":--" if column.is_text else "--:" for column in self.columns]
        return "".join(f"| {' | '.join(row)} |\n" for row in (header, rule, *rows))

    def latex(self) -> str:
        header, *rows = [" & ".join(map(_latex, row)) + r" \\" for row in (self._titles, *self.rows)]
        alignment = "".join("l" if column.is_text else "r" for column in self.columns)
        start = [r"% Needs \usepackage{booktabs}", rf"\begin{{tabular}}{{{alignment}}}", r"\toprule"]
        return "\n".join([*start, header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}", ""])

    @property
    def _titles(self) -> list[str]:
        return [printable(column.title) for column in self.columns]


def _markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$^@]|:(?=/)", r"\\\g<0>", text)


def _latex(text: str) -> str:
    unjoined = re.sub(r"([-',])(?=\1)", "\\1\0", text)  # doubled, these would be set as a dash or a quotation mark
    return "".join(_LATEX.get(sign, sign) for sign in unjoined).replace("\0", "{}")
