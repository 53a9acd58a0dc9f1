"""The probes' results as tables for the terminal."""

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING

from vlmbias.cli.output import (
    percent,
    percent_range,
    points,
    points_range,
    print_fitted,
    print_table,
    print_warnings,
    print_wrapped,
    say,
)

if TYPE_CHECKING:
    from vlmbias.probes.results import CriticalBand, Curve, Estimate, Fit, ProbeResult

_DIGITS = {"bandwidth": 2, "centre": 1, "peak_sensitivity": 2}


def print_probes(results: Sequence["ProbeResult"]) -> None:
    """Print each probe's tables, with the warnings below them."""
    from vlmbias.probes.results import CriticalBand, FrequencyBias, Suppression

    several_runs = len({r.source for r in results}) > 1
    for place, (_, group) in enumerate(itertools.groupby(results, lambda r: (r.source, r.probe))):
        own = list(group)
        for index, r in enumerate(own):
            if place or index:
                say()
            who = f"{r.model} ({r.source})" if r.model and several_runs else r.model or r.source
            title = [r.probe, who, f"{r.readout} readout", r.condition, "calibrated" * r.calibrated]
            say(", ".join(filter(None, title)), style="bold")
            if not r.n:
                continue
            shown = "without noise" if isinstance(r, CriticalBand) else "on clean images"
            print_wrapped(
                f"{r.n:,} images. Accuracy {shown} is {percent(r.accuracy)}% "
                f"({percent_range(r.accuracy_interval)}), and chance is {percent(r.chance)}%."
                + f" The images were brought to {r.image_size} px." * bool(r.image_size)
                + " The classes are uneven, and each counts alike." * r.class_weighted
            )
            if isinstance(r, CriticalBand):
                _print_critical_band(r)
            elif isinstance(r, FrequencyBias | Suppression):
                _print_curves(r, list(r.curves.values()))
        _print_shifts([r for r in own if r.shift])
        print_warnings([(r.condition, r.warnings) for r in own])


def _print_curves(result: "ProbeResult", curves: Sequence["Curve"]) -> None:
    rows = [
        [f"{c.perturbation}:{s.level:g}", percent(s.accuracy), _number(s.relative), _range(s.interval)]
        for c in curves
        for s in c.steps
    ]
    rows.append([""] * 4)
    rows += [[name.replace("_", " "), "", _number(f.value), _range(f.interval)] for name, f in result.headline.items()]
    print_table(["", "accuracy", "relative", "95% interval"], rows)
    if all(figure.value is None for figure in result.headline.values()):
        return
    note = f"The last figures are means of relative accuracy. Guessing would give {_number(result.floor)}."
    print_wrapped(note, style="dim")


def _print_critical_band(result: "CriticalBand") -> None:
    fits = {"raw": result.raw, "normalised": result.normalised}
    rows: list[list[object]] = [
        [f"accuracy at SD {sd:g}", *map(percent, row)] for sd, row in zip(result.noise_sds, result.grid, strict=True)
    ]
    rows += [[f"{name} threshold", *(fit.thresholds or "–" * len(result.frequencies))] for name, fit in fits.items()]
    print_table(["cycles an image", *(f"{frequency:g}" for frequency in result.frequencies)], rows)
    say()
    human = [_number(getattr(result.human, name), digits) for name, digits in _DIGITS.items()]
    print_table(
        ["fit", "bandwidth (octaves)", "centre (cycles an image)", "peak sensitivity"],
        [*([name, *_fit_cells(fit)] for name, fit in fits.items()), ["humans", *human]],
    )


def _fit_cells(fit: "Fit") -> list[str]:
    if fit.status == "failed":
        return ["failed"] * len(_DIGITS)
    if fit.at_bound:
        return [f"on a bound [{_number(getattr(fit.at_bound, name), digits)}]" for name, digits in _DIGITS.items()]
    spans = {name: f" ({_range(span, _DIGITS[name])})" for name, span in fit.intervals.items() if span}
    return [_number(getattr(fit, name), digits) + spans.get(name, "") for name, digits in _DIGITS.items()]


def _print_shifts(results: Sequence["ProbeResult"]) -> None:
    for baseline, own in itertools.groupby(results, lambda r: r.baseline):
        rows = [
            [r.condition if name == "accuracy" else "", *_shift_cells(name, change)]
            for r in own
            for name, change in (r.shift or {}).items()
        ]
        say()
        say(f"Change from {baseline}, on the same images", style="bold")
        print_fitted(["", "figure", "change", "95% interval"], rows)


def _shift_cells(name: str, change: "Estimate") -> list[str]:
    if name == "accuracy":
        return ["accuracy (points)", points(change.value), points_range(change.interval)]
    return [name.replace("_", " "), _number(change.value, sign="+"), _range(change.interval, sign="+")]


def _number(value: float | None, digits: int = 2, sign: str = "") -> str:
    return "–" if value is None else f"{round(value, digits) + 0.0:{sign}.{digits}f}"


def _range(interval: Sequence[float] | None, digits: int = 2, sign: str = "") -> str:
    return "–" if interval is None else " to ".join(_number(end, digits, sign) for end in interval)
