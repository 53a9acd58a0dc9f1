"""The tables of results and probes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from vlmbias.analysis import Comparison, Result, consistency_among, error_consistency
from vlmbias.analysis.notes import headline_name, shown_cues, warning_words
from vlmbias.analysis.result import Contrast, GroupDifference, headline
from vlmbias.formats import Format, hundredths, kappa_text, p_text, percent, points, signed_hundredths, whole
from vlmbias.probes import CriticalBand, ProbeResult
from vlmbias.report.plots.answers import comparable_trials
from vlmbias.report.rows import Row
from vlmbias.report.tables import Column, Table
from vlmbias.steering.record import Transfer

_FIT_STATUS = {"ok": "ok", "bound": "on a bound", "failed": "failed"}
_CHANNEL = {"bandwidth": "bandwidth (octaves)", "centre": "centre (cycles)", "peak_sensitivity": "peak sensitivity"}


def summary_table(names: Sequence[str], results: Sequence[Result]) -> Table:
    cues = results[0].cues
    invalid, cut_off = [r.invalid for r in results], [r.cut_off for r in results]
    biases = []
    for cue in shown_cues(cues):
        which = f"{cue} " if len(cues) > 2 else ""
        biases += [
            Column(f"{cue} bias (%)", [r.bias[cue] for r in results], percent),
            Column(f"{which}95% interval", [r.reported_interval(cue) for r in results], percent),
            Column(f"{which}corrected bias (%)", [r.corrected_bias[cue] for r in results], percent),
        ]
    return Table.of(
        Column("observer", names),
        Column("readout", [_readout(r) for r in results]),
        Column("option order", [r.option_order or "" for r in results]),
        Column("n", [r.n for r in results], whole),
        *biases,
        Column("accuracy (%)", [r.accuracy for r in results], percent),
        Column("accuracy interval", [r.reported_accuracy_interval for r in results], percent),
        *cue_accuracy_columns(results),
        Column("invalid trials", invalid if any(invalid) else [], whole),
        Column("cut off", cut_off if any(cut_off) else [], whole),
        Column("by judge", [r.judged for r in results], whole),
        Column("flips (%)", [r.flip_share for r in results], percent),
        Column("warnings", [warning_words(r.warnings) for r in results]),
    )


def cue_accuracy_columns(results: Sequence[Result]) -> list[Column]:
    """None for a set with one cue, where it is the accuracy."""
    cues = results[0].cues if len(results[0].cues) > 1 else ()
    return [Column(f"{cue} accuracy (%)", [r.cue_accuracy.get(cue) for r in results], percent) for cue in cues]


def figure_cells(result: Result) -> list[tuple[Any, ...]]:
    """A result's main figures, as cells for `Table.of_records`."""
    cue = result.cues[0]
    return [
        ("n", result.n, whole),
        (f"{cue} bias (%)", result.bias[cue], percent),
        ("95% interval", result.reported_interval(cue), percent),
        ("corrected bias (%)", result.corrected_bias[cue], percent),
        ("accuracy (%)", result.accuracy, percent),
        ("accuracy interval", result.reported_accuracy_interval, percent),
        *((column.title, column.values[0], percent) for column in cue_accuracy_columns([result])),
    ]


def effect_table(names: Sequence[str], effects: Sequence[GroupDifference], by: str) -> Table:
    """The tests between groups, each with the name of whose they are."""

    def cells(contrast: Contrast | None, what: str) -> list[tuple[Any, ...]]:
        return [
            (f"change in {what}", contrast and contrast.difference, points),
            (f"{what} interval", contrast and contrast.interval, points),
            (f"{what} p (Holm)", contrast and contrast.p_holm, p_text),
        ]

    return Table.of_records(
        [
            [
                ("observer", name),
                (by, " to ".join(group or "blank" for group in effect.groups)),
                *cells(effect.bias, f"{effect.cue} bias"),
                *cells(effect.accuracy, "accuracy"),
            ]
            for name, effect in zip(names, effects, strict=True)
        ]
    )


