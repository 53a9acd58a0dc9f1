"""Showing the benchmark's sets to one model, which is loaded once."""

import logging
import os
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vlmbias.errors import InputError
from vlmbias.experiment import Condition, Experiment
from vlmbias.experiment.measurement import intervened, measured_conditions
from vlmbias.experiment.resuming import as_begun
from vlmbias.interventions import Intervention
from vlmbias.observers.base import Observer
from vlmbias.observers.opening import open_observer
from vlmbias.options import split_options
from vlmbias.runs.benchmarks import AcrossSets, across_sets, runs_in
from vlmbias.runs.folder import RunFolder
from vlmbias.stimuli import StimulusSet

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Run:
    observer: Observer
    folder: Path
    options: Mapping[str, Any]
    """Those of the user's that an `Experiment` needs beside an observer that is open already."""

    def show(
        self,
        sets: Mapping[str, StimulusSet],
        asked: Mapping[str, Any],
        interventions: Sequence[Intervention],
        *,
        calibrate: bool,
        **settings: Any,
    ) -> list[AcrossSets]:
        """`asked` goes to `measured_conditions`, and `settings` to each set's `Experiment`."""
        waiting = deque(
            Experiment(self.observer, stimuli, out=self.folder / name, **settings, **self.options)
            for name, stimuli in sets.items()
        )
        conditions = self._conditions(waiting[0], asked, interventions, calibrate)
        for experiment in waiting:  # a fault in the last set must show before the model loads
            experiment.pending(conditions, experiment.stimuli.stimuli)
        blocks = []
        for number, name in enumerate(sets, 1):
            log.info("%s, set %d of %d", name, number, len(sets))
            experiment = waiting.popleft()  # this lets the one before go, with any judge that it has loaded
            blocks += [(name, block) for block in experiment.run(conditions, experiment.stimuli.sample(None))]
        return across_sets(blocks, self.folder)

    def _conditions(
        self, experiment: Experiment, asked: Mapping[str, Any], interventions: Sequence[Intervention], calibrate: bool
    ) -> list[Condition]:
        for _, begun in runs_in(self.folder):
            experiment.check_model_of(begun)
        if calibrate:
            experiment.readout.kind.require_scores("--calibrate")
        plain = measured_conditions(experiment, **asked)
        return intervened(experiment, plain, interventions, include_learned=True, calibrate=calibrate)[0]


@contextmanager
def open_run(model: Any, folder: Path, options: dict[str, Any]) -> Iterator[Run]:
    """No weights load yet. A set that is new to the folder gets the revision and precision of those before it."""
    if RunFolder(folder).exists:
        raise InputError(f"{folder} is one run's folder. A benchmark has one for each set, so choose another --out.")
    model = os.fspath(model) if isinstance(model, os.PathLike) else model
    for_model, for_readout = split_options(options | {"whole_image": True})
    if begun := runs_in(folder):
        for_model = as_begun(begun[0][1], model, for_model)
    observer = open_observer(model, for_model)
    shared = {"batch_size": for_model.batch_size, "assume_unchanged": for_model.assume_unchanged}
    try:
        yield Run(observer, folder, {**shared, **vars(for_readout)})
    finally:
        if observer is not model:
            observer.close()
