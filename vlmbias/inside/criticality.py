"""`inspect criticality`: how far the answers move when one layer's weights are drawn afresh."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL.Image import Image

from vlmbias.analysis import Caveat
from vlmbias.analysis.guessing import has_bias
from vlmbias.analysis.hits import stimulus_hits
from vlmbias.analysis.summary import main_figures
from vlmbias.errors import InputError, at_least, at_most
from vlmbias.experiment import Experiment
from vlmbias.experiment.calls import Call
from vlmbias.experiment.progress import show_progress
from vlmbias.formats import counted, listed
from vlmbias.inside.arrays import Batch, SavedArrays
from vlmbias.inside.asking import Answered, in_torch, one_condition
from vlmbias.inside.initialisers import TORCH_DEFAULT, Initialisers
from vlmbias.inside.resets import NOT_PLAIN, Part, parts_to_reset
from vlmbias.inside.results import Criticality, ResetLayer
from vlmbias.inside.stored import save
from vlmbias.interventions import Intervention, Site
from vlmbias.observers.compute.precision import Overflow
from vlmbias.options import DEFAULT_MODEL, DEFAULT_STIMULI, several
from vlmbias.prompts import Prompt
from vlmbias.readouts.arrays import log_softmax, unit
from vlmbias.readouts.classifier import Classifier
from vlmbias.readouts.scored import Scored
from vlmbias.scoring.frames import trials_frame
from vlmbias.stimuli import Stimulus, StimulusSpec
from vlmbias.storage.files import seed_from
from vlmbias.trials import LOGP, Block

log = logging.getLogger(__name__)

MAX_SEEDS = 100
_MANY_LAYERS = 100


def inspect_criticality(
    model: Any = DEFAULT_MODEL,
    stimuli: StimulusSpec = DEFAULT_STIMULI,
    *,
    blocks: bool = False,
    layer: str | Sequence[str] = (),
    seeds: int = 3,
    prompt: str | Prompt | None = None,
    readout: str | None = None,
    limit: int | None = None,
    cues: Sequence[str] | None = None,
    seed: int = 0,
    name: str | None = None,
    out: str | Path | None = None,
    progress: bool = True,
    **options: Any,
) -> Criticality:
    """Draw each convolution and linear layer afresh in turn, and give its criticality and the bias that is left.

    `blocks` draws a whole block at a time, and `layer` picks some by name, where * stands for anything. The other
    arguments are those of `vlmbias.measure`. The model's own weights are never written to.
    """
    call = Call(inspect_criticality, dict(locals()))
    at_least(1, seeds=seeds)
    at_most(MAX_SEEDS, seeds=seeds)
    with Experiment(
        model,
        stimuli,
        readout=readout,
        cues=cues,
        out=out,
        seed=seed,
        progress=progress,
        name=name,
        call=call,
        **options,
    ) as experiment:
        observer = in_torch(experiment.observer, "inspect criticality")
        if not isinstance(experiment.readout, Scored):
            raise InputError(f"Criticality needs a score for each label in one pass, unlike --readout {readout}.")
        condition, shown = one_condition(experiment, prompt), experiment.stimuli.sample(limit, seed)
        experiment.pending([condition], shown)  # refuses a wrong call before the weights load
        parts, fixed = parts_to_reset(
            observer.layers,
            blocks=blocks,
            patterns=several(layer),
            reads_image_alone=not experiment.readout.kind.takes_turns,
        )
        answered = Answered.of(experiment, condition, shown)
        resets = _Resets(answered, shown, observer.layers.network)
        layers = resets.run(parts, [seed_from(seed, "reset", number) for number in range(seeds)])
    found = Criticality(
        **answered.fields,
        blocks=blocks,
        seeds=seeds,
        outputs=resets.before.shape[1],
        layers=layers,
        warnings=list(_caveats(layers, fixed, resets.overflowed)),
    )
    return save(found, answered.key, blocks, sorted(several(layer)), seeds, seed).with_trials(
        trials_frame([answered.block])
    )


class _Resets:
    def __init__(self, answered: Answered, shown: Sequence[Stimulus], network: Any) -> None:
        self._answered, self._experiment, self._network = answered, answered.experiment, network
        self._initialisers = Initialisers(network)
        trials, by_id = answered.block.trials, {each.id: each for each in shown}
        self._shown = [by_id[id] for id in trials["id"]]
        self._orders = dict(zip(trials["id"], trials["order"].tolist(), strict=True))
        self._by_order = sorted(self._shown, key=lambda each: self._orders[each.id])
        self._rows = {id: row for row, id in enumerate(trials["id"])}
        # Which order of the options a stimulus gets depends on the whole set.
        kind = self._experiment.readout.kind
        self._identity = answered.key, kind.lists_options and self._experiment.stimuli.digest
        plain = SavedArrays(self._experiment, "probabilities", self._identity)
        plain.fill(self._by_order, partial(self._answers, self._experiment.readout))
        self.before = plain.read("probabilities", self._shown)
        self.overflowed: list[str] = []

    def run(self, parts: Sequence[Part], seeds: Sequence[int]) -> list[ResetLayer]:
        saved = {
            (part, seed): SavedArrays(self._experiment, "reset", self._identity, part.parameters, seed)
            for part in parts
            for seed in seeds
        }
        if total := sum(len(own.lacking(self._shown)) for own in saved.values()):
            hint = " --blocks, --layer and --limit make it fewer." if len(parts) > _MANY_LAYERS else ""
            log.info(f"{counted(len(saved), 'reset')} on {len(self._shown):,} images leave {total:,} trials.{hint}")
        with show_progress(total, enabled=self._experiment.progress) as advance:
            for (part, seed), own in saved.items():
                reset = cache(partial(self._under_reset, part, seed))
                own.fill(self._by_order, partial(self._after, reset), advance)
        return [self._figures(part, [saved[part, seed] for seed in seeds]) for part in parts]

    def _under_reset(self, part: Part, seed: int) -> Any:
        values = {Site(name): value for name, value in self._initialisers.draw(part.parameters, seed).items()}
        return self._experiment.readout.of(self._experiment.observer.under(Intervention("weights", values)))

    def _answers(self, readout: Any, stimuli: Sequence[Stimulus], images: Sequence[Image]) -> Batch:
        """The labels' scores, and the probabilities: over all of a classifier's classes, or else over the labels."""
        if isinstance(readout, Classifier):
            logits = readout.logits(images)
            return {"logp": readout.by_label(logits), "probabilities": np.exp(log_softmax(logits))}
        orders, logp = (
            np.array([self._orders[each.id] for each in stimuli]),
            np.zeros((len(images), len(readout.labels))),
        )
        for order in np.unique(orders).tolist():
            rows = np.flatnonzero(orders == order).tolist()
            found = readout.scores([images[row] for row in rows], [self._answered.ask(order)])
            logp[rows] = [scores.logp for (scores,) in found]
        return {"logp": logp, "probabilities": np.exp(log_softmax(logp))}

    def _after(self, reset: Any, stimuli: Sequence[Stimulus], images: Sequence[Image]) -> Batch:
        """Where the new weights make the numbers overflow there is no answer, and the distance is NaN."""
        try:
            after = self._answers(reset(), stimuli, images)
        except Overflow:
            if len(images) == 1:
                labels = len(self._answered.block.labels)
                return {"logp": np.full((1, labels), np.nan), "distance": np.full(1, np.nan)}
            alone = [self._after(reset, [each], [image]) for each, image in zip(stimuli, images, strict=True)]
            return {name: np.concatenate([own[name] for own in alone]) for name in alone[0]}
        before = self.before[[self._rows[each.id] for each in stimuli]]
        return {"logp": after["logp"], "distance": 1 - (unit(before) * unit(after["probabilities"])).sum(1)}

    def _figures(self, part: Part, by_seed: Sequence[SavedArrays]) -> ResetLayer:
        distances = np.array([own.read("distance", self._shown) for own in by_seed])
        if np.isnan(distances).any():
            self.overflowed.append(part.name)
        means = np.nan_to_num(distances, nan=1.0).clip(0, 1).mean(1).round(9)
        block = _with_answers(self._answered.block, [own.read("logp", self._shown) for own in by_seed])
        return ResetLayer(
            **main_figures(block, stimulus_hits(block), len(block.cues) > 1 and has_bias(block)),
            name=part.name,
            parameters=sum(self._network.get_parameter(name).numel() for name in part.parameters),
            initialiser="+".join(sorted(set(map(self._initialisers.rule_for, part.parameters)))),
            criticality=means.mean(),
            by_seed=means.tolist(),
        )


def _with_answers(plain: Block, by_seed: Sequence[np.ndarray]) -> Block:
    """The plain trials with other scores, and a repeat for each seed."""
    repeats = []
    for repeat, logp in enumerate(by_seed):
        labels = np.array(plain.labels, dtype=object)[np.nan_to_num(logp, nan=-np.inf).argmax(1)]
        scores = {LOGP + label: own for label, own in zip(plain.labels, logp.T, strict=True)}
        answers = np.where(np.isfinite(logp).any(1), labels, np.array(None))
        repeats.append(plain.trials.assign(repeat=repeat, pred_label=answers, **scores))
    return replace(plain, trials=pd.concat(repeats, ignore_index=True))


def _caveats(layers: Sequence[ResetLayer], fixed: Sequence[str], overflowed: Sequence[str]) -> Iterator[Caveat]:
    if guessed := [layer.name for layer in layers if TORCH_DEFAULT in layer.initialiser.split("+")]:
        yield Caveat(
            "unknown_initialiser",
            f"The model's own initialiser is not known for {listed(guessed, 3)}, so torch's default drew the weights. "
            "If it was trained from another, their criticality may differ.",
        )
    if fixed:
        yield Caveat(
            "layers_left_out",
            f"Weights that are {NOT_PLAIN} cannot be drawn afresh, so these are left out: {listed(fixed, 3)}.",
        )
    if overflowed:
        yield Caveat(
            "reset_overflowed",
            f"After a reset of {listed(overflowed, 3)}, some images gave no finite scores. Each counts as an invalid "
            "answer at distance 1. With 16-bit weights, try --dtype float32.",
        )
