"""Showing the benchmark's sets to one model, which is loaded once."""

import logging
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from vlmbias.analysis import Caveat
from vlmbias.errors import InputError
from vlmbias.experiment import Condition, Experiment
from vlmbias.experiment.learned_stimuli import met_before
from vlmbias.experiment.measurement import intervened, measured_conditions
from vlmbias.experiment.resuming import as_begun
from vlmbias.formats import listed
from vlmbias.interventions import Intervention
from vlmbias.model_vs_human.people import People
from vlmbias.observers.opening import open_observer
from vlmbias.options import split_options
from vlmbias.provenance import Provenance
from vlmbias.runs.benchmarks import AcrossSets, across_sets, runs_in
from vlmbias.runs.folder import RunFolder
from vlmbias.stimuli import StimulusSet, cached_folder
from vlmbias.stimuli.benchmark_sets import BenchmarkSet
from vlmbias.stimuli.loading import load_copy

log = logging.getLogger(__name__)


def folders_at_hand(sets: Sequence[BenchmarkSet], local: Path | None) -> dict[str, Path]:
    """Each set's images, where they need no download: from the user's copy, or else from the cache."""
    found = {}
    for each in sets:
        cached = cached_folder(each.card.name or "") or (each.archive.path if each.archive.path.is_dir() else None)
        if folder := (local and each.find_copy(local)) or cached:
            found[each.name] = folder
    return found


def load_images(people: People, folder: Path | None) -> StimulusSet:
    """The images that these people saw. With no folder they are downloaded."""
    images, wanted = people.images, set(people.shown)
    folder = folder or images.download(wanted, "vlmbias benchmark … --from FOLDER")
    images.check_images(folder, wanted)
    stimuli = load_copy(images.card, folder)
    images.check_paths([each.id for each in stimuli.stimuli], folder, wanted)  # the folder may hold other images too
    return stimuli


def without_learned(
    sets: Mapping[str, StimulusSet], learned: Sequence[Provenance]
) -> tuple[dict[str, StimulusSet], list[Caveat]]:
    """A set counts only whole, so one that shares a source image with what an intervention met is left out."""
    met = [name for name, own in sets.items() if any(met_before(each, own, own.stimuli) for each in learned)]
    message = f"Left out, since the intervention was learned on its source images: {listed(met)}. "
    message += "--include-learned keeps them, and the result is then not held out."
    if len(met) == len(sets):
        raise InputError(message)
    return {name: own for name, own in sets.items() if name not in met}, [Caveat("set_left_out", message)][: len(met)]


def run_sets(
    model: Any,
    sets: Mapping[str, StimulusSet],
    folder: Path,
    *,
    asked: Mapping[str, Any],
    interventions: Sequence[Intervention],
    calibrate: bool,
    settings: Mapping[str, Any],
    options: dict[str, Any],
) -> list[AcrossSets]:
    """`asked` goes to `measured_conditions`, `settings` to each `Experiment`, and `options` are `measure`'s."""
    if RunFolder(folder).exists:
        raise InputError(f"{folder} is one run's folder. A benchmark has one for each set, so choose another --out.")
    for_model, for_readout = split_options(options | {"whole_image": True})
    if begun := runs_in(folder):
        for_model = as_begun(begun[0][1], model, for_model)
    shared: dict[str, Any] = {"batch_size": for_model.batch_size, "assume_unchanged": for_model.assume_unchanged}
    shared |= vars(for_readout)
    with ExitStack() as opened:
        observer = open_observer(model, for_model)
        if observer is not model:
            opened.enter_context(closing(observer))
        # Every set is checked before the model loads. Each is let go when it is done, with any judge that it has.
        waiting: deque[tuple[str, Experiment]] = deque()
        conditions: list[Condition] = []
        for name, stimuli in sets.items():
            waiting.append((name, Experiment(observer, stimuli, out=folder / name, **settings, **shared)))
            conditions = conditions or _conditions(waiting[0][1], asked, interventions, calibrate)
            waiting[-1][1].pending(conditions, stimuli.stimuli)
        for _, run in begun:
            waiting[0][1].check_model_of(run)
        blocks = []
        while waiting:
            name, experiment = waiting.popleft()
            log.info("%s, set %d of %d", name, len(sets) - len(waiting), len(sets))
            blocks += [(name, block) for block in experiment.run(conditions, experiment.stimuli.sample(None))]
    return across_sets(blocks, folder)


def _conditions(
    experiment: Experiment, asked: Mapping[str, Any], interventions: Sequence[Intervention], calibrate: bool
) -> list[Condition]:
    if calibrate:
        experiment.readout.kind.require_scores("--calibrate")
    plain = measured_conditions(experiment, **asked)
    return intervened(experiment, plain, interventions, include_learned=True, calibrate=calibrate)[0]
