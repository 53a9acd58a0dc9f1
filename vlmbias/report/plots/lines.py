"""Bias and accuracy along the levels of something: a training step, or a factor of the stimuli."""

import textwrap
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from vlmbias.analysis import Result
from vlmbias.report.plots.style import (
    GREY,
    bias_or_accuracy,
    is_narrow,
    letters_across,
    look,
    panel_title,
    panels_for,
    percent_axis,
    percents,
    short,
    side_by_side,
    whisker,
    with_legend,
)
from vlmbias.values import Value, magnitude

_NUDGE = 0.012  # of the axis, between two lines' marks
_SPAN_FOR_LOG = 20


def lines_figure(
    title: str, levels: Sequence[Value], lines: Mapping[str, Mapping[Value, Result]], *, is_ordered: bool = False
) -> Figure:
    """Numbers are placed by their size and joined. Other levels stand at even steps, joined only if `is_ordered`."""
    results = [result for line in lines.values() for result in line.values()]
    cues = panels_for(results)
    figure, panels = side_by_side(len(cues), 2.4)
    places, are_numbers = _places(levels)
    span = max(places.values()) - min(places.values()) or 1
    for axes, cue in zip(panels, cues, strict=True):
        handles = []
        for number, (name, line) in enumerate(lines.items()):
            nudge = (number - (len(lines) - 1) / 2) * (_NUDGE * span if are_numbers else 0.1)
            across, marks = [places[level] + nudge for level in line], look(number)
            values, intervals = zip(*(bias_or_accuracy(result, cue) for result in line.values()), strict=True)
            for at, interval in zip(across, intervals, strict=True):
                whisker(axes, "y", interval, at, marks["color"], linewidth=0.8)
            dash = "-" if are_numbers or is_ordered else ""
            handles += axes.plot(across, percents(values), **marks, linestyle=dash, markersize=4, label=name)
        for chance in {result.chance for result in results} if cue is None else ():
            axes.axhline(100 * chance, color=GREY, linestyle=":", linewidth=0.8)
        _label_levels(axes, places, are_numbers, letters_across(figure) // (1 if is_narrow() else len(cues)) - 8)
        axes.set_xlabel(short(title, 40))
        axes.grid(axis="y")
        percent_axis(axes, "y", panel_title(cue))
    return with_legend(figure, handles) if len(lines) > 1 else figure


def _places(levels: Sequence[Value]) -> tuple[dict[Value, float], bool]:
    """Where each level lies, and whether they are numbers. Those that span a wide range lie by their logarithm."""
    sizes = np.array([magnitude(level) for level in levels], dtype=float)
    if np.isnan(sizes).any():
        return {level: place for place, level in enumerate(levels)}, False
    is_even = np.allclose(np.diff(sizes, 2), 0)
    is_wide = sizes.min() > 0 and sizes.max() >= _SPAN_FOR_LOG * sizes.min() and not is_even
    return dict(zip(levels, (np.log(sizes) if is_wide else sizes).tolist(), strict=True)), True


def _label_levels(axes: Axes, places: Mapping[Value, float], are_numbers: bool, letters: int) -> None:
    """As many as fit in so many letters. Words are all shown, slanted if need be."""
    texts = {
        place: short(f"{level:g}" if isinstance(level, float) else str(level), 24) for level, place in places.items()
    }
    if not are_numbers:
        room = letters // len(texts)
        if all(len(word) < room for text in texts.values() for word in text.split()):
            axes.set_xticks(list(texts), [textwrap.fill(text, room) for text in texts.values()])
        else:
            axes.set_xticks(list(texts), list(texts.values()), rotation=45, ha="right", rotation_mode="anchor")
        axes.set_xlim(-0.5, len(texts) - 0.5)
        return
    gap, kept = (max(texts) - min(texts)) * (max(map(len, texts.values())) + 1.5) / letters, [min(texts)]
    for place in sorted(texts):
        if place - kept[-1] > gap:
            kept.append(place)
    axes.set_xticks(kept, [texts[place] for place in kept])
    axes.margins(x=0.25 if len(texts) == 2 else 0.06)
