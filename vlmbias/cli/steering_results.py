"""What `vlmbias steer` prints."""

from collections.abc import Sequence

from vlmbias.analysis import Result
from vlmbias.analysis.notes import headline_name
from vlmbias.cli.output import print_fitted, print_warnings, print_wrapped, say
from vlmbias.cli.results import print_bias_table, print_method_notes
from vlmbias.formats import p_text, percent, points
from vlmbias.steering import Steering
from vlmbias.steering.record import CONTROLS, Guidance, Standing, Transfer

_STANDING = ["n", "bias", "shift", "hits shift", "accuracy", "shift"]


def print_steering(outcome: Steering) -> None:
    if outcome.guidance:
        _print_dial(outcome.guidance, outcome.toward)
    else:
        _print_candidates(outcome)
    if outcome.search.learned:
        _print_learned_test(outcome)
    else:
        _print_test(outcome)
    _print_verdict(outcome)
    if outcome.transfer:
        _print_transfer(outcome.transfer)


def _scoring(is_calibrated: bool) -> str:
    return "calibrated" if is_calibrated else "uncalibrated"


def _row(name: str, s: Standing, is_starred: bool) -> list[object]:
    bias, hits, accuracy = map(points, (s.bias_shift, s.hits_shift, s.accuracy_shift))
    return [name, s.n, percent(s.bias), bias, hits, percent(s.accuracy), accuracy, "*" if is_starred else ""]


def _print_candidates(outcome: Steering) -> None:
    is_part = outcome.search.neutral.n < outcome.split.search
    say(
        f"Candidates on the {'validation part' if is_part else 'search half'}, {_scoring(outcome.calibrated)}",
        style="bold",
    )
    rows = [_row("neutral", outcome.search.neutral, "neutral" in outcome.front)]
    rows += [_row(candidate.title, candidate, candidate.name in outcome.front) for candidate in outcome.ranking]
    print_fitted(["", *_STANDING, "front"], rows)
    print_wrapped(
        f"Bias and hits are for {outcome.toward}. Shifts are from neutral on the same n stimuli. "
        "Nothing that passed the first cut beats a row of the front (*) in both bias and accuracy.",
        style="dim",
    )


def _print_dial(guidance: Guidance, cue: str) -> None:
    say("The dial on the search half, calibrated", style="bold")
    rows = [_row(f"{point.strength:g}", point, point.strength == guidance.strength) for point in guidance.listed_points]
    print_fitted(["strength", *_STANDING, "chosen"], rows)
    print_wrapped(f"Bias and hits are for {cue}.", style="dim")
    print_wrapped(f"toward: {guidance.toward}")
    print_wrapped(f"away: {guidance.away}")


def _print_test(outcome: Steering) -> None:
    sides = ["neutral", "winner"] if outcome.winner else ["neutral"]
    pairs = {
        "held out": outcome.proof.held_out,
        "search half": outcome.search_half,
        f"held out, {_scoring(not outcome.calibrated)}": outcome.other_scoring,
    }
    named = [
        (f"{where}: {side}", result)
        for where, pair in pairs.items()
        if pair is not None
        for side, result in zip(sides, (pair.neutral, pair.best), strict=False)
    ]
    _print_results(outcome, named, warned=named[: len(sides)])


def _print_learned_test(outcome: Steering) -> None:
    marks = {0: " (neutral)", outcome.strength: " (winner)"}
    named = [(f"strength {point.strength:g}{marks.get(point.strength, '')}", point.result) for point in outcome.dial]
    named += [(title, outcome.controls[name]) for name, title in CONTROLS.items() if name in outcome.controls]
    _print_results(outcome, named, warned=[("neutral", outcome.neutral), ("winner", outcome.best)], where=", held out")


def _print_results(
    outcome: Steering, named: Sequence[tuple[str, Result]], warned: Sequence[tuple[str, Result]], where: str = ""
) -> None:
    cue = outcome.toward
    say()
    say(f"{outcome.neutral.model}, {outcome.readout} readout, {_scoring(outcome.calibrated)}{where}", style="bold")
    print_bias_table(named, [cue] if len(outcome.neutral.cues) > 1 else [])
    print_method_notes([result for _, result in named])
    if outcome.split.dropped:
        say(f"The strict split dropped {outcome.split.dropped} stimuli.", style="dim")
    print_warnings([(name, result.warnings) for name, result in warned])
    print_warnings([("", outcome.warnings)])


