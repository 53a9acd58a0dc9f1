"""One model's part of a study. It has a process to itself, which frees its memory and contains its crashes."""

import itertools
import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import Literal

from pydantic import BaseModel, Field

from vlmbias.analysis import Result
from vlmbias.errors import InputError, VlmbiasError
from vlmbias.experiment import Condition, Experiment
from vlmbias.experiment.experiment import as_begun, default_folder
from vlmbias.files import write_whole
from vlmbias.observers.opening import open_observer
from vlmbias.observers.protocols import Observer
from vlmbias.options import ModelOptions, ReadoutOptions, split_options
from vlmbias.readouts import READOUTS, choose_readout
from vlmbias.runs.folder import RunFolder
from vlmbias.stimuli import Perturbation, StimulusSet, load_stimuli, parse_perturbations
from vlmbias.study.counting import Count, stand_in
from vlmbias.study.design import Entry

Mode = Literal["run", "count", "prefetch"]
Loader = Callable[[str, tuple[str, ...] | None], StimulusSet]

_FAILURES = (VlmbiasError, OSError)


class Order(BaseModel):
    entry: Entry
    out: Path
    mode: Mode
    parent: int = Field(default_factory=os.getpid)
    """The study's process."""


class Outcome(BaseModel):
    """What became of one model."""

    name: str
    trials: int = 0
    """All that the study asks of it."""
    pending: int = 0
    """Those of them that its folders still lack."""
    results: list[Result] = []
    skipped: list[str] = []
    """Readouts, prompts and options of the study that don't apply to it."""
    errors: list[str] = []


class Progress(Outcome):
    ids: dict[str, list[str]] = Field(default={}, repr=False)
    """The stimuli behind the results of each folder, which may hold others from an earlier `limit` or `seed`."""

    def skip(self, notes: Sequence[str]) -> None:
        self.skipped = list(dict.fromkeys([*self.skipped, *notes]))


@dataclass(frozen=True)
class _Set:
    spec: str
    stimuli: StimulusSet
    folder: RunFolder
    begun_with: ModelOptions | None


def carry_out(order: Order, progress: Progress, load: Loader = load_stimuli) -> Iterator[None]:
    """Yields after each step, so that a crash takes no earlier result with it."""
    entry = order.entry
    sets = _sets(order, progress, load)
    yield
    # A new folder follows the others, but jobs on different machines may have begun theirs with different dtypes.
    usual = next((each.begun_with for each in sets if each.begun_with), split_options(entry.options)[0])
    used: set[str] = set()
    for options, group in itertools.groupby(sets, lambda each: each.begun_with or usual):
        with ExitStack() as opened:
            model = None
            for each in group:
                observer: Observer | None = None
                if order.mode == "count":
                    observer = stand_in(entry.model, options, each.folder, each.stimuli)
                if observer is None:
                    observer = model = model or opened.enter_context(closing(open_observer(entry.model, options)))
                for readout in _serve(order, observer, each, progress):
                    used.add(readout)
                    yield
    if used:
        progress.skip(_unused_keys(entry, used))


def _serve(order: Order, observer: Observer, shown: _Set, progress: Progress) -> Iterator[str]:
    """Yields the name of each readout once it is done, or has failed."""
    for readout in _readouts(order.entry, observer, shown.stimuli, progress):
        try:
            _step(_experiment(order, observer, shown, readout), order, progress)
        except _FAILURES as error:
            progress.errors.append(f"{shown.stimuli.name}, {readout}: {error}")
        yield readout


def _sets(order: Order, progress: Progress, load: Loader) -> list[_Set]:
    entry, sets = order.entry, dict[Path, _Set]()
    for spec in entry.stimuli:
        try:
            stimuli = load(spec, tuple(entry.cues) if entry.cues else None)
            folder = RunFolder(order.out / entry.name / default_folder(entry.model, stimuli.name).name)
            if twin := sets.get(folder.path):
                raise InputError(f"{spec} has the same name as {twin.spec}. Rename one, or name it in a card.")
            begun_with = as_begun(folder, entry.model, split_options(entry.options)[0]) if folder.exists else None
            sets[folder.path] = _Set(spec, stimuli, folder, begun_with)
        except _FAILURES as error:
            progress.errors.append(str(error))
    return list(sets.values())


