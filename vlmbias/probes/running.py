"""`probe`: running a recipe through an experiment."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from time import perf_counter
from typing import Any

from vlmbias.errors import InputError
from vlmbias.experiment import Condition, Experiment
from vlmbias.experiment.calls import Call
from vlmbias.experiment.measurement import measured_conditions
from vlmbias.options import DEFAULT_MODEL
from vlmbias.probes.caveats import ENOUGH_STIMULI, FEW_STIMULI
from vlmbias.probes.channel import CRITERION
from vlmbias.probes.image_checks import is_grey, save_caveats, save_grey, size_caveats
from vlmbias.probes.recipes import COLOUR, CRITICAL_BAND, Recipe, recipe_named
from vlmbias.probes.results import ProbeResults
from vlmbias.probes.summary import probe_results
from vlmbias.prompts import Prompt
from vlmbias.records import ConditionRecord
from vlmbias.stimuli import Stimulus, StimulusSet, StimulusSpec

log = logging.getLogger(__name__)

_WORTH_TIMING = 100  # trials
_TIMED_SECONDS = 2
_LARGEST_TIMED = 128  # stimuli


def probe(
    name: str,
    model: Any = DEFAULT_MODEL,
    stimuli: StimulusSpec | None = None,
    *,
    prompt: str | Prompt | Sequence[str | Prompt] = (),
    prompts: str | Path | Sequence[str | Path] = (),
    readout: str | None = None,
    limit: int | None = None,
    orders: int | None = None,
    stored_size: bool = False,
    cues: Sequence[str] | None = None,
    calibrate: bool = False,
    seed: int = 0,
    model_name: str | None = None,
    values: Mapping[str, object] | Sequence[str] | None = None,
    out: str | Path | None = None,
    progress: bool = True,
    **options: Any,
) -> ProbeResults:
    """Run the probe `frequency`, `critical-band` or `suppression`, and return a result for each prompt.

    `stimuli` is a set with one label for each image. The other arguments are those of `vlmbias.measure`, whose
    `name` is `model_name` here. Trials that the run folder has, from `measure` or a probe, are not computed again.
    """
    call = Call(probe, dict(locals()))
    recipe = recipe_named(name)
    if stimuli is None:
        raise InputError("A probe needs stimuli with one label for each image, such as a folder for each class.")
    with Experiment(
        model,
        stimuli,
        readout=readout,
        cues=cues,
        out=out,
        seed=seed,
        progress=progress,
        name=model_name,
        values=values,
        call=call,
        **options,
    ) as experiment:
        _check_set(recipe, experiment.stimuli)
        sample = experiment.stimuli.sample(limit, seed)
        if calibrate and (not experiment.readout.kind.has_scores or len(sample) < 2):
            raise InputError("--calibrate needs two stimuli or more, and a readout that scores each label.")
        asked = measured_conditions(experiment, prompt=prompt, prompts=prompts, orders=orders)
        caveats = list(size_caveats(recipe, sample, as_stored=stored_size))
        grey = [each for each in sample if is_grey(each)] if COLOUR in recipe.series else []
        if len(grey) == len(sample):
            recipe = recipe.without_colour()
        conditions = [
            Condition(each.prompt, step, orders, stored_size=stored_size, is_reference=step is None)
            for each in asked
            for step in recipe.perturbations
        ]
        pending = experiment.pending(conditions, sample)
        if pending:
            total = len(conditions) * len(sample) * (orders or 1)
            saved = f", of which {total - pending:,} are saved already" if pending < total else ""
            log.info(f"{len(conditions)} conditions on {len(sample):,} images make {total:,} trials{saved}.")
            if len(sample) < ENOUGH_STIMULI:
                log.warning(FEW_STIMULI.message)
            for caveat in caveats:
                log.warning(caveat.message)
            experiment.load()
        records = _plan(experiment, conditions, sample)
        save_caveats(experiment.folder.path, recipe, records[0].image_size, caveats)
        save_grey(experiment.folder.path, grey)
        if pending > _WORTH_TIMING:
            _announce_time(experiment, conditions, sample)
        blocks = experiment.run(conditions, sample)
    return ProbeResults(tuple(probe_results(blocks, calibrate=calibrate)), tuple(blocks))


def _check_set(recipe: Recipe, stimuli: StimulusSet) -> None:
    if len(stimuli.cues) > 1:
        raise InputError(
            f"A probe needs one label for each image, and {stimuli.name} has cues that conflict "
            f"({', '.join(stimuli.cues)}). Use ordinary images with a folder for each class, or `vlmbias measure "
            f"--perturb` on this set. To count one cue as the truth all the same, add --cues {stimuli.cues[0]}."
        )
    if recipe.name == CRITICAL_BAND.name and 1 / len(stimuli.labels) >= CRITERION:
        raise InputError(
            f"The critical band is found where accuracy falls to 50%, which is chance with the {len(stimuli.labels)} "
            f"labels of {stimuli.name}. Use a set with more classes."
        )


def _plan(experiment: Experiment, conditions: Sequence[Condition], sample: Sequence[Stimulus]) -> list[ConditionRecord]:
    """Record the whole probe first. Otherwise a run stopped after the timed batches would look finished."""
    experiment.run([], sample)
    records = [condition.describe(experiment.readout, experiment.seed) for condition in conditions]
    return experiment.folder.plan(records, [stimulus.id for stimulus in sample])


def _announce_time(experiment: Experiment, conditions: Sequence[Condition], sample: Sequence[Stimulus]) -> None:
    """Time growing batches of real trials. The first only warms the model up."""
    timed, left = _least_done(experiment, conditions, sample)
    shown, experiment.progress = experiment.progress, False
    size, pace = 1, None
    while left and size <= _LARGEST_TIMED:
        batch, left = left[:size], left[size:]
        before, started = experiment.computed, perf_counter()
        experiment.run(timed, batch)
        seconds, trials = perf_counter() - started, experiment.computed - before
        if size > 1 and trials:
            pace = min(pace or seconds / trials, seconds / trials)
            if seconds >= _TIMED_SECONDS:
                break
        size = max(8, size * 4)
    experiment.progress = shown
    if pace is not None:
        pending = experiment.pending(conditions, sample)
        log.info(f"The {pending:,} trials left will take {_duration(pace * pending)}. Ctrl-C stops, and loses nothing.")


def _least_done(
    experiment: Experiment, conditions: Sequence[Condition], sample: Sequence[Stimulus]
) -> tuple[list[Condition], list[Stimulus]]:
    """The conditions of the step that most stimuli lack, or of the last such step, and those stimuli."""
    steps = []
    for step in dict.fromkeys(condition.perturbation for condition in reversed(conditions)):
        own = [condition for condition in conditions if condition.perturbation == step]
        steps.append((own, experiment.lacking(own, sample)))
    return max(steps, key=lambda step: len(step[1]))


def _duration(seconds: float) -> str:
    if seconds < 60:
        return "under a minute"
    if seconds < 90:
        return "about a minute"
    return f"about {seconds / 60:.0f} minutes" if seconds < 5400 else f"about {seconds / 3600:.1f} hours"
