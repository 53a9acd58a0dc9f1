"""One model's part of a study: each of its sets under each readout, going on past those that fail."""

import itertools
from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vlmbias.errors import InputError, VlmbiasError
from vlmbias.experiment import Experiment
from vlmbias.experiment.calls import Call
from vlmbias.experiment.intervening import learned_prompts, provenances, read_interventions
from vlmbias.experiment.measurement import intervened, measure, measured_conditions
from vlmbias.experiment.resuming import as_begun
from vlmbias.interventions import Intervention
from vlmbias.observers.base import Observer
from vlmbias.observers.opening import open_observer
from vlmbias.observers.outline import CLASSIFIER, Outline, outline
from vlmbias.options import ModelOptions, ReadoutOptions
from vlmbias.readout_kinds import READOUTS
from vlmbias.readouts import choose_readout
from vlmbias.runs.folder import RunFolder
from vlmbias.scoring import Results
from vlmbias.stimuli import Stimulus, StimulusSet, load_stimuli
from vlmbias.study.design import Entry, FollowUp
from vlmbias.study.follow_ups import follow_up
from vlmbias.study.progress import Order, Progress

_CONVERSATION_KEYS = ("system", "shots", "reference", "shot_cue")


@dataclass(frozen=True)
class _Set:
    spec: str
    stimuli: StimulusSet
    folder: RunFolder
    begun_with: ModelOptions | None


class _Count(Experiment):
    """A dry run's experiment, which is only asked what is pending."""

    def check_images(self, stimuli: Sequence[Stimulus]) -> None:
        """Decoding them takes seconds, and is left to the real run."""


def carry_out(
    order: Order, load: Callable[..., StimulusSet] = load_stimuli, save: Callable[[Progress], None] = lambda _: None
) -> Progress:
    """`save` is called after each step, so that a crash takes no earlier result with it."""
    entry, progress = order.entry, Progress(name=order.entry.name)
    used: dict[str, None] = {}
    with progress.noting_failure():
        sets = _sets(order, progress, load)
        interventions = read_interventions(entry.intervene)
        if learned := provenances(interventions):
            entry.readouts = entry.readouts or list(dict.fromkeys(each.readout for each in learned))
            entry.prompt = entry.prompt or ([] if entry.prompts else learned_prompts(interventions))
        save(progress)
        with closing(_with_observers(order, sets)) as pairs:
            for shown, observer in pairs:
                for readout in _readouts(entry, observer, shown.stimuli, progress):
                    with progress.noting_failure(f"{shown.stimuli.name}, {readout}: "):
                        _step(_experiment(order, observer, shown, readout), order, interventions, progress)
                    used[readout] = None
                    save(progress)
        if used:
            progress.skip(_unused_keys(entry, set(used)))
            tasks: list[FollowUp] = [*entry.searches, *entry.probes]
            for task, spec in ((each, spec) for each in tasks for spec in each.stimuli or entry.stimuli):
                with progress.noting_failure(f"{task.title} on {spec}: "):
                    follow_up(order, task, spec, next(iter(used)), load, progress)
                save(progress)
    save(progress)
    return progress


def _sets(order: Order, progress: Progress, load: Callable[..., StimulusSet]) -> list[_Set]:
    entry, sets = order.entry, dict[Path, _Set]()
    cues = tuple(entry.cues) if entry.cues else None  # hashable, since a dry run's `load` is cached
    for spec in entry.stimuli:
        with progress.noting_failure():
            stimuli = load(spec, cues, decode=False if order.mode == "count" else None)
            folder = RunFolder(order.folder_for(stimuli.name))
            if twin := sets.get(folder.path):
                raise InputError(f"{spec} has the same name as {twin.spec}. Rename one, or name it in a card.")
            begun_with = as_begun(folder, entry.model, entry.model_options) if folder.exists else None
            sets[folder.path] = _Set(spec, stimuli, folder, begun_with)
    return list(sets.values())


def _with_observers(order: Order, sets: Sequence[_Set]) -> Generator[tuple[_Set, Observer], None, None]:
    """Each set with the observer for it. The model stays open for as long as the sets need the same options."""
    name = order.entry.model
    # A new folder follows the others, but jobs on different machines may have begun theirs with different dtypes.
    usual = next((each.begun_with for each in sets if each.begun_with), order.entry.model_options)
    for options, group in itertools.groupby(sets, lambda each: each.begun_with or usual):
        with ExitStack() as opened:
            model = None
            for each in group:
                needs_model = order.mode != "count" or order.entry.intervene or _may_be_fitted(order.entry)
                if not needs_model and (outline := _stand_in(name, options, each)):
                    yield each, outline
                else:
                    model = model or opened.enter_context(closing(open_observer(name, options)))
                    yield each, model


def _may_be_fitted(entry: Entry) -> bool:
    """An outline cannot tell a classifier of timm from an encoder with no head."""
    return entry.reference is not None and not entry.shots


