"""A table, and how it is written as CSV, Markdown and LaTeX so that its text stays text."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import pandas as pd

from vlmbias.formats import Format
from vlmbias.report.plots.style import printable
from vlmbias.runs.logs.sheets import csv_text

TABLE_FORMATS = ("csv", "md", "tex")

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
    "“": "``",
    "”": "''",
    "…": r"\ldots{}",
}
_LETTERS_IN_A_COLUMN = 60
_INCHES_IN_A_COLUMN = 3.6
_SHRUNK = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}"


@dataclass(frozen=True)
class Column:
    """Texts, or numbers of one kind. A value may be None, and a number may be an interval's two ends."""

    title: str
    values: Sequence[Any]
    format: Format | None = None
    """None for texts."""

    @property
    def is_text(self) -> bool:
        return self.format is None

    @property
    def cells(self) -> list[str]:
        if self.format is None:
            return [printable(value or "") for value in self.values]
        return [self.format(value).replace("-", "−") for value in self.values]

    def unrounded(self) -> list[tuple[str, list[Any]]]:
        """For a spreadsheet: in the same unit, with a column for each end of an interval."""
        if self.format is None:
            return [(self.title, list(self.values))]
        scale = self.format.scale
        parts = {self.title: self.values}
        if any(isinstance(value, tuple) for value in self.values):
            lows, highs = zip(*(value or (None, None) for value in self.values), strict=True)
            parts = {f"{self.title} low": lows, f"{self.title} high": highs}
        return [(title, [_scaled(value, scale) for value in values]) for title, values in parts.items()]


@dataclass(frozen=True)
class Table:
    columns: tuple[Column, ...]

    @classmethod
    def of(cls, *columns: Column) -> Self:
        """Columns with nothing to show are left out."""
        return cls(tuple(c for c in columns if any(value is not None and value != "" for value in c.values)))

    @classmethod
    def of_records(cls, records: Sequence[Sequence[tuple[Any, ...]]]) -> Self:
        """From rows with the same titles. A cell is a title and a text, or a title, a number and its format."""
        return cls.of(*(Column(c[0][0], [cell[1] for cell in c], *c[0][2:]) for c in zip(*records, strict=True)))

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


def captioned_table(table: Table, name: str, caption: str) -> str:
    """A float for LaTeX. A wide table spans both columns of a page, and is shrunk if that is not enough."""
    letters = sum(max(map(len, [column.title, *column.cells])) + 2 for column in table.columns)
    kind = "table*" if letters > _LETTERS_IN_A_COLUMN else "table"
    tabular = table.latex().partition("\n")[2].rstrip()
    body = f"{_SHRUNK}{{%\n{tabular}}}"
    return _float(kind, "booktabs,graphicx", [_caption(caption, f"tab:{name}"), r"\small", body])


def captioned_figure(name: str, caption: str, inches: float) -> str:
    """A float for LaTeX, which takes the figure from `name.pdf`."""
    picture = rf"{_SHRUNK}{{\includegraphics{{{name}.pdf}}}}"
    return _float(
        "figure*" if inches > _INCHES_IN_A_COLUMN else "figure", "graphicx", [picture, _caption(caption, f"fig:{name}")]
    )


def _float(kind: str, packages: str, lines: Sequence[str]) -> str:
    start = [rf"% Needs \usepackage{{{packages}}}", rf"\begin{{{kind}}}[tbp]", r"\centering"]
    return "\n".join([*start, *lines, rf"\end{{{kind}}}", ""])


def _caption(text: str, label: str) -> str:
    return rf"\caption{{{_latex(printable(text))}}}\label{{{label}}}"


def _scaled(value: float | None, factor: int) -> float | None:
    return value if value is None or factor == 1 else round(factor * value, 10)


def _markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$^@]|:(?=/)", r"\\\g<0>", text)


def _latex(text: str) -> str:
    unjoined = re.sub(r"([-',])(?=\1)", "\\1\0", text)  # doubled, these would be set as a dash or a quotation mark
    return "".join(_LATEX.get(sign, sign) for sign in unjoined).replace("\0", "{}")
