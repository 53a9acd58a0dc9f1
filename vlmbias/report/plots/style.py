"""How figures look, and how they become files. Text stays text: it is never typeset, and stays editable."""

import io
import logging
import re
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.colors import Colormap
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager
from matplotlib.lines import Line2D

from vlmbias.analysis.result import Interval, MainFigures, Result
from vlmbias.errors import unknown
from vlmbias.report.layout import FONT_SIZE, FULL_WIDTH, Layout
from vlmbias.report.rows import Row

log = logging.getLogger(__name__)

FIGURE_FORMATS = ("pdf", "svg", "png")
DPI = 300
MOST_LABELS = 40
"""As many as fit along an axis."""
GREY, PALE = "#666666", "#e6e6e6"
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
"""Okabe and Ito's. Markers differ too, and their number shares no factor with this one, so pairs don't repeat."""
_MARKERS = "os^vX<>"
_PEOPLE = (("#000000", "D"), ("#000000", "*"), ("#000000", "d"), (GREY, "D"), (GREY, "*"), (GREY, "d"))

Look = dict[str, Any]
T = TypeVar("T")

_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_WIDE_FONTS = ("Noto Sans CJK SC", "Noto Sans CJK JP", "Arial Unicode MS", "Microsoft YaHei", "WenQuanYi Zen Hei")
_NARROW = 5  # inches
_NO_DATE: dict[str, dict[str, Any]] = {"pdf": {"CreationDate": None}, "svg": {"Date": None}, "png": {}}
_STYLE = {
    "axes.titlesize": "medium",
    "figure.titlesize": "medium",
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": PALE,
    "grid.linewidth": 0.5,
    "xtick.major.width": 0.6,
    "ytick.major.width": 0.6,
    "lines.linewidth": 1.1,
    "lines.markersize": 5,
    "text.parse_math": False,
    "pdf.fonttype": 42,
    "svg.fonttype": "none",
    "svg.hashsalt": "vlmbias",
}


@contextmanager
def paper_style(layout: Layout | None = None) -> Iterator[None]:
    """Make and save figures within this. It sets aside the user's own matplotlibrc, which may turn TeX on."""
    installed = {font.name for font in fontManager.ttflist}
    layout = layout or Layout()
    if layout.font and layout.font not in ("serif", "sans-serif", "monospace", *installed):
        raise unknown("font on this machine:", layout.font, ["serif", "sans-serif", *sorted(installed)])
    own = {
        "font.family": [*filter(None, [layout.font]), "sans-serif", *(n for n in _WIDE_FONTS if n in installed)],
        "font.sans-serif": ["DejaVu Sans", "Arial", "Helvetica"],
        "font.serif": ["DejaVu Serif", "Times New Roman", "Times"],
        "font.size": layout.font_size,
        "figure.figsize": (layout.width, layout.width),
    }
    with matplotlib.style.context(["default", _STYLE | own]), warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", message="Glyph .* missing|Matplotlib currently does not support")
        yield
    lacks_glyphs = [w for w in caught if str(w.message).startswith(("Glyph", "Matplotlib currently"))]
    if lacks_glyphs:
        log.warning("The figures' font lacks some characters, which are boxes in PDF and PNG files. SVG keeps them.")
    for other in caught:
        if other not in lacks_glyphs:
            warnings.warn_explicit(other.message, other.category, other.filename, other.lineno)


def rendered(figure: Figure, formats: Sequence[str]) -> dict[str, bytes]:
    """The figure's file in each format. The same figure gives the same bytes."""
    if engine := figure.get_layout_engine():
        # Laying out takes longer than drawing, and would be done again for each format.
        engine.execute(figure)
        figure.set_layout_engine(None)
    files = {}
    for kind in formats:
        content = io.BytesIO()
        figure.savefig(content, format=kind, dpi=DPI, metadata=_NO_DATE[kind])
        files[kind] = content.getvalue()
    return files


def printable(text: str) -> str:
    """The text on one line, without what XML forbids or what would turn other text round."""
    return _UNPRINTABLE.sub(" ", text)


