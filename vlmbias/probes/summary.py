"""From the blocks of one probe under one prompt to its result."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from vlmbias.analysis import Caveat, calibrated, stimulus_hits, summarise
from vlmbias.probes import curves
from vlmbias.probes.caveats import ENOUGH_STIMULI, FEW_STIMULI, NO_COLOUR, class_caveats, fit_caveats, step_caveats
from vlmbias.probes.channel import LOWEST_FREQUENCY, STEPS, fit_channel, refit
from vlmbias.probes.recipes import COLOUR, CRITICAL_BAND, FREQUENCY, NOISE_SDS, Recipe
from vlmbias.probes.results import CriticalBand, Estimate, FrequencyBias, ProbeResult, Suppression
from vlmbias.prompts import NEUTRAL
from vlmbias.stimuli.filters import BANDS
from vlmbias.trials import Block


@dataclass(frozen=True, eq=False)
class Sweep:
    """A block for each of the recipe's perturbations, in its order."""

    recipe: Recipe
    condition: str
    blocks: Sequence[Block]
    calibrate: bool = False
    caveats: Sequence[Caveat] = ()
    settings: tuple[str, ...] = ()
    """What the condition has besides its prompt, such as `orders=4` or `seed=1`."""

    @cached_property
    def shown(self) -> list[set[str]]:
        return [set(block.trials["id"]) for block in self.blocks]

    @cached_property
    def shared(self) -> list[Block]:
        """The blocks cut down to the stimuli that all of them have, so that every figure is paired."""
        ids = set.intersection(*self.shown)
        return [replace(block.only(ids), missing=0) for block in self.blocks]

    @cached_property
    def hits(self) -> pd.DataFrame:
        """Stimuli x perturbations."""
        tables = [stimulus_hits(calibrated(block) if self.calibrate else block) for block in self.shared]
        return pd.DataFrame(np.hstack([table.to_numpy() for table in tables]), index=tables[0].index)

    @property
    def missing(self) -> int:
        """The reference may be shared with a larger run, whose gaps don't count if the probe has all it needs."""
        reference, *steps = (block.missing for block in self.blocks)
        return sum(steps) + (0 if set.intersection(*self.shown[1:]) <= self.shown[0] and not any(steps) else reference)


def summarise_sweeps(sweeps: Sequence[Sweep]) -> list[ProbeResult]:
    """The results of one probe, each with its shift from the neutral prompt, or else from the first."""
    results = [_result(sweep) for sweep in sweeps]
    for place, (sweep, result) in enumerate(zip(sweeps, results, strict=True)):
        # With other orders or another seed, the shift would not be the prompt's alone.
        peers = [
            i
            for i, other in enumerate(results)
            if (other.readout, sweeps[i].settings) == (result.readout, sweep.settings)
        ]
        base = next((i for i in peers if results[i].prompt == NEUTRAL), peers[0])
        if base != place and (shift := _shift(sweeps[base], sweep)):
            results[place] = result.model_copy(update={"baseline": results[base].condition, "shift": shift})
    return results


def _result(sweep: Sweep) -> ProbeResult:
    (reference, *steps), hits = sweep.shared, sweep.hits.to_numpy()
    clean = summarise(reference, calibrate=sweep.calibrate)[0]
    # The probe has its own, stricter, rule for the size of the sample.
    inherited = [caveat for caveat in clean.warnings if caveat.code != FEW_STIMULI.code]
    common: dict[str, Any] = {
        "probe": sweep.recipe.name,
        **clean.model_dump(include={"source", "model", "readout", "prompt", "n", "chance"}),
        "accuracy": clean.accuracy,
        "accuracy_interval": clean.accuracy_interval,
        "condition": sweep.condition,
        "calibrated": sweep.calibrate,
        "complete": not sweep.missing,
        "missing": sweep.missing,
        "trials": sum(len(block.trials) for block in sweep.shared),
        "invalid": sum(block.invalid for block in sweep.shared),
        "warnings": [
            *_sample_caveats(sweep),
            *inherited,
            *class_caveats(reference),
            *step_caveats(steps),
            *sweep.caveats,
        ],
    }
    if sweep.recipe.name == CRITICAL_BAND.name:
        return _critical_band(hits, common)
    found = curves.curves(sweep.recipe, hits)
    if sweep.recipe.name == FREQUENCY.name:
        low, high = found.values()
        return FrequencyBias(
            **common,
            low_bias=low.mean,
            low_interval=low.interval,
            high_bias=high.mean,
            high_interval=high.interval,
            curves=found,
        )
    if COLOUR not in found:
        common["warnings"].append(NO_COLOUR)
    return Suppression(**common, curves=found)


