"""`vlmbias steer`."""

from pathlib import Path
from typing import TYPE_CHECKING, Literal

from vlmbias.cli.flags import ModelFlags, ReadoutFlags, as_keywords, comma_list
from vlmbias.cli.output import (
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
from vlmbias.cli.results import print_method_notes
from vlmbias.options import DEFAULT_MODEL, DEFAULT_STIMULI

if TYPE_CHECKING:
    from vlmbias.steering import Search, Steering
    from vlmbias.steering.record import Guidance, Standing

_STANDING = ["n", "bias", "shift", "hits shift", "accuracy", "shift"]


def steer(
    *,
    toward: str,
    model: str = DEFAULT_MODEL,
    stimuli: str = DEFAULT_STIMULI,
    readout: str | None = None,
    method: Literal["evolve", "llm", "guidance"] = "evolve",
    budget: int = 48,
    limit: int | None = None,
    max_accuracy_drop: float = 3.0,
    calibrate: bool = False,
    split: Literal["sources", "strict"] | None = None,
    orders: int | None = None,
    phrases: Path | None = None,
    llm: str | None = None,
    llm_base_url: str | None = None,
    away: str | None = None,
    target: float | None = None,
    cues: str | None = None,
    seed: int = 0,
    out: Path | None = None,
    json: bool = False,
    model_flags: ModelFlags = None,
    readout_flags: ReadoutFlags = None,
) -> None:
    """Search for a prompt that moves the bias, and test it on held-out stimuli. The same command again resumes.

    Parameters
    ----------
    toward
        The cue that should get more hits.
    model
        A Hub id or a folder, or vllm:ID, open_clip:ARCH/TAG, openai:NAME or python:FILE:CLASS.
    stimuli
        A known set, a folder, an archive, a manifest, a card or hf:DATASET.
    readout
        letter, label, text, caption or zero-shot. The default suits the model. Small VLMs steer best under label.
    method
        evolve recombines phrases, llm asks a chat model, and guidance extrapolates between two searches' prompts.
    budget
        How many candidates to try.
    limit
        Use this many conflict stimuli in all: half to search on, and half held out.
    max_accuracy_drop
        How many points of accuracy a prompt may lose against neutral.
    calibrate
        Search on calibrated answers, and report them. Guidance always does.
    split
        strict keeps every cue's source images apart, and drops stimuli for it. It is the default where the sources
        allow it. sources keeps only the first cue's apart.
    orders
        letter, text: rotations of the options for every stimulus, as in measure.
    phrases
        evolve: a TOML file of your own phrases, added to the shipped ones.
    llm
        llm: the chat model that writes prompts, as a Hub id, a folder or openai:NAME.
    llm_base_url
        llm: the address of an openai: chat model.
    away
        guidance: the cue to move away from, in a set with more than two.
    target
        guidance: the bias wanted for the --toward cue, such as 0.4.
    cues
        The cues and their order, such as shape,texture.
    seed
        For the proposals and the samples. The split does not depend on it.
    out
        The run folder. The default is runs/<model>/<stimuli>-steering.
    json
        Print one JSON object.
    """
    from vlmbias import steering

    outcome = steering.steer(
        model,
        stimuli,
        toward=toward,
        readout=readout,
        method=method,
        budget=budget,
        limit=limit,
        max_accuracy_drop=max_accuracy_drop,
        calibrate=calibrate,
        split=split,
        orders=orders,
        phrases=phrases,
        llm=llm,
        llm_base_url=llm_base_url,
        away=away,
        target=target,
        cues=comma_list(cues),
        seed=seed,
        out=out,
        **as_keywords(model_flags, readout_flags),
    )
    if json:
        print_json(outcome.to_json())
        return
    if outcome.search.guidance:
        _print_dial(outcome.search, outcome.search.guidance)
    else:
        _print_candidates(outcome.search)
    _print_test(outcome)
    _print_verdict(outcome)


def _scoring(is_calibrated: bool) -> str:
    return "calibrated" if is_calibrated else "uncalibrated"


def _cells(s: "Standing") -> list[object]:
    shifts = [points(shift) for shift in (s.bias_shift, s.hits_shift, s.accuracy_shift)]
    return [s.n, percent(s.bias), shifts[0], shifts[1], percent(s.accuracy), shifts[2]]


def _print_candidates(search: "Search") -> None:
    settings = search.settings
    say(f"Candidates on the search half, {_scoring(settings.calibrated)}", style="bold")
    rows = [("neutral", search.neutral), *((candidate.name, candidate) for candidate in search.candidates)]
    print_fitted(["", *_STANDING, "front"], [[name, *_cells(s), "*" * (name in search.front)] for name, s in rows])
    print_wrapped(
        f"Bias and hits are for {settings.toward}. Shifts are from neutral on the same n stimuli. "
        "Nothing that passed the first cut beats a row of the front (*) in both bias and accuracy.",
        style="dim",
    )


def _print_dial(search: "Search", guidance: "Guidance") -> None:
    say("The dial on the search half, calibrated", style="bold")
    shown = [point for point in guidance.dial if point.strength % 0.5 == 0 or point.strength == guidance.strength]
    rows = [[f"{point.strength:g}", *_cells(point), "*" * (point.strength == guidance.strength)] for point in shown]
    print_fitted(["strength", *_STANDING, "chosen"], rows)
    print_wrapped(f"Bias and hits are for {search.settings.toward}.", style="dim")
    print_wrapped(f"toward: {guidance.toward}")
    print_wrapped(f"away: {guidance.away}")


def _print_test(outcome: "Steering") -> None:
    search, proof, cue = outcome.search, outcome.proof, outcome.search.settings.toward
    scoring, other = _scoring(search.settings.calibrated), _scoring(not search.settings.calibrated)
    pairs = [
        ("held out", proof.held_out),
        ("search half", proof.search_half),
        (f"held out, {other}", proof.other_scoring),
    ]
    named = [
        (f"{where}: {who}", result)
        for where, pair in pairs
        if pair is not None
        for who, result in [("neutral", pair.neutral), ("winner", pair.best)][: 2 if search.winner else 1]
    ]
    say()
    say(f"{outcome.neutral.model}, {search.settings.readout} readout, {scoring}", style="bold")
    rows = [
        [name, r.n, percent(r.accuracy), percent(r.bias[cue]), percent_range(r.reported_interval(cue))]
        for name, r in named
    ]
    print_fitted(["", "n", "accuracy", f"{cue} bias", "95% interval"], rows)
    print_method_notes([result for _, result in named])
    if search.halves.dropped:
        say(f"The strict split dropped {search.halves.dropped} stimuli.", style="dim")
    print_warnings([(name, r.warnings) for name, r in named[: 2 if search.winner else 1]])
    print_warnings([("", search.warnings)])


def _print_verdict(outcome: "Steering") -> None:
    search, shift = outcome.search, outcome.proof.shift
    cue, allowed = search.settings.toward, 100 * search.settings.max_accuracy_drop
    headline = {
        "steered": f"Steered {'away from' if search.guidance and search.guidance.strength < 0 else 'toward'} {cue}.",
        "too_costly": f"The bias moved, but accuracy fell by more than the {allowed:g} points allowed.",
        "not_found": "No reliable steering found.",
    }[outcome.proof.verdict]
    say()
    say(headline, style="bold green" if outcome.steered else "bold")
    if search.winner is None:
        print_wrapped(_why_no_winner(search))
    else:
        interval = shift.reported_interval(cue)
        bias = f"{cue} bias {points(shift.bias[cue])} ({points_range(interval)}), " * (shift.bias[cue] is not None)
        print_wrapped(f"Winner: {search.winner}")
        print_wrapped(
            f"Held out, in points: {bias}{cue} hits {points(shift.hits[cue])}, accuracy {points(shift.accuracy)}; "
            f"p: {p_text(outcome.p_value)}."
        )
        if outcome.proof.verdict == "not_found":
            print_wrapped(
                "That p is the weakest of several tests: the hits have to rise reliably, as well as the bias."
            )
        say(f"Prompt file: {outcome.prompt_file}")
    if search.conversation_file:
        say(f"Conversation: {outcome.folder / search.conversation_file}")
    say(f"{outcome.candidates} candidates and {outcome.trials_used} trials, in {outcome.folder}.", style="dim")


def _why_no_winner(search: "Search") -> str:
    if search.guidance:
        return "The search half chose a strength of 0, so there was no winner to test."
    return (
        f"On the search half no finalist improved on neutral within {100 * search.settings.max_accuracy_drop:g} points "
        "of its accuracy (--max-accuracy-drop), so there was no winner to test."
    )
