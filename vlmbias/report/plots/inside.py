"""Plots of what `inspect` and `competence` found."""

import itertools
import re
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from vlmbias.inside.results import DEGENERATE, Competence, Criticality, Decoding, Filters
from vlmbias.report.plots.style import (
    COLOURS,
    GREY,
    PALE,
    Look,
    bias_or_accuracy,
    letters_across,
    look,
    new_figure,
    panel_title,
    panels_for,
    percent_axis,
    percents,
    set_title,
    short,
    side_by_side,
    whisker,
    with_legend,
)

_SIDES = ("inside", "outside")
_DOTTED: Look = {"color": GREY, "linestyle": ":", "linewidth": 0.8}


def decoding_figure(title: str, found: Decoding) -> Figure:
    """A line for each cue through the layers, and at its end how often the model answers with that cue."""
    figure = new_figure(3.0)
    axes, handles = figure.subplots(), []
    names = list(dict.fromkeys(layer.layer for layer in found.layers))
    has_text = any(layer.tokens != "image" for layer in found.layers)
    answers = len(names) - 1 + max(1, round(len(names) / 12))
    for number, cue in enumerate(found.chance):
        colour = look(number)["color"]
        for is_image in (True, False):
            if own := [layer for layer in found.layers if (layer.tokens == "image") == is_image]:
                across = [names.index(layer.layer) for layer in own]
                low, high = (percents([(layer.interval[cue] or (None, None))[end] for layer in own]) for end in (0, 1))
                axes.fill_between(across, low, high, color=colour, alpha=0.12, linewidth=0)
                label = f"{cue}, {'image' if is_image else own[-1].tokens} tokens" if has_text else cue
                style = look(number) | {"markersize": 2.5} if is_image else {"color": colour, "linestyle": "--"}
                handles += axes.plot(across, percents([layer.decodable[cue] for layer in own]), **style, label=label)
                axes.plot(across, percents([layer.shuffled[cue] for layer in own]), color=GREY, linewidth=0.5)
        nudge = (number - (len(found.chance) - 1) / 2) * len(names) / 60  # or equal shares would hide each other
        axes.plot(answers + nudge, percents([found.result.cue_accuracy[cue]]), **look(number), markersize=6)
    for chance in set(found.chance.values()) - {None}:
        axes.axhline(*percents([chance]), **_DOTTED)
    handles.append(Line2D([], [], color=GREY, linewidth=0.5, label="shuffled labels"))
    handles.append(Line2D([], [], **_DOTTED, label="chance"))
    _label_layers(axes, names, extra={answers: "answers"})
    parts = [name.partition(".")[0] for name in names]
    for place in (place for place in range(1, len(parts)) if parts[place] != parts[place - 1]):
        axes.axvline(place - 0.5, color=PALE, linewidth=0.8, zorder=0)
    percent_axis(axes, "y", "decodable (%)")
    axes.grid(axis="y")
    set_title(figure, title)
    return with_legend(figure, handles)


def criticality_figure(title: str, found: Criticality) -> Figure:
    """Criticality, and below it the accuracy and the bias after each reset. Dashed lines are the plain model's."""
    cues = [None, *found.result.cues[:1]] if len(found.result.cues) > 1 else [None]
    figure = new_figure(1.6 + 1.1 * (1 + len(cues)))
    top, *panels = figure.subplots(1 + len(cues), sharex=True)
    across = range(len(found.layers))
    top.bar(across, [layer.criticality for layer in found.layers], color=COLOURS[0])
    ends = ([pick(layer.by_seed) for layer in found.layers] for pick in (min, max))
    top.vlines(across, *ends, color="black", linewidth=0.7)
    top.set(ylim=(0, 1.03), ylabel="criticality")
    for axes, cue in zip(panels, cues, strict=True):
        values, intervals = zip(*(bias_or_accuracy(layer, cue) for layer in found.layers), strict=True)
        axes.plot(across, percents(values), "o", color=COLOURS[0], markersize=3)
        for place, interval in enumerate(intervals):
            whisker(axes, "y", interval, place, COLOURS[0], linewidth=0.7)
        if (plain := bias_or_accuracy(found.result, cue)[0]) is not None:
            axes.axhline(100 * plain, color=GREY, linestyle="--", linewidth=0.8)
        percent_axis(axes, "y", panel_title(cue))
    _label_layers(panels[-1], [layer.name for layer in found.layers])
    set_title(figure, title)
    return figure


