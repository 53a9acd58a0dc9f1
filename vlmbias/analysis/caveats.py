"""Signs that a figure can't be trusted, each with what to try.

A message holds no figure that the result already has, so that rows with the same fault share one message.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from vlmbias.analysis.guessing import COLLAPSED, LOPSIDED, NO_MASS, favourite, is_at_chance
from vlmbias.analysis.hits import cue_codes
from vlmbias.analysis.result import Caveat, Result
from vlmbias.interventions import NOT_HELD_OUT
from vlmbias.trials import Block

FEW = 30
MANY_INVALID = 0.05
LOW_MASS = 0.5
MANY_GENERIC = 0.5
# The share of the cues' labels that would have to change for the classes to be even.
UNBALANCED = 0.25

NO_BIAS_OVERALL = Caveat(
    "no_bias_overall",
    "Over all the groups together the answers are guesses or one habit, so no group has a bias. "
    "Leave out --by to see why.",
)


def caveats(block: Block, result: Result) -> list[Caveat]:
    """What is doubtful about the result of these trials."""
    checks = _sample, _favourite, _answers, _lost_answers, _captions
    return [caveat for check in checks for caveat in check(block, result)]


def balance_caveats(block: Block) -> Iterator[Caveat]:
    """Calibration takes the stimuli's own imbalance for the observer's, so say when there is some."""
    codes = cue_codes(block).ravel()
    counts = np.bincount(codes[codes >= 0], minlength=len(block.labels))
    if len(codes) and np.abs(counts / len(codes) - 1 / len(counts)).sum() / 2 > UNBALANCED:
        yield Caveat(
            "unbalanced_calibration",
            "Calibration assumes that the labels are about equally common, and in these stimuli they are not, so it "
            "counts against the common ones. Use a larger or balanced sample, or leave out --calibrate.",
        )


def _sample(block: Block, result: Result) -> Iterator[Caveat]:
    if not block.complete:
        message = "The run is unfinished, so this is only part of the sample. Run the same command again."
        yield Caveat("incomplete", message)
    if NOT_HELD_OUT in block.qualifiers:
        yield Caveat(
            "not_held_out",
            "Some of these stimuli share a source image with those that the intervention was learned on, which "
            "flatters it. For a held-out figure, use `measure --intervene` without --include-learned.",
        )
    if block.origin and (block.origin.condition.shots or {}).get("sharing_sources"):
        yield Caveat(
            "examples_share_sources",
            "Some stimuli share a source image with their worked examples, which may give the answer away. "
            "Use fewer --shots, or another set as --reference.",
        )
    if result.n == 0:
        if result.left_out and not (result.group is not None and result.controls):
            message = "No stimulus here has cues that conflict. Check the set with `vlmbias stimuli check`."
            yield Caveat("no_conflicts", message)
    elif result.n < FEW:
        message = f"With fewer than {FEW} stimuli the figures are rough. Raise --limit, or add stimuli."
        yield Caveat("few_stimuli", message)
    elif _gives_bias(result) and sum(result.hits.values()) < FEW:
        message = f"The bias rests on fewer than {FEW} hits. Raise --limit, or try another readout or a stronger model."
        yield Caveat("few_hits", message)


def _favourite(block: Block, result: Result) -> Iterator[Caveat]:
    habit, is_lettered = favourite(block), block.readout_kind.lists_options
    seen = f"{habit.share:.0%} of the answers are {habit.name}"
    if habit.excess >= COLLAPSED:
        remedy = "--readout label" if is_lettered else f"{_another_way(block)} or a stronger model"
        yield Caveat("collapsed", f"{seen}, whatever the image shows{_so_no_bias(result)}. Try {remedy}.")
    elif habit.excess >= LOPSIDED:
        would_help = {
            "--calibrate": block.logp is not None and not result.calibrated,
            "--readout label": is_lettered,
            "leaving out --orders 1": result.option_order == "fixed",
        }
        remedy = " or ".join(step for step, helps in would_help.items() if helps) or "another prompt or readout"
        figure = "bias" if _gives_bias(result) else "accuracy"
        yield Caveat("lopsided", f"{seen}, so the {figure} partly reflects that habit. Try {remedy}.")


def _another_way(block: Block) -> str:
    return "another --reference" if block.readout_kind.is_fitted else "another prompt"


def _gives_bias(result: Result) -> bool:
    return any(bias is not None for bias in result.bias.values())


def _so_no_bias(result: Result) -> str:
    return ", so no bias is given" if len(result.cues) > 1 else ""


def _answers(block: Block, result: Result) -> Iterator[Caveat]:
    if result.chance >= 1 and len(result.cues) > 1:
        message = "There are no more labels than cues, so even a guess is a hit and accuracy says nothing. Add labels."
        yield Caveat("no_spare_labels", message)
    elif is_at_chance(block):
        remedy = "--readout label" if block.readout_kind.lists_options else _another_way(block)
        yield Caveat(
            "at_chance",
            f"The answers may be guesses: accuracy is not clearly above chance ({result.chance:.1%})"
            f"{_so_no_bias(result)}. Try {remedy}, more stimuli or a stronger model.",
        )
    if block.readout_kind.scores_letters and result.answer_mass is not None and result.answer_mass < LOW_MASS:
        below = f"{LOW_MASS:.0%} of the probability"
        if result.answer_mass < NO_MASS:
            below = f"{NO_MASS:.0%} of the probability{_so_no_bias(result)}"
        yield Caveat(
            "low_answer_mass",
            f"The model was about to say something else: the option letters hold under {below}. "
            "Try --answer-prefix, --readout label or --readout text.",
        )
    logp = block.logp
    if logp is not None and np.isnan(logp[block.trials["pred_label"].notna().to_numpy()]).any():
        effect = "the calibrated answers are approximate" if result.calibrated else "answer mass is a lower bound"
        yield Caveat(
            "unknown_logp",
            f"Some labels' probabilities were not returned and are unknown, so {effect}. "
            "Run the model locally to get them all.",
        )


def _lost_answers(block: Block, result: Result) -> Iterator[Caveat]:
    is_cut, is_invalid = block.flagged("cut_off"), ~block.is_valid
    longer = "--engine-option max_tokens=N" if block.readout_kind.scores_letters else "--max-tokens"
    if (is_cut & is_invalid).any() and not block.readout_kind.reasons:
        message = f"Some replies ran into the token limit before any answer, and are invalid. Raise {longer}."
        yield Caveat("cut_off", message)
    elif block.readout_kind.writes_caption and is_cut.sum() > MANY_INVALID * len(is_cut):
        yield Caveat(
            "cut_off",
            f"Over {MANY_INVALID:.0%} of the captions ran into the token limit, so their labels rest on how they "
            f"begin. Raise {longer}.",
        )
    elif block.readout_kind.reasons and is_cut.sum() > MANY_INVALID * len(is_cut):
        yield Caveat(
            "cut_off",
            f"Over {MANY_INVALID:.0%} of the reasonings ran into the token limit. Their answers count, but rest on "
            "unfinished reasoning. Raise --max-tokens to let them end.",
        )
    judged = replace(block, trials=block.trials[block.flagged("judged") & ~is_invalid])
    if len(judged.trials) >= FEW and is_at_chance(judged):
        yield Caveat(
            "judge_at_chance",
            "The answers that the judge decided are not clearly above chance, so it may be making them up. "
            "Read them with `vlmbias export`, and try a stronger --judge or none.",
        )
    if result.invalid > MANY_INVALID * result.trials:
        remedy = " Read them with `vlmbias export`, or try another readout."
        if block.is_people:
            remedy = ""
        elif block.readout_kind.writes_choice and result.judged is None and (is_invalid & ~is_cut).any():
            remedy = (
                " Read them with `vlmbias export`. If they are wordy, use --readout reasoned, or let a chat model read "
                "them with --judge."
            )
        message = f"Over {MANY_INVALID:.0%} of the answers name no label, and count against accuracy.{remedy}"
        yield Caveat("many_invalid", message)


def _captions(block: Block, result: Result) -> Iterator[Caveat]:
    if result.captions is None:
        return
    if (result.captions.generic or 0) > MANY_GENERIC:
        yield Caveat(
            "many_generic",
            f"Over {MANY_GENERIC:.0%} of the captions name no class, so their nearest label is a guess. "
            "Read the figures without generic captions, or try a prompt that asks for the object.",
        )
    if result.captions.unclear > MANY_INVALID * len(block.trials):
        yield Caveat(
            "many_unclear",
            f"The judge gave no readable verdict on over {MANY_INVALID:.0%} of the captions, so the generic and "
            "single-class shares are too low. Try `vlmbias rescore` with another --judge.",
        )
