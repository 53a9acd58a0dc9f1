"""Finding the probes among the blocks of a run folder."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from vlmbias.analysis import calibrated
from vlmbias.analysis.guessing import has_bias
from vlmbias.analysis.hits import source_codes, stimulus_hits, stimulus_rows
from vlmbias.probes.answers import Answers, class_weights
from vlmbias.probes.image_checks import saved_grey
from vlmbias.probes.recipes import COLOUR, RECIPES, Recipe
from vlmbias.public_names import numbered_apart
from vlmbias.readout_kinds import READOUTS
from vlmbias.trials import CUE, Block, by_seed

# What a folder adds to the name of a condition only if that name is taken. The steps of one probe may differ in it.
_TIE_BREAKER = re.compile("|".join([*READOUTS, "judge", "no-judge", "[0-9a-f]{6}"]))


@dataclass(frozen=True, eq=False)
class Sweep:
    """One probe under one prompt: a block for each of the recipe's perturbations, in its order."""

    recipe: Recipe
    condition: str
    blocks: Sequence[Block]
    settings: tuple[str, int | None]
    """A key for what the condition has besides its prompt, such as `orders=4`, and the seed."""
    is_ambiguous: bool
    """Whether some steps were run more than once, so that the last of each was taken."""
    calibrate: bool

    @property
    def image_size(self) -> int | None:
        return self.blocks[0].image_size

    @cached_property
    def shown(self) -> list[set[str]]:
        return [set(block.trials["id"]) for block in self.blocks]

    @cached_property
    def shared(self) -> list[Block]:
        """The blocks cut down to the stimuli that all of them have, so that every figure is paired."""
        ids = set.intersection(*self.shown)
        return [replace(block.only(ids), missing=0) for block in self.blocks]

    @cached_property
    def counted(self) -> list[Block]:
        """The shared trials, with the calibrated answers if those were asked for."""
        return [calibrated(block) for block in self.shared] if self.calibrate else self.shared

    @cached_property
    def hits(self) -> pd.DataFrame:
        """Stimuli x perturbations."""
        tables = [stimulus_hits(block) for block in self.counted]
        return pd.DataFrame(np.hstack([table.to_numpy() for table in tables]), index=tables[0].index)

    @cached_property
    def sees(self) -> bool:
        """Whether the reference's answers follow the images."""
        return self.hits.empty or has_bias(self.counted[0])

    def answers(self, series: str | None = None) -> Answers:
        """The answers to all stimuli, or to the ones that this series of steps changes."""
        hits = self.coloured if series == COLOUR else self.hits
        return Answers.of(hits.to_numpy(), self.weights(hits.index), source_codes(self.shared[0], hits.index))

    def weights(self, ids: pd.Index) -> np.ndarray:
        reference = self.shared[0]
        return class_weights(stimulus_rows(reference, ids)[CUE + reference.cues[0]].to_numpy(dtype=str))

    @cached_property
    def coloured(self) -> pd.DataFrame:
        """The hits of the images that are not grey."""
        origin = self.blocks[0].origin
        return self.hits[~self.hits.index.isin(saved_grey(origin))] if origin else self.hits

    @property
    def missing(self) -> int:
        """The trials still to come. A larger run may share the reference, and its gaps beyond the probe don't count."""
        reference, *steps = (block.missing for block in self.blocks)
        is_whole = not any(steps) and set.intersection(*self.shown[1:]) <= self.shown[0]
        return 0 if is_whole else reference + sum(steps)


def probe_steps(blocks: Iterable[Block]) -> set[Block]:
    """The perturbed blocks that `probe_results` draws on."""
    sweeps = (sweep for of_probe in sweeps_by_probe(blocks) for sweep in of_probe)
    return {block for sweep in sweeps for block in sweep.blocks if block.perturbation}


def sweeps_by_probe(blocks: Iterable[Block], *, calibrate: bool = False) -> Iterator[list[Sweep]]:
    """The sweeps of each observer and probe."""
    by_observer = defaultdict(list)
    for block in blocks:
        if len(block.cues) == 1 and block.prompt is not None:
            by_observer[block.location, block.model].append(block)
    for own in by_observer.values():
        for recipe in RECIPES.values():
            yield _named_apart(list(_sweeps(recipe, own, calibrate)))


def _sweeps(recipe: Recipe, blocks: Sequence[Block], calibrate: bool) -> Iterator[Sweep]:
    """A sweep for each way of asking and each seed under which all the recipe's steps were run."""
    askings = defaultdict(list)
    for block in blocks:
        if block.perturbation in recipe.specs:
            askings[_key_without(block, "perturbation", "seed")].append(block)
    for seeds in map(by_seed, askings.values()):
        for seed, usable in seeds.items():
            by_spec = {block.perturbation: block for block in usable}
            held = next((r for r in (recipe, recipe.without_colour()) if set(r.specs) <= by_spec.keys()), None)
            if held:
                own = [by_spec[spec] for spec in held.specs]
                name = _name(own[0]) + (f"+seed={seed}" if len(seeds) > 1 else "")
                settings = _key_without(own[0], "prompt", "wording"), seed
                yield Sweep(held, name, own, settings, is_ambiguous=len(by_spec) < len(usable), calibrate=calibrate)


def _key_without(block: Block, *fields: str) -> str:
    return replace(block, condition=_name(block)).key_without(*fields)


def _name(block: Block) -> str:
    """The condition's name without its perturbation, and without what a folder adds to make it unique."""
    return "+".join([block.prompt or "", *(part for part in block.qualifiers if not _TIE_BREAKER.fullmatch(part))])


def _named_apart(sweeps: list[Sweep]) -> list[Sweep]:
    several_readouts = len({sweep.blocks[0].readout for sweep in sweeps}) > 1
    several_sizes = len({sweep.image_size for sweep in sweeps}) > 1
    names = []
    for sweep in sweeps:
        name = sweep.condition if several_sizes else sweep.condition.replace(f"+size={sweep.image_size}", "")
        names.append(f"{name}+{sweep.blocks[0].readout}" if several_readouts else name)
    return [replace(sweep, condition=name) for sweep, name in zip(sweeps, numbered_apart(names), strict=True)]
