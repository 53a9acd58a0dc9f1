"""`benchmark`: how alike a model and people are, on the 17 sets."""

import inspect
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from vlmbias.errors import InputError
from vlmbias.formats import listed
from vlmbias.interventions import Intervention
from vlmbias.model_vs_human.people import load_people, people_in, people_near
from vlmbias.model_vs_human.results import Benchmark
from vlmbias.model_vs_human.scoring import score_benchmark
from vlmbias.model_vs_human.stored import stored_benchmark
from vlmbias.options import ModelOptions, ReadoutOptions, several, split_options
from vlmbias.prompts import Prompt, resolve_prompts
from vlmbias.stimuli.benchmark_sets import chosen_sets
from vlmbias.stimuli.cards import STANDARD, known_card
from vlmbias.storage.files import user_path
from vlmbias.values import read_values

_FOR_LOGS = ("logs", "people", "sets", "calibrate", "progress", "options")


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
    arguments = dict(locals())
    chosen = chosen_sets(sets.split(",") if isinstance(sets, str) else several(sets))
    given_people = None if people is None else user_path(people)
    if logs:
        _refuse_flags_for_a_model(arguments)
        return stored_benchmark(list(map(user_path, several(logs))), chosen, given_people, calibrate=calibrate)
    if model is None:
        raise InputError("Give a --model to run, or --logs to score.")

    # Scoring logs needs none of these, and is quicker without them.
    from vlmbias.experiment import calls, intervening, places
    from vlmbias.model_vs_human import running

    model = os.fspath(model) if isinstance(model, os.PathLike) else model
    split_options(options)
    interventions = intervening.read_interventions(several(intervene), include_learned=include_learned)
    if not prompt and not prompts:
        prompt = intervening.learned_prompts(interventions)
    # A cue's prompt, such as `texture`, is the same on every set.
    resolved = resolve_prompts(several(prompt), several(prompts), known_card(STANDARD).phrases)

    copy = None if local is None else user_path(local)
    folders = running.folders_at_hand(chosen, copy)
    if copy and (lacking := [each.name for each in chosen if each.name not in folders]):
        if sets or not folders:
            raise InputError(f"{copy} has no folder or archive of {listed(lacking)}. Each must have its set's name.")
        chosen = [each for each in chosen if each.name in folders]
    given = people_in(given_people, chosen) if given_people else people_near(copy, chosen) if copy else {}
    observers = load_people(chosen, [given])
    stimuli = {name: running.load_images(own, folders.get(name)) for name, own in observers.items()}
    stimuli, left_out = running.without_learned(
        stimuli, [] if include_learned else intervening.provenances(interventions)
    )

    rows = running.run_sets(
        model,
        stimuli,
        user_path(out) if out else places.default_folder(model, "benchmark", name, read_values(values)),
        asked={"prompt": resolved, "system": system, "orders": orders, "repeats": repeats},
        interventions=interventions,
        calibrate=calibrate,
        settings={
            "readout": readout if readout is not None else intervening.learned_readout(interventions),
            "seed": seed,
            "progress": progress,
            "name": name,
            "values": values,
            "call": calls.Call(benchmark, arguments),
        },
        options=options,
    )
    return score_benchmark(rows, observers, calibrate=calibrate, warnings=left_out)


def _refuse_flags_for_a_model(arguments: Mapping[str, Any]) -> None:
    defaults = {name: each.default for name, each in inspect.signature(benchmark).parameters.items()}
    defaults |= vars(ModelOptions()) | vars(ReadoutOptions())
    for name, value in {**arguments, **arguments["options"]}.items():
        if name not in _FOR_LOGS and value not in (defaults.get(name), [], ()):
            flag = {"local": "from", "values": "value"}.get(name, name).replace("_", "-")
            raise InputError(f"--{flag} is for running a model, and has no effect with --logs.")
