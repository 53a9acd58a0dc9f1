"""Check vlmbias on a GPU and time it there, offline and with random weights. It stops within 10 minutes.

    python -m benchmarks.gpu_check --json figures.json
    python -m benchmarks.gpu_check --tiny                # each kind of check, on a CPU
    python -m benchmarks.gpu_check --tiny --only '*'     # and for every family

It builds a small model of each family and one of LLaVA 1.5 7B's size, for which it needs 40 GB of GPU memory and 25 GB
in the temporary folder. The exit status is 1 if a check failed, or none passed. A check that could not run is listed as
such. A missed aim for speed is said, and is no failure.

On an offline machine with torch, torchvision, transformers, accelerate, pandas, pyarrow, SciPy, Pillow, OpenCV and
sentencepiece, vlmbias need not be installed. Fetch the rest, 51 MiB of wheels, on any machine:

    python -m pip download --no-deps --only-binary=:all: --python-version 3.12 -d .whl \\
        --platform manylinux_2_24_x86_64 --platform manylinux2014_x86_64 \\
        bitsandbytes==0.51.0 pydantic==2.14.4 pydantic-core==2.50.5 annotated-types typing-inspection \\
        typing-extensions platformdirs tomli-w num2words cachetools charset-normalizer

Then copy the repository with that folder, and run this from its root:

    python -m pip install --no-index --no-deps --target /tmp/site .whl/*.whl
    PYTHONPATH=/tmp/site python -m benchmarks.gpu_check --json figures.json
"""

import os
import sys
from pathlib import Path
from types import ModuleType

if __name__ == "__main__":
    _ROOT = Path(__file__).resolve().parents[1]
    sys.path[0] = str(_ROOT)
    # The folder has no __init__.py, so any installed package of the same name would win over it.
    sys.modules.setdefault("tests", ModuleType("tests")).__path__ = [str(_ROOT / "tests")]
    os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1", "TRANSFORMERS_VERBOSITY": "error"}

import argparse
import gc
import math
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property, partial
from typing import Any
from unittest import mock

import numpy as np
import psutil
import torch
import transformers

from benchmarks import device_checks as checks
from benchmarks import random_llava
from benchmarks.checklist import CannotRun, Checklist
from benchmarks.flops import matrix_peak
from benchmarks.timing import Bench, Timing, Work, figures, print_figures
from tests import tiny_models
from vlmbias.errors import first_line
from vlmbias.observers.opening import open_observer
from vlmbias.options import ModelOptions
from vlmbias.stimuli import StimulusSet

AIMS = {1: 3, 16: 15}
"""For so many prompts, how many times as fast as the plain loop vlmbias should be."""


@dataclass(frozen=True)
class Plan:
    device: torch.device
    size: random_llava.Size
    dtype: str
    images: dict[int, int]
    """How many are timed, by the number of prompts."""
    loop_trials: int
    batch: int
    """For the batched loop, and for the batch that runs out of memory."""
    largest_product: int
    patience: float
    """A factor on every limit of time."""
    patterns: tuple[str, ...] = ("*",)
    """For the names of the checks that run by default."""


_QUICK = ("large/*", "llava/*", "qwen3-vl/*")
FULL = Plan(torch.device("cuda", 0), random_llava.SEVEN_B, "float16", {1: 768, 16: 192, 64: 96}, 128, 32, 8192, 1)
TINY = Plan(torch.device("cpu"), random_llava.TINY, "float32", {1: 10, 16: 2, 64: 2}, 2, 8, 512, math.inf, _QUICK)
SECONDS = 560  # a step that is under way on the GPU, and removing the files, need the rest of the 10 minutes


class Materials:
    """The models and stimuli, in a folder. A small model is built when a check first needs it."""

    def __init__(self, plan: Plan, folder: Path) -> None:
        self.plan, self.folder = plan, folder
        self._small: dict[str, Path] = {}
        self._large: Path | None = None
        self._shown = 0

    def small(self, family: str) -> Path:
        if family not in self._small:
            self._small[family] = tiny_models.build(family, self.folder / family)
        return self._small[family]

    @property
    def large(self) -> Path:
        if self._large is None:
            raise CannotRun("the large model was not built")
        return self._large

    def build_large(self) -> str:
        """It is saved, so that it is loaded by name and has the disk cache, as a user's model does."""
        folder = self.folder / "large"
        for part in random_llava.build(self.plan.size, self.plan.device):
            part.save_pretrained(folder)
        open_observer(str(folder), ModelOptions()).close()  # hashes the files, once
        self._large = folder
        size = sum(file.stat().st_size for file in folder.iterdir())
        return f"{size / 1e9:.2f} GB, and {len(self.stimuli.stimuli):,} stimuli"

    @cached_property
    def stimuli(self) -> StimulusSet:
        count = sum(self.plan.images.values()) + self.plan.images[1]
        return random_llava.write_stimuli(self.folder / "stimuli", count)

    def unseen(self, count: int) -> Sequence[Any]:
        """Stimuli whose features are not cached."""
        self._shown += count
        return self.stimuli.stimuli[self._shown - count : self._shown]


