"""`competence`: accuracy and bias on the stimuli that look as familiar to a model as its reference images do."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from vlmbias.analysis import Caveat, summarise
from vlmbias.errors import InputError, refuse_unknown
from vlmbias.experiment import Experiment
from vlmbias.experiment.calls import Call
from vlmbias.formats import listed
from vlmbias.inside.asking import Answered, one_condition
from vlmbias.inside.incompetence import SCORES, Familiar, Need, Signals
from vlmbias.inside.regions import region, threshold_of
from vlmbias.inside.results import Competence
from vlmbias.inside.signals import NOT_LINEAR, SignalReader, out_of_reach
from vlmbias.inside.stored import save
from vlmbias.options import DEFAULT_MODEL, DEFAULT_STIMULI, several
from vlmbias.prompts import Prompt
from vlmbias.runs.folder import INSIDE
from vlmbias.scoring.frames import trials_frame
from vlmbias.stimuli import Stimulus, StimulusSet, StimulusSpec, load_stimuli
from vlmbias.stimuli.reference import label_of, load_reference
from vlmbias.storage.files import content_key
from vlmbias.trials import Block

log = logging.getLogger(__name__)

FEWEST_FOR_THRESHOLD = 19
"""With fewer, even the largest score lies below the 95th percentile."""
_FEWEST_OF_A_LABEL = 3
_ENOUGH_FOR_THRESHOLD = 100


def competence(
    model: Any = DEFAULT_MODEL,
    stimuli: StimulusSpec = DEFAULT_STIMULI,
    *,
    reference: StimulusSpec,
    score: str | Sequence[str] = (),
    prompt: str | Prompt | None = None,
    readout: str | None = None,
    limit: int | None = None,
    cues: Sequence[str] | None = None,
    seed: int = 0,
    name: str | None = None,
    out: str | Path | None = None,
    progress: bool = True,
    **options: Any,
) -> Competence:
    """Fit incompetence scores to half of the reference images, and set each one's threshold on the other half.

    `score` picks some of the nine. The other arguments are those of `vlmbias.measure`.
    """
    call = Call(competence, dict(locals()))
    refuse_unknown("score", several(score), SCORES)
    loaded = load_stimuli(stimuli, cues)
    whole = load_reference(reference, loaded)
    fitting, held_out = _halves(whole, seed)
    with Experiment(
        model,
        loaded,
        readout=readout,
        cues=cues,
        out=out,
        seed=seed,
        progress=progress,
        name=name,
        call=call,
        reference_if_fitted=fitting,
        **options,
    ) as experiment:
        names, unavailable = _available(several(score), out_of_reach(experiment), experiment)
        condition, shown = one_condition(experiment, prompt), loaded.sample(limit, seed)
        if not any(each.is_conflict for each in shown):
            raise InputError(f"{loaded.name} has no stimulus whose cues conflict, so it has no accuracy.")
        # A readout that was fitted to one half would flatter itself there.
        tested = held_out if experiment.readout.kind.is_fitted else whole
        beside = experiment.on(tested, experiment.folder.path / INSIDE / f"reference-{tested.digest[:12]}")
        beside.check_images(whole.stimuli)
        answered = Answered.of(_for_the_stimuli(experiment), condition, shown)
        on_reference = Answered.of(beside, condition, tested.stimuli).block
        reader = SignalReader(answered, {SCORES[each].needs for each in names})
        if any(SCORES[each].needs == "last layer" for each in names) and reader.last_layer is None:
            lacks: dict[Need, str] = out_of_reach(experiment) | {"last layer": NOT_LINEAR}
            names, unavailable = _available(several(score), lacks, experiment)
        familiar = Familiar(
            reader.read(fitting.stimuli).features,
            np.array([whole.labels.index(label_of(each)) for each in fitting.stimuli]),
            reader.last_layer if any(SCORES[each].needs == "last layer" for each in names) else None,
            seed % 2**32,
        )
        for_threshold = reader.read(held_out.stimuli, _confidence(on_reference, held_out.stimuli))
        of_stimuli = reader.read(shown, _confidence(answered.block, shown))

    scores, thresholds = _scores(names, familiar, for_threshold, of_stimuli)
    scores.index = pd.Index([each.id for each in shown])
    usual = summarise(on_reference)[0]
    fields = answered.fields
    fields.update(source=str(experiment.folder.path), model=experiment.folder.record.model)
    found = Competence(
        **fields,
        reference=whole.name,
        fitted_on=len(fitting.stimuli),
        threshold_on=len(held_out.stimuli),
        on_reference=usual,
        scores=[region(each, scores[each], thresholds[each], answered.block, usual) for each in names],
        unavailable=unavailable,
        warnings=list(_caveats(len(held_out.stimuli))),
    )
    trials = trials_frame([answered.block])
    trials = trials.assign(**{f"score_{each}": trials["id"].map(scores[each]) for each in names})
    return save(found, answered.key, whole.digest, names, seed).with_trials(trials)


def _for_the_stimuli(experiment: Experiment) -> Experiment:
    """A readout that saw half of the reference gives other trials than `measure` does, so those are kept apart."""
    if not experiment.readout.kind.is_fitted:
        return experiment
    experiment.run([], [])
    return experiment.on(experiment.stimuli, experiment.folder.path / INSIDE / "half-of-the-reference")


def _halves(reference: StimulusSet, seed: int) -> tuple[StimulusSet, StimulusSet]:
    """One to fit to, and one for the threshold. Each has every label, and no source image is in both."""
    by_label: dict[str, dict[object, list[Stimulus]]] = defaultdict(lambda: defaultdict(list))
    for each in sorted(reference.stimuli, key=lambda each: content_key(seed, each.digest)):
        by_label[label_of(each)][each.origins].append(each)
    if scarce := sorted(label for label, own in by_label.items() if len(own) < _FEWEST_OF_A_LABEL):
        raise InputError(
            f"The reference needs {_FEWEST_OF_A_LABEL} source images of each label, and {reference.name} has fewer "
            f"of {listed(scarce)}."
        )
    first, second = (
        tuple(each for own in by_label.values() for group in list(own.values())[start::2] for each in group)
        for start in (0, 1)
    )
    if len(second) < FEWEST_FOR_THRESHOLD:
        raise InputError(
            f"Half of the reference {reference.name} is {len(second)} images, and a 95th percentile needs "
            f"{FEWEST_FOR_THRESHOLD}. A few hundred in all give a steady threshold."
        )
    return replace(reference, stimuli=first), replace(reference, stimuli=second)


def _available(
    wanted: Sequence[str], lacks: dict[Need, str], experiment: Experiment
) -> tuple[list[str], dict[str, str]]:
    """The scores to compute, and the reason for each that can't be. One that was asked for by name is an error."""
    chosen = [name for name in SCORES if name in wanted or not wanted]
    unavailable = {name: lacks[SCORES[name].needs] for name in chosen if SCORES[name].needs in lacks}
    if unavailable and (wanted or len(unavailable) == len(chosen)):
        name, reason = next(iter(unavailable.items()))
        others = [name for name, own in SCORES.items() if own.needs not in lacks]
        advice = f"It can give: {', '.join(others)}." if others else "It can give none. Try --readout letter."
        raise InputError(f"{experiment.observer.record.model} cannot give the score {name}, since {reason}. {advice}")
    return [name for name in chosen if name not in unavailable], unavailable


