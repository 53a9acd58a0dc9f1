"""The command line in a process of its own, for tests that stop it."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]


def start(*arguments, **variables):
    return subprocess.Popen(
        [sys.executable, "-m", "vlmbias", *map(str, arguments)],
        env=os.environ | {"PYTHONPATH": str(ROOT)} | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        # A shell starts background jobs with Ctrl-C ignored, and their children inherit that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def parts(folder):
    return sorted((folder / "trials").glob("*.parquet"))


def wait_for_parts(process, folder, count):
    while len(parts(folder)) < count:
        assert process.poll() is None, process.communicate()
        time.sleep(0.005)
