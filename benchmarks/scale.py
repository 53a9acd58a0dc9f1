"""Peak memory and time of `vlmbias measure` as a set grows tenfold, with a tiny random LLaVA.

Run it from the repository's root: python -m benchmarks.scale
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.tiny_models import build, picture
from vlmbias.cli.output import print_table
from vlmbias.stimuli import known_card

COUNTS = (16, 1280, 12800)  # the first shows the cost of starting


def write_set(folder, count):
    labels = known_card("cue-conflict").labels
    folder.mkdir()
    for i in range(count):
        first, second = labels[i % len(labels)], labels[(i + 1 + i // len(labels) % 15) % len(labels)]
        picture(i, (224, 224)).save(folder / f"{first}{i // 128}-{second}{i % 128}.jpg")
    return folder


def timed(*arguments, cache):
    """Wall seconds, CPU seconds and peak megabytes of one command."""
    started = time.perf_counter()
    command = [sys.executable, "-m", "vlmbias", *map(str, arguments)]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, env=os.environ | {"VLMBIAS_CACHE": str(cache)})
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command} failed")
    megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return time.perf_counter() - started, usage.ru_utime + usage.ru_stime, megabytes


def main():
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        model = build("llava", scratch / "model")
        rows = []
        for count in COUNTS:
            stimuli = write_set(scratch / f"set-{count}", count)
            arguments = "measure", "--model", model, "--stimuli", stimuli, "--out", scratch / f"run-{count}"
            figures = timed(*arguments, "--dtype", "float32", cache=scratch / f"cache-{count}")
            rows.append((count, *(f"{figure:.0f}" for figure in figures)))
    print_table(("stimuli", "seconds", "CPU seconds", "peak MB"), rows)


if __name__ == "__main__":
    main()
