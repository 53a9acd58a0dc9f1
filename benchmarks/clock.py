"""A clock for work that a device does in the background."""

import statistics
import time
from collections.abc import Callable

import torch


def now() -> float:
    """Seconds, read once every device has finished what it was given."""
    if torch.cuda.is_initialized():
        for index in range(torch.cuda.device_count()):
            torch.cuda.synchronize(index)
    elif torch.backends.mps.is_available():
        torch.mps.synchronize()
    return time.perf_counter()


class Stopwatch:
    """It starts when it is made. `probe` gives the machine's speed, and its own time is not counted."""

    def __init__(self, probe: Callable[[], float] | None = None) -> None:
        self._probe, self._speeds = probe, list[float]()
        self._started = now()

    @property
    def seconds(self) -> float:
        return now() - self._started

    @property
    def machine_speed(self) -> float | None:
        return statistics.mean(self._speeds) if self._speeds else None

    def probe(self) -> None:
        if self._probe:
            stopped = now()
            self._speeds.append(self._probe())
            self._started += now() - stopped
