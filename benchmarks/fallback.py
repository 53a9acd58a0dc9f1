"""Noticing that vlmbias has left its fast path, which would make a check empty and a time misleading."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from logging.handlers import BufferingHandler

from benchmarks.checklist import Failed


@contextmanager
def fast_path_only() -> Iterator[None]:
    """Raises Failed at the end if the plain path took over within, or the close check could not be made."""
    logger, heard = logging.getLogger("vlmbias"), BufferingHandler(capacity=10**9)
    level = logger.level
    logger.setLevel(min(logger.getEffectiveLevel(), logging.WARNING))
    logger.addHandler(heard)
    try:
        yield
    finally:
        logger.removeHandler(heard)
        logger.setLevel(level)
    for record in heard.buffer:
        if record.getMessage().startswith(("The fast path is off", "The fast path is only checked roughly")):
            raise Failed(record.getMessage())
