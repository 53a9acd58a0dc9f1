"""Where observers stand: class by class, among the published models, and against their accuracy."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from vlmbias.analysis.notes import headline_name
from vlmbias.analysis.result import headline
from vlmbias.report.plots.style import (
    GREY,
    Look,
    letters_across,
    new_figure,
    percent_axis,
    percents,
    short,
    whisker,
    with_legend,
)
from vlmbias.report.rows import Row
from vlmbias.scoring import Published

_PUBLISHED: dict[str, tuple[str, Look]] = {
    "text": ("published, multiple choice", {"marker": "o", "markersize": 3}),
    "caption": ("published, caption", {"marker": "o", "markerfacecolor": "none", "markersize": 4.4}),
    "zero-shot": ("published, zero-shot", {"marker": "^", "markerfacecolor": "none"}),
    "classifier": ("published, classifier", {"marker": "s", "markerfacecolor": "none"}),
}
_QUIET: Look = {"color": "#8c8c8c", "markersize": 3.6, "markeredgewidth": 0.7, "linestyle": ""}
_RIMMED: Look = {"linestyle": "", "markeredgecolor": "white", "markeredgewidth": 0.4, "markersize": 6, "zorder": 3}


def class_figure(rows: Sequence[Row], looks: Mapping[Row, Look]) -> Figure:
    """A line for each class of the first cue, sorted by the people's figure if there are any."""
    cues = rows[0].result.cues
    table = pd.DataFrame([{label: headline(c) for label, c in row.result.classes.items()} for row in rows], dtype=float)
    leading = table.loc[[row.is_people for row in rows]]
    order = (table if leading.empty else leading.iloc[:1]).mean().sort_values(ascending=False, kind="stable").index
    figure = new_figure(1.25 + 0.21 * len(order) + 0.07 * len(rows))
    axes = figure.subplots()
    depth = max(1.0, 0.36 * len(rows))
    overall = len(order) + depth / 2
    handles = []
    for place, row in enumerate(rows):
        colour, nudge = looks[row]["color"], (place + 0.5) / len(rows) - 0.5
        heights = np.arange(len(order)) + 0.4 * nudge
        handles += axes.plot(100 * table.loc[place, order], heights, **looks[row] | _RIMMED, label=row.label)
        if (value := headline(row.result)) is not None:
            axes.axvline(100 * value, color=colour, linewidth=0.8, alpha=0.75, zorder=2)
            whisker(axes, "x", row.result.headline_interval, overall + depth * nudge, colour, linewidth=1.4)
            axes.plot(100 * value, overall + depth * nudge, **looks[row] | _RIMMED)
    for place in range(0, len(order), 2):
        axes.axhspan(place - 0.5, place + 0.5, color="#f3f3f3", linewidth=0, zorder=0)
    axes.axhline(len(order) - 0.4, color="black", linewidth=0.6)
    axes.set_yticks(
        [*range(len(order)), overall],
        [*(short(label, min(28, letters_across() // 3)) for label in order), "all classes"],
    )
    axes.set_ylim(overall + depth / 2 + 0.3, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.set_ylabel(short(f"{cues[0]} class", 40) if len(cues) > 1 else "class")
    percent_axis(axes, "x", f"{headline_name(cues)} (%)")
    if len(cues) == 2:
        top = axes.secondary_xaxis("top", functions=(_rest, _rest))
        top.set_xlabel(short(f"{cues[1]} bias (%)", 70))
    return with_legend(figure, handles)


def standing_figure(rows: Sequence[Row], looks: Mapping[Row, Look], reference: Published) -> Figure:
    """The rows and the published models in one ranking. A published model has a mark for each of its settings."""
    cue = rows[0].result.cues[0]
    table = _published_table(reference, cue, rows)
    lines: list[tuple[float, str | Row]] = [
        (100 * bias, row) for row in rows if (bias := row.result.bias[cue]) is not None
    ]
    # A model whose own log is among the rows has no second line, and its other settings go on that row's.
    logged = {
        reference.table["model"][row.published]: row
        for _, row in lines
        if isinstance(row, Row) and row.published is not None
    }
    lines += [(b, model) for model, b in table.groupby("model")["bias"].mean().items() if model not in logged]
    entries = [entry for _, entry in sorted(lines, key=lambda line: -line[0])]
    places = {entry: place for place, entry in enumerate(entries)}
    places |= {model: places[row] for model, row in logged.items()}
    figure = new_figure(0.7 + 0.14 * len(entries))
    axes = figure.subplots()
    handles = _draw_published(axes, table.assign(x=table["bias"], y=table["model"].map(places)))
    for row in rows:
        if row in places:
            result, colour = row.result, looks[row]["color"]
            axes.axhspan(places[row] - 0.5, places[row] + 0.5, color="#f0f0f0", linewidth=0, zorder=0)
            whisker(axes, "x", result.reported_interval(cue), places[row], colour, linewidth=1.4)
            axes.plot(percents([result.bias[cue]]), [places[row]], **looks[row] | _RIMMED)
    axes.set_yticks(
        range(len(entries)),
        [short(e.label if isinstance(e, Row) else e, int(0.55 * letters_across())) for e in entries],
        fontsize="small",
    )
    for label, entry in zip(axes.get_yticklabels(), entries, strict=True):
        if isinstance(entry, Row):
            label.set(fontweight="bold")
        else:
            label.set(color=GREY)
    axes.set_ylim(len(entries) - 0.3, -0.7)
    axes.tick_params(axis="y", length=0)
    axes.grid()
    percent_axis(axes, "x", f"{cue} bias (%)")
    return with_legend(figure, [*handles, Line2D([], [], color="black", linewidth=1.4, label="95% interval")])


def accuracy_figure(rows: Sequence[Row], looks: Mapping[Row, Look], reference: Published | None) -> Figure:
    """Bias against accuracy, with the interval of each."""
    cue = rows[0].result.cues[0]
    figure = new_figure(3.5)
    axes = figure.subplots()
    handles = []
    for row in rows:
        result, colour = row.result, looks[row]["color"]
        x, y = percents([result.accuracy, result.bias[cue]])
        whisker(axes, "x", result.reported_accuracy_interval, y, colour)
        whisker(axes, "y", result.reported_interval(cue), x, colour)
        handles += axes.plot(x, y, **looks[row] | _RIMMED, label=row.label)
    if reference is not None:
        table = _published_table(reference, cue, rows)
        handles += _draw_published(axes, table.assign(x=100 * table["accuracy"], y=table["bias"]))
    for chance in {row.result.chance for row in rows}:
        axes.axvline(100 * chance, color=GREY, linestyle=":", linewidth=0.8)
        axes.annotate("chance", (100 * chance, 0), (3, 0), textcoords="offset points", color=GREY)
    axes.grid()
    percent_axis(axes, "x", "accuracy (%)")
    percent_axis(axes, "y", f"{cue} bias (%)")
    return with_legend(figure, handles)


def _rest(share: Any) -> Any:
    return 100 - share


def _published_table(reference: Published, cue: str, rows: Sequence[Row]) -> pd.DataFrame:
    """Without the results that are among the rows, and with `bias` as this cue's, in percent."""
    table = reference.table.drop(index=list({row.published for row in rows} - {None}))
    return table.assign(bias=100 * table[f"{cue}_hits"] / table[[f"{c}_hits" for c in reference.cues]].sum(axis=1))


def _draw_published(axes: Axes, table: pd.DataFrame) -> list[Line2D]:
    handles = []
    for readout, points in table.groupby("readout", sort=False):
        name, marks = _PUBLISHED.get(readout, (f"published, {readout}", {"marker": "x"}))
        handles += axes.plot(points["x"], points["y"], **_QUIET | marks, label=name)
    return handles
