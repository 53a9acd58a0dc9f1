"""Signs that a figure can't be trusted, each with what to try.

A message holds no figure that the result already has, so that rows with the same fault share one message.
"""

from collections.abc import Iterator

import numpy as np

from vlmbias.analysis.captions import mention_counts
from vlmbias.analysis.hits import cue_codes, is_conflict, label_codes
from vlmbias.analysis.intervals import wilson
from vlmbias.analysis.result import Caveat, Result
from vlmbias.trials import Block

FEW = 30
MANY_INVALID = 0.05
LOW_MASS = 0.5
MANY_GENERIC = 0.5
# How far the favourite answer has gone from its due share towards being the only answer.
LOPSIDED, COLLAPSED = 0.25, 2 / 3
# The share of the cues' labels that would have to change for the classes to be even.
UNBALANCED = 0.25

_LETTERED = ("letter", "text")


def caveats(block: Block, result: Result) -> list[Caveat]:
    """What is doubtful about the result of these trials."""
    found = [*_sample(result), *_favourite(block, result), *_answers(block, result), *_captions(block, result)]
    return [Caveat(code=code, message=message) for code, message in found]


def balance_caveats(block: Block) -> list[Caveat]:
    """Calibration takes the stimuli's own imbalance for the observer's, so say when there is some."""
    codes = cue_codes(block).ravel()
    if not len(codes):
        return []
    counts = np.bincount(codes[codes >= 0], minlength=len(block.labels))
    if np.abs(counts / len(codes) - 1 / len(counts)).sum() / 2 <= UNBALANCED:
        return []
    message = (
        "Calibration assumes that the labels are about equally common, and in these stimuli they are not, so it "
        "counts against the common ones. Use a larger or balanced sample, or leave out --calibrate."
    )
    return [Caveat(code="unbalanced_calibration", message=message)]


def _sample(result: Result) -> Iterator[tuple[str, str]]:
    if not result.complete:
        yield "incomplete", "The run is unfinished, so this is only part of the sample. Run the same command again."
    if result.n == 0:
        if result.left_out:
            yield "no_conflicts", "No stimulus here has cues that conflict. Check the set with `vlmbias stimuli check`."
    elif result.n < FEW:
        yield "few_stimuli", f"With fewer than {FEW} stimuli the figures are rough. Raise --limit, or add stimuli."
    elif len(result.cues) > 1 and sum(result.hits.values()) < FEW:
        yield (
            "few_hits",
            f"The bias rests on fewer than {FEW} hits. Raise --limit, or try another readout or a stronger model.",
        )


def _favourite(block: Block, result: Result) -> Iterator[tuple[str, str]]:
    answers = label_codes(block, "pred_label")
    # The nearest label to a caption that names nothing is the embedder's habit, not the observer's.
    kept = is_conflict(block) & (answers >= 0) & (mention_counts(block) != 0)
    if not kept.any():
        return
    answers, truth, size = answers[kept], cue_codes(block)[kept], len(block.labels)
    stimuli = block.trials["id"][kept].nunique()
    excess, share, favourite = _excess(answers, truth, stimuli)
    what = repr(block.labels[favourite])
    if result.orders > 1 and block.readout in _LETTERED:
        # Rotating spreads a favourite position over several labels, which would hide it.
        order = block.trials["order"].to_numpy(dtype=int)[kept]
        by_place = _excess((answers - order) % size, (truth - order[:, None]) % size, stimuli)
        if by_place[0] > excess:
            excess, share, what = by_place[0], by_place[1], f"option number {by_place[2] + 1}"
    if excess < LOPSIDED:
        return
    remedies = []
    if block.logp is not None and not result.calibrated:
        remedies.append("--calibrate")
    if block.readout in _LETTERED:
        remedies += ["--orders 4"] * (result.orders == 1) + ["--readout label"]
    seen = f"{share:.0%} of the answers are {what}"
    if excess >= COLLAPSED:
        remedy = "--readout label" if block.readout in _LETTERED else "another prompt or a stronger model"
        yield "collapsed", f"{seen}, whatever the image shows, so the bias means little. Try {remedy}."
    else:
        remedy = " or ".join(remedies) or "another prompt or readout"
        yield "lopsided", f"{seen}, so the bias partly reflects that habit. Try {remedy}."


def _excess(answers: np.ndarray, truth: np.ndarray, stimuli: int) -> tuple[float, float, int]:
    """How far the most overused answer exceeds its due, from 0 to 1; its share; and which it is.

    An answer's due is the share of stimuli that have it for the cue that has it most, so that an observer who follows
    one cue through an uneven set isn't blamed. An excess that chance could explain counts as none.
    """
    worst = (0.0, 0.0, 0)
    for answer, count in zip(*np.unique(answers, return_counts=True), strict=True):
        share, due = count / len(answers), (truth == answer).mean(axis=0).max()
        interval = wilson(share * stimuli, stimuli)
        if interval and interval[0] > due and share * stimuli > 2:
            worst = max(worst, (float((share - due) / (1 - due)), float(share), int(answer)))
    return worst


def _answers(block: Block, result: Result) -> Iterator[tuple[str, str]]:
    if result.chance >= 1 and len(result.cues) > 1:
        yield (
            "no_spare_labels",
            "There are no more labels than cues, so even a guess is a hit and accuracy says nothing. Add labels.",
        )
    elif result.accuracy_interval and result.accuracy_interval[0] <= result.chance:
        remedy = "--readout label" if block.readout in _LETTERED else "another prompt"
        yield (
            "at_chance",
            f"Accuracy is not clearly above chance ({result.chance:.1%}), so the answers may be guesses. "
            f"Try {remedy}, more stimuli or a stronger model.",
        )
    if block.readout == "letter" and result.answer_mass is not None and result.answer_mass < LOW_MASS:
        yield (
            "low_answer_mass",
            f"The option letters hold under {LOW_MASS:.0%} of the probability: the model was about to say something "
            "else. Try --answer-prefix, --readout label or --readout text.",
        )
    if result.invalid > MANY_INVALID * result.trials:
        remedy = "" if "subject" in block.trials else " Read them with `vlmbias export`, or try another readout."
        yield (
            "many_invalid",
            f"Over {MANY_INVALID:.0%} of the answers name no label, and count against accuracy.{remedy}",
        )
    logp = block.logp
    if logp is not None and np.isnan(logp[block.trials["pred_label"].notna().to_numpy()]).any():
        effect = "the calibrated answers are approximate" if result.calibrated else "answer mass is a lower bound"
        yield (
            "unknown_logp",
            f"Some labels' probabilities were not returned and are unknown, so {effect}. "
            "Run the model locally to get them all.",
        )


def _captions(block: Block, result: Result) -> Iterator[tuple[str, str]]:
    if result.captions is None:
        return
    if (result.captions.generic or 0) > MANY_GENERIC:
        yield (
            "many_generic",
            f"Over {MANY_GENERIC:.0%} of the captions name no class, so their nearest label is a guess. "
            "Read the figures without generic captions, or try a prompt that asks for the object.",
        )
    if result.captions.unclear > MANY_INVALID * len(block.trials):
        yield (
            "many_unclear",
            f"The judge gave no readable verdict on over {MANY_INVALID:.0%} of the captions, so the generic and "
            "single-class shares are too low. Try `vlmbias rescore` with another --judge.",
        )
