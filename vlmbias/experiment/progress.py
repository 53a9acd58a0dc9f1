"""Progress on standard error: a bar in a terminal, and a line now and then in a log file."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn
from tqdm import tqdm

_SECONDS_BETWEEN_LINES = 30


@contextmanager
def show_progress(total: int, *, enabled: bool, unit: str = "trials") -> Iterator[Callable[[int], None]]:
    """Gives the function to call with the count of each batch that is finished."""
    console = Console(stderr=True, quiet=not enabled, highlight=False)
    is_live = enabled and (console.is_terminal or console.is_jupyter)
    last_line, form = time.monotonic(), "{n}/{total} " + unit + ", {rate_noinv_fmt}, {remaining} left"
    # Rich draws the bar, since it prints notices above it. tqdm words the rate and the time left.
    columns = BarColumn(), TextColumn("{task.description}")
    with Progress(*columns, console=console, transient=True, disable=not is_live, redirect_stdout=False) as bar:
        bar.add_task(f"0/{total} {unit}", total=total)
        [task] = bar.tasks

        def advance(count: int) -> None:
            nonlocal last_line
            status = tqdm.format_meter(task.completed + count, total, task.elapsed, unit="", bar_format=form)
            bar.update(task.id, advance=count, description=status)
            if not is_live and time.monotonic() - last_line >= _SECONDS_BETWEEN_LINES:
                last_line = time.monotonic()
                console.print(status)

        yield advance