class Timings:
    """The large model's speed. Each method is a check, since a time counts only if the answers are right."""

    def __init__(self, materials: Materials, kept: dict[str, Any]) -> None:
        self.materials, self.plan, self.kept = materials, materials.plan, kept
        self._one_prompt: Timing | None = None

    @cached_property
    def _bench(self) -> Bench:
        return Bench(str(self.materials.large), self.materials.stimuli, self.plan.device, self.plan.dtype)

    @cached_property
    def _peak(self) -> float:
        rate, product = matrix_peak(self.plan.device, getattr(torch, self.plan.dtype), self.plan.largest_product)
        print(f"Matrix peak in {self.plan.dtype}: {rate / 1e9:,.0f} GFLOP/s ({product})")
        return self.kept.setdefault("matrix_peak", rate)

    def against_loops(self, count: int) -> str:
        peak, work = self._peak, self._work(count)
        ours = self._vlmbias(work)
        plain, batched = self._bench.loops(work, self.plan.loop_trials, self.plan.batch)
        finding = self._require_same(ours, plain)
        rows = self.kept.setdefault("timings", {})[work.name] = [
            figures(t, plain, peak) for t in (plain, batched, ours)
        ]
        print_figures(work.name, rows)
        if count == 1:
            self._one_prompt = ours
        if count in AIMS:
            ratio, aim = rows[-1]["ratio"], AIMS[count]
            self.kept.setdefault("aims", {})[work.name] = {"aim": aim, "ratio": ratio, "met": ratio >= aim}
        return finding

    def compiled(self) -> str:
        """An experiment, so a compiler that gives up is no failure of vlmbias's."""
        if self.plan.device.type != "cuda":
            raise CannotRun("it is tried on a GPU only")
        if self._one_prompt is None:
            raise CannotRun("it needs the timing of 1 prompt")
        work = replace(self._work(1), name="compiled")
        try:
            with torch._dynamo.config.patch(recompile_limit=32, fail_on_recompile_limit_hit=True):
                ours = self._vlmbias(work, _compile_decoder)
        except Exception as error:
            raise CannotRun(first_line(error)) from error
        self._require_same(ours, self._bench.loops(work, trials=4, batch_size=4)[0])
        before = self._one_prompt
        if ours.steady_seconds is None or before.steady_seconds is None:
            raise CannotRun("there was only one batch")
        gain, delay = before.steady_seconds / ours.steady_seconds, ours.trials * (ours.seconds - ours.steady_seconds)
        self.kept["compiled"] = {"steady_gain": gain, "seconds_to_start": delay, "seconds_per_trial": ours.seconds}
        return f"{gain:.2f}x as fast in the steady state, which takes {delay:.0f} s to reach"

    def _require_same(self, ours: Timing, plain: Timing) -> str:
        found, expected = (np.array([timing.answers[key] for key in plain.answers]) for timing in (ours, plain))
        return checks.require_same(found, expected, self.plan.dtype)

    def _work(self, count: int) -> Work:
        return Work(_prompts_name(count), self.materials.unseen(self.plan.images[count]), random_llava.prompts(count))

    def _vlmbias(self, work: Work, prepare: Any = None) -> Timing:
        device = "auto" if self.plan.device.type == "cuda" else "cpu"
        return self._bench.vlmbias(work, self.materials.folder / "runs" / work.name, prepare, device=device)


def _compile_decoder(model: Any) -> None:
    """Each layer's MLP and norms. Attention indexes the cache by its layer, so it would compile once for each."""
    for layer in model.get_decoder().layers:
        for module in (layer.mlp, layer.input_layernorm, layer.post_attention_layernorm):
            module.forward = torch.compile(module.forward, dynamic=True)


def _prompts_name(count: int) -> str:
    return f"{count} prompt{'s' * (count > 1)}"