def _readouts(entry: Entry, observer: Observer, stimuli: StimulusSet, progress: Progress) -> list[str]:
    """The listed readouts that the model can serve. If there is none, as for a CLIP among VLMs, its own default."""
    served = [name for name in entry.readouts if READOUTS[name].needs in observer.abilities]
    progress.skip([name for name in entry.readouts if name not in served])
    return served or [choose_readout(None, observer, stimuli, ReadoutOptions()).name]


def _experiment(order: Order, observer: Observer, shown: _Set, readout: str) -> Experiment:
    entry, keys = order.entry, ("batch_size", "assume_unchanged", *READOUTS[readout].takes)
    taken = {key: value for key, value in entry.options.items() if key in keys}
    # A real run is given the set's name or path, which its folder records.
    kind, stimuli = (Count, shown.stimuli) if order.mode == "count" else (Experiment, shown.spec)
    return kind(observer, stimuli, readout=readout, cues=entry.cues, out=shown.folder.path, seed=entry.seed, **taken)


def _unused_keys(entry: Entry, readouts: set[str]) -> list[str]:
    """What the file asks for and none of these readouts does."""
    taken = {key for name in readouts for key in READOUTS[name].takes}
    unused = {key: key in vars(ReadoutOptions()) and key not in taken for key in entry.options}
    unused["orders"] = (entry.orders or 1) > 1 and not any(READOUTS[name].lists_options for name in readouts)
    unused["repeats"] = entry.repeats > 1 and not ("temperature" in taken and entry.options.get("temperature"))
    return [key for key, is_unused in unused.items() if is_unused]


def _step(experiment: Experiment, order: Order, progress: Progress) -> None:
    entry, readout = order.entry, experiment.readout
    listed = experiment.prompts(entry.prompt, entry.prompts)
    prompts = [prompt for prompt in listed if readout.name in prompt.wordings]
    progress.skip([f"{prompt.name} under {readout.name}" for prompt in listed if prompt not in prompts])
    if not prompts:
        raise InputError(f"No prompt of the study has a wording for {readout.name}. Add neutral.")
    orders, repeats = entry.orders if readout.lists_options else 1, entry.repeats if readout.samples else 1
    perturbations: Sequence[Perturbation | None] = parse_perturbations(entry.perturb) or [None]
    conditions = [
        Condition(prompt, each, orders, repeats, entry.stored_size) for prompt in prompts for each in perturbations
    ]
    stimuli = experiment.stimuli.sample(entry.limit, entry.seed)
    pending = experiment.pending(conditions, stimuli)
    progress.trials += len(conditions) * (orders or 1) * repeats * len(stimuli)
    try:
        if order.mode == "prefetch":
            experiment.observer.fetch()
            readout.load()
        elif order.mode == "run":
            from vlmbias.scoring import Results  # a dry run does without it

            results = Results.of(experiment.run(conditions, stimuli))
            progress.results += results
            progress.ids[results[0].source] = [stimulus.id for stimulus in stimuli]
            if missing := sum(block.missing for block in results.blocks):
                raise VlmbiasError(f"{missing} requests failed. The same command asks them again.")
    finally:
        progress.pending += pending - experiment.computed


def count(order: Order, load: Loader) -> Progress:
    """A dry run of one model, in this process."""
    progress = Progress(name=order.entry.name)
    try:
        list(carry_out(order, progress, load))
    except _FAILURES as error:
        progress.errors.append(str(error))
    return progress


def _stop(number: int, frame: FrameType | None) -> None:
    # A scheduler signals every process of a job, and the study then passes its own signal on.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    raise KeyboardInterrupt


def _stop_with(parent: int) -> None:
    """A study that is killed outright cannot stop its model, which would go on holding a GPU."""
    while os.getppid() == parent:
        time.sleep(0.2)
    os.kill(os.getpid(), signal.SIGTERM)


def main() -> None:
    order_file, progress_file = map(Path, sys.argv[1:])
    logging.basicConfig(format="%(message)s")
    logging.getLogger("vlmbias").setLevel(logging.INFO)
    order = Order.model_validate_json(order_file.read_bytes())
    progress = Progress(name=order.entry.name)
    try:
        signal.signal(signal.SIGTERM, _stop)
        if os.name == "posix":  # on Windows, a virtual environment's launcher stands between the two
            threading.Thread(target=_stop_with, args=(order.parent,), daemon=True).start()
        for _ in carry_out(order, progress):
            write_whole(progress_file, progress.model_dump_json(), durable=False)
    except _FAILURES as error:
        progress.errors.append(str(error))
    except KeyboardInterrupt:
        sys.exit(143)
    write_whole(progress_file, progress.model_dump_json(), durable=False)