def _confidence(block: Block, stimuli: Sequence[Stimulus]) -> np.ndarray:
    """An invalid answer has none."""
    by_id = block.trials.set_index("id")["pred_conf"]
    return np.nan_to_num(by_id[[each.id for each in stimuli]].to_numpy(dtype=float))


def _scores(
    names: Sequence[str], familiar: Familiar, for_threshold: Signals, of_stimuli: Signals
) -> tuple[pd.DataFrame, dict[str, float]]:
    if familiar.features is not None and not familiar.features.var(0).any():
        raise InputError("The model gives all reference images the same features, so no score can be fitted to them.")
    scorers = {name: SCORES[name].fit(familiar) for name in names}
    thresholds = {name: threshold_of(scorer(for_threshold)) for name, scorer in scorers.items()}
    return pd.DataFrame({name: scorer(of_stimuli) for name, scorer in scorers.items()}), thresholds


def _caveats(for_threshold: int) -> Iterator[Caveat]:
    if for_threshold < _ENOUGH_FOR_THRESHOLD:
        yield Caveat(
            "few_reference_images",
            f"The thresholds rest on {for_threshold} reference images, so another --seed may move the coverage by far "
            f"more than its interval. Give a reference of {2 * _ENOUGH_FOR_THRESHOLD} images or more.",
        )
