"""`benchmark`: how alike a model and people are, on the 17 sets."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from vlmbias.errors import InputError, refuse_unknown
from vlmbias.experiment.calls import Call, flag_for
from vlmbias.experiment.intervening import learned_prompts, learned_readout, provenances, read_interventions
from vlmbias.experiment.places import default_folder
from vlmbias.interventions import Intervention
from vlmbias.model_vs_human.images import folders_at_hand, load_images, without_learned
from vlmbias.model_vs_human.people import load_people, people_in, people_near
from vlmbias.model_vs_human.results import Benchmark
from vlmbias.model_vs_human.running import open_run
from vlmbias.model_vs_human.scoring import score_benchmark
from vlmbias.model_vs_human.stored import stored_benchmark
from vlmbias.options import several
from vlmbias.prompts import Prompt, resolve_prompts
from vlmbias.readout_kinds import READOUTS
from vlmbias.stimuli.benchmark_sets import chosen_sets
from vlmbias.stimuli.cards import STANDARD, known_card
from vlmbias.storage.files import user_path
from vlmbias.values import read_values

_FOR_LOGS = ("logs", "people", "sets", "calibrate")


def benchmark(
    model: Any = None,
    *,
    logs: str | Path | Sequence[str | Path] = (),
    local: str | Path | None = None,
    people: str | Path | None = None,
    sets: str | Sequence[str] | None = None,
    prompt: str | Prompt | Sequence[str | Prompt] = (),
    prompts: str | Path | Sequence[str | Path] = (),
    system: str | Sequence[str] = (),
    readout: str | None = None,
    orders: int | None = None,
    repeats: int = 1,
    intervene: str | Path | Intervention | Sequence[str | Path | Intervention] = (),
    include_learned: bool = False,
    calibrate: bool = False,
    seed: int = 0,
    name: str | None = None,
    values: Mapping[str, object] | Sequence[str] | None = None,
    out: str | Path | None = None,
    progress: bool = True,
    **options: Any,
) -> Benchmark:
    """Run a model on the human benchmark, or score the `logs` of one, and return a result for each condition.

    The arguments are the flags of `vlmbias benchmark`, where `local` is `--from`. `model` and `options` are as in
    `measure`. Trials that the folder already has are not computed again.
    """
    call = Call(benchmark, dict(locals()))
    chosen = chosen_sets(sets.split(",") if isinstance(sets, str) else several(sets))
    copy, trials = (None if path is None else user_path(path) for path in (local, people))
    if logs:
        if unused := [key for key, value in call.given().items() if key not in _FOR_LOGS and value is not None]:
            raise InputError(f"{flag_for(unused[0])} is for running a model, and has no effect with --logs.")
        return stored_benchmark(list(map(user_path, several(logs))), chosen, trials, calibrate=calibrate)
    if model is None:
        raise InputError("Give a --model to run, or --logs to score.")

    interventions = read_interventions(several(intervene), include_learned=include_learned)
    readout = readout if readout is not None else learned_readout(interventions)
    refuse_unknown("readout", several(readout), READOUTS)
    if not prompt and not prompts:
        prompt = learned_prompts(interventions)
    # A cue's prompt, such as `texture`, is the same on every set.
    resolved = resolve_prompts(several(prompt), several(prompts), known_card(STANDARD).phrases)
    folders = folders_at_hand(chosen, copy, needs_all=bool(sets))
    chosen = [each for each in chosen if not copy or each.name in folders]
    folder = user_path(out) if out else default_folder(model, "benchmark", name, read_values(values))

    with open_run(model, folder, options) as run:  # a wrong model is refused before the downloads
        given = people_in(trials, chosen) if trials else people_near(copy, chosen) if copy else {}
        by_set = load_people(chosen, [given])
        stimuli = {key: load_images(own, folders.get(key)) for key, own in by_set.items()}
        stimuli, left_out = without_learned(stimuli, [] if include_learned else provenances(interventions))
        rows = run.show(
            stimuli,
            {"prompt": resolved, "system": system, "orders": orders, "repeats": repeats},
            interventions,
            calibrate=calibrate,
            readout=readout,
            seed=seed,
            progress=progress,
            name=name,
            values=values,
            call=call,
        )
    return score_benchmark(rows, by_set, calibrate=calibrate, warnings=left_out)
