"""The Ray actor that holds one copy of the model. It imports little, so that it can set the threads before torch."""

import contextlib
import logging
import logging.handlers
import os
import pickle
import queue
import sys
from typing import Any


class Worker:
    def __init__(self, folder: str, module_paths: list[str], threads: int) -> None:
        # A relative model folder, or the module of a user's observer, must be found as the driver finds it.
        with contextlib.suppress(OSError):
            os.chdir(folder)
        sys.path.extend(path for path in module_paths if path not in sys.path)
        for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
            os.environ[name] = str(threads)
        # On a CPU, each vLLM engine would pin itself to all the cores.
        os.environ.setdefault("VLLM_CPU_OMP_THREADS_BIND", "nobind")
        self.observer: Any = None
        self._notices: queue.SimpleQueue[logging.LogRecord] = queue.SimpleQueue()
        logger = logging.getLogger("vlmbias")
        logger.setLevel(logging.INFO)
        logger.addHandler(logging.handlers.QueueHandler(self._notices))

    def open(self, pickled: bytes) -> tuple[Any, list[tuple[int, str]]]:
        """Load the model. The result is its record."""
        from vlmbias.observers.opening import open_observer

        self.observer = open_observer(*pickle.loads(pickled))
        self.observer.load()
        return self.call("record")

    def call(self, name: str, *arguments: Any) -> tuple[Any, list[tuple[int, str]]]:
        """A method's result or an attribute's value, and what was logged meanwhile."""
        found = getattr(self.observer, name)
        result = found(*arguments) if callable(found) else found
        records = [self._notices.get() for _ in range(self._notices.qsize())]
        return result, [(record.levelno, record.getMessage()) for record in records]
