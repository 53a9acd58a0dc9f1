"""Rows as points on lines, along a value of the user's own such as a training step."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from vlmbias.report.layout import Layout
from vlmbias.report.rows import Row
from vlmbias.values import Value, in_order


@dataclass(frozen=True)
class Series:
    against: str
    """The value's name."""
    levels: list[Value]
    lines: dict[str, dict[Value, Row]]
    """Each line's rows, in the order of the levels."""
    is_unclear: bool
    """Whether some rows stand alone, since two had one level and nothing said which line is whose."""


def value_to_plot(rows: Sequence[Row], wanted: str | None) -> str | None:
    """The one that is asked for, or else the one with the most levels. None unless it has two."""
    names = [wanted] if wanted else [name for row in rows for name in row.block.values]
    counts = {name: len({row.block.values[name] for row in rows if name in row.block.values}) for name in names}
    return max((name for name in counts if counts[name] > 1), key=counts.__getitem__, default=None)


def series_of(rows: Sequence[Row], layout: Layout) -> Series | None:
    """The rows of one line share their condition, and any model's name or other value that two levels share."""
    if (against := value_to_plot(rows, layout.against)) is None:
        return None
    levels = in_order(row.block.values[against] for row in rows if against in row.block.values)
    rows = sorted((r for r in rows if against in r.block.values), key=lambda r: levels.index(r.block.values[against]))

    def value_of(name: str) -> Callable[[Row], str]:
        return lambda row: f"{layout.called(name)} {row.block.values[name]}" if name in row.block.values else ""

    def spans_levels(trait: Callable[[Row], str]) -> bool:
        return len({(trait(row), row.block.values[against]) for row in rows}) > len(set(map(trait, rows)))

    def model(row: Row) -> str:
        return row.block.model or ""

    others = [value_of(name) for name in dict.fromkeys(n for row in rows for n in row.block.values) if name != against]
    traits = [*filter(spans_levels, [model, *others]), lambda row: layout.called(row.block.plain_condition)]
    traits.append(lambda row: row.result.readout or "")
    traits.append(lambda row: "calibrated" if row.calibrate else "")
    traits.append(lambda row: "fixed order" if row.result.option_order == "fixed" else "")
    shown = [trait for trait in traits if trait is model or len(set(map(trait, rows))) > 1]
    names = [", ".join(filter(None, (trait(row) for trait in shown))) for row in rows]
    points = Counter((name, row.block.values[against]) for name, row in zip(names, rows, strict=True))
    unclear = {name for (name, _), count in points.items() if count > 1}
    lines: dict[str, dict[Value, Row]] = defaultdict(dict)
    for name, row in zip(names, rows, strict=True):
        lines[row.name if name in unclear else name or "the runs"][row.block.values[against]] = row
    return Series(against, levels, dict(lines), is_unclear=bool(unclear))
