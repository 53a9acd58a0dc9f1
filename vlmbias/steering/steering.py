"""`steer`: search for a prompt that moves a model's bias toward a cue."""

import logging
import math
from collections.abc import Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from pathlib import Path
from typing import Any, get_args

from vlmbias.errors import InputError, at_least, at_most, unknown
from vlmbias.experiment import Experiment
from vlmbias.experiment.experiment import default_folder
from vlmbias.observers.chat_model import ChatModel, open_chat_model
from vlmbias.options import DEFAULT_MODEL, DEFAULT_STIMULI
from vlmbias.steering.evolve import Evolver
from vlmbias.steering.llm import LlmProposer
from vlmbias.steering.phrases import phrases_for
from vlmbias.steering.record import Method, Search, Settings, SplitKind, read_searches
from vlmbias.steering.result import Steering
from vlmbias.steering.session import Session
from vlmbias.steering.split import SMALLEST_HALF, split_stimuli
from vlmbias.stimuli import StimulusSet, load_stimuli

log = logging.getLogger(__name__)

MAX_BUDGET = 1_000


def steer(
    model: Any = DEFAULT_MODEL,
    stimuli: str | Path | StimulusSet = DEFAULT_STIMULI,
    *,
    toward: str,
    readout: str | None = None,
    method: Method = "evolve",
    budget: int = 48,
    limit: int | None = None,
    max_accuracy_drop: float = 3.0,
    calibrate: bool = False,
    split: SplitKind | None = None,
    orders: int | None = None,
    phrases: str | Path | None = None,
    llm: str | ChatModel | None = None,
    llm_base_url: str | None = None,
    away: str | None = None,
    target: float | None = None,
    cues: Sequence[str] | None = None,
    seed: int = 0,
    out: str | Path | None = None,
    progress: bool = True,
    **options: Any,
) -> Steering:
    """Search for a prompt on one half of the stimuli, and test the winner on the other.

    `model` and `options` are as for `measure`, and the rest are the flags of `vlmbias steer`: `max_accuracy_drop` is
    in points. `llm` is a name, or a `vlmbias.observers.chat_model.ChatModel`. The same call again resumes.
    """
    _check_ranges(budget, limit, max_accuracy_drop, target)
    at_least(1, orders=orders)
    _check_method(method, split, budget, phrases=phrases, llm=llm, llm_base_url=llm_base_url, away=away, target=target)
    if out is None:
        # Dozens of part-run candidates would bury the rows of `measure`, so a search has a folder of its own.
        measured = default_folder(model, load_stimuli(stimuli, cues).name)
        out = measured.with_name(f"{measured.name}-steering")
    with Experiment(
        model, stimuli, readout=readout, cues=cues, out=out, seed=seed, progress=progress, **options
    ) as experiment:
        if toward not in experiment.stimuli.cues:
            raise unknown("cue for --toward:", toward, experiment.stimuli.cues)
        _check_readout(experiment, "--method guidance" if method == "guidance" else "--calibrate" * calibrate)
        settings = Settings(
            toward=toward,
            method=method,
            readout=experiment.readout.name,
            calibrated=calibrate or method == "guidance",
            budget=budget,
            max_accuracy_drop=max_accuracy_drop / 100,
            seed=seed,
            llm=llm if llm is None or isinstance(llm, str) else llm.name,
            away=_away(experiment.stimuli.cues, toward, away) if method == "guidance" else None,
            target=target,
            orders=orders or ("balanced" if experiment.readout.lists_options else 1),
        )
        earlier = [search.halves for search in read_searches(experiment.folder.path)]
        session = Session(experiment, split_stimuli(experiment.stimuli, split, limit, seed, earlier), settings)
        _announce(session)
        if settings.away is not None:
            return _guide(session, settings, settings.away, phrases)
        if llm is None:
            return session.prove(_evolve(session, settings, phrases))
        device = options.get("device", "auto")
        opened = (
            closing(open_chat_model(llm, llm_base_url, device=device)) if isinstance(llm, str) else nullcontext(llm)
        )
        with opened as chat, _room_for(chat, experiment):
            key = session.key(settings, llm_base_url)
            file = f"conversations/{key}.json"
            search = session.search(
                settings, LlmProposer(chat, session.form, settings, session.folder / file), key, file
            )
        return session.prove(search)


def _room_for(chat: ChatModel, experiment: Experiment) -> AbstractContextManager[None]:
    """The neutral prompt is measured before the LLM is first asked, which would be too late to load a local one."""
    if chat.address:
        return nullcontext()
    return experiment.beside(chat.name, lambda: chat.reply([[{"role": "user", "content": "Hello"}]], max_tokens=1))


def _evolve(session: Session, settings: Settings, file: str | Path | None) -> Search:
    phrases = phrases_for(session.experiment.stimuli, settings.toward, file)
    proposer = Evolver(session.form, phrases, settings.seed)
    return session.search(settings, proposer, session.key(settings, phrases))


def _guide(session: Session, settings: Settings, away: str, phrases: str | Path | None) -> Steering:
    searches = []
    for cue, budget in ((settings.toward, math.ceil(settings.budget / 2)), (away, settings.budget // 2)):
        file = phrases if cue == settings.toward else None
        if file is None and (earlier := session.earlier_search(cue)):
            log.info("Toward %s: taking the best prompt of the earlier search %s.", cue, earlier.name)
            searches.append(earlier)
            continue
        log.info("Toward %s: searching.", cue)
        own = {"toward": cue, "method": "evolve", "budget": budget, "away": None, "target": None}
        searches.append(_evolve(session, settings.model_copy(update=own), file))
    return session.guide(settings, *searches)


def _announce(session: Session) -> None:
    split = session.split
    dropped = f" The strict split drops {split.dropped} with sources on both sides." * (split.kind == "strict")
    log.info("%d stimuli to search on, and %d held out.%s", len(split.search), len(split.held_out), dropped)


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


def _check_method(method: str, split: str | None, budget: int, **flags: object) -> None:
    for what, name, kinds in (("method", method, Method), ("split", split, SplitKind)):
        if name is not None and name not in get_args(kinds):
            raise unknown(what, name, get_args(kinds))
    takes = {"evolve": ["phrases"], "llm": ["llm", "llm_base_url"], "guidance": ["phrases", "away", "target"]}
    for name, value in flags.items():
        if value is not None and name not in takes[method]:
            owner = next(each for each, names in takes.items() if name in names)
            raise InputError(f"--{name.replace('_', '-')} has no effect here. It goes with --method {owner}.")
    if method == "llm" and flags["llm"] is None:
        raise InputError("--method llm needs --llm: a chat model's Hub id or folder, or openai:NAME.")
    if method == "guidance" and budget < 2:
        raise InputError("--method guidance searches in two directions, so it needs a --budget of at least 2.")


def _check_readout(experiment: Experiment, needs_scores: str) -> None:
    readout = experiment.readout
    if readout.needs == "classify":
        raise InputError(f"{experiment.observer.record.model} takes no prompt, so it cannot be steered with one.")
    if needs_scores and readout.needs == "generate":
        raise InputError(f"{needs_scores} needs a score for each label, which {readout.name} does not give.")


def _away(cues: Sequence[str], toward: str, away: str | None) -> str:
    others = [cue for cue in cues if cue != toward]
    if not others:
        raise InputError("--method guidance needs a set with at least two cues.")
    if away is None and len(others) > 1:
        raise InputError(f"With more than two cues, --method guidance needs --away: one of {', '.join(others)}.")
    if away is not None and away not in others:
        raise unknown("cue for --away:", away, others)
    return away or others[0]
