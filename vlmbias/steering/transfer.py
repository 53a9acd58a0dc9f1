"""Trying a search's winner on other models and other stimulus sets."""

import gc
import itertools
import logging
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from vlmbias.analysis import calibrated, paired_shift, summarise
from vlmbias.analysis.paired import resamples_for, with_holm
from vlmbias.errors import InputError
from vlmbias.experiment import Condition, Experiment
from vlmbias.experiment.learned_stimuli import met_before, stimuli_used
from vlmbias.experiment.places import default_folder
from vlmbias.experiment.resuming import as_begun
from vlmbias.interventions import Intervention
from vlmbias.observers.opening import split_prefix
from vlmbias.options import split_options
from vlmbias.prompts import NEUTRAL, named_prompts
from vlmbias.provenance import Provenance, StimuliUsed
from vlmbias.public_names import public_name
from vlmbias.readout_kinds import READOUTS
from vlmbias.runs.folder import RunFolder
from vlmbias.steering.halves import Half
from vlmbias.steering.record import Settings, Transfer, save_search
from vlmbias.steering.result import Steering
from vlmbias.steering.search.candidates import Form
from vlmbias.steering.search.guidance import guided
from vlmbias.stimuli import Stimulus, StimulusSet, load_stimuli
from vlmbias.trials import Block

log = logging.getLogger(__name__)

_FOR_ANY = ("batch_size", "trust_remote_code")
_FOR_BACK_END = {"openai": ("base_url", "concurrency"), "python": (), "vllm": ("dtype",)}
_FOR_LOCAL = ("dtype", "device")
"""The model options that another model is given too. Any other, such as a revision, is the searched model's own."""


@dataclass(frozen=True)
class TransferPlan:
    """Every pair of a model and a set. The searched model and the searched set come first."""

    models: Sequence[Any]
    sets: Sequence[StimulusSet]
    options: Mapping[str, Any]
    """Those of the search."""
    folder: Path
    limit: int | None
    progress: bool

    @classmethod
    def of(
        cls,
        searched: Experiment,
        model: Any,
        models: Sequence[Any],
        sets: Sequence[str | Path | StimulusSet],
        options: Mapping[str, Any],
        limit: int | None,
    ) -> "TransferPlan":
        all_models = [model, *(each for each in dict.fromkeys(models) if each != model)]
        by_digest = {each.digest: each for each in map(load_stimuli, sets) if each.digest != searched.stimuli.digest}
        all_sets = [searched.stimuli, *by_digest.values()]
        return cls(all_models, all_sets, options, searched.folder.path, limit, searched.progress)

    def check(self, settings: Settings, *, changes_the_model: bool, is_system: bool) -> None:
        """Refuse now what would otherwise fail after the search. No weights are loaded."""
        if changes_the_model and len(self.models) > 1:
            raise InputError(
                f"What --method {settings.method} learns fits one model only, so --transfer-model cannot take it. "
                "A prompt or a filter can go to another model."
            )
        folders = [self._folder(*pair) for pair in self._pairs]
        if twice := next((folder for folder in folders if folders.count(folder) > 1), None):
            raise InputError(f"Two models or two sets for the transfer have one name, and would share {twice}.")
        for pair in self._pairs[1:]:
            with self._open(*pair, settings) as experiment:
                if is_system:
                    Form.of(experiment, "system")
                if settings.calibrated:
                    experiment.readout.kind.require_scores("A calibrated transfer")

    def run(self, found: Steering) -> Steering:
        """The result with its table of transfer, which is saved with the search and keeps the rows of earlier calls."""
        if found.winner is None:
            log.warning("The search has no winner, so there is nothing to transfer.")
            return found
        tested = [list(found.blocks)]
        for model, stimuli in self._pairs[1:]:
            _free_the_last_model()
            tested.append(self._neutral_and_winner(found, model, stimuli))
        rows = [
            _row(found, stimuli, before, after, resamples_for(len(tested)))
            for (_, stimuli), (before, after) in zip(self._pairs, tested, strict=True)
        ]
        rows = list({(row.model, row.stimuli): row for row in (*found.search.transfer, *rows)}.values())
        shifts = with_holm([row.shift for row in rows])
        rows = [row.model_copy(update={"shift": shift}) for row, shift in zip(rows, shifts, strict=True)]
        search = save_search(self.folder, found.search.model_copy(update={"transfer": tuple(rows)}))
        return found.model_copy(update={"search": search, "transfer": search.transfer})

    @property
    def _pairs(self) -> list[tuple[Any, StimulusSet]]:
        return list(itertools.product(self.models, self.sets))

    def _neutral_and_winner(self, found: Steering, model: Any, stimuli: StimulusSet) -> list[Block]:
        with self._open(model, stimuli, found) as experiment:
            shown = self._unseen(found, stimuli)
            log.info("Transfer: %s on %d stimuli of %s", experiment.observer.record.model, len(shown), stimuli.name)
            rotates = READOUTS[found.readout].lists_options and experiment.readout.kind.lists_options
            rotates = rotates and found.orders != "balanced"
            blocks = Half(experiment, shown, int(found.orders) if rotates else None).blocks(_conditions(found))
        if found.guidance:
            blocks = [blocks[0], guided(blocks[0], blocks[1], blocks[2], found.guidance.strength)]
        return [calibrated(block) if found.calibrated else block for block in blocks]

    def _unseen(self, found: Steering, stimuli: StimulusSet) -> list[Stimulus]:
        """The searched set's held-out half, or what another set has that shares no source with the search half."""
        searched, halves = self.sets[0], found.search.halves
        by_id = {each.id: each for each in searched.stimuli}
        if stimuli is searched:
            return [by_id[id] for id in halves.held_out]
        used: StimuliUsed | None
        if found.intervention_file:
            used = Provenance.of(Intervention.read(found.intervention_file))
        else:
            used = stimuli_used(searched, [by_id[id] for id in halves.search])
        met = met_before(used, stimuli, stimuli.stimuli)
        drawn = stimuli.sample(None, found.seed)
        if not (left := [each for each in drawn if each.is_conflict and each.id not in met]):
            raise InputError(
                f"All of {stimuli.name} shares its sources with what the winner was chosen on, so it is no test. "
                "The search is saved. Give another --transfer-stimuli."
            )
        if met:
            log.info("Left out of %s, since they share a source with the search half: %d.", stimuli.name, len(met))
        return left[: self.limit]

    def _open(self, model: Any, stimuli: StimulusSet, settings: Settings) -> Experiment:
        """Under the search's readout. A filter needs no prompt, so a model that cannot serve that takes its own."""
        kind, folder = READOUTS[settings.readout], self._folder(model, stimuli)
        opened = partial(Experiment, model, stimuli, out=folder, seed=settings.seed, progress=self.progress)
        opened = partial(opened, reference_if_fitted=self.options.get("reference"))
        if model is self.models[0]:
            options = searched_model_options(model, self.options, self.models[1:])
            own, for_readout = split_options(options | {"reference": None})
            return opened(readout=kind.name, **vars(as_begun(RunFolder(self.folder), model, own)), **vars(for_readout))
        prefix = split_prefix(model)[0] if isinstance(model, str) else "python"
        opened = partial(opened, **self._given(*_FOR_ANY, *_FOR_BACK_END.get(prefix or "", _FOR_LOCAL)))
        if settings.method == "filter" and not kind.is_served_by((usual := opened()).observer.abilities):
            return usual
        return opened(readout=kind.name, **self._given(*set(kind.options) - {"answer_prefix"}))

    def _given(self, *names: str) -> dict[str, Any]:
        return {name: value for name, value in self.options.items() if name in names}

    def _folder(self, model: Any, stimuli: StimulusSet) -> Path:
        return self.folder / "transfer" / default_folder(model, stimuli.name).relative_to("runs")


