"""Any results side by side: each one's bias and accuracy, with their intervals."""

import re
import textwrap
from collections.abc import Sequence

from matplotlib.figure import Figure

from vlmbias.analysis import Result
from vlmbias.report.plots.style import (
    COLOURS,
    GREY,
    bias_or_accuracy,
    letters_across,
    new_figure,
    panel_title,
    panels_for,
    percent_axis,
    short,
    whisker,
)

_FOR_NAMES = 0.36  # of the width


def _wrapped(name: str, room: int) -> list[str]:
    """A name that is too long is broken before its bracket first, and then between a condition's parts."""
    parts = re.split(r" (?=\()", name, maxsplit=1) if len(name) > room else [name]
    return [line for part in parts for line in textwrap.wrap(part.replace("+", " +"), room)] or [""]


def overview_figure(names: Sequence[str], results: Sequence[Result]) -> Figure:
    """The results must have the same cues. One that has no bias says so in its place."""
    panels, room = panels_for(results), int(_FOR_NAMES * letters_across())
    lines = [_wrapped(short(name, 4 * room), room) for name in names]
    figure = new_figure(0.65 + (0.11 + 0.13 * max(map(len, lines))) * len(results))
    all_axes = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for axes, cue in zip(all_axes, panels, strict=True):
        for place, result in enumerate(results):
            value, interval = bias_or_accuracy(result, cue)
            if value is None:
                axes.text(50, place, "none", ha="center", va="center", color=GREY)
                continue
            whisker(axes, "x", interval, place, COLOURS[0], linewidth=1.4)
            axes.plot(100 * value, place, "o", color=COLOURS[0])
        for chance in {result.chance for result in results} if cue is None else ():
            axes.axvline(100 * chance, color=GREY, linestyle=":", linewidth=0.8)
        percent_axis(axes, "x", "")
        axes.set_xlabel(textwrap.fill(panel_title(cue), room - 2))
        axes.set_xticks([0, 50, 100])
        axes.grid(axis="x")
        axes.tick_params(axis="y", length=0)
    all_axes[0].set_yticks(range(len(results)), ["\n".join(own) for own in lines])
    all_axes[0].set_ylim(len(results) - 0.4, -0.6)
    return figure
