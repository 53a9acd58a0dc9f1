"""Plots of the probes and of spectra. Draw and save them within `paper_style`."""

import textwrap
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogFormatter

from vlmbias.probes.channel import LOWEST_FREQUENCY, STEPS, gaussian, gaussian_of
from vlmbias.probes.results import Channel, CriticalBand, Curve, Fit, FrequencyBias, ProbeResult, Suppression
from vlmbias.readout_kinds import readout_kind
from vlmbias.report.exhibits import doubts
from vlmbias.report.plots.style import (
    COLOURS,
    GREY,
    Look,
    figure_batches,
    is_narrow,
    look,
    set_title,
    side_by_side,
    with_legend,
)
from vlmbias.stimuli.spectrum import Spectrum

_DASHES = ("-", "--", "-.")
_PANELS = {
    "low-pass": ("Low-pass: only what is below the cutoff", "cutoff (share of the highest frequency)"),
    "high-pass": ("High-pass: only what is above the cutoff", "cutoff (share of the highest frequency)"),
    "grid-shuffle": ("Shape removed", "shuffled patches along a side"),
    "bilateral": ("Texture removed", "bilateral filter's diameter (px)"),
    "greyscale": ("Colour removed", "share of grey"),
}


def probe_figures(results: Sequence[ProbeResult]) -> list[tuple[str, Figure]]:
    """Every plot for these results, each with a caption. Curves of the same probe share a plot."""
    figures = []
    by_probe: dict[str, list[FrequencyBias | Suppression]] = defaultdict(list)
    for result, name in zip(results, _names(results), strict=True):
        if isinstance(result, CriticalBand) and result.n:
            figures.append((f"Critical band: {name}.{_doubts([result])}", critical_band_figure(result, name)))
        elif isinstance(result, FrequencyBias | Suppression) and _has_curves(result):
            by_probe[result.probe].append(result)
    return [
        (f"{probe.capitalize()}: accuracy relative to clean images.{_doubts(batch)}", curves_figure(batch))
        for probe, own in by_probe.items()
        for batch in figure_batches(own)
    ] + figures


def curves_figure(results: Sequence[FrequencyBias | Suppression]) -> Figure:
    """Relative accuracy at each step of `frequency` or `suppression`, with a line and a 95 % band for each result."""
    kinds = [*dict.fromkeys(curve.perturbation for result in results for curve in result.curves.values())]
    figure, row = side_by_side(len(kinds), 2.6, sharey=True)
    panels = dict(zip(kinds, row, strict=True))
    lines = []
    for place, (result, name) in enumerate(zip(results, _names(results), strict=True)):
        style = _look(place) | {"label": f"{name} ({_sample(result)})"}
        drawn = [
            _draw_curve(panels[curve.perturbation], curve, result.floor, style) for curve in result.curves.values()
        ]
        lines.append(drawn[0])
    for kind, axes in panels.items():
        axes.axhline(1, color=GREY, linewidth=0.6, zorder=0)
        title, across = _PANELS[kind]
        axes.set(title=title, xlabel=across)
    first = panels[kinds[0]]
    for axes in row if is_narrow() else [first]:
        axes.set_ylabel("accuracy relative to clean")
    first.set_ylim(0, max(1.05, first.get_ylim()[1]))
    return with_legend(figure, lines + first.plot([], [], color=GREY, linestyle=":", linewidth=1, label="guessing"))


