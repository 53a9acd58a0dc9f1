"""Progress on standard error: a bar in a terminal, and a line now and then in a log file."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

_SECONDS_BETWEEN_LINES = 30


@contextmanager
def show_progress(total: int, *, enabled: bool) -> Iterator[Callable[[int], None]]:
    """Gives the function to call with the count of each batch of finished trials."""
    console = Console(stderr=True, quiet=not enabled, highlight=False)
    is_live = enabled and (console.is_terminal or console.is_jupyter)
    started = last_line = time.monotonic()
    done = 0
    columns = BarColumn(), TextColumn("{task.description}")
    with Progress(*columns, console=console, transient=True, disable=not is_live, redirect_stdout=False) as bar:
        task = bar.add_task(f"0/{total} trials", total=total)

        def advance(count: int) -> None:
            nonlocal done, last_line
            done += count
            if not done:
                return
            now = time.monotonic()
            rate = done / max(now - started, 1e-6)
            status = f"{done}/{total} trials, {rate:.1f}/s, {timedelta(seconds=round((total - done) / rate))} left"
            bar.update(task, completed=done, description=status)
            if not is_live and now - last_line >= _SECONDS_BETWEEN_LINES:
                last_line = now
                console.print(status)

        yield advance
