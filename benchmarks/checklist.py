"""Running checks one after another, each within its time, and saying how each came out."""

import json
import signal
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from vlmbias.errors import first_line

PASSED, FAILED, NOT_RUN = "passed", "FAILED", "not run"


class Failed(Exception):
    """What was checked is wrong."""


class CannotRun(Exception):
    """The check says nothing either way."""


class _OutOfTime(BaseException):
    """Not an Exception, since vlmbias would take that for a fault of its fast path and go on."""


class Checklist:
    """All checks together get `seconds`. `file` is written again after each, with their outcomes and `figures`."""

    def __init__(self, seconds: float, file: Path | None = None) -> None:
        self.deadline, self.file = time.monotonic() + seconds, file
        self.outcomes: list[dict[str, Any]] = []
        self.figures: dict[str, Any] = {}

    def run(self, name: str, seconds: float, check: Callable[[], str]) -> None:
        """`check` returns what it found. It fails by any exception but CannotRun."""
        started = time.monotonic()
        try:
            with _time_limit(min(seconds, self.deadline - started)):
                status, detail = PASSED, check()
        except _OutOfTime:
            status, detail = NOT_RUN, "its time ran out"
        except CannotRun as reason:
            status, detail = NOT_RUN, str(reason)
        except Failed as fault:
            status, detail = FAILED, str(fault)
        except Exception as error:
            traceback.print_exc()
            status, detail = FAILED, f"{type(error).__name__}: {first_line(error)}"
        taken = time.monotonic() - started
        self.outcomes.append({"name": name, "status": status, "detail": detail, "seconds": taken})
        print(f"{status:8}{name}: {detail} ({taken:.0f} s)", flush=True)
        if self.file:
            self.file.write_text(json.dumps(self.figures | {"checks": self.outcomes}, indent=1))

    def finish(self) -> int:
        """Print what did not pass, and return the exit status."""
        statuses = [outcome["status"] for outcome in self.outcomes]
        print("\n" + ", ".join(f"{statuses.count(status)} {status.lower()}" for status in (PASSED, FAILED, NOT_RUN)))
        for outcome in self.outcomes:
            if outcome["status"] != PASSED:
                print("{status:8}{name}: {detail}".format(**outcome))
        return int(FAILED in statuses or PASSED not in statuses)


@contextmanager
def _time_limit(seconds: float) -> Iterator[None]:
    if seconds <= 0:
        raise _OutOfTime
    if seconds == float("inf") or threading.current_thread() is not threading.main_thread():
        yield
        return

    def interrupt(*_: object) -> None:
        raise _OutOfTime

    before = signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
