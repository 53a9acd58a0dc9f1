"""Bias and accuracy as a perturbation grows."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from vlmbias.analysis import Result, summarise
from vlmbias.errors import InputError
from vlmbias.report.plots.style import (
    GREY,
    Look,
    bias_or_accuracy,
    look,
    panel_title,
    panels_for,
    percent_axis,
    percents,
    side_by_side,
    with_legend,
)
from vlmbias.report.rows import Row
from vlmbias.stimuli import parse_perturbations
from vlmbias.storage.files import content_key
from vlmbias.trials import Block, by_seed

_UNITS = {
    "noise": "standard deviation",
    "patch-shuffle": "patch side in px",
    "grid-shuffle": "patches along a side",
    "low-pass": "cutoff",
    "high-pass": "cutoff",
    "greyscale": "share of grey",
    "blur": "sigma in px",
    "detail": "sigma in px",
    "bilateral": "diameter in px",
    "band-noise": "standard deviation",
}


@dataclass(frozen=True)
class Series:
    """One observer and prompt at the levels of one perturbation."""

    name: str
    points: dict[float, Result]
    clean: Result | None
    """Without the perturbation, on the same stimuli."""


def sweeps(rows: Sequence[Row]) -> dict[str, list[Series]]:
    """The series of each kind of perturbation."""
    clean = {_asking(row): row for row in rows if row.block.perturbation is None}
    steps: dict[tuple[str, str], dict[Block, tuple[float, Row]]] = defaultdict(dict)
    for row in rows:
        if row.block.perturbation and row.result.n:
            try:
                step, *_ = parse_perturbations(row.block.perturbation)
            except InputError:  # an edited export may name its own, and keeps its row in the summary
                continue
            steps[step.spec.partition(":")[0], _asking(row)][row.block] = step.level, row
    found = defaultdict(list)
    for (kind, asking), own in steps.items():
        seeds = by_seed(list(own))
        for seed, blocks in seeds.items():
            chosen = dict(sorted((own[block] for block in blocks), key=lambda step: step[0]))
            found[kind].append(_series(chosen, clean.get(asking), f"seed {seed}" if len(seeds) > 1 else ""))
    return dict(found)


def sweep_figure(kind: str, series: Sequence[Series]) -> Figure:
    """The first cue's bias beside accuracy, or accuracy alone if there is no bias."""
    shown = panels_for([result for each in series for result in each.points.values()])
    figure, panels = side_by_side(len(shown), 2.6)
    levels = sorted({level for each in series for level in each.points})
    for axes, cue in zip(panels, shown, strict=True):
        handles = [_draw(axes, each, cue, look(place)) for place, each in enumerate(series)]
        if levels[0] > 0 and levels[-1] >= 8 * levels[0]:
            axes.set_xscale("log")
            axes.minorticks_off()
        ticks = _spaced(axes, levels)
        axes.set_xticks(ticks, [f"{level:g}" for level in ticks])
        unit = _UNITS.get(kind.partition("@")[0])
        axes.set_xlabel(f"{kind} ({unit})" if unit else kind)
        axes.grid(axis="y")
        percent_axis(axes, "y", panel_title(cue))
    if any(each.clean for each in series):
        handles.append(Line2D([], [], color=GREY, linestyle="--", linewidth=0.8, label="unperturbed"))
    return with_legend(figure, handles)


def _asking(row: Row) -> str:
    """What a condition has in common with the other levels of its sweep."""
    return content_key(row.block.location, row.calibrate, row.block.key_without("perturbation", "seed"))


def _series(rows: dict[float, Row], clean: Row | None, seed: str) -> Series:
    first = next(iter(rows.values()))
    name = first.name.replace(f"+{first.block.perturbation}", "").removesuffix(f" {first.block.perturbation}")
    sizes = sorted({row.result.n for row in rows.values()})
    sample = f"n = {sizes[0]:,} to {sizes[-1]:,}" if len(sizes) > 1 else f"n = {sizes[0]:,}"
    notes = [sample, seed, "calibrated" if first.result.calibrated else ""]
    baseline = None
    if clean is not None:
        ids = {id for row in rows.values() for id in row.block.trials["id"]}
        if ids <= set(clean.block.trials["id"]):
            baseline = summarise(replace(clean.counted.only(ids), missing=0))[0]
    points = {level: row.result for level, row in rows.items()}
    return Series(f"{name} ({'; '.join(filter(None, notes))})", points, baseline)


def _draw(axes: Axes, series: Series, cue: str | None, marks: Look) -> Line2D:
    values, intervals = zip(*(bias_or_accuracy(result, cue) for result in series.points.values()), strict=True)
    low, high = 100 * np.array([interval or (np.nan, np.nan) for interval in intervals]).T
    axes.vlines(list(series.points), low, high, color=marks["color"], linewidth=0.8)
    if series.clean and (value := bias_or_accuracy(series.clean, cue)[0]) is not None:
        axes.axhline(100 * value, color=marks["color"], linestyle="--", linewidth=0.8)
    return axes.plot(list(series.points), percents(values), **marks, markersize=4, label=series.name)[0]


def _spaced(axes: Axes, levels: Sequence[float]) -> list[float]:
    """The levels whose labels don't run into each other."""
    places = np.log(levels) if axes.get_xscale() == "log" else np.array(levels)
    kept = [0]
    for index, place in enumerate(places):
        if place - places[kept[-1]] > 0.095 * (places[-1] - places[0]):
            kept.append(index)
    return [levels[index] for index in kept]
