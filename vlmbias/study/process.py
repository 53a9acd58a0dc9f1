"""A process for each model of a study, which frees its memory and contains its crashes."""

import contextlib
import logging
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from types import FrameType

from vlmbias.storage.files import write_whole
from vlmbias.study.progress import Order, Progress
from vlmbias.study.worker import carry_out

_SECONDS_TO_STOP = 20
_STANDARD_ERROR = 2
# A terminal's Ctrl-C reaches the model's process too, perhaps amid its imports. Only the study may stop it.
_PROGRAM = "import signal as s; s.signal(s.SIGINT, s.SIG_IGN); from vlmbias.study.process import main; main()"


def in_own_process(order: Order, folder: Path) -> Progress:
    """Carry out the order in a new process, whose working folder is `folder`."""
    with tempfile.TemporaryDirectory() as scratch:
        order_file, progress_file = Path(scratch, "order.json"), Path(scratch, "progress.json")
        order_file.write_text(order.model_dump_json(), encoding="utf-8")
        progress_file.write_text(Progress(name=order.entry.name).model_dump_json(), encoding="utf-8")
        # -P keeps the study's folder off the import path, where a user's file could shadow a library.
        command = [sys.executable, "-P", "-c", _PROGRAM, str(os.getpid()), str(order_file), str(progress_file)]
        process = subprocess.Popen(command, cwd=folder, stdout=_STANDARD_ERROR)
        try:
            status = process.wait()
        except KeyboardInterrupt:
            process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_SECONDS_TO_STOP)
            raise
        finally:
            process.kill()
            process.wait()
        progress = Progress.model_validate_json(progress_file.read_bytes())
    if status:
        progress.errors.append(f"Its process {_ending(status)}. Its finished trials are saved.")
    return progress


def _ending(status: int) -> str:
    if status > 0:
        return f"ended with status {status}"
    if status == -signal.SIGKILL:
        return "was killed, as happens when memory runs out"
    return f"ended on a signal ({signal.strsignal(-status)})"


def main() -> None:
    """What the model's process runs."""
    parent, order_file, progress_file = sys.argv[1:]
    logging.basicConfig(format="%(message)s")
    logging.getLogger("vlmbias").setLevel(logging.INFO)
    order = Order.model_validate_json(Path(order_file).read_bytes())
    try:
        signal.signal(signal.SIGTERM, _stop)
        if os.name == "posix":  # on Windows, a virtual environment's launcher stands between the two
            threading.Thread(target=_stop_with, args=(int(parent),), daemon=True).start()
        carry_out(order, save=lambda so_far: write_whole(Path(progress_file), so_far.model_dump_json(), durable=False))
    except KeyboardInterrupt:
        sys.exit(143)


def _stop(number: int, frame: FrameType | None) -> None:
    # A scheduler signals every process of a job, and the study then passes its own signal on.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    raise KeyboardInterrupt


def _stop_with(parent: int) -> None:
    """A study that is killed outright cannot stop its model, which would go on holding a GPU."""
    while os.getppid() == parent:
        time.sleep(0.2)
    os.kill(os.getpid(), signal.SIGTERM)
