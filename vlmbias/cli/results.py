"""Results as tables for the terminal."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING

from vlmbias.cli.output import (
    kappa_range,
    kappa_text,
    p_text,
    percent,
    percent_range,
    points,
    points_range,
    print_fitted,
    print_json,
    print_warnings,
    print_wrapped,
    say,
)

if TYPE_CHECKING:
    from vlmbias.analysis import Result

Named = list[tuple[str, "Result"]]


def print_results(results: Sequence["Result"], *, as_json: bool, classes: bool = False) -> None:
    """Print the results, with their warnings below."""
    if as_json:
        print_json({"results": [result.model_dump(mode="json") for result in results]})
        return
    named = _named(results)
    by_cues: dict[tuple[str, ...], Named] = defaultdict(list)
    for name, result in named:
        by_cues[result.cues].append((name, result))
    for place, (cues, rows) in enumerate(by_cues.items()):
        if place:
            say()
        _print_figures(cues, rows)
        _print_extras(cues, rows)
        _print_shifts(cues, [(name, result) for name, result in rows if result.baseline is not None])
        for name, result in rows if classes else ():
            _print_classes(name, result)
    print_warnings([(name, result.warnings) for name, result in named])


def print_confidence(results: Sequence["Result"]) -> None:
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


def print_method_notes(results: Sequence["Result"]) -> None:
    """Say what the intervals allow for, and how the options were ordered."""
    from vlmbias.analysis.notes import interval_note, order_note

    print_wrapped(f"{interval_note(results)} {order_note(results)}".strip(), style="dim")


def _named(results: Sequence["Result"]) -> Named:
    from vlmbias.scoring.names import row_names

    return list(zip(row_names(results), results, strict=True))


def _print_figures(cues: tuple[str, ...], rows: Named) -> None:
    results = [result for _, result in rows]
    common = [_common(r.model or r.source for r in results), _common(r.readout for r in results)]
    title = [common[0], common[1] and f"{common[1]} readout", "calibrated" * all(r.calibrated for r in results)]
    if any(title):
        say(", ".join(filter(None, title)), style="bold")
    if len(cues) == 1:
        cells = [[name, r.n, percent(r.accuracy), percent_range(r.reported_accuracy_interval)] for name, r in rows]
        print_fitted(["", "n", "accuracy", "95% interval"], cells)
    else:
        # Two biases add up to 100, so the second would only take up room.
        shown = cues[:1] if len(cues) == 2 else cues
        cells = [
            [
                name if cue == cues[0] else "",
                *([r.n, percent(r.accuracy)] if cue == cues[0] else ["", ""]),
                cue if len(shown) > 1 else "",
                percent(r.bias[cue]),
                percent_range(r.reported_interval(cue)),
            ]
            for name, r in rows
            for cue in shown
        ]
        bias = f"{cues[0]} bias" if len(shown) == 1 else "bias"
        print_fitted(["", "n", "accuracy", "cue", bias, "95% interval"], cells)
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


def _print_extras(cues: tuple[str, ...], rows: Named) -> None:
    def notable(r: "Result") -> bool:
        low_mass = any(warning.code == "low_answer_mass" for warning in r.warnings)
        has_counts = bool(r.invalid or r.cut_off or r.missing) or r.judged is not None
        return has_counts or r.flip_share is not None or low_mass

    _print_section(
        ["", "trials", "invalid", "cut off", "by judge", "missing", "orders", "flips", "answer mass"],
        [(name, r) for name, r in rows if notable(r)],
        lambda r: [
            r.trials,
            r.invalid or "–",
            r.cut_off or "–",
            "–" if r.judged is None else r.judged,
            r.missing or "–",
            r.orders if r.orders > 1 else "–",
            percent(r.flip_share),
            percent(r.answer_mass),
        ],
    )
    _print_section(
        ["captions", "words", "generic", "single-class", f"non-generic: {cues[0]} bias", "accuracy"],
        [(name, r) for name, r in rows if r.captions],
        lambda r: _caption_cells(r, cues[0]),
    )
    people = [
        [name, kappa_text(k.kappa), kappa_range(k.reported_interval)] for name, r in rows if (k := r.among_people)
    ]
    if people:
        say()
        print_fitted(["among people", "error consistency", "95% interval"], people)


def _caption_cells(result: "Result", cue: str) -> list[object]:
    assert result.captions is not None
    c = result.captions
    shares = (c.generic, c.single_class, c.bias_without_generic[cue], c.accuracy_without_generic)
    return ["–" if c.mean_words is None else f"{c.mean_words:.1f}", *map(percent, shares)]


def _print_section(header: list[str], rows: Named, cells: Callable[["Result"], list[object]]) -> None:
    if rows:
        say()
        print_fitted(header, [[name, *cells(result)] for name, result in rows])


def _print_shifts(cues: tuple[str, ...], rows: Named) -> None:
    def cells(r: "Result") -> list[object]:
        if (s := r.shift) is None:
            return [r.rank or "–", "baseline" if r.rank else "–", "", "", "", ""]
        accuracy = [points(s.accuracy), points_range(s.reported_accuracy_interval)]
        if len(cues) == 1:
            return [r.rank or "–", *accuracy, p_text(s.p_holm), "", ""]
        bias = [points(s.bias[s.cue]), points_range(s.reported_interval(s.cue))]
        return [r.rank or "–", *bias, p_text(s.p_holm), *accuracy]

    tested = f"{cues[0]} bias" if len(cues) > 1 else "accuracy"
    _print_section(["shift", "rank", tested, "95% interval", "p (Holm)", "accuracy", "95% interval"], rows, cells)


def _print_classes(name: str, result: "Result") -> None:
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
