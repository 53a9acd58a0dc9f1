"""The human benchmark: accuracy against level, and one figure by set. People are black."""

from collections.abc import Mapping, Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from vlmbias.model_vs_human.figures import FIGURES
from vlmbias.model_vs_human.results import Level, OverSets
from vlmbias.model_vs_human.tables import PEOPLE
from vlmbias.report.plots.style import (
    GREY,
    PALE,
    Look,
    is_narrow,
    look,
    new_figure,
    percents,
    whisker,
    with_legend,
)
from vlmbias.stimuli.benchmark_sets import BenchmarkSet, benchmark_sets

_BLACK: Look = {"color": "#000000", "marker": "D"}
_BAND = "#b3b3b3"


def levels_figure(people: OverSets, models: Mapping[str, OverSets]) -> Figure:
    """A panel for each set that has levels."""
    names = [name for name, own in people.sets.items() if own.levels]
    across = min(len(names), 2 if is_narrow() else 3)
    down = -(-len(names) // across)
    figure = new_figure((1.4 if is_narrow() else 1.55) * down + 0.1, 2.2 * across + 0.4)
    panels = list(figure.subplots(down, across, sharey=True, squeeze=False).flat)
    for axes, name in zip(panels, names, strict=False):
        lines = [own.sets[name].levels if name in own.sets else [] for own in models.values()]
        _draw_levels(axes, benchmark_sets()[name], people.sets[name].levels, lines)
    for axes in panels[len(names) :]:
        axes.set_visible(False)
    for axes in panels[::across]:
        axes.set_ylabel("accuracy (%)")
    drawn = {PEOPLE, *(name for name, own in models.items() if own.sets.keys() & set(names))}
    return with_legend(figure, [line for line in _handles(list(models)) if line.get_label() in drawn])


def _draw_levels(axes: Axes, images: BenchmarkSet, people: Sequence[Level], models: Sequence[Sequence[Level]]) -> None:
    places = {level: place for place, level in enumerate(images.levels)}
    for own in (each for each in people if not each.counted):
        axes.axvspan(places[own.level] - 0.5, places[own.level] + 0.5, color=PALE, alpha=0.6, linewidth=0)
    lows, highs = zip(*(percents(each.range or ()) for each in people), strict=True)
    axes.fill_between(list(places.values()), lows, highs, color=_BAND, linewidth=0)
    axes.plot(list(places.values()), percents([each.accuracy for each in people]), **_BLACK, markersize=2.5)
    for number, line in enumerate(models):
        found, marks = {each.level: each for each in line}, look(number)
        accuracies = [found[level].accuracy if level in found else None for level in places]
        axes.plot(list(places.values()), percents(accuracies), **marks, markersize=3)
        for each in line:
            whisker(axes, "y", each.accuracy_interval, places[each.level], marks["color"], linewidth=0.7)
    axes.axhline(100 / len(images.card.labels), color=GREY, linestyle=":", linewidth=0.8)
    is_crowded = is_narrow() and len(places) > 4
    axes.set_xticks(list(places.values()), images.facts.ticks or images.levels, rotation=90 if is_crowded else 0)
    axes.tick_params(axis="x", labelsize="small")
    axes.set_title(images.name, fontweight="bold")
    axes.set(xlabel=images.facts.axis, xlim=(-0.5, len(places) - 0.5), ylim=(-3, 103))


def by_set_figure(key: str, people: OverSets, models: Mapping[str, OverSets]) -> Figure:
    """One of `FIGURES` on each set, with its interval."""
    observers = [(_BLACK, people), *((look(number), own) for number, own in enumerate(models.values()))]
    figure = new_figure(0.6 + len(people.sets) * (0.1 + 0.05 * len(observers)), 4.6)
    axes = figure.subplots()
    for number, (marks, observer) in enumerate(observers):
        for place, name in enumerate(people.sets):
            if own := observer.sets.get(name):
                height = place + 0.7 * ((number + 0.5) / len(observers) - 0.5)
                if interval := own.interval[key]:
                    axes.plot(interval, [height] * 2, color=marks["color"], linewidth=0.8, solid_capstyle="butt")
                axes.plot([own.figure(key) or 0], [height], **marks, markersize=3.5)
    for place in range(1, len(people.sets), 2):
        axes.axhspan(place - 0.5, place + 0.5, color=PALE, alpha=0.5, linewidth=0, zorder=0)
    axes.axvline(0, color=GREY, linewidth=0.6)
    axes.set_yticks(range(len(people.sets)), list(people.sets))
    axes.set(xlabel=FIGURES[key], ylim=(len(people.sets) - 0.5, -0.5))
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="x")
    return with_legend(figure, _handles(list(models)))


def _handles(models: Sequence[str]) -> list[Line2D]:
    named = [(PEOPLE, _BLACK), *((name, look(number)) for number, name in enumerate(models))]
    return [Line2D([], [], **marks, markersize=4, label=name) for name, marks in named]
