"""One model's part of a study. It has a process to itself, which frees its memory and contains its crashes."""

import logging
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from vlmbias.analysis import Result
from vlmbias.errors import InputError, VlmbiasError
from vlmbias.experiment import Condition, Experiment
from vlmbias.experiment.experiment import as_begun, default_folder
from vlmbias.files import write_whole
from vlmbias.observers.opening import open_observer
from vlmbias.observers.protocols import Observer
from vlmbias.options import ReadoutOptions, split_options
from vlmbias.readouts import READOUTS, choose_readout
from vlmbias.runs.folder import RunFolder
from vlmbias.scoring import Results
from vlmbias.stimuli import Perturbation, StimulusSet, load_stimuli, parse_perturbations
from vlmbias.study.design import Entry

Mode = Literal["run", "count", "prefetch"]


class Order(BaseModel):
    entry: Entry
    out: Path
    mode: Mode


class Outcome(BaseModel):
    """What became of one model."""

    name: str
    trials: int = 0
    """All that the study asks of it."""
    pending: int = 0
    """Those of them that its folders still lack."""
    results: list[Result] = []
    skipped: list[str] = []
    """Combinations that the model or the readout cannot serve."""
    errors: list[str] = []


def carry_out(order: Order) -> Iterator[Outcome]:
    """Gives the outcome so far after each step, so that a crash takes no earlier result with it."""
    entry, outcome = order.entry, Outcome(name=order.entry.name)
    sets: dict[Path, tuple[str, StimulusSet]] = {}
    for spec in entry.stimuli:
        try:
            stimuli = load_stimuli(spec, entry.cues)
            folder = order.out / entry.name / default_folder(entry.model, stimuli.name).name
            if sets.setdefault(folder, (spec, stimuli))[0] != spec:
                raise InputError(f"{spec} has the same name as {sets[folder][0]}. Rename one, or name it in a card.")
        except VlmbiasError as error:
            outcome.errors.append(str(error))
    yield outcome
    if not sets:
        return
    model_options, readout_options = split_options(entry.options)
    begun = next((RunFolder(folder) for folder in sets if RunFolder(folder).exists), None)
    model_options = as_begun(begun, entry.model, model_options) if begun else model_options
    with closing(open_observer(entry.model, model_options)) as observer:
        for folder, (spec, stimuli) in sets.items():
            for readout in _readouts(entry, observer, stimuli, outcome):
                options = {name: getattr(readout_options, name) for name in READOUTS[readout].takes}
                try:
                    experiment = Experiment(
                        observer,
                        spec,
                        readout=readout,
                        cues=entry.cues,
                        out=folder,
                        seed=entry.seed,
                        batch_size=model_options.batch_size,
                        **options,
                    )
                    _step(experiment, order, outcome)
                except VlmbiasError as error:
                    outcome.errors.append(f"{stimuli.name}, {readout}: {error}")
                yield outcome


def _readouts(entry: Entry, observer: Observer, stimuli: StimulusSet, outcome: Outcome) -> list[str]:
    """The listed readouts that the model can serve. If there is none, as for a CLIP among VLMs, its own default."""
    served = [name for name in entry.readouts if READOUTS[name].needs in observer.abilities]
    outcome.skipped += [name for name in entry.readouts if name not in (*served, *outcome.skipped)]
    return served or [choose_readout(None, observer, stimuli, ReadoutOptions()).name]


def _step(experiment: Experiment, order: Order, outcome: Outcome) -> None:
    entry, readout = order.entry, experiment.readout
    listed = experiment.prompts(entry.prompt, entry.prompts)
    prompts = [prompt for prompt in listed if readout.name in prompt.wordings]
    notes = [f"{prompt.name} under {readout.name}" for prompt in listed if prompt not in prompts]
    outcome.skipped += [note for note in notes if note not in outcome.skipped]
    if not prompts:
        raise InputError(f"No prompt of the study has a wording for {readout.name}. Add neutral.")
    orders, repeats = entry.orders if readout.lists_options else 1, entry.repeats if readout.samples else 1
    perturbations: Sequence[Perturbation | None] = parse_perturbations(entry.perturb) or [None]
    conditions = [Condition(prompt, each, orders, repeats) for prompt in prompts for each in perturbations]
    stimuli = experiment.stimuli.sample(entry.limit, entry.seed)
    pending = experiment.pending(conditions, stimuli)
    outcome.trials += len(conditions) * orders * repeats * len(stimuli)
    try:
        if order.mode == "prefetch":
            experiment.observer.fetch()
            readout.load()
        elif order.mode == "run":
            results = Results.of(experiment.run(conditions, stimuli))
            outcome.results += results
            if missing := sum(block.missing for block in results.blocks):
                raise VlmbiasError(f"{missing} requests failed. The same command asks them again.")
    finally:
        outcome.pending += pending - experiment.computed


def main(order_file: Path, outcome_file: Path) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    logging.basicConfig(format="%(message)s")
    logging.getLogger("vlmbias").setLevel(logging.INFO)
    order = Order.model_validate_json(order_file.read_bytes())
    outcome = Outcome(name=order.entry.name)
    try:
        for outcome in carry_out(order):
            write_whole(outcome_file, outcome.model_dump_json())
    except VlmbiasError as error:
        outcome.errors.append(str(error))
        write_whole(outcome_file, outcome.model_dump_json())
    except KeyboardInterrupt:
        sys.exit(130)
