"""Printing. Results go to standard output and all else to standard error; users' and models' text stays text."""

import json
import math
import re
import sys
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

if TYPE_CHECKING:
    from vlmbias.analysis import Caveat

WIDTH = 100
_GAP = 3  # between two columns
_NARROWEST_NAME = 16
_NAMED_ROWS = 4
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def plain(text: object) -> str:
    """Text with its control characters spelled out, so that it cannot drive the terminal."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), str(text))


def say(text: object = "", *, style: str = "", stderr: bool = False) -> None:
    """Print one line as it is."""
    Console(stderr=stderr, soft_wrap=True).print(Text(plain(text), style=style))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], *, title: str | None = None) -> None:
    """Print a table that folds long cells and never cuts a figure short."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for name in header:
        table.add_column(Text(plain(name)), overflow="fold", max_width=60)
    for row in rows:
        table.add_row(*(Text(plain(cell)) for cell in row))
    if title:
        say(title, style="bold")
    Console(width=None if sys.stdout.isatty() else 240).print(table)


def print_warnings(rows: Sequence[tuple[str, Sequence["Caveat"]]]) -> None:
    """Print each warning once, with the rows that earned it."""
    earned: dict[tuple[str, str], list[str]] = defaultdict(list)
    for name, warnings in rows:
        for warning in warnings:
            earned[warning.code, warning.message].append(name)
    if earned:
        say()
    for (_, message), names in earned.items():
        where = ", ".join(names[:_NAMED_ROWS])
        if len(names) > _NAMED_ROWS:
            where += f" and {len(names) - _NAMED_ROWS} more"
        if len(names) == len(rows):
            where = "every row" if len(rows) > 1 else ""
        print_wrapped(f"warning{f' ({where})' if where else ''}: {message}", style="yellow")


def print_wrapped(text: str, *, style: str = "") -> None:
    for line in textwrap.wrap(plain(text), WIDTH, subsequent_indent="  ", break_on_hyphens=False):
        say(line, style=style)


def print_fitted(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table within `WIDTH` by folding its first column. Columns with nothing to show are left out."""
    cells = [[plain(cell) for cell in row] for row in rows]
    kept = [i for i in range(len(header)) if i == 0 or any(row[i] not in ("", "–") for row in cells)]
    used = sum(max(len(header[i]), *(len(row[i]) for row in cells)) + _GAP for i in kept[1:])
    room, lines = min(max(WIDTH - used, _NARROWEST_NAME), 60), []
    for row in cells:
        first, *rest = textwrap.wrap(row[0], room) or [""]
        lines.append([first, *(row[i] for i in kept[1:])])
        lines += [[more] for more in rest]
    print_table([header[i] for i in kept], lines)


def exit_status(missing: int) -> int:
    """1, with an error, if some requests failed and left trials missing."""
    if missing:
        say(f"error: {missing} requests failed. The same command asks them again.", style="red", stderr=True)
    return 1 if missing else 0


def print_json(payload: Any) -> None:
    """Print one JSON object, with null for an undefined number."""
    print(json.dumps(_defined(payload), indent=2, allow_nan=False))


def percent(share: float | None) -> str:
    return "–" if share is None or math.isnan(share) else f"{100 * share:.1f}"


def percent_range(interval: Sequence[float] | None) -> str:
    return "–" if interval is None else f"{percent(interval[0])} to {percent(interval[1])}"


def points(change: float | None) -> str:
    """A change in a share, in signed percentage points."""
    return "–" if change is None else f"{round(100 * change, 1) + 0.0:+.1f}"


def points_range(interval: Sequence[float] | None) -> str:
    return "–" if interval is None else f"{points(interval[0])} to {points(interval[1])}"


def p_text(p: float | None) -> str:
    return "–" if p is None else "<0.001" if p < 0.001 else f"{p:.3f}"


def kappa_text(kappa: float | None) -> str:
    return "–" if kappa is None else f"{kappa:.3f}"


def kappa_range(interval: Sequence[float] | None) -> str:
    return "–" if interval is None else f"{kappa_text(interval[0])} to {kappa_text(interval[1])}"


def _defined(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _defined(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_defined(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
