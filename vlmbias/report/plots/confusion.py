"""What an observer takes for what."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

from vlmbias.analysis.hits import cue_codes, label_codes, only_conflicts
from vlmbias.analysis.intervals import shares
from vlmbias.report.plots.style import GREY, MOST_LABELS, Look, letters_across, page_width, shades, short
from vlmbias.report.rows import Row
from vlmbias.trials import Block

_FOR_THE_BAR = 0.75  # inches
_CORNERS = np.array([(-0.5, -0.5), (0.5, -0.5), (0.5, 0.5), (-0.5, 0.5)])


def confusions(block: Block) -> np.ndarray:
    """Each label's share of answers to conflicts, as cues x true labels x answers, with invalid answers last.

    A stimulus counts once, however many answers it has. A label that no stimulus has is NaN.
    """
    block, size = only_conflicts(block), len(block.labels)
    weights = 1 / block.trials.groupby("id")["id"].transform("size").to_numpy(dtype=float)
    counts = np.zeros((len(block.cues), size, size + 1))
    for cue, truth in enumerate(cue_codes(block).T):
        np.add.at(counts[cue], (truth, label_codes(block, "pred_label")), weights)
    return shares(counts)


def confusion_figure(row: Row) -> Figure:
    """A matrix for each cue.

    A report has one of these for each row, so it is laid out by hand, in inches, with texts for ticks. That takes a
    third of the time.
    """
    block = row.counted
    labels = [short(label, 16) for label in block.labels]
    answers = [*labels, "(invalid)"] if row.result.invalid else labels
    tables = 100 * confusions(block)[:, :, : len(answers)]
    if len(labels) > MOST_LABELS:
        labels = answers = []
    tall, left, below = min(max(0.15 * len(block.labels), 1.6), 4.4), _room(labels), _room(answers)
    shape = tables.shape[2] / tables.shape[1]
    columns = len(block.cues) if len(block.cues) * (left + tall * shape) + _FOR_THE_BAR <= page_width() else 1
    wide = min(tall * shape, page_width() - left - _FOR_THE_BAR)
    used, depth = columns * (left + wide) + _FOR_THE_BAR, len(block.cues) // columns
    width, height = min(max(used, 4.2), page_width()), depth * (below + tall) + 0.3
    start = (width - used) / 2
    figure = Figure(figsize=(width, height))
    figure.suptitle(short(row.label, int(0.9 * letters_across(figure))), y=1 - 0.07 / height)

    def panel(x: float, across: float, level: int = 0) -> Axes:
        bottom = below + (depth - 1 - level) * (below + tall)
        return figure.add_axes(((start + x) / width, bottom / height, across / width, tall / height))

    for place, (cue, table) in enumerate(zip(block.cues, tables, strict=True)):
        axes = panel(place % columns * (left + wide) + left, wide, place // columns)
        cells = _draw_cells(axes, table)
        for index, label in enumerate(labels):
            axes.text(-0.5 - 0.05 * len(labels) / wide, index, label, ha="right", va="center", size="small")
        for index, label in enumerate(answers):
            bottom = len(labels) - 0.5 + 0.05 * len(labels) / tall
            axes.text(index, bottom, label, ha="center", va="top", rotation=90, size="small")
        middle: Look = {"transform": axes.transAxes, "ha": "center", "va": "center"}
        axes.text((0.17 - left) / wide, 0.5, short(cue, 26), rotation=90, **middle)
        axes.text(0.5, (0.15 - below) / tall, "answer", **middle)
    bar = figure.colorbar(cells, cax=panel(used - 0.63, 0.09), label="share of the row (%)", ticks=(0, 50, 100))
    bar.outline.set_visible(False)
    return figure


def _room(labels: list[str]) -> float:
    """Inches for the widest label and the axis's title."""
    font = FontProperties(size="small")
    return 0.36 + max([0, *(text_to_path.get_text_width_height_descent(t, font, False)[0] for t in labels)]) / 72


def _draw_cells(axes: Axes, table: np.ndarray) -> PolyCollection:
    """Vector cells, which PDF viewers don't blur as they do a small image. Most are empty, and are not drawn."""
    rows, columns = np.nonzero(table > 0)
    squares = np.column_stack([columns, rows])[:, None] + _CORNERS
    cells = PolyCollection(list(squares), array=table[rows, columns], cmap=shades("Blues"), clim=(0, 100), linewidth=0)
    axes.add_collection(cells)
    for unseen in np.flatnonzero(np.isnan(table[:, 0])):
        axes.axhspan(unseen - 0.5, unseen + 0.5, color="#d9d9d9", linewidth=0)
    axes.set(xlim=(-0.5, table.shape[1] - 0.5), ylim=(len(table) - 0.5, -0.5))
    axes.xaxis.set_visible(False)
    axes.yaxis.set_visible(False)
    axes.spines[:].set(visible=True, color=GREY)
    return cells