def _stand_in(model: str, options: ModelOptions, shown: _Set) -> Outline | None:
    """For a dry run: the model's outline, which needs no torch, if that gives the same counts as the model itself."""
    held = shown.folder.record if shown.folder.exists else None
    found = outline(model, options, held.observer if held else None)
    if found and found.abilities == CLASSIFIER:
        # The names of a head's own classes are part of its trials' key, and decide which sets it can label.
        is_named = options.head_labels or (held and any("named_head" in each.settings for each in held.conditions))
        if is_named or not shown.stimuli.imagenet.keys() >= set(shown.stimuli.labels):
            return None
    return found


def _readouts(entry: Entry, observer: Observer, stimuli: StimulusSet, progress: Progress) -> list[str]:
    """The listed readouts that the model can serve. If there is none, as for a CLIP among VLMs, its own default."""
    served = [name for name in entry.readouts if READOUTS[name].is_served_by(observer.abilities)]
    progress.skip([name for name in entry.readouts if name not in served])
    return served or [choose_readout(None, observer, stimuli, ReadoutOptions(), entry.reference).kind.name]


def _experiment(order: Order, observer: Observer, shown: _Set, readout: str) -> Experiment:
    entry, keys = order.entry, ("batch_size", "assume_unchanged", *READOUTS[readout].options)
    taken = {key: value for key, value in entry.options.items() if key in keys}
    own: dict[str, Any] = {
        "readout": readout,
        "cues": entry.cues,
        "out": shown.folder.path,
        "seed": entry.seed,
        "name": entry.series,
        "values": entry.values,
        "reference_if_fitted": entry.reference,
    }
    return (_Count if order.mode == "count" else Experiment)(observer, shown.stimuli, **own, **taken)


def _as_one_call(experiment: Experiment, entry: Entry, asked: dict[str, Any]) -> Call:
    """The call of `measure` that does the same as this step."""
    unused = vars(ReadoutOptions()).keys() - set(experiment.readout.kind.options)
    same = {"cues", "prompt", "prompts", "limit", "intervene", "include_learned", "seed", "values"}
    return Call(
        measure,
        {"model": entry.model, "stimuli": experiment.stimuli.location, "readout": experiment.readout.kind.name}
        | entry.model_dump(include=same)
        | asked
        | {key: value for key, value in entry.options.items() if key not in unused}
        | {"name": entry.series, "out": experiment.folder.path},
    )


def _unused_keys(entry: Entry, readouts: set[str]) -> list[str]:
    """The keys of the entry that had no effect under any of these readouts."""
    taken = {key for name in readouts for key in READOUTS[name].options}
    unused = [key for key in entry.options if key in vars(ReadoutOptions()) and key not in taken]
    if (entry.orders or 1) > 1 and not any(READOUTS[name].lists_options for name in readouts):
        unused.append("orders")
    if not any(READOUTS[name].takes_turns for name in readouts):
        unused += [key for key in _CONVERSATION_KEYS if getattr(entry, key) and key not in taken]
    if entry.repeats > 1 and not ("temperature" in taken and entry.options.get("temperature")):
        unused.append("repeats")
    return unused


def _step(experiment: Experiment, order: Order, interventions: Sequence[Intervention], progress: Progress) -> None:
    """Count the trials of one set under one readout, and then fetch or run as the order's mode says."""
    entry, readout = order.entry, experiment.readout
    listed = experiment.prompts(entry.prompt, entry.prompts)
    prompts = [prompt for prompt in listed if readout.kind.name in prompt.wordings]
    progress.skip([f"{prompt.name} under {readout.kind.name}" for prompt in listed if prompt not in prompts])
    if not prompts:
        raise InputError(f"No prompt of the study has a wording for {readout.kind.name}. Add neutral.")
    orders = entry.orders if readout.kind.lists_options else 1
    repeats = entry.repeats if readout.samples else 1
    keys = {"perturb", "stored_size", *(_CONVERSATION_KEYS if readout.kind.takes_turns else ())}
    keys |= {"reference"} if readout.kind.is_fitted else set()
    asked: dict[str, Any] = entry.model_dump(include=keys) | {"repeats": repeats}
    conditions = measured_conditions(experiment, prompt=prompts, orders=orders, **asked)
    conditions, shown = intervened(experiment, conditions, interventions, include_learned=entry.include_learned)
    stimuli = shown.sample(entry.limit, entry.seed)
    asked |= {"orders": orders if readout.kind.lists_options else None}
    experiment.call = _as_one_call(experiment, entry, asked)
    pending = experiment.pending(conditions, stimuli)
    progress.trials += len(conditions) * (orders or 1) * repeats * len(stimuli)
    try:
        if order.mode == "prefetch":
            experiment.observer.fetch()
            readout.load()
        elif order.mode == "run":
            results = Results.of(experiment.run(conditions, stimuli))
            progress.results += results
            progress.show(results.blocks, [stimulus.id for stimulus in stimuli])
            if missing := sum(block.missing for block in results.blocks):
                raise VlmbiasError(f"{missing} requests failed. The same command asks them again.")
    finally:
        progress.pending += pending - experiment.computed
