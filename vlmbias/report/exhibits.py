"""The parts of a page: sections, and the figures and tables in them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from matplotlib.figure import Figure

from vlmbias.analysis import Caveat
from vlmbias.analysis.notes import rows_by_warning, warning_words
from vlmbias.formats import listed
from vlmbias.report.gallery import Gallery
from vlmbias.report.methods import Methods
from vlmbias.report.tables import Table

_NAMED_ROWS = 6

Warned = Iterable[tuple[str, Sequence[Caveat]]]
"""Rows by name, each with its warnings."""


@dataclass(eq=False)
class Exhibit:
    """A figure or a table, which is saved under `name`."""

    name: str
    caption: str
    draw: Callable[[], Figure] | None = None
    """Figures are large, so each is made only when it is saved."""
    table: Table | None = None
    advice: Sequence[Sequence[str]] = ()
    """For each row of the table, what the page says below it."""
    choice: str | None = None
    """The exhibits of a section that have one are shown one at a time, from a menu."""
    folded: bool = False
    files: dict[str, bytes] = field(default_factory=dict)
    inches: float = 0


@dataclass(eq=False)
class Section:
    title: str
    exhibits: list[Exhibit] = field(default_factory=list)
    warnings: list[tuple[str, str]] = field(default_factory=list)
    """Whom each is about, and its message."""
    notes: list[str] = field(default_factory=list)
    findings: list[str] = field(default_factory=list)
    gallery: Gallery | None = None
    methods: list[Methods] = field(default_factory=list)
    text: str = ""
    """The user's own."""

    def __post_init__(self) -> None:
        self.exhibits = [each for each in self.exhibits if each.table is None or each.table.columns]

    def __bool__(self) -> bool:
        return bool(self.exhibits or self.findings or self.gallery or self.methods)

    @property
    def has_advice(self) -> bool:
        """Whether its warnings stand beside their rows."""
        return any(any(exhibit.advice) for exhibit in self.exhibits)


def merged_warnings(rows: Warned) -> list[tuple[str, str]]:
    """Each warning once, with the rows that earned it."""
    return [(listed(names, _NAMED_ROWS), message) for message, names in rows_by_warning(rows).items()]


def advice_for(rows: Warned) -> list[list[str]]:
    """Each row's warnings. One that an earlier row has spelled out is only named."""
    seen, advice = set[str](), []
    for _, warnings in rows:
        again = warning_words(each for each in warnings if each.message in seen)
        new = [each.message for each in warnings if each.message not in seen]
        advice.append([*new, *([f"As above: {again}."] if again else [])])
        seen.update(new)
    return advice


def doubts(rows: Warned) -> str:
    """For a caption, since a figure is often passed on without the table that holds its warnings."""
    names: dict[str, list[str]] = {}
    named = list(rows)
    for name, warnings in named:
        for word in dict.fromkeys(warning_words([each]) for each in warnings):
            names.setdefault(word, []).append(name)
    parts = [f"{word} ({'all' if len(own) == len(named) > 1 else listed(own, 3)})" for word, own in names.items()]
    return f" Warnings: {'; '.join(parts)}." if parts else ""
