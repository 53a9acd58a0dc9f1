"""`vlmbias measure`."""

from typing import Annotated

from vlmbias.cli.flags import (
    BaselineName,
    By,
    Classes,
    Cues,
    ExperimentFlags,
    IncludeLearned,
    Intervene,
    Json,
    Limit,
    ModelFlags,
    ReadoutFlags,
    Repeats,
    Stimuli,
    Systems,
    about,
    as_keywords,
    comma_list,
)
from vlmbias.cli.output import exit_status
from vlmbias.options import DEFAULT_STIMULI


def measure(
    *,
    stimuli: Stimuli = DEFAULT_STIMULI,
    experiment_flags: ExperimentFlags = None,
    system: Systems = None,
    shots: Annotated[
        list[int] | None,
        about("Show this many worked examples before each stimulus. 0 gives the row with none. Repeatable."),
    ] = None,
    shot_cue: Annotated[
        list[str] | None, about("The cue that the examples are answered by. By default each cue gives a row.")
    ] = None,
    limit: Limit = None,
    repeats: Repeats = 1,
    perturb: Annotated[
        list[str] | None,
        about("A perturbation and its levels, such as noise:0,0.1,0.3. Each level gives a row. Repeatable."),
    ] = None,
    intervene: Intervene = None,
    include_learned: IncludeLearned = False,
    cues: Cues = None,
    by: By = None,
    baseline: BaselineName = None,
    classes: Classes = False,
    json: Json = False,
    model_flags: ModelFlags = None,
    readout_flags: ReadoutFlags = None,
) -> int:
    """Measure a model's bias. The same command again resumes."""
    from vlmbias.cli.results import print_results
    from vlmbias.experiment import measurement

    results = measurement.measure(
        stimuli=stimuli,
        system=system or (),
        shots=shots or (),
        shot_cue=shot_cue or (),
        limit=limit,
        repeats=repeats,
        perturb=perturb or (),
        intervene=intervene or (),
        include_learned=include_learned,
        cues=comma_list(cues),
        by=by,
        baseline=baseline,
        **as_keywords(experiment_flags, model_flags, readout_flags),
    )
    print_results(results, as_json=json, classes=classes)
    return exit_status(sum(block.missing for block in results.blocks))