def critical_band_figure(result: CriticalBand, name: str | None = None) -> Figure:
    """The accuracy heat map, and the thresholds with their fits beside the human channel."""
    figure, (heat, channel) = side_by_side(2, 3.0)
    set_title(figure, f"{name or _names([result])[0]} ({_sample(result)})")
    grid = 100 * np.array(result.grid, dtype=float)
    heat.pcolormesh(*(np.arange(size + 1) - 0.5 for size in grid.shape[::-1]), grid, cmap="cividis", vmin=0, vmax=100)
    for row, band in np.argwhere(np.isfinite(grid)):
        value = grid[row, band]
        heat.text(band, row, f"{value:.0f}", ha="center", va="center", color="black" if value > 50 else "white")
    heat.set_yticks(range(len(result.noise_sds)), [f"{sd:g}" for sd in result.noise_sds])
    heat.set_ylabel("noise SD")
    clean = "" if result.accuracy is None else f" ({100 * result.accuracy:.0f} without noise)"

    smooth = np.linspace(-0.3, len(result.frequencies) - 0.7, 200)
    human = gaussian(smooth, *gaussian_of(result.human))
    lines = channel.plot(smooth, human, color=GREY, linestyle=":", label=f"humans: {_channel_text(result.human)}")
    for place, (kind, fit) in enumerate(result.fits.items()):
        style: Look = _look(place) | {"linestyle": "", "label": f"{kind}: {_verdict(fit)}"}
        levels = fit.thresholds or []
        fill: Look = {"markersize": 8, "markerfacecolor": "none"} if place else {}
        lines += channel.plot(range(len(levels)), levels, **style | fill)
        if fit.gaussian:
            dash = "-" if fit.status == "ok" else "--"
            channel.plot(smooth, gaussian(smooth, *fit.gaussian), color=style["color"], linestyle=dash, linewidth=1.2)
    channel.set_yticks(range(STEPS + 1))
    channel.set_ylim(-0.2, STEPS + 0.2)
    channel.set_ylabel("threshold (halvings of the noise)")
    bands = np.log2(np.divide(result.frequencies, LOWEST_FREQUENCY))
    for axes, title in ((heat, f"Accuracy in %{clean}"), (channel, "Sensitivity to noise")):
        axes.set_xticks(bands, [f"{frequency:g}" for frequency in result.frequencies])
        axes.set(title=title, xlabel="noise band (cycles an image)")
    return with_legend(figure, lines)


def spectrum_figure(spectra: Sequence[Spectrum]) -> Figure:
    """The sets' spectra side by side: the unit-area curves, and power on logarithmic axes."""
    figure, (density, power) = side_by_side(2, 2.6)
    lines = []
    for place, spectrum in enumerate(spectra):
        style: Look = _look(place) | {"marker": ""}
        lines += density.plot(
            spectrum.frequencies, spectrum.density, **style, label=f"{spectrum.name} (n = {spectrum.n:,})"
        )
        power.loglog(spectrum.frequencies, spectrum.power, **style)
    # The default ticks of logarithmic axes are typeset, and the paper style typesets nothing.
    power.xaxis.set_major_formatter("{x:g}")
    power.yaxis.set_major_formatter("{x:.0e}")
    power.yaxis.set_minor_formatter(LogFormatter())
    density.set_ylim(bottom=0)
    density.set(title="Log power, summed over rings", xlabel="frequency (cycles an image)", ylabel="share of the area")
    power.set(title="Mean power in a ring", xlabel="frequency (cycles an image)", ylabel="power")
    return with_legend(figure, lines)


def _has_curves(result: FrequencyBias | Suppression) -> bool:
    return any(step.relative is not None for curve in result.curves.values() for step in curve.steps)


def _doubts(results: Sequence[ProbeResult]) -> str:
    return doubts(zip(_names(results), (result.warnings for result in results), strict=True))


def _draw_curve(axes: Axes, curve: Curve, floor: float | None, style: Look) -> Line2D:
    levels = [step.level for step in curve.steps]
    low, high = np.array([step.interval or (np.nan, np.nan) for step in curve.steps]).T
    axes.fill_between(levels, low, high, color=style["color"], alpha=0.15, linewidth=0)
    if floor is not None:
        axes.axhline(floor, color=style["color"], linestyle=":", linewidth=1)
    axes.set_xticks(levels)
    return axes.plot(levels, np.array([step.relative for step in curve.steps], dtype=float), **style)[0]


def _look(place: int) -> Look:
    """Dashes differ too, for print in grey. They shift at each round of the colours, so that pairs don't repeat."""
    return look(place) | {"linestyle": _DASHES[(place + place // len(COLOURS)) % len(_DASHES)], "markersize": 4}


def _names(results: Sequence[ProbeResult]) -> list[str]:
    """The model, and as much more as tells the results apart."""
    names, prompts = [], {result.condition for result in results}
    for r in results:
        who = r.observer_name(results)
        condition = textwrap.shorten(r.condition, 160, placeholder=" …")
        is_prompted = condition and readout_kind(r.readout).takes_prompt and prompts != {"neutral"}
        names.append(f"{who}, {condition}" if is_prompted else who)
    return names


def _sample(result: ProbeResult) -> str:
    notes = [f"n = {result.n:,}"]
    if result.calibrated:
        notes.append("calibrated")
    if result.class_weighted:
        notes.append("classes weighted")
    return ", ".join(notes)


def _verdict(fit: Fit) -> str:
    if fit.status != "ok":
        return "fit failed" if fit.status == "failed" else "fit on a bound (dashed)"
    return _channel_text(fit)


def _channel_text(channel: Channel | Fit) -> str:
    return f"{channel.bandwidth:.2f} octaves at {channel.centre:.1f} cycles"