def searched_model_options(model: Any, options: Mapping[str, Any], others: Sequence[Any]) -> dict[str, Any]:
    """Without an endpoint's options, where only a model of --transfer-model is at an endpoint."""

    def is_hosted(each: Any) -> bool:
        return isinstance(each, str) and split_prefix(each)[0] == "openai"

    dropped = _FOR_BACK_END["openai"] if any(map(is_hosted, others)) and not is_hosted(model) else ()
    return {name: value for name, value in options.items() if name not in dropped}


def _row(found: Steering, stimuli: StimulusSet, before: Block, after: Block, resamples: int) -> Transfer:
    """A set that lacks the wanted cue is tested on its first one."""
    cue = found.toward if found.toward in stimuli.cues else stimuli.cues[0]
    neutral, best = (summarise(block, calibrate=found.calibrated)[0] for block in (before, after))
    shift = paired_shift(before, after, cue=cue, resamples=resamples)
    shift = shift.without_bias() if None in (neutral.bias[cue], best.bias[cue]) else shift
    return Transfer(
        model=public_name(neutral.model or ""), stimuli=stimuli.name, neutral=neutral, best=best, shift=shift
    )


def _conditions(found: Steering) -> list[Condition]:
    """Neutral, and then the winner or the two prompts of guidance."""
    if found.intervention_file is None:
        return [Condition(prompt) for prompt in (named_prompts({})[NEUTRAL], *found.prompts)]
    change = Intervention.read(found.intervention_file)
    prompt = named_prompts({})[change.notes["prompt"]]
    return [Condition(prompt, intervention=own, is_reference=change.acts_on_images) for own in (None, change)]


def _free_the_last_model() -> None:
    gc.collect()
    if torch := sys.modules.get("torch"):
        torch.cuda.empty_cache()
