"""Any results side by side: each one's bias and accuracy, with their intervals."""

import textwrap
from collections.abc import Sequence

from matplotlib.figure import Figure

from vlmbias.analysis import Result
from vlmbias.report.plots.style import COLOURS, GREY, bias_or_accuracy, new_figure, percent_axis, short, whisker

_LINE = 17  # characters of a name, which leaves room for both panels in one column of a page


def overview_figure(names: Sequence[str], results: Sequence[Result]) -> Figure:
    """The results must have the same cues. One that has no bias says so in its place."""
    cues = results[0].cues
    panels = [cues[0], None] if len(cues) > 1 else [None]
    # A condition's name is broken between its parts first.
    lines = [textwrap.wrap(short(name, 3 * _LINE).replace("+", " +"), _LINE) or [""] for name in names]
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
        percent_axis(axes, "x", f"{cue} bias (%)" if cue else "accuracy (%)")
        axes.set_xticks([0, 50, 100])
        axes.grid(axis="x")
        axes.tick_params(axis="y", length=0)
    all_axes[0].set_yticks(range(len(results)), ["\n".join(own) for own in lines])
    all_axes[0].set_ylim(len(results) - 0.4, -0.6)
    return figure
