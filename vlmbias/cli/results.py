"""Results as tables for the terminal. This loads pandas, so a command imports it only once it runs."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from vlmbias.analysis.notes import headline_name, interval_note, order_note, shown_cues
from vlmbias.analysis.result import LevelFigures, Result, headline
from vlmbias.cli.group_results import contrast_cells, print_factor_effects
from vlmbias.cli.output import print_fitted, print_json, print_warnings, print_wrapped, say
from vlmbias.formats import kappa_text, listed, p_text, percent, points, tenths
from vlmbias.scoring import Results
from vlmbias.scoring.names import row_names

Named = list[tuple[str, Result]]


def print_results(results: Sequence[Result], *, as_json: bool, classes: bool = False) -> None:
    """Print the results, with their warnings below."""
    if as_json:
        print_json(
            results.to_json()
            if isinstance(results, Results)
            else {"results": [r.model_dump(mode="json") for r in results]}
        )
        return
    named = _named(results)
    by_cues: dict[tuple[str, ...], Named] = defaultdict(list)
    for name, result in named:
        by_cues[result.cues].append((name, result))
    for place, (cues, rows) in enumerate(by_cues.items()):
        if place:
            say()
        _print_figures(cues, rows)
        _print_levels(cues, rows)
        _print_controls(rows)
        _print_counts(rows)
        _print_captions(cues[0], rows)
        _print_people(rows)
        _print_shifts(cues, [(name, result) for name, result in rows if result.baseline is not None])
        for name, result in rows if classes else ():
            _print_classes(name, result)
    if isinstance(results, Results):
        print_factor_effects(results.factors, results.blocks)
    print_warnings([(name, result.warnings) for name, result in named])


def print_confidence(results: Sequence[Result]) -> None:
    """Print how sure each observer is of each cue."""
    rows: list[list[object]] = []
    for name, result in _named(results):
        if (c := result.confidence) is not None:
            overall = [percent(c.top_two), percent(c.calibration_error)]
            for place, cue in enumerate(result.cues):
                means = [percent(d.mean if d else None) for d in (c.in_cue[cue], c.when_chosen[cue])]
                rows.append(["", cue, *means, "", ""] if place else [name, cue, *means, *overall])
    say()
    if rows:
        print_fitted(["confidence", "cue", "mean", "when chosen", "top two", "calibration error"], rows)
    else:
        say("These trials hold no probabilities, so there is no confidence to show.", style="dim")


def print_method_notes(results: Sequence[Result]) -> None:
    """Say what the intervals allow for, and how the options were ordered."""
    print_wrapped(f"{interval_note([r for r in results if r.n] or results)} {order_note(results)}".strip(), style="dim")


def print_bias_table(rows: Sequence[tuple[str, Result | LevelFigures]], shown: Sequence[str], title: str = "") -> None:
    """The accuracy and the bias of the shown cues. With none, the accuracy and its interval."""
    if not shown:
        accuracies = [[name, r.n, percent(r.accuracy), percent(r.reported_accuracy_interval)] for name, r in rows]
        print_fitted([title, "n", "accuracy", "95% interval"], accuracies)
        return
    cells: list[list[object]] = []
    for name, r in rows:
        start: list[object] = [name, r.n, percent(r.accuracy)]
        for cue in shown:
            which = [cue, percent(r.cue_accuracy[cue])] if len(shown) > 1 else ["", accuracy_by_cue(r)]
            cells.append(
                [*start, *which, *map(percent, (r.bias[cue], r.reported_interval(cue), r.corrected_bias[cue]))]
            )
            start = ["", "", ""]
    parts = ["its accuracy", "bias"] if len(shown) > 1 else [" + ".join(rows[0][1].hits), f"{shown[0]} bias"]
    print_fitted([title, "n", "accuracy", "cue", *parts, "95% interval", "corrected"], cells)


def accuracy_by_cue(figures: Result | LevelFigures) -> str:
    """As in `49.6 + 31.2`. Empty for a set with one cue."""
    return " + ".join(map(percent, figures.cue_accuracy.values())) if len(figures.hits) > 1 and figures.n else ""


def _named(results: Sequence[Result]) -> Named:
    return list(zip(row_names(results), results, strict=True))


def _print_figures(cues: tuple[str, ...], rows: Named) -> None:
    results = [result for _, result in rows]
    observer, readout = _common(r.model or r.location for r in results), _common(r.readout for r in results)
    title = [observer, readout and f"{readout} readout", "calibrated" if all(r.calibrated for r in results) else ""]
    if any(title):
        say(", ".join(filter(None, title)), style="bold")
    print_bias_table(rows, shown_cues(cues))
    notes = ["Figures are percentages."]
    if chance := _common(percent(r.chance) for r in results):
        notes.append(f"Chance accuracy is {chance}.")
    if any(r.left_out for r in results):
        count = _common(str(r.left_out) for r in results)
        notes.append(f"Left out as no conflict: {count or f'up to {max(r.left_out for r in results)}'}.")
    print_wrapped(" ".join(notes), style="dim")
    print_method_notes(results)


def _common(values: Iterable[str | None]) -> str | None:
    distinct = set(values)
    return distinct.pop() if len(distinct) == 1 else None


def _print_levels(cues: tuple[str, ...], rows: Named) -> None:
    levels = [
        (f"{name} [{own.level or 'blank'}]" if len(rows) > 1 else own.level or "blank", own)
        for name, result in rows
        for own in result.levels
    ]
    if levels:
        say()
        print_bias_table(levels, shown_cues(cues), title="level")


def _print_controls(rows: Named) -> None:
    cells: list[list[object]] = []
    for name, control in ((name, control) for name, result in rows for control in result.controls):
        start = [name, control.kind, control.n, percent(control.accuracy)]
        for cue, cost in control.interference.items():
            cells.append([*start, cue, *contrast_cells(cost)[:2]])
            start = [""] * len(start)
    _print_section(["controls", "stimuli", "n", "accuracy", "cue", "interference", "95% interval"], cells)


def _print_counts(rows: Named) -> None:
    """What became of the trials, for the rows where there is something to say."""
    cells = []
    for name, r in rows:
        has_low_mass = any(warning.code == "low_answer_mass" for warning in r.warnings)
        counts = [r.invalid or None, r.cut_off or None, r.judged, r.missing or None]
        if has_low_mass or any(figure is not None for figure in (*counts, r.flip_share)):
            orders = r.orders if r.orders > 1 else None
            cells.append([name, r.trials, *counts, orders, percent(r.flip_share), percent(r.answer_mass)])
    _print_section(["", "trials", "invalid", "cut off", "by judge", "missing", "orders", "flips", "answer mass"], cells)


def _print_captions(cue: str, rows: Named) -> None:
    cells = []
    for name, result in rows:
        if c := result.captions:
            shares = (c.generic, c.single_class, c.bias_without_generic[cue], c.accuracy_without_generic)
            cells.append([name, tenths(c.mean_words), *map(percent, shares)])
    _print_section(["captions", "words", "generic", "single-class", f"non-generic: {cue} bias", "accuracy"], cells)


def _print_people(rows: Named) -> None:
    cells = [[name, kappa_text(k.kappa), kappa_text(k.reported_interval)] for name, r in rows if (k := r.among_people)]
    _print_section(["among people", "error consistency", "95% interval"], cells)


def _print_shifts(cues: tuple[str, ...], rows: Named) -> None:
    cells: list[list[object]] = []
    for name, r in rows:
        if (s := r.shift) is None:
            cells.append([name, r.rank, "baseline" if r.rank else None, "", "", "", ""])
        else:
            accuracy = [points(s.accuracy), points(s.reported_accuracy_interval)] if len(cues) > 1 else ["", ""]
            cells.append([name, r.rank, points(headline(s)), points(s.headline_interval), p_text(s.p_holm), *accuracy])
    header = ["shift", "rank", headline_name(cues), "95% interval", "p (Holm)", "accuracy", "95% interval"]
    _print_section(header, cells)
    if starts := dict.fromkeys(r.baseline for _, r in rows if r.shift):
        print_wrapped(f"Shifts are from {listed(list(map(str, starts)))}.", style="dim")


def _print_section(header: Sequence[str], cells: Sequence[Sequence[object]]) -> None:
    if cells:
        say()
        print_fitted(header, cells)


def _print_classes(name: str, result: Result) -> None:
    cues = result.cues
    header = [f"{cues[0]} class", "n", "accuracy", *(f"{cue} hits" for cue in cues), f"{cues[0]} bias"]
    rows = [
        [label, c.n, percent(c.accuracy), *(f"{round(c.hits[cue], 1):g}" for cue in cues), percent(c.bias[cues[0]])]
        for label, c in result.classes.items()
    ]
    if rows:
        say()
        print_wrapped(name, style="bold")
        print_fitted(header, rows)
