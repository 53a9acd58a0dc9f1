"""The parts of the page."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from matplotlib.figure import Figure

from vlmbias.analysis import Caveat
from vlmbias.report.gallery import Gallery
from vlmbias.report.methods import Methods
from vlmbias.report.tables import Table

_NAMED_ROWS = 6


@dataclass(eq=False)
class Exhibit:
    """A figure or a table, which is saved under `name`."""

    name: str
    caption: str
    draw: Callable[[], Figure] | None = None
    """Figures are large, so each is made only when it is saved."""
    table: Table | None = None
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
    gallery: Gallery | None = None
    methods: list[Methods] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.exhibits = [each for each in self.exhibits if each.table is None or each.table.columns]

    def __bool__(self) -> bool:
        return bool(self.exhibits or self.gallery or self.methods)


def merged_warnings(rows: Iterable[tuple[str, Sequence[Caveat]]]) -> list[tuple[str, str]]:
    """Each warning once, with the rows that earned it."""
    earned: dict[str, dict[str, None]] = defaultdict(dict)
    for name, warnings in rows:
        for warning in warnings:
            earned[warning.message][name] = None
    return [
        (", ".join(list(names)[:_NAMED_ROWS]) + f" and {len(names) - _NAMED_ROWS} more" * (len(names) > _NAMED_ROWS), m)
        for m, names in earned.items()
    ]
