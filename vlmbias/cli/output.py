"""Printing. Results go to standard output and all else to standard error; users' and models' text stays text."""

import json
import math
import re
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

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


def print_json(payload: Any) -> None:
    """Print one JSON object, with null for an undefined number."""
    print(json.dumps(_defined(payload), indent=2, allow_nan=False))


def percent(share: float | None) -> str:
    return "–" if share is None or math.isnan(share) else f"{100 * share:.1f}"


def percent_range(interval: Sequence[float] | None) -> str:
    return "–" if interval is None else f"{percent(interval[0])} to {percent(interval[1])}"


def _defined(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _defined(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_defined(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
