"""Asking a model some of a folder's trials again, where nothing else can show that it is the model that gave them."""

import contextlib
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from vlmbias.errors import InputError, VlmbiasError
from vlmbias.experiment.conditions import Condition
from vlmbias.experiment.schedule import Cell, Job, Runner
from vlmbias.experiment.shots import Shots
from vlmbias.interventions import Intervention
from vlmbias.options import ReadoutOptions
from vlmbias.readout_kinds import readout_kind
from vlmbias.readouts import Readout, choose_readout
from vlmbias.records import TRIAL_KEY, ConditionRecord
from vlmbias.runs.folder import RunFolder
from vlmbias.stimuli import parse_perturbations

_TRIALS_IN_ALL = 32
_TRIALS_OF_EACH = 8
_ROUNDING = 0.01  # in log-probability

Trial = Mapping[str, Any]


def recheck(
    folder: RunFolder, readout: Readout, wanted: Collection[str], at_hand: Sequence[Condition], *, is_first: bool
) -> None:
    """Refuse the folder unless the readout's observer gives some stored answers again.

    Some are asked of every condition whose key is `wanted`, since two models may differ under only one. The first check
    of a folder takes other conditions too, if those have too few. A stored batch is asked whole, just as it was, since
    a model with 16-bit weights rounds differently in another batch. A folder holds only the digest of an intervention
    or of worked examples, so such trials can be asked only if a condition `at_hand` has them, at any strength.
    """
    records = {record.key: record for record in folder.record.conditions}
    # Two models that follow different cues agree wherever the cues do, so batches with conflicts come first.
    conflicts = {stimulus.id for stimulus in readout.stimuli.stimuli if stimulus.is_conflict}
    stored_parts = sorted(folder.parts(), key=lambda part: not conflicts.issuperset(part["id"].to_pylist()))
    parts = [(part, set(part["condition"].to_pylist()).intersection(wanted)) for part in stored_parts]
    by_digest = {each.intervention.digest: each.intervention for each in at_hand if each.intervention}
    shots = {each.shots.digest: each.shots for each in at_hand if each.shots}
    unaskable = {key for key, record in records.items() if record.shots and record.shots["digest"] not in shots}
    asked, checked, lacking = Counter[str](), 0, ""
    for part, own in sorted(parts, key=lambda pair: not pair[1]):
        needs_more = is_first and asked.total() < _TRIALS_IN_ALL
        if not needs_more and all(asked[key] >= _TRIALS_OF_EACH for key in own):
            continue
        # Questions with other examples have passes of their own, so the rest of a batch rounds as it did.
        if not (stored := {_identity(each): each for each in part.to_pylist() if each["condition"] not in unaskable}):
            lacking = "worked examples"
            continue
        conditions = [records[key] for key, *_ in stored if key in records]
        if len(conditions) < len(stored) or not (reader := _reader(conditions[0], readout)):
            continue
        intervention = None
        if change := conditions[0].intervention:
            if change["digest"] not in by_digest:
                lacking = "an intervention"
                continue
            intervention = by_digest[change["digest"]].at(change["strength"])
        if not asked:
            readout.observer.load()
        pairs = _old_and_new(stored, conditions, reader, intervention, shots)
        if not all(_agree(*pair) for pair in pairs) and hasattr(readout.observer, "rounding_as_first_released"):
            with readout.observer.rounding_as_first_released():
                pairs = _old_and_new(stored, conditions, reader, intervention, shots)
        if differing := [old for old, new in pairs if not _agree(old, new)]:
            raise InputError(
                f"{folder.path} holds another model's run: {readout.observer.record.model} now answers "
                f"{len(differing)} of {len(pairs)} stored trials differently, such as {differing[0]['id']}. Choose "
                "another --out. If the model is the same, and its answers only vary by chance or with the machine, "
                "add --assume-unchanged."
            )
        asked.update(key for key, *_ in stored)
        checked += len(pairs)
        if not checked and asked.total() >= _TRIALS_IN_ALL:
            break
    if is_first and lacking and not asked:
        raise InputError(
            f"{folder.path} holds only trials under {lacking}, so nothing shows that this model gave them. "
            "Ask for one of those conditions too, or add --assume-unchanged."
        )
    if asked and not checked:
        raise VlmbiasError(f"The model's requests failed, so the trials in {folder.path} could not be checked.")


def _reader(condition: ConditionRecord, current: Readout) -> Readout | None:
    """The readout that gave the condition's trials, unless it would need models of its own or can't be served."""
    if (condition.readout, condition.settings) == (current.kind.name, current.settings()):
        return current
    kind = readout_kind(condition.readout)
    if kind.writes_caption:
        return None
    settings = {name: value for name, value in condition.settings.items() if name != "judge"}
    given: dict[str, Any] = settings | {"reference": current.options.reference}
    options = ReadoutOptions(**{name: given.get(name) for name in kind.options})
    with contextlib.suppress(InputError):
        reader = choose_readout(kind.name, current.observer, current.stimuli, options)
        return reader if reader.settings() == settings else None
    return None


def _old_and_new(
    stored: Mapping[tuple[Any, ...], Trial],
    conditions: Sequence[ConditionRecord],
    reader: Readout,
    intervention: Intervention | None,
    shots: Mapping[str, Shots],
) -> list[tuple[Trial, Trial]]:
    def cell(condition: ConditionRecord, trial: Trial) -> Cell:
        own = shots[condition.shots["digest"]] if condition.shots else None
        return Cell.of(condition, trial["order"], trial["repeat"], own, own.dealt[trial["id"]] if own else 0)

    trials = list(stored.values())
    again = _ask_again(trials, tuple(dict.fromkeys(map(cell, conditions, trials))), conditions[0], reader, intervention)
    return [(stored[_identity(trial)], trial) for trial in again if _identity(trial) in stored]


def _ask_again(
    trials: Sequence[Trial],
    cells: tuple[Cell, ...],
    first: ConditionRecord,
    reader: Readout,
    intervention: Intervention | None,
) -> Iterator[Trial]:
    """A batch has one perturbation, image size, intervention and seed: those of its `first` condition."""
    by_id = {stimulus.id: stimulus for stimulus in reader.stimuli.stimuli}
    stimuli = [by_id[id] for id in dict.fromkeys(trial["id"] for trial in trials)]
    perturbation = parse_perturbations(first.perturbation)[0] if first.perturbation else None
    runner = Runner(reader, len(stimuli), first.seed or 0)
    for batch in runner.batches([Job(perturbation, first.image_size, intervention, cells, stimuli)], stimuli):
        yield from batch


def _identity(trial: Trial) -> tuple[Any, ...]:
    return tuple(trial[name] for name in TRIAL_KEY)


def _agree(old: Trial, new: Trial) -> bool:
    if old["logp"] is None or new["logp"] is None:
        return (old["logp"], old["response"]) == (new["logp"], new["response"])
    return bool(np.allclose(old["logp"], new["logp"], rtol=0, atol=_ROUNDING, equal_nan=True))