def control_table(names: Sequence[str], results: Sequence[Result]) -> Table:
    return Table.of_records(
        [
            [
                ("observer", name),
                ("stimuli", control.kind),
                ("n", control.n, whole),
                ("accuracy (%)", control.accuracy, percent),
                ("accuracy interval", control.interval, percent),
                ("cue", cue),
                ("interference", contrast and contrast.difference, points),
                ("95% interval", contrast and contrast.interval, points),
                ("p", contrast and contrast.p_value, p_text),
            ]
            for name, result in zip(names, results, strict=True)
            for control in result.controls
            for cue, contrast in control.interference.items()
        ]
    )


def shift_table(names: Sequence[str], results: Sequence[Result]) -> Table:
    """How each row differs from its baseline."""
    return Table.of_records(
        [
            [
                ("observer", name),
                ("baseline", result.baseline),
                (f"change in {headline_name(result.cues)}", headline(shift), points),
                ("95% interval", shift.headline_interval, points),
                ("p (Holm)", shift.p_holm, p_text),
                ("change in accuracy", shift.accuracy if len(result.cues) > 1 else None, points),
            ]
            for name, result in zip(names, results, strict=True)
            if (shift := result.shift)
        ]
    )


def pair_table(pairs: Sequence[Comparison]) -> Table:
    return Table.of_records(
        [
            [
                ("first", pair.first),
                ("second", pair.second),
                ("group", pair.group),
                ("n", pair.n, whole),
                ("cue", pair.cue if len(pair.difference) > 1 else ""),
                ("difference in bias", pair.difference[pair.cue], points),
                ("95% interval", pair.reported_interval(pair.cue), points),
                ("p (Holm)", pair.p_holm, p_text),
                ("difference in accuracy", pair.accuracy_difference, points),
                ("error consistency", pair.error_consistency, kappa_text),
            ]
            for pair in pairs
        ]
    )


def transfer_table(rows: Sequence[Transfer]) -> Table:
    return Table.of_records(
        [
            [
                ("model", row.model),
                ("stimuli", row.stimuli),
                ("readout", _readout(row.neutral)),
                ("n", row.neutral.n, whole),
                ("figure", headline_name(row.cues)),
                ("neutral (%)", row.figures[0], percent),
                ("winner (%)", row.figures[1], percent),
                ("95% interval of the change", row.interval, points),
                ("p (Holm)", row.shift.p_holm, p_text),
                ("change in accuracy", row.shift.accuracy, points),
            ]
            for row in rows
        ]
    )


def origin_table(rows: Sequence[Row]) -> Table:
    return Table.of(
        _names(rows),
        Column("source", [row.block.location for row in rows]),
        Column("condition", [row.block.condition for row in rows]),
        Column("trials", [row.result.trials for row in rows], whole),
        Column("no conflict", [row.result.left_out or None for row in rows], whole),
        Column("missing", [row.result.missing or None for row in rows], whole),
        Column("answer mass (%)", [row.result.answer_mass for row in rows], percent),
    )


def caption_table(rows: Sequence[Row]) -> Table:
    cue = rows[0].result.cues[0]
    captions = [row.result.captions for row in rows if row.result.captions]
    return Table.of(
        _names([row for row in rows if row.result.captions]),
        Column("mean words", [c.mean_words for c in captions], hundredths),
        Column("generic (%)", [c.generic for c in captions], percent),
        Column("single-class (%)", [c.single_class for c in captions], percent),
        Column(f"{cue} bias without generic (%)", [c.bias_without_generic[cue] for c in captions], percent),
        Column("accuracy without generic (%)", [c.accuracy_without_generic for c in captions], percent),
    )


def class_table(rows: Sequence[Row]) -> Table:
    labels = list(dict.fromkeys(label for row in rows for label in row.result.classes))
    return Table.of(
        Column("class", labels),
        *(
            Column(row.label, [(c := row.result.classes.get(label)) and headline(c) for label in labels], percent)
            for row in rows
        ),
    )


def kappa_table(rows: Sequence[Row], kappas: np.ndarray) -> Table:
    columns = (Column(row.name, values.tolist(), kappa_text) for row, values in zip(rows, kappas.T, strict=True))
    return Table.of(Column("observer", [row.label for row in rows]), *columns)