def _critical_band(hits: np.ndarray, common: dict[str, Any]) -> CriticalBand:
    accuracy, draws = curves.means(hits), curves.resampled(hits)
    fits = {
        name: fit_channel(accuracy, draws, common["chance"], normalise=name == "normalised")
        for name in ("raw", "normalised")
    }
    if len(hits):
        common["warnings"] += [caveat for name, fit in fits.items() for caveat in fit_caveats(name, fit)]
    rows = np.arange(1, hits.shape[1]).reshape(len(BANDS), STEPS).T
    return CriticalBand(
        **common,
        frequencies=[LOWEST_FREQUENCY * 2**band for band in BANDS],
        noise_sds=list(NOISE_SDS),
        grid=[[curves.defined(accuracy[i]) for i in row] for row in rows],
        grid_interval=[[curves.accuracy_interval(hits[:, i], draws[:, i]) for i in row] for row in rows],
        raw=fits["raw"],
        normalised=fits["normalised"],
    )


def _sample_caveats(sweep: Sweep) -> Iterator[Caveat]:
    n = len(sweep.hits)
    if sweep.missing:
        state = f"its figures use the {n:,} images that have every condition" if n else "it has no figures yet"
        yield Caveat(code="incomplete", message=f"The probe is unfinished, so {state}. Run the same command again.")
    elif any(len(ids) > n for ids in sweep.shown[1:]):
        message = f"The conditions were run on different samples. The figures use the {n:,} images that all share."
        yield Caveat(code="different_samples", message=message)
    if 0 < n < ENOUGH_STIMULI:
        yield FEW_STIMULI


def _shift(first: Sweep, second: Sweep) -> dict[str, Estimate] | None:
    """Second minus first. With different samples it would not be the difference of the two figures, so it is None."""
    if first.recipe != second.recipe or first.hits.empty or not first.hits.index.equals(second.hits.index):
        return None
    recipe, chance = first.recipe, 1 / len(first.blocks[0].labels)
    both = np.hstack([first.hits.to_numpy(), second.hits.to_numpy()])
    before, after = (_exact(recipe, half, chance) for half in np.split(curves.means(both), 2))
    early, late = (_drawn(recipe, half, chance) for half in np.split(curves.resampled(both), 2, axis=1))
    changes = {name: curves.defined(after[name] - before[name]) for name in before}
    return {
        name: Estimate(value=change, interval=curves.interval_around(change, late[name] - early[name]))
        for name, change in changes.items()
    }


def _exact(recipe: Recipe, accuracy: np.ndarray, chance: float) -> dict[str, float]:
    figures = {name: float(values[0]) for name, values in _drawn(recipe, accuracy[None], chance).items()}
    if recipe.name == CRITICAL_BAND.name:
        fit = fit_channel(accuracy, accuracy[None], chance, normalise=True)
        figures |= {name: getattr(fit, name) or np.nan for name in figures if name != "accuracy"}
    return figures


def _drawn(recipe: Recipe, draws: np.ndarray, chance: float) -> dict[str, np.ndarray]:
    """Accuracy and the headline figures of each resample."""
    if recipe.name == CRITICAL_BAND.name:
        return {"accuracy": draws[:, 0], **refit(draws, chance, normalise=True).figures}
    kept = curves.mean_relative(recipe, draws)
    names = ["low_bias", "high_bias"] if recipe.name == FREQUENCY.name else [f"without_{name}" for name in kept]
    return {"accuracy": draws[:, 0], **dict(zip(names, kept.values(), strict=True))}
