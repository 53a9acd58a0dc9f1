"""The tables of results and probes."""

from collections.abc import Sequence

import numpy as np

from vlmbias.analysis import consistency_among, error_consistency
from vlmbias.probes import CriticalBand, ProbeResult
from vlmbias.report.answer_figures import comparable_trials
from vlmbias.report.bias_figures import headline
from vlmbias.report.rows import Row
from vlmbias.report.tables import Column, Table

_FIT_STATUS = {"ok": "ok", "bound": "on a bound", "failed": "failed"}
_CHANNEL = {"bandwidth": "bandwidth (octaves)", "centre": "centre (cycles)", "peak_sensitivity": "peak sensitivity"}


def summary_table(rows: Sequence[Row]) -> Table:
    results, cues = [row.result for row in rows], rows[0].result.cues
    biases = []
    # Two biases add up to 100, so the second would only take up room.
    for cue in cues if len(cues) > 2 else cues[:-1]:
        which = f"{cue} " * (len(cues) > 2)
        biases += [
            Column(f"{cue} bias (%)", [r.bias[cue] for r in results], "percent"),
            Column(f"{which}95% interval", [r.reported_interval(cue) for r in results], "percent"),
        ]
    return Table.of(
        _names(rows),
        Column("readout", [", ".join(filter(None, [r.readout, "calibrated" * r.calibrated])) for r in results]),
        Column("option order", [r.option_order or "" for r in results]),
        Column("n", [r.n for r in results], "count"),
        *biases,
        Column("accuracy (%)", [r.accuracy for r in results], "percent"),
        Column("accuracy interval", [r.reported_accuracy_interval for r in results], "percent"),
        Column("invalid trials", [r.invalid for r in results] * any(r.invalid for r in results), "count"),
        Column("cut off", [r.cut_off for r in results] * any(r.cut_off for r in results), "count"),
        Column("by judge", [r.judged for r in results], "count"),
        Column("flips (%)", [r.flip_share for r in results], "percent"),
        Column("warnings", [row.flags for row in rows]),
    )


def source_table(rows: Sequence[Row]) -> Table:
    return Table.of(
        _names(rows),
        Column("source", [row.block.source for row in rows]),
        Column("condition", [row.block.condition for row in rows]),
        Column("trials", [row.result.trials for row in rows], "count"),
        Column("no conflict", [row.result.left_out or None for row in rows], "count"),
        Column("missing", [row.result.missing or None for row in rows], "count"),
        Column("answer mass (%)", [row.result.answer_mass for row in rows], "percent"),
    )


def caption_table(rows: Sequence[Row]) -> Table:
    cue = rows[0].result.cues[0]
    return Table.of_records(
        [
            [
                ("observer", row.name, "text"),
                ("mean words", c.mean_words, "ratio"),
                ("generic (%)", c.generic, "percent"),
                ("single-class (%)", c.single_class, "percent"),
                (f"{cue} bias without generic (%)", c.bias_without_generic[cue], "percent"),
                ("accuracy without generic (%)", c.accuracy_without_generic, "percent"),
            ]
            for row in rows
            if (c := row.result.captions)
        ]
    )


def class_table(rows: Sequence[Row]) -> Table:
    labels = list(dict.fromkeys(label for row in rows for label in row.result.classes))
    return Table.of(
        Column("class", labels),
        *(
            Column(row.label, [(c := row.result.classes.get(label)) and headline(c) for label in labels], "percent")
            for row in rows
        ),
    )


def kappa_table(rows: Sequence[Row], kappas: np.ndarray) -> Table:
    columns = (Column(row.name, values.tolist(), "kappa") for row, values in zip(rows, kappas.T, strict=True))
    return Table.of(Column("observer", [row.label for row in rows]), *columns)


