"""A clock for work that a device does in the background."""

import time

import torch


def now() -> float:
    """Seconds, read once every device has finished what it was given."""
    if torch.cuda.is_initialized():
        for index in range(torch.cuda.device_count()):
            torch.cuda.synchronize(index)
    elif torch.backends.mps.is_available():
        torch.mps.synchronize()
    return time.perf_counter()
