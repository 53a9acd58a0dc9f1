"""`steer`: search for a prompt, or learn an intervention, that moves a model's bias toward a cue."""

import inspect
import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, get_args

from vlmbias.errors import InputError, at_least, at_most, refuse_unknown
from vlmbias.experiment import Experiment
from vlmbias.experiment.calls import Call
from vlmbias.experiment.places import default_folder
from vlmbias.observers.chat_model import ChatModel
from vlmbias.options import DEFAULT_MODEL, DEFAULT_STIMULI, several
from vlmbias.steering.learned.filters import steer_by_filter
from vlmbias.steering.learned.gradients import steer_by_border, steer_by_soft_prompt, steer_by_vector
from vlmbias.steering.learned.learning import method_to_try
from vlmbias.steering.learned.mean_difference import steer_by_mean_difference
from vlmbias.steering.learned.sites import check_form
from vlmbias.steering.record import SearchedTurn, Settings, SplitKind, read_searches
from vlmbias.steering.result import Steering
from vlmbias.steering.search.evolve import steer_by_evolving
from vlmbias.steering.search.guidance import steer_by_guidance
from vlmbias.steering.search.llm import steer_by_llm
from vlmbias.steering.session import Session
from vlmbias.steering.split import SMALLEST_HALF, Split, split_stimuli
from vlmbias.steering.transfer import TransferPlan, searched_model_options
from vlmbias.stimuli import StimulusSet, StimulusSpec, load_stimuli
from vlmbias.values import read_values

log = logging.getLogger(__name__)

MAX_BUDGET = 1_000
MAX_EPOCHS = 1_000
MAX_RATE = 10

LEARNED_METHODS: dict[str, Callable[..., Steering]] = {
    "vector": steer_by_vector,
    "soft-prompt": steer_by_soft_prompt,
    "mean-difference": steer_by_mean_difference,
    "visual-prompt": steer_by_border,
    "filter": steer_by_filter,
}
METHODS: dict[str, Callable[..., Steering]] = {
    "evolve": steer_by_evolving,
    "llm": steer_by_llm,
    "guidance": steer_by_guidance,
    **LEARNED_METHODS,
}
"""Each takes the `Session`, and then the keywords of `steer` that are its own, under the same names."""


