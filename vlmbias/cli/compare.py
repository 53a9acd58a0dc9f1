"""`vlmbias compare`."""

from typing import TYPE_CHECKING

from vlmbias.cli.flags import By, Calibrate, Json, Reparse
from vlmbias.cli.output import print_fitted, print_json, print_warnings, print_wrapped, say
from vlmbias.formats import kappa_text, p_text, percent, points

if TYPE_CHECKING:
    import pandas as pd

    from vlmbias.analysis import Caveat, Comparison
    from vlmbias.scoring import Comparisons

_MATRIX_COLUMNS = 8


def compare(
    *sources: str,
    reparse: Reparse = False,
    calibrate: Calibrate = False,
    pair_by_name: bool = False,
    by: By = None,
    json: Json = False,
) -> None:
    """Test whether observers differ, on the stimuli that they share.

    Parameters
    ----------
    sources
        Two or more run folders, RUN#condition, CSV logs or groups of people, such as human. A run stands for all
        its conditions. More than two give a matrix, with Holm's correction.
    pair_by_name
        Pair files that have one name, even if the sources saw different images, such as photos and their edges.
    """
    from vlmbias import scoring
    from vlmbias.cli.group_results import print_comparisons_by_group

    found = scoring.compare(*sources, reparse=reparse, calibrate=calibrate, pair_by_name=pair_by_name, by=by)
    if json:
        print_json(found.to_json())
        return
    if calibrated := [name for name, result in zip(found.names, found.results, strict=True) if result.calibrated]:
        print_wrapped(f"Calibrated: {', '.join(calibrated)}", style="bold")
    if len(found.names) == 2:
        _print_pair(found[0])
    elif len(found.names) > 2:
        _print_many(found)
    if by is not None:
        print_comparisons_by_group(found)


def _print_pair(pair: "Comparison") -> None:
    from vlmbias.analysis.notes import shown_cues

    print_wrapped(f"first:  {pair.first}", style="bold")
    print_wrapped(f"second: {pair.second}", style="bold")
    rows = [
        [
            f"{cue} bias",
            *(percent(bias[cue]) for bias in pair.biases),
            points(pair.difference[cue]),
            points(pair.reported_interval(cue)),
            p_text(pair.p_value) if cue == pair.cue else "",
        ]
        for cue in shown_cues(list(pair.difference))
    ]
    change = [points(pair.accuracy_difference), points(pair.reported_accuracy_interval), p_text(pair.accuracy_p_value)]
    rows.append(["accuracy", *map(percent, pair.accuracies), *change])
    if len(pair.difference) > 1:
        for cue in pair.difference:
            rows.append([f"{cue} accuracy", *(percent(own[cue]) for own in pair.cue_accuracies), "", "", ""])
        rows.append(
            [f"corrected {pair.cue} bias", *(percent(own[pair.cue]) for own in pair.corrected_biases), "", "", ""]
        )
    print_fitted(["", "first", "second", "difference", "95% interval", "paired p"], rows)
    note = "The intervals and p take the stimuli as independent, since their source images are unknown."
    if pair.accuracy_source_interval:
        note = "The intervals and p allow for shared source images."
    print_wrapped(f"Percentages of {pair.n} stimuli. {note}", style="dim")
    say()
    among = "".join(f" Among the {side}'s people: {kappa_text(kappa)}." for side, kappa in pair.among_people.items())
    ends = pair.error_consistency_source_interval or pair.error_consistency_interval
    interval = f" ({kappa_text(ends)})" if ends else ""
    print_wrapped(f"Error consistency on {pair.shared} stimuli: {kappa_text(pair.error_consistency)}{interval}.{among}")
    say()
    moved = [[outcome, *(f"{round(count, 1):g}" for count in row.values())] for outcome, row in pair.moves.items()]
    print_fitted(["first ↓  second →", *pair.moves], moved)
    print_warnings([("", pair.warnings)])


def _print_many(found: "Comparisons") -> None:
    from vlmbias.cli.results import accuracy_by_cue

    number = {name: place for place, name in enumerate(found.names, start=1)}
    rows = []
    for name, r in zip(found.names, found.results, strict=True):
        among_people = kappa_text(r.among_people.kappa if r.among_people else None)
        biases = [percent(r.bias[r.cues[0]]), percent(r.corrected_bias[r.cues[0]])]
        rows.append([f"{number[name]}. {name}", r.n, percent(r.accuracy), accuracy_by_cue(r), *biases, among_people])
    cue = " or ".join(dict.fromkeys(pair.cue for pair in found))
    print_fitted(["", "n", "accuracy", "by cue", f"{cue} bias", "corrected", "consistency among people"], rows)
    for title, figure, p_figure in (
        (f"{cue} bias", "difference", "p_holm"),
        ("accuracy", "accuracy_difference", "accuracy_p_holm"),
    ):
        cells = found.matrix(figure).map(points, na_action="ignore")
        cells = cells.mask(found.matrix(p_figure) < 0.05, cells.map("{}*".format, na_action="ignore"))
        _print_matrix(f"Difference in {title}, column minus row (* p < 0.05 after Holm's correction)", cells)
    _print_matrix("Error consistency", found.matrix("error_consistency").map(kappa_text, na_action="ignore"))
    print_warnings([(f"{number[pair.first]} and {number[pair.second]}", _own(pair)) for pair in found])
    print_warnings([(name, result.warnings) for name, result in zip(found.names, found.results, strict=True)])
    print_warnings([("", found.warnings)])


def _own(pair: "Comparison") -> list["Caveat"]:
    """A pair's warnings without those of its sources, which are shown once."""
    return [w for w in pair.warnings if not w.message.startswith((f"{pair.first}: ", f"{pair.second}: "))]


def _print_matrix(title: str, matrix: "pd.DataFrame") -> None:
    cells = matrix.to_numpy(dtype=object, na_value="")
    if (cells == "").all():
        return
    say()
    say(title, style="bold")
    for start in range(0, len(cells), _MATRIX_COLUMNS):
        columns = range(start, min(start + _MATRIX_COLUMNS, len(cells)))
        rows = [[place, *row[columns]] for place, row in enumerate(cells, start=1)]
        print_fitted(["", *(str(column + 1) for column in columns)], rows)