def people_table(rows: Sequence[Row], people: Row) -> Table:
    """Each row's error consistency with one group of people, and that within the group."""
    trials = dict(zip(rows, comparable_trials(rows), strict=True))
    pairs = [(row.label, error_consistency(trials[row], trials[people])) for row in rows if row is not people]
    if among := consistency_among(trials[people]):
        pairs.append((f"{people.name}, with each other", among))
    return Table.of(
        Column("observer", [name for name, _ in pairs]),
        Column("shared stimuli", [found.n for _, found in pairs], "count"),
        Column("error consistency", [found.kappa for _, found in pairs], "kappa"),
        Column("95% interval", [found.reported_interval for _, found in pairs], "kappa"),
    )


def confidence_table(rows: Sequence[Row]) -> Table:
    return Table.of_records(
        [
            [
                ("observer", row.label, "text"),
                *((f"in {cue} (%)", d and d.mean, "percent") for cue, d in c.in_cue.items()),
                *((f"when {cue} is chosen (%)", d and d.mean, "percent") for cue, d in c.when_chosen.items()),
                ("top two are cues (%)", c.top_two, "percent"),
                ("calibration error (points)", c.calibration_error, "percent"),
            ]
            for row in rows
            if (c := row.result.confidence)
        ]
    )


def probe_name(result: ProbeResult, among: Sequence[ProbeResult]) -> str:
    is_unique = len({other.source for other in among if other.model == result.model}) == 1
    observer = result.model if result.model and is_unique else result.source
    return f"{observer} {result.condition}" + " (calibrated)" * result.calibrated


def probe_table(results: Sequence[ProbeResult]) -> Table:
    """The headline figures of one probe. A fit that failed or sits on a bound has none."""
    names = dict.fromkeys(name for result in results for name in result.headline)
    human = next((result.human for result in results if isinstance(result, CriticalBand)), None)

    def column(title: str, values: list, kind: str = "text", of_humans: object = None) -> Column:
        return Column(title, [*values, of_humans] if human else values, kind)

    figures = []
    for name in names:
        estimates, title = [r.headline.get(name) for r in results], _CHANNEL.get(name, name.replace("_", " "))
        figures += [
            column(title, [e and e.value for e in estimates], "ratio", getattr(human, name, None)),
            column(f"{name.replace('_', ' ')} interval", [e and e.interval for e in estimates], "ratio"),
        ]
    fits = [_FIT_STATUS[r.normalised.status] if isinstance(r, CriticalBand) else "" for r in results]
    return Table.of(
        column("observer", [probe_name(r, results) for r in results], of_humans="humans (Subramanian et al. 2023)"),
        column("n", [r.n for r in results], "count"),
        column("noise-free accuracy (%)" if human else "clean accuracy (%)", [r.accuracy for r in results], "percent"),
        column("fit", fits),
        *figures,
        column("warnings", [", ".join(dict.fromkeys(w.code.replace("_", " ") for w in r.warnings)) for r in results]),
    )


def threshold_table(results: Sequence[ProbeResult]) -> Table:
    """The thresholds behind each critical-band fit, which stand even where the fit does not."""
    return Table.of_records(
        [
            [
                ("observer", probe_name(result, results), "text"),
                ("thresholds", kind, "text"),
                *((f"{cycles:g}", step, "count") for cycles, step in zip(result.frequencies, steps, strict=True)),
                ("fit", _FIT_STATUS[fit.status], "text"),
                *((title, getattr(fit.at_bound or fit, name), "ratio") for name, title in _CHANNEL.items()),
            ]
            for result in results
            if isinstance(result, CriticalBand)
            for kind, fit in (("normalised", result.normalised), ("raw", result.raw))
            if (steps := fit.thresholds) is not None
        ]
    )


def probe_shift_table(results: Sequence[ProbeResult]) -> Table:
    """How each prompt changes a probe's figures from its baseline's."""
    return Table.of_records(
        [
            [
                ("observer", probe_name(result, results), "text"),
                ("baseline", result.baseline, "text"),
                ("figure", "accuracy (share)" if name == "accuracy" else name.replace("_", " "), "text"),
                ("change", change.value, "change"),
                ("95% interval", change.interval, "change"),
            ]
            for result in results
            for name, change in (result.shift or {}).items()
        ]
    )


def _names(rows: Sequence[Row]) -> Column:
    return Column("observer", [row.name for row in rows])