def _print_verdict(outcome: Steering) -> None:
    cue, allowed = outcome.toward, f"{100 * outcome.max_accuracy_drop:g} points"
    headline = {
        "steered": f"Steered {'away from' if outcome.guidance and outcome.guidance.strength < 0 else 'toward'} {cue}.",
        "too_costly": f"The bias moved, but accuracy fell by more than the {allowed} allowed.",
        "not_found": "No reliable steering found.",
    }[outcome.verdict]
    say()
    say(headline, style="bold green" if outcome.steered else "bold")
    if outcome.winner:
        _print_winner(outcome)
        if outcome.search.learned:
            _print_controls(outcome)
    elif outcome.guidance:
        print_wrapped("The search half chose a strength of 0, so there was no winner to test.")
    elif outcome.ranking:
        print_wrapped(
            f"On the search half no finalist improved on neutral within {allowed} of its accuracy "
            "(--max-accuracy-drop), so there was no winner to test."
        )
    if outcome.advice:
        print_wrapped(outcome.advice)
    files = {
        "Prompt file": outcome.prompt_file,
        "Intervention file": outcome.intervention_file,
        "Conversation": outcome.conversation_file,
    }
    for what, file in files.items():
        if file:
            say(f"{what}: {file}")
    say(f"{outcome.candidates} candidates and {outcome.trials_used} trials, in {outcome.folder}.", style="dim")


def _print_winner(outcome: Steering) -> None:
    cue, shift = outcome.toward, outcome.shift
    changes = f"{cue} hits {points(shift.hits[cue])}, accuracy {points(shift.accuracy)}"
    if shift.bias[cue] is not None:
        changes = f"{cue} bias {points(shift.bias[cue])} ({points(shift.reported_interval(cue))}), {changes}"
    print_wrapped(f"Winner: {outcome.search.winner_title}")
    print_wrapped(f"Held out, in points: {changes}; p: {p_text(outcome.p_value)}.")
    if outcome.verdict == "not_found":
        more = ", both from neutral and from a random intervention" if outcome.search.learned else ""
        print_wrapped(
            f"That p is the weakest of several tests: the hits have to rise reliably, as well as the bias{more}."
        )


def _print_controls(outcome: Steering) -> None:
    cue, controls = outcome.toward, outcome.controls

    def change(before: Result, after: Result) -> str:
        bias = f"{cue} bias {percent(before.bias[cue])} to {percent(after.bias[cue])}, " if len(before.cues) > 1 else ""
        return f"{bias}accuracy {percent(before.accuracy)} to {percent(after.accuracy)}"

    if "best_prompt" in controls:
        print_wrapped(f"Best prompt: {change(outcome.neutral, controls['best_prompt'])}, with: {outcome.best_prompt}")
    print_wrapped(f"Random, of the same size: {change(outcome.neutral, controls['random'])}.")
    if "unseen_classes" in controls:
        print_wrapped(f"On unseen classes: {change(controls['unseen_classes_neutral'], controls['unseen_classes'])}.")
    if spared := outcome.protected:
        print_wrapped(
            f"Protected, on the {spared.n} stimuli of {spared.name} that the strength was chosen on: "
            f"accuracy {points(spared.accuracy_shift)}."
        )
    if (checks := outcome.proof.checks) and (pair := checks.side_effects):
        accuracies = f"accuracy {percent(pair.neutral.accuracy)} to {percent(pair.best.accuracy)}"
        print_wrapped(f"Side effects, on {pair.neutral.n} stimuli of {checks.side_effects_on}: {accuracies}.")
    else:
        print_wrapped("Side effects were not measured. To see the cost on ordinary photos, add --side-effects PHOTOS.")


def _print_transfer(rows: Sequence[Transfer]) -> None:
    say()
    say("Transfer: from neutral to the winner", style="bold")
    cells = [
        [
            f"{row.model} on {row.stimuli} ({row.neutral.readout}, {headline_name(row.cues)})",
            row.neutral.n,
            percent(row.figures) if None not in row.figures else None,
            points(row.interval),
            p_text(row.shift.p_holm),
            points(row.shift.accuracy),
        ]
        for row in rows
    ]
    print_fitted(["", "n", "figure", "change, 95%", "p (Holm)", "accuracy"], cells)
    print_wrapped(
        "Each p is for the change in that figure alone. Only the verdict above is a claim of steering.", style="dim"
    )
    print_warnings([(f"{row.model} on {row.stimuli}", (*row.neutral.warnings, *row.best.warnings)) for row in rows[1:]])