def people_table(rows: Sequence[Row], people: Row) -> Table:
    """Each row's error consistency with one group of people, and that within the group."""
    trials = dict(zip(rows, comparable_trials(rows), strict=True))
    pairs = [(row.label, error_consistency(trials[row], trials[people])) for row in rows if row is not people]
    if among := consistency_among(trials[people]):
        pairs.append((f"{people.name}, with each other", among))
    return Table.of(
        Column("observer", [name for name, _ in pairs]),
        Column("shared stimuli", [found.n for _, found in pairs], whole),
        Column("error consistency", [found.kappa for _, found in pairs], kappa_text),
        Column("95% interval", [found.reported_interval for _, found in pairs], kappa_text),
    )


def confidence_table(rows: Sequence[Row]) -> Table:
    return Table.of_records(
        [
            [
                ("observer", row.label),
                *((f"in {cue} (%)", d and d.mean, percent) for cue, d in c.in_cue.items()),
                *((f"when {cue} is chosen (%)", d and d.mean, percent) for cue, d in c.when_chosen.items()),
                ("top two are cues (%)", c.top_two, percent),
                ("calibration error (points)", c.calibration_error, percent),
            ]
            for row in rows
            if (c := row.result.confidence)
        ]
    )


def probe_name(result: ProbeResult, among: Sequence[ProbeResult]) -> str:
    name = f"{result.observer_name(among)} {result.condition}"
    return f"{name} (calibrated)" if result.calibrated else name


def probe_table(results: Sequence[ProbeResult]) -> Table:
    """The headline figures of one probe. A fit that failed or sits on a bound has none."""
    names = dict.fromkeys(name for result in results for name in result.headline)
    human = next((result.human for result in results if isinstance(result, CriticalBand)), None)

    def column(title: str, values: list, format: Format | None = None, of_humans: object = None) -> Column:
        return Column(title, [*values, of_humans] if human else values, format)

    figures = []
    for name in names:
        estimates, title = [r.headline.get(name) for r in results], _CHANNEL.get(name, name.replace("_", " "))
        figures += [
            column(title, [e and e.value for e in estimates], hundredths, getattr(human, name, None)),
            column(f"{name.replace('_', ' ')} interval", [e and e.interval for e in estimates], hundredths),
        ]
    fits = [_FIT_STATUS[r.normalised.status] if isinstance(r, CriticalBand) else "" for r in results]
    return Table.of(
        column("observer", [probe_name(r, results) for r in results], of_humans="humans (Subramanian et al. 2023)"),
        column("n", [r.n for r in results], whole),
        column("noise-free accuracy (%)" if human else "clean accuracy (%)", [r.accuracy for r in results], percent),
        column("fit", fits),
        *figures,
        column("warnings", [warning_words(r.warnings) for r in results]),
    )


def threshold_table(results: Sequence[ProbeResult]) -> Table:
    """The thresholds behind each critical-band fit, which stand even where the fit does not."""
    return Table.of_records(
        [
            [
                ("observer", probe_name(result, results)),
                ("thresholds", kind),
                *((f"{cycles:g}", step, whole) for cycles, step in zip(result.frequencies, steps, strict=True)),
                ("fit", _FIT_STATUS[fit.status]),
                *((title, getattr(fit.at_bound or fit, name), hundredths) for name, title in _CHANNEL.items()),
            ]
            for result in results
            if isinstance(result, CriticalBand)
            for kind, fit in result.fits.items()
            if (steps := fit.thresholds) is not None
        ]
    )


def probe_shift_table(results: Sequence[ProbeResult]) -> Table:
    """How each prompt changes a probe's figures from its baseline's."""
    return Table.of_records(
        [
            [
                ("observer", probe_name(result, results)),
                ("baseline", result.baseline),
                ("figure", "accuracy (share)" if name == "accuracy" else name.replace("_", " ")),
                ("change", change.value, signed_hundredths),
                ("95% interval", change.interval, signed_hundredths),
            ]
            for result in results
            for name, change in (result.shift or {}).items()
        ]
    )


def _readout(result: Result) -> str:
    return ", ".join(filter(None, [result.readout, "calibrated" if result.calibrated else ""]))


def _names(rows: Sequence[Row]) -> Column:
    return Column("observer", [row.name for row in rows])
