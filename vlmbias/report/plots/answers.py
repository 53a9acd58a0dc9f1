"""How observers answer: whose errors agree, and how sure they are."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from vlmbias.analysis.consistency import consistency_matrix
from vlmbias.analysis.hits import is_conflict, only_conflicts
from vlmbias.analysis.result import Distribution
from vlmbias.formats import hundredths
from vlmbias.report.plots.style import (
    GREY,
    Look,
    is_narrow,
    letters_across,
    new_figure,
    page_width,
    percent_axis,
    percents,
    shades,
    short,
    with_legend,
)
from vlmbias.report.rows import Row
from vlmbias.trials import Block

FEWEST_IN_BIN = 10
_LEAST_FOR_A_NUMBER = 0.19  # inches


def differ_in_non_conflicts(rows: Sequence[Row]) -> bool:
    return len({frozenset(row.counted.trials["id"][~is_conflict(row.counted)]) for row in rows}) > 1


def comparable_trials(rows: Sequence[Row]) -> list[Block]:
    """The rows' trials for error consistency: only the conflicts, unless every row saw the same other stimuli.

    Nearly everybody is right on those, so the same two observers would have one value with them and another without.
    """
    blocks = [row.counted for row in rows]
    return [only_conflicts(block) for block in blocks] if differ_in_non_conflicts(rows) else blocks


def kappas(rows: Sequence[Row]) -> np.ndarray:
    return consistency_matrix(comparable_trials(rows))


def consistency_figure(rows: Sequence[Row], table: np.ndarray) -> Figure:
    """The heat map. Its columns go by number, so that long names are written only once."""
    names = [
        f"{short(row.label, min(44, int(0.4 * letters_across())))} [{number}]" for number, row in enumerate(rows, 1)
    ]
    side, margin = min(0.48 * len(rows), max(4.2, 0.24 * len(rows)), 6.5), 0.068 * max(map(len, names))
    side = min(side, max(page_width() - margin - 0.9, 0.8))
    figure = new_figure(max(side, 1.4, 0.15 * len(rows)) + 0.4, side + margin + 1.0)
    axes = figure.subplots()
    lowest = -1.0 if np.nanmin(table) < -0.1 else 0.0
    colours = shades("PuOr" if lowest else "Blues")
    edges = np.arange(len(rows) + 1) - 0.5
    mesh = axes.pcolormesh(edges, edges, table, cmap=colours, vmin=lowest, vmax=1, edgecolors="white", linewidth=0.5)
    axes.invert_yaxis()
    axes.tick_params(length=0)
    for i, j in np.argwhere(np.isfinite(table)) if side / len(rows) > _LEAST_FOR_A_NUMBER else ():
        text = hundredths(table[i, j]).replace("-", "−")
        text, size = (text, "medium") if side / len(rows) > 0.36 else (text.replace("0.", "."), "x-small")
        ink = "white" if abs(table[i, j]) > 0.6 else "black"
        axes.text(j, i, text, ha="center", va="center", color=ink, fontsize=size, in_layout=False)
    axes.set_yticks(range(len(rows)), names)
    numbers = [f"[{number}]" for number in range(1, len(rows) + 1)]
    axes.set_xticks(range(len(rows)), numbers, fontsize="small", rotation=0 if side / len(rows) > 0.22 else 90)
    axes.spines[:].set_visible(False)
    bar = figure.colorbar(mesh, ax=axes, label="error consistency (κ)", aspect=7 * max(side, 1.4))
    bar.outline.set_visible(False)
    return figure


def confidence_figure(rows: Sequence[Row], looks: Mapping[Row, Look]) -> Figure:
    """The distributions of confidence in each cue, and accuracy against confidence."""
    cues = rows[0].result.cues
    sure = {row: confidence for row in rows if (confidence := row.result.confidence)}
    kinds = [(kind, cue) for kind in ("in_cue", "when_chosen") for cue in cues]
    kinds = [(kind, cue) for kind, cue in kinds if any(getattr(each, kind)[cue] for each in sure.values())]
    bins = {row: [each for each in own.reliability if each.trials >= FEWEST_IN_BIN] for row, own in sure.items()}
    count = len(kinds) + any(bins.values())
    columns = min(count, 2 if is_narrow() else 3)
    depth = -(-count // columns)
    figure = new_figure(0.2 + 1.6 * depth, 2.3 * columns)
    panels = [figure.add_subplot(depth, columns, place + 1) for place in range(count)]
    for axes, (kind, cue) in zip(panels, kinds, strict=False):
        for row, confidence in sure.items():
            _draw_distribution(axes, getattr(confidence, kind)[cue], looks[row])
        which = short(cue, 12) if len(cues) > 1 else "true label"
        axes.set_title(f"{which}, {'all trials' if kind == 'in_cue' else 'when chosen'}")
        percent_axis(axes, "x", "confidence (%)")
        axes.set_ylabel("share of trials (%)")
    highest = max((axes.dataLim.y1 for axes in panels if axes.lines), default=100)
    for axes in panels[: len(kinds)]:
        axes.set_ylim(-0.03 * highest, 1.08 * highest)
    for axes in panels[len(kinds) :]:
        axes.plot([0, 100], [0, 100], color=GREY, linestyle=":", linewidth=0.8)
        for row, own in bins.items():
            axes.plot(
                percents([b.confidence for b in own]), percents([b.accuracy for b in own]), **looks[row], markersize=3.5
            )
        axes.set_title("calibration")
        percent_axis(axes, "x", "confidence (%)")
        percent_axis(axes, "y", "accuracy (%)")
    for axes in panels:
        axes.set_xticks([0, 50, 100])
    return with_legend(figure, [Line2D([], [], **looks[row], markersize=3.5, label=row.label) for row in sure])


def has_confidence_to_plot(row: Row) -> bool:
    return (own := row.result.confidence) is not None and any([*own.in_cue.values(), *own.when_chosen.values()])


def _draw_distribution(axes: Axes, distribution: Distribution | None, look: Look) -> None:
    if distribution is not None:
        counts = np.array(distribution.counts)
        middles = 100 * (np.arange(len(counts)) + 0.5) / len(counts)
        axes.plot(middles, 100 * counts / counts.sum(), **look, markersize=3)