def filters_figure(title: str, found: Filters) -> Figure:
    """A panel for each figure. Layers that are random or degenerate stand out in the second."""
    layers = found.layers
    rows: dict[str, list[float | None]] = {
        "sparsity": [layer.sparsity for layer in layers],
        "variance entropy": [layer.variance_entropy for layer in layers],
        "orthogonality": [layer.orthogonality for layer in layers],
    }
    if any(layer.shift is not None for layer in layers):
        rows["shift"] = [layer.shift for layer in layers]
    figure = new_figure(1.4 + 1.0 * len(rows))
    panels = figure.subplots(len(rows), sharex=True)
    for axes, (name, values) in zip(panels, rows.items(), strict=True):
        heights = np.array(values, dtype=float)
        axes.plot(heights, "o-", color=COLOURS[0], markersize=3)
        top = 1.05 * max(np.nan_to_num(heights).max(), 0.01 if name == "shift" else 1)
        axes.set(ylim=(-0.04 * top, top), ylabel=name.replace(" ", "\n"))
        axes.grid(axis="y")
    panels[1].axhline(DEGENERATE, **_DOTTED)
    for place, layer in enumerate(layers):
        if layer.random or layer.degenerate:
            panels[1].plot(place, layer.variance_entropy, "o", color=COLOURS[1], markersize=4)
    _label_layers(panels[-1], [layer.name for layer in layers])
    set_title(figure, title)
    return figure


def competence_figure(title: str, found: Competence) -> Figure:
    """For each score its coverage, and the figures inside and outside its region. Dashed lines are those of all."""
    cues = panels_for([found.result])[::-1]
    figure, (first, *panels) = side_by_side(1 + len(cues), 0.9 + 0.24 * len(found.scores))
    first.barh(range(len(found.scores)), percents([own.coverage for own in found.scores]), 0.6, color=COLOURS[5])
    for place, own in enumerate(found.scores):
        whisker(first, "x", own.coverage_interval, place, "black", linewidth=0.7)
    percent_axis(first, "x", "coverage (%)")
    handles = {}
    for axes, cue in zip(panels, cues, strict=True):
        for (number, side), (place, own) in itertools.product(
            enumerate(("inside", "outside")), enumerate(found.scores)
        ):
            value, interval = bias_or_accuracy(getattr(own, side), cue)
            at, marks = place + 0.3 * number - 0.15, look(number)
            (handles[side],) = axes.plot(percents([value]), at, **marks, linestyle="", markersize=3.5, label=side)
            whisker(axes, "x", interval, at, marks["color"], linewidth=0.7)
        if (overall := bias_or_accuracy(found.result, cue)[0]) is not None:
            axes.axvline(100 * overall, color=GREY, linestyle="--", linewidth=0.8)
        percent_axis(axes, "x", panel_title(cue))
    for axes in (first, *panels):
        axes.set_ylim(len(found.scores) - 0.5, -0.5)
        axes.set_yticks(range(len(found.scores)), [own.name for own in found.scores])
        axes.tick_params(labelleft=axes.get_subplotspec().is_first_col())  # type: ignore[union-attr]
    set_title(figure, title)
    return with_legend(figure, list(handles.values()))


def _label_layers(axes: Axes, names: Sequence[str], extra: dict[int, str] | None = None) -> None:
    """As many as fit. A name with no number, such as `connector`, is kept before the others."""
    step = -(-len(names) * 3 // letters_across())
    marks = dict(extra or {})
    for place in sorted(range(len(names)), key=lambda place: bool(re.search(r"\d", names[place]))):
        if all(abs(place - other) >= step for other in marks):
            marks[place] = short(names[place], 26)
    axes.set_xticks(list(marks), list(marks.values()), rotation=60, ha="right", rotation_mode="anchor")
    axes.tick_params(axis="x", labelsize="small")
