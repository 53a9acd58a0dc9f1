"""`measure`: a model's bias under each way of asking, perturbation and intervention."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from vlmbias.analysis.groups import group_columns
from vlmbias.errors import InputError, unknown
from vlmbias.experiment.calls import Call
from vlmbias.experiment.conditions import Condition
from vlmbias.experiment.experiment import Experiment
from vlmbias.experiment.intervening import (
    check_model,
    check_wording,
    flags_of,
    learned_prompts,
    learned_readout,
    note_other_settings,
    provenances,
    read_interventions,
)
from vlmbias.experiment.learned_stimuli import not_learned_on
from vlmbias.experiment.shots import Shots, deal_shots
from vlmbias.interventions import Intervention
from vlmbias.options import DEFAULT_MODEL, DEFAULT_STIMULI, several
from vlmbias.prompts import Prompt, named_prompts, short_name
from vlmbias.scoring import Results
from vlmbias.scoring.baselines import Baseline, baseline_run
from vlmbias.stimuli import Perturbation, StimulusSet, StimulusSpec, load_stimuli, parse_perturbations


def measure(
    model: Any = DEFAULT_MODEL,
    stimuli: StimulusSpec = DEFAULT_STIMULI,
    *,
    prompt: str | Prompt | Sequence[str | Prompt] = (),
    prompts: str | Path | Sequence[str | Path] = (),
    system: str | Sequence[str] = (),
    shots: int | Sequence[int] = (),
    reference: str | Path | StimulusSet | None = None,
    shot_cue: str | Sequence[str] = (),
    readout: str | None = None,
    limit: int | None = None,
    orders: int | None = None,
    repeats: int = 1,
    perturb: str | Sequence[str] = (),
    stored_size: bool = False,
    intervene: str | Path | Intervention | Sequence[str | Path | Intervention] = (),
    include_learned: bool = False,
    cues: Sequence[str] | None = None,
    calibrate: bool = False,
    by: str | None = None,
    baseline: Baseline | None = None,
    seed: int = 0,
    name: str | None = None,
    values: Mapping[str, object] | Sequence[str] | None = None,
    out: str | Path | None = None,
    progress: bool = True,
    **options: Any,
) -> Results:
    """Show a model the stimuli, save its trials in a run folder, and return a result for each condition.

    `model` is a Hub id, a folder, a name with a back end's prefix, a loaded `(model, processor)` pair or an
    `Observer`. The other arguments are the flags of `vlmbias measure`, and `options` are the fields of
    `ModelOptions` and `ReadoutOptions`. Trials that the folder already has are not computed again.
    """
    call = Call(measure, dict(locals()))
    other_run = baseline_run(baseline)
    baseline_prompt = baseline if isinstance(baseline, str) and not other_run else None
    interventions = read_interventions(several(intervene), include_learned=include_learned)
    readout = readout if readout is not None else learned_readout(interventions)
    if not prompt and not prompts:
        prompt = learned_prompts(interventions)
    with Experiment(
        model,
        stimuli,
        readout=readout,
        cues=cues,
        out=out,
        seed=seed,
        progress=progress,
        name=name,
        values=values,
        call=call,
        reference_if_fitted=reference,
        **options,
    ) as experiment:
        conditions = measured_conditions(
            experiment,
            prompt=prompt,
            prompts=prompts,
            system=system,
            shots=shots,
            reference=reference,
            shot_cue=shot_cue,
            orders=orders,
            repeats=repeats,
            perturb=perturb,
            stored_size=stored_size,
            baseline=baseline_prompt,
        )
        conditions, shown = intervened(
            experiment, conditions, interventions, include_learned=include_learned, calibrate=calibrate
        )
        if calibrate:
            experiment.readout.kind.require_scores("--calibrate")
        if by is not None:
            group_columns([*experiment.stimuli.table().columns, "order", "repeat"], by)
        blocks = experiment.run(conditions, shown.sample(limit, seed))
    return Results.of(
        blocks, calibrate=calibrate, by=by, baseline=other_run or (baseline_prompt and short_name(baseline_prompt))
    )


def measured_conditions(
    experiment: Experiment,
    *,
    prompt: str | Prompt | Sequence[str | Prompt] = (),
    prompts: str | Path | Sequence[str | Path] = (),
    system: str | Sequence[str] = (),
    shots: int | Sequence[int] = (),
    reference: str | Path | StimulusSet | None = None,
    shot_cue: str | Sequence[str] = (),
    orders: int | None = None,
    repeats: int = 1,
    perturb: str | Sequence[str] = (),
    stored_size: bool = False,
    baseline: str | None = None,
) -> list[Condition]:
    """Every prompt with every system prompt, list of examples and perturbation.

    The baseline is added if it is not among them, with no system prompt or examples.
    """
    chosen = experiment.prompts(several(prompt), several(prompts))
    names = [each.name for each in chosen]
    # A condition's name, such as `neutral+orders=2`, stands for its prompt.
    if baseline is not None and not any(baseline == name or baseline.startswith(f"{name}+") for name in names):
        known = named_prompts({cue: cue for cue in experiment.stimuli.cues})
        if len(baseline.split()) == 1 and baseline not in known:
            raise unknown("baseline", baseline, dict.fromkeys([*names, *known]))
        chosen = experiment.prompts([baseline, *chosen])
    perturbations: Sequence[Perturbation | None] = parse_perturbations(several(perturb)) or [None]
    systems = dict.fromkeys(text.strip() for text in several(system) or [""])
    examples = _examples(experiment, several(shots), reference, several(shot_cue))
    asked = list(itertools.product(chosen, systems, examples))
    plain = [(each, "", None) for each in chosen if each.name == baseline and (each, "", None) not in asked]
    return [
        Condition(each, perturbation, orders, repeats, stored_size, system=text, shots=own)
        for each, text, own in (*plain, *asked)
        for perturbation in perturbations
    ]


def intervened(
    experiment: Experiment,
    conditions: Sequence[Condition],
    interventions: Sequence[Intervention],
    *,
    include_learned: bool,
    calibrate: bool = False,
) -> tuple[list[Condition], StimulusSet]:
    """Each condition under each intervention, if there are any, and the stimuli that may be shown under them."""
    if not interventions:
        return list(conditions), experiment.stimuli
    flags = flags_of(experiment.readout, conditions[0].orders, calibrate=calibrate)
    for intervention in {each.digest: each for each in interventions}.values():
        check_model(intervention, experiment.observer, assume_unchanged=experiment.assume_unchanged)
        note_other_settings(intervention, experiment.observer, flags)
        for prompted in dict.fromkeys(each.prompt for each in conditions):
            check_wording(intervention, prompted.wording(experiment.readout.kind.name))
    learned = [] if include_learned else provenances(interventions)
    changed = dict.fromkeys(_under(each, own) for each in conditions for own in interventions)
    return list(changed), not_learned_on(experiment.stimuli, learned)


def _examples(
    experiment: Experiment, counts: Sequence[int], reference: str | Path | StimulusSet | None, cues: Sequence[str]
) -> list[Shots | None]:
    """For each count, the examples of each cue. A count of 0 gives None."""
    if not any(counts):
        if cues:
            raise InputError("--shot-cue has no effect without --shots.")
        if reference is not None and not experiment.readout.kind.is_fitted:
            raise InputError("--reference has no effect without --shots, or --readout nearest or linear.")
        return [None]
    drawn_from = experiment.stimuli if reference is None else load_stimuli(reference)
    cues = list(dict.fromkeys(cues or drawn_from.cues))
    dealt: list[Shots | None] = []
    for count in dict.fromkeys(counts):
        dealt += deal_shots(count, drawn_from, cues, experiment.stimuli, experiment.seed) if count else [None]
    return dealt


def _under(condition: Condition, intervention: Intervention) -> Condition:
    """A filter works on resized images, so at strength 0 they are resized too."""
    return replace(condition, intervention=intervention, is_reference=intervention.acts_on_images)