def all_checks(materials: Materials, timings: Timings) -> Iterator[tuple[str, float, Callable[[], str]]]:
    """Each with its name and its limit in seconds. What is most worth having comes first, in case time runs out."""
    plan = materials.plan

    def small(check: Callable[..., str], family: str, dtype: str) -> Callable[[], str]:
        return lambda: check(materials.small(family), plan.device, dtype)

    def large(check: Callable[..., str], dtype: str) -> Callable[[], str]:
        return lambda: check(materials.large, plan.device, dtype)

    def out_of_memory(*model: Any) -> str:
        stimuli = replace(materials.stimuli, stimuli=materials.stimuli.stimuli[: plan.batch])
        return checks.out_of_memory(*model, stimuli, random_llava.prompts(2))

    yield f"large/fast/{plan.dtype}", 60, large(checks.fast_against_plain, plan.dtype)
    for count in plan.images:
        yield f"large/timing/{count}", 90, partial(timings.against_loops, count)
    yield "large/out-of-memory", 45, large(out_of_memory, plan.dtype)
    for family in tiny_models.FAMILIES:
        for dtype in ("float32", "bfloat16"):
            yield f"{family}/fast/{dtype}", 20, small(checks.fast_against_plain, family, dtype)
    yield "large/4bit", 50, large(checks.four_bit, plan.dtype)
    for dtype in ("bfloat16", "float32"):
        if dtype != plan.dtype:
            yield f"large/fast/{dtype}", 50, large(checks.fast_against_plain, dtype)
    yield "large/spread", 50, large(checks.spread, plan.dtype)
    yield "llava/reset", 15, small(checks.reset, "llava", "bfloat16")
    yield "llava/offloaded", 15, small(checks.offloaded, "llava", "float32")
    for family in tiny_models.FAMILIES:
        yield f"{family}/4bit", 10, small(checks.four_bit, family, "float32")
    yield "large/compiled", 120, timings.compiled


def run_checks(checklist: Checklist, materials: Materials, patterns: Sequence[str]) -> None:
    every = list(all_checks(materials, Timings(materials, checklist.figures)))
    chosen = [check for check in every if any(fnmatchcase(check[0], pattern) for pattern in patterns)]
    if len(chosen) < len(every):
        print(f"Only {len(chosen)} of the {len(every)} checks are chosen: {' '.join(patterns)}")
    if any(name.startswith("large/") for name, *_ in chosen):
        chosen.insert(0, ("large/build", 150, materials.build_large))
    # Garbage is collected before each model loads, and would mostly be sought among the libraries' own objects.
    gc.freeze()
    try:
        for name, seconds, check in chosen:
            checklist.run(name, seconds * materials.plan.patience, check)
    finally:
        gc.unfreeze()


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tiny", action="store_true", help="on the CPU, with a tiny model in place of the large one")
    parser.add_argument("--json", type=Path, metavar="FILE", help="keep the figures, written after each check")
    parser.add_argument("--only", nargs="+", metavar="PATTERN", help="checks by name, as in '*/4bit'")
    arguments = parser.parse_args(argv)
    if not (arguments.tiny or torch.cuda.is_available()):
        parser.error("there is no CUDA device. --tiny runs on a CPU")
    if arguments.json and not arguments.json.parent.is_dir():
        parser.error(f"there is no folder {arguments.json.parent}")
    plan = TINY if arguments.tiny else FULL

    importing = time.time() - psutil.Process().create_time()
    checklist = Checklist(SECONDS * plan.patience - importing, arguments.json)
    machine = checklist.figures["machine"] = {
        "device": "cpu" if arguments.tiny else f"{torch.cuda.device_count()} x {torch.cuda.get_device_name()}",
        "torch": torch.__version__,
        "transformers": transformers.__version__,
        "large model": f"{'tiny' if arguments.tiny else '7B'}, {plan.dtype}",
    }
    print("; ".join(f"{name}: {value}" for name, value in machine.items()), flush=True)
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, VLMBIAS_CACHE=f"{folder}/cache"):
        run_checks(checklist, Materials(plan, Path(folder)), arguments.only or plan.patterns)

    # Again, so that the end of the output is enough.
    for name, rows in checklist.figures.get("timings", {}).items():
        print_figures(name, rows)
    for count, aim in AIMS.items():
        found = checklist.figures.get("aims", {}).get(_prompts_name(count))
        verdict = f"{'met' if found['met'] else 'missed'}, with {found['ratio']:.2f}x" if found else "not measured"
        print(f"The aim of {aim}x the plain loop on {_prompts_name(count)}: {verdict}")
    if arguments.tiny:
        print("These times are a tiny model's on a CPU, and say nothing of a GPU.")
    return checklist.finish()


if __name__ == "__main__":
    sys.exit(main())
