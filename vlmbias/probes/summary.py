"""From the blocks of one probe under one prompt to its result."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from vlmbias.analysis import Caveat, calibrated, stimulus_hits, summarise
from vlmbias.analysis.guessing import has_bias
from vlmbias.analysis.hits import source_codes, stimulus_rows
from vlmbias.probes.answers import Answers, class_weights
from vlmbias.probes.caveats import (
    ENOUGH_STIMULI,
    FEW_STIMULI,
    NO_BIAS,
    NO_COLOUR,
    class_caveats,
    fit_caveats,
    step_caveats,
)
from vlmbias.probes.channel import LOWEST_FREQUENCY, STEPS, fit_channel
from vlmbias.probes.curves import curve
from vlmbias.probes.recipes import COLOUR, CRITICAL_BAND, FREQUENCY, NOISE_SDS, Recipe
from vlmbias.probes.results import CriticalBand, Estimate, Fit, FrequencyBias, ProbeResult, Suppression
from vlmbias.probes.shifts import accuracy_shift, channel_shift, curve_shift
from vlmbias.prompts import NEUTRAL
from vlmbias.stimuli.filters import BANDS
from vlmbias.trials import CUE, Block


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
    image_size: int | None = None
    grey: Collection[str] = ()
    """The ids of the images that have no colour to remove."""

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

    @cached_property
    def sees(self) -> bool:
        """Whether the reference's answers follow the images."""
        return self.hits.empty or has_bias(calibrated(self.shared[0]) if self.calibrate else self.shared[0])

    def answers(self, series: str | None = None) -> Answers:
        """Those to all stimuli, or to the ones that this series of steps changes."""
        hits = self.coloured if series == COLOUR else self.hits
        return Answers.of(hits.to_numpy(), self.weights(hits.index), source_codes(self.shared[0], hits.index))

    def weights(self, ids: pd.Index) -> np.ndarray:
        reference = self.shared[0]
        return class_weights(stimulus_rows(reference, ids)[CUE + reference.cues[0]].to_numpy(dtype=str))

    @property
    def coloured(self) -> pd.DataFrame:
        """The hits of the images that are not grey."""
        return self.hits[~self.hits.index.isin(self.grey)]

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
        if base != place and (shift := _shift(sweeps[base], sweep, result)):
            results[place] = result.model_copy(update={"baseline": results[base].condition, "shift": shift})
    return results


def _result(sweep: Sweep) -> ProbeResult:
    (reference, *steps), answers = sweep.shared, sweep.answers()
    accuracy = answers.accuracy(0)
    clean = summarise(reference, calibrate=sweep.calibrate)[0]
    # The probe has its own, stricter, rule for the size of the sample.
    inherited = [caveat for caveat in clean.warnings if caveat.code != FEW_STIMULI.code]
    common: dict[str, Any] = {
        "probe": sweep.recipe.name,
        **clean.model_dump(include={"source", "model", "readout", "prompt", "option_order", "n", "chance"}),
        "accuracy": accuracy.value,
        "accuracy_interval": accuracy.interval,
        "condition": sweep.condition,
        "image_size": sweep.image_size,
        "class_weighted": bool((sweep.weights(sweep.hits.index) < 1).any()),
        "calibrated": sweep.calibrate,
        "complete": not sweep.missing,
        "missing": sweep.missing,
        "trials": sum(len(block.trials) for block in sweep.shared),
        "invalid": sum(block.invalid for block in sweep.shared),
        "warnings": [
            *_sample_caveats(sweep),
            *inherited,
            *[NO_BIAS] * (not sweep.sees),
            *class_caveats(reference),
            *step_caveats(steps),
            *sweep.caveats,
        ],
    }
    if sweep.recipe.name == CRITICAL_BAND.name:
        return _critical_band(answers, common, sees=sweep.sees)
    found = {
        name: curve(sweep.answers(name), own, sweep.recipe.columns(name), sees=sweep.sees)
        for name, own in sweep.recipe.series.items()
    }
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
    elif (coloured := len(sweep.coloured)) < min(len(sweep.hits), ENOUGH_STIMULI):
        message = f"The figures without colour rest on the {coloured} images that have some. Add colour images."
        common["warnings"].append(Caveat(code="few_in_colour", message=message))
    return Suppression(**common, curves=found)


def _critical_band(answers: Answers, common: dict[str, Any], *, sees: bool) -> CriticalBand:
    names = "raw", "normalised"
    if sees:
        means, draws = answers.means(), answers.resampled()
        fits = {name: fit_channel(means, draws, common["chance"], normalise=name == "normalised") for name in names}
    else:
        reason = "even without noise the answers are guesses or one habit"
        fits = dict.fromkeys(names, Fit(thresholds=None, status="failed", reason=reason))
    if sees and len(answers.hits):
        common["warnings"] += [caveat for name, fit in fits.items() for caveat in fit_caveats(name, fit)]
    columns = np.arange(1, answers.hits.shape[1]).reshape(len(BANDS), STEPS).T
    grid = [[answers.accuracy(column) for column in row] for row in columns]
    return CriticalBand(
        **common,
        frequencies=[LOWEST_FREQUENCY * 2**band for band in BANDS],
        noise_sds=list(NOISE_SDS),
        grid=[[cell.value for cell in row] for row in grid],
        grid_interval=[[cell.interval for cell in row] for row in grid],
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


def _shift(first: Sweep, second: Sweep, result: ProbeResult) -> dict[str, Estimate] | None:
    """Second minus first. With different samples it would not be the difference of the two figures, so it is None."""
    if first.recipe != second.recipe or first.hits.empty or not first.hits.index.equals(second.hits.index):
        return None
    recipe, shift = first.recipe, {"accuracy": accuracy_shift(first.answers(), second.answers())}
    if not (first.sees and second.sees):
        return shift | dict.fromkeys(result.headline, Estimate(value=None, interval=None))
    if recipe.name == CRITICAL_BAND.name:
        return shift | channel_shift(first.answers(), second.answers(), result.chance)
    return shift | {
        name: curve_shift(first.answers(series), second.answers(series), recipe.columns(series))
        for name, series in zip(result.headline, recipe.series, strict=True)
    }