def short(text: str, most: int) -> str:
    """Cut in the middle, since names that begin alike differ at the end."""
    text = printable(text)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[len(text) - (most - 1) // 2 :]}"


def page_width() -> float:
    """In inches."""
    return matplotlib.rcParams["figure.figsize"][0]


def text_scale() -> float:
    """How much larger the letters are than those that heights and margins are reckoned for."""
    return matplotlib.rcParams["font.size"] / FONT_SIZE


def is_narrow() -> bool:
    """Whether figures are for one column of a page."""
    return page_width() / text_scale() < _NARROW


def letters_across(figure: Figure | None = None) -> int:
    """About how many fit in a line of the figure, or of the page."""
    return int((figure.get_figwidth() if figure else page_width()) * 15 / text_scale())


def new_figure(height: float, needed: float = FULL_WIDTH) -> Figure:
    """As wide as the layout says. At the usual width, a figure that has `needed` less takes less."""
    width = min(needed, FULL_WIDTH) if page_width() == FULL_WIDTH else page_width()
    return Figure(figsize=(width, height * text_scale()), layout="constrained")


def side_by_side(count: int, height: float, *, sharey: bool = False) -> tuple[Figure, list[Axes]]:
    """A figure with so many panels in a row, or one above the other if it is narrow."""
    if is_narrow():
        figure = new_figure(min(height, 0.3 + 0.7 * height) * count)
        return figure, list(figure.subplots(count, sharey=sharey, squeeze=False).flat)
    figure = new_figure(height, FULL_WIDTH if count > 1 else 4.6)
    return figure, list(figure.subplots(1, count, sharey=sharey, squeeze=False).flat)


def panels_for(results: Sequence[Result], cue: str | None = None) -> list[str | None]:
    """The cue, by default the first, if any result has a bias to show for it. Then None, which is accuracy."""
    cue = cue or results[0].cues[0]
    return [cue, None] if any(result.bias[cue] is not None for result in results) else [None]


def panel_title(cue: str | None) -> str:
    return f"{short(cue, 20)} bias (%)" if cue else "accuracy (%)"


def set_title(figure: Figure, text: str) -> None:
    figure.suptitle(textwrap.fill(short(text, 150), letters_across(figure) - 2))


def shades(name: str) -> Colormap:
    """A colour map in few enough steps that matplotlib keeps its colour bar as vectors."""
    return matplotlib.colormaps[name].resampled(41)


def figure_batches(items: Sequence[T]) -> list[Sequence[T]]:
    """As many items for each figure as there are colours."""
    return [items[start : start + len(COLOURS)] for start in range(0, len(items), len(COLOURS))]


def look(place: int) -> Look:
    return {"color": COLOURS[place % len(COLOURS)], "marker": _MARKERS[place % len(_MARKERS)]}


def looks(rows: Sequence[Row]) -> dict[Row, Look]:
    """A colour and a marker for each row, which it keeps in every figure. People are black."""
    people, models = [row for row in rows if row.is_people], [row for row in rows if not row.is_people]
    black = [{"color": colour, "marker": marker} for colour, marker in _PEOPLE]
    return {row: look(i) for i, row in enumerate(models)} | {row: black[i % len(black)] for i, row in enumerate(people)}


def with_legend(figure: Figure, handles: Sequence[Line2D]) -> Figure:
    """The figure, made taller for a legend of the lines' labels below its plots, in as many columns as fit."""
    room = letters_across(figure)
    texts = [textwrap.fill(short(str(line.get_label()), max(2 * room - 30, 90)), room - 8) for line in handles]
    widest = max(len(line) for text in texts for line in text.splitlines() or [""])
    most = max(1, room // (widest + 7))
    depth = -(-len(texts) // most)
    # Names are set afterwards, since matplotlib drops one that starts with an underscore.
    box = figure.legend(
        handles, ["-"] * len(texts), loc="outside lower center", ncols=-(-len(texts) // depth), frameon=False
    )
    for label, text in zip(box.get_texts(), texts, strict=True):
        label.set_text(text)
    figure.set_figheight(
        figure.get_figheight() + text_scale() * (0.17 * depth + 0.13 * sum(text.count("\n") for text in texts))
    )
    return figure


def percent_axis(axes: Axes, which: str, title: str) -> None:
    """An axis from 0 to 100, with room for the markers at its ends."""
    axes.set(**{f"{which}lim": (-3, 103), f"{which}ticks": range(0, 101, 20), f"{which}label": short(title, 70)})


def bias_or_accuracy(result: Result | MainFigures, cue: str | None) -> tuple[float | None, Interval | None]:
    """The cue's bias with its interval, or with no cue the accuracy with its own."""
    if cue is None:
        return result.accuracy, result.reported_accuracy_interval
    return result.bias[cue], result.reported_interval(cue)


def percents(shares: Sequence[float | None]) -> list[float]:
    return [float("nan") if share is None else 100 * share for share in shares]


def whisker(axes: Axes, which: str, interval: Sequence[float] | None, at: float, colour: str, **line: Any) -> None:
    """An interval of shares, along the x or y axis."""
    if interval is not None:
        ends = (percents(interval), [at, at])
        axes.plot(*(ends if which == "x" else ends[::-1]), color=colour, solid_capstyle="butt", **line)
