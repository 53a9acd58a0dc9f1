"""Wall time, CPU time and peak memory of commands on the largest inputs that are allowed, and on some that are not.

Run it from the repository's root: python -m benchmarks.limits [WORD]... [--inputs FOLDER] [--cap GB]
"""

import argparse
import io
import os
import resource
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from vlmbias.cli.output import print_table
from vlmbias.stimuli import known_card

LABELS = known_card("cue-conflict").labels
RESNET, SIGLIP = "--model timm:resnet18.a1_in1k", "--model google/siglip-base-patch16-224"
SMOLVLM = "--model HuggingFaceTB/SmolVLM-256M-Instruct"


def photos(folder):
    """32 JPEGs of 48 megapixels, in four class folders."""
    random = np.random.default_rng(0)
    content = io.BytesIO()
    coarse = Image.fromarray(random.integers(0, 256, (600, 800, 3), dtype=np.uint8))
    coarse.resize((8000, 6000), Image.Resampling.BICUBIC).save(content, "JPEG", quality=85)
    picture = Image.open(content)
    for number in range(32):
        picture.paste(tuple(random.integers(0, 256, 3).tolist()), (0, 0, 4000, 3000 - number))
        (folder / LABELS[number % 4]).mkdir(exist_ok=True)
        picture.save(folder / LABELS[number % 4] / f"{number}.jpg", quality=85)


def manifest(folder):
    """A manifest of 200,000 conflicts, each a JPEG of 224 px with bytes of its own."""
    content = io.BytesIO()
    Image.linear_gradient("L").resize((224, 224)).convert("RGB").save(content, "JPEG")
    rows = ["file,shape,texture"]
    for number in range(200_000):
        name = f"{number // 1000}/{number}.jpg"
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(content.getvalue() + str(number).encode())
        rows.append(f"{name},{LABELS[number % 16]},{LABELS[(number + 1 + number // 16 % 15) % 16]}")
    (folder / "manifest.csv").write_text("\n".join(rows))


def prompts(folder):
    """A prompt of a megabyte, and one at the limit."""
    (folder / "huge.txt").write_text("What is in the image? " * 48_000)
    (folder / "long.txt").write_text(("What is in the image? " * 48_000)[:50_000])


INPUTS = {"photos": photos, "manifest": manifest, "prompts": prompts}
"""Each fills a folder, whose path takes the place of its `{name}` in a command."""

CASES = {
    "photos, ResNet": f"measure {RESNET} --stimuli {{photos}}",
    "photos, SigLIP": f"measure {SIGLIP} --stimuli {{photos}}",
    "one photo, SmolVLM": f"measure {SMOLVLM} --stimuli {{photos}} --readout label --limit 1",
    "photos, perturbed": f"measure {RESNET} --stimuli {{photos}} --perturb noise:0.1,0.2 --perturb low-pass:0.3",
    "photos, perturbed as stored": f"measure {RESNET} --stimuli {{photos}} --perturb noise:0.1 --stored-size",
    "photos, probe": f"probe critical-band {RESNET} --stimuli {{photos}} --limit 8",
    "photos, check": "stimuli check {photos}",
    "photos, show": "stimuli show {photos} --out sheet.png",
    "photos, spectrum": "stimuli spectrum {photos}",
    "photos, make": "stimuli make frequency --from {photos} --out hybrids",
    "manifest, ResNet": f"measure {RESNET} --stimuli {{manifest}} --limit 64",
    "manifest, perturbed": f"measure {RESNET} --stimuli {{manifest}} --limit 64 --perturb noise:0.1",
    "manifest, SmolVLM": f"measure {SMOLVLM} --stimuli {{manifest}} --limit 4",
    "manifest, show": "stimuli show {manifest} --out sheet.png",
    "a million repeats": f"measure {SMOLVLM} --stimuli shapes --readout text --temperature 1 --repeats 1000000",
    "a million candidates": f"steer {SIGLIP} --stimuli shapes --toward shape --budget 1000000",
    "prompt of 1 MB": f"measure {SMOLVLM} --stimuli shapes --prompts {{prompts}}/huge.txt",
    "prompt past the context": f"measure {SMOLVLM} --stimuli shapes --prompts {{prompts}}/long.txt",
}


class Inputs(dict):
    """Makes each input when a command first needs it."""

    def __init__(self, root):
        self.root = root

    def __missing__(self, name):
        folder = self.root / name
        if not folder.is_dir():
            (partial := self.root / f".{name}").mkdir(parents=True, exist_ok=True)
            INPUTS[name](partial)
            partial.rename(folder)
        return shlex.quote(str(folder))


def timed(command, cap):
    """Exit status, wall seconds, CPU seconds, peak gigabytes and the last message, with an empty cache."""
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile("w+") as messages:
        started = time.monotonic()
        process = subprocess.Popen(
            [sys.executable, "-m", "vlmbias", *shlex.split(command)],
            cwd=scratch,
            env=os.environ | {"VLMBIAS_CACHE": str(Path(scratch, "cache"))},
            stdout=subprocess.DEVNULL,
            stderr=messages,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (int(cap * 1e9),) * 2),
        )
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode, wall = os.waitstatus_to_exitcode(status), time.monotonic() - started
        messages.seek(0)
        last = ["", *messages.read().strip().splitlines()][-1] if process.returncode else ""
    return process.returncode, wall, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e6, last


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="run only the cases whose name holds one of these")
    parser.add_argument("--inputs", type=Path, help="a folder that keeps the inputs from one call to the next")
    parser.add_argument("--cap", type=float, default=6, help="gigabytes that a command may allocate")
    options = parser.parse_args()
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        inputs = Inputs((options.inputs or Path(scratch)).resolve())
        for name, command in CASES.items():
            if not options.words or any(word in name for word in options.words):
                status, wall, cpu, peak, last = timed(command.format_map(inputs), options.cap)
                outcome = {0: "ran", 2: "refused"}.get(status, f"FAILED ({status})")
                rows.append([name, outcome, f"{wall:.1f}", f"{cpu:.1f}", f"{peak:.2f}"])
                print(*rows[-1], last[:200], sep=" | ", file=sys.stderr)
    print_table(["case", "outcome", "wall, s", "CPU, s", "peak, GB"], rows)


if __name__ == "__main__":
    main()