def steer(
    model: Any = DEFAULT_MODEL,
    stimuli: StimulusSpec = DEFAULT_STIMULI,
    *,
    toward: str,
    readout: str | None = None,
    method: str = "evolve",
    budget: int = 48,
    limit: int | None = None,
    max_accuracy_drop: float = 3.0,
    calibrate: bool = False,
    split: SplitKind | None = None,
    orders: int | None = None,
    turn: SearchedTurn | None = None,
    phrases: str | Path | None = None,
    llm: str | ChatModel | None = None,
    llm_base_url: str | None = None,
    away: str | None = None,
    target: float | None = None,
    site: str | None = None,
    rate: float | None = None,
    epochs: int | None = None,
    side_effects: str | Path | StimulusSet | None = None,
    protect: str | Path | StimulusSet | None = None,
    transfer_model: str | Path | Sequence[Any] = (),
    transfer_stimuli: str | Path | StimulusSet | Sequence[str | Path | StimulusSet] = (),
    cues: Sequence[str] | None = None,
    seed: int = 0,
    name: str | None = None,
    values: Mapping[str, object] | Sequence[str] | None = None,
    out: str | Path | None = None,
    progress: bool = True,
    **options: Any,
) -> Steering:
    """Search for a prompt or learn an intervention on one half of the stimuli, and test the winner on the other.

    `model` and `options` are as for `measure`, and the rest are the flags of `vlmbias steer`: `max_accuracy_drop` is
    in points. `llm` is a name, or a `vlmbias.observers.chat_model.ChatModel`. The same call again resumes.
    """
    call = Call(steer, dict(locals()))
    _check_ranges(budget, limit, max_accuracy_drop, target)
    at_least(1, orders=orders, epochs=epochs)
    at_most(MAX_EPOCHS, epochs=epochs)
    if rate is not None and not 0 < rate <= MAX_RATE:
        raise InputError(f"--rate must be a number above 0 and at most {MAX_RATE}, such as 0.001, not {rate:g}.")
    if site is not None:
        check_form(site)
    flags: dict[str, object] = {
        "turn": turn,
        "phrases": phrases,
        "llm": llm,
        "llm_base_url": llm_base_url,
        "away": away,
        "target": target,
        "site": site,
        "rate": rate,
        "epochs": epochs,
        "side_effects": side_effects,
        "protect": protect,
    }
    _check_method(method, flags)
    if split is not None:
        refuse_unknown("split", [split], get_args(SplitKind))
    if turn is not None:
        refuse_unknown("turn", [turn], get_args(SearchedTurn))
    other_models, other_sets = several(transfer_model), several(transfer_stimuli)
    if out is None:
        # Dozens of part-run candidates would bury the rows of `measure`, so a search has a folder of its own.
        stimuli = load_stimuli(stimuli, cues)
        measured = default_folder(model, stimuli.name, name, read_values(values))
        out = measured.with_name(f"{measured.name}-steering")
    own = searched_model_options(model, options, other_models)
    if other_models:  # the reference may be for one of those alone
        own["reference_if_fitted"] = own.pop("reference", None)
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
        **own,
    ) as experiment:
        refuse_unknown("cue for --toward:", [toward], experiment.stimuli.cues)
        settings = Settings(
            toward=toward,
            method=method,
            readout=experiment.readout.kind.name,
            calibrated=calibrate,
            budget=budget,
            max_accuracy_drop=max_accuracy_drop / 100,
            seed=seed,
            orders=orders or ("balanced" if experiment.readout.kind.lists_options else 1),
        )
        transfer = TransferPlan.of(experiment, model, other_models, other_sets, options, limit)
        changes_the_model = method in LEARNED_METHODS and method != "filter"
        transfer.check(settings, changes_the_model=changes_the_model, is_system=turn == "system")
        earlier = [
            search.halves for search in read_searches(experiment.folder.path) if search.edition == experiment.edition
        ]
        halves = split_stimuli(experiment.stimuli, split, limit, seed, earlier, is_learned_on=method in LEARNED_METHODS)
        _announce(halves, experiment.stimuli)
        flags["device"] = options.get("device", "auto")
        found = METHODS[method](Session(experiment, halves, settings), **{n: flags[n] for n in _flags_of(method)})
        if found.verdict == "not_found" and method not in LEARNED_METHODS:
            found = found.model_copy(update={"advice": method_to_try(experiment)})
    del experiment  # with its weights, which make room for the next model's
    return transfer.run(found) if other_models or other_sets else found


def _announce(split: Split, stimuli: StimulusSet) -> None:
    dropped = f" The strict split drops {split.dropped} with sources on both sides." if split.kind == "strict" else ""
    log.info("%d stimuli to search on, and %d held out.%s", len(split.search), len(split.held_out), dropped)
    for caveat in split.caveats(stimuli):
        if caveat.code == "few_sources":  # before the wait, and not only with the result
            log.warning(caveat.message)


def _check_ranges(budget: int, limit: int | None, max_accuracy_drop: float, target: float | None) -> None:
    at_least(1, budget=budget)
    at_most(MAX_BUDGET, budget=budget)
    at_least(2 * SMALLEST_HALF, limit=limit)
    if not 0 <= max_accuracy_drop <= 100:
        raise InputError(f"--max-accuracy-drop is in points, from 0 to 100, not {max_accuracy_drop:g}.")
    if 0 < max_accuracy_drop < 0.5:
        log.warning("--max-accuracy-drop is in points, so %g allows next to no loss.", max_accuracy_drop)
    if target is not None and not 0 <= target <= 1:
        raise InputError(f"--target is a bias from 0 to 1, such as 0.4, not {target:g}.")


def _check_method(method: str, flags: Mapping[str, object]) -> None:
    refuse_unknown("method", [method], METHODS)
    for name, value in flags.items():
        if value is not None and name not in _flags_of(method):
            owners = " or ".join(each for each in METHODS if name in _flags_of(each))
            raise InputError(f"--{name.replace('_', '-')} has no effect here. It goes with --method {owners}.")


def _flags_of(method: str) -> list[str]:
    return list(inspect.signature(METHODS[method]).parameters)[1:]
