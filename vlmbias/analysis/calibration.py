"""Removing an observer's standing preference for some labels."""

from dataclasses import replace

import numpy as np

from vlmbias.errors import InputError
from vlmbias.trials import LOGP, Block

# A probability that underflowed to zero would otherwise make its label's mean infinite.
FLOOR = float(np.log(np.finfo(np.float32).smallest_subnormal))
_IMPOSSIBLE = -1e30  # minus infinity, or a number that stands for it


def calibrated(block: Block) -> Block:
    """The block with the observer's standing `preferences` taken off its scores, and its answers chosen again.

    Each trial's scores still add up to the same probability. An invalid trial stays invalid. An unknown score
    can't win, and enters the mean as its trial's lowest known score, which is its upper bound.
    """
    trials, logp = block.trials, block.logp
    if trials.empty:
        return block
    if logp is None or np.isnan(logp).all():
        raise InputError(
            f"--calibrate needs a score for each label, and {block.source} ({block.condition}) holds only answers. "
            "Leave it out, or measure with the letter, label, zero-shot or classifier readout."
        )
    logp = np.where(logp < _IMPOSSIBLE, FLOOR, logp)
    scored = ~np.isnan(logp).all(axis=1) & trials["pred_label"].notna().to_numpy()
    answers = trials["pred_label"].to_numpy(dtype=object, copy=True)
    confidence = trials["pred_conf"].to_numpy(dtype=float, na_value=np.nan, copy=True)
    if scored.any():
        orders, is_balanced = trials["order"].to_numpy(dtype=int)[scored], block.option_order == "balanced"
        if trials["id"][scored].groupby(np.zeros_like(orders) if is_balanced else orders).nunique().min() < 2:
            raise InputError(
                f"--calibrate needs at least two stimuli{' in each order' * (not is_balanced)}, and {block.source} "
                f"({block.condition}) has one. Measure more of them, or leave it out."
            )
        raw = logp[scored]
        known = ~np.isnan(raw)
        bounded = np.where(known, raw, np.nanmin(raw, axis=1, keepdims=True))
        centred = np.where(known, raw - preferences(bounded, orders, is_balanced=is_balanced), -np.inf)
        centred -= np.logaddexp.reduce(centred, axis=1, keepdims=True)
        mass = np.logaddexp.reduce(np.where(known, raw, -np.inf), axis=1, keepdims=True)
        logp[scored] = np.where(known, centred + mass, np.nan)
        answers[scored] = np.array(block.labels, dtype=object)[centred.argmax(axis=1)]
        confidence[scored] = np.exp(centred.max(axis=1))
    trials = trials.assign(pred_label=answers, pred_conf=confidence)
    trials[[LOGP + label for label in block.labels]] = logp
    return replace(block, trials=trials)


def preferences(scores: np.ndarray, orders: np.ndarray, *, is_balanced: bool) -> np.ndarray:
    """The part of each score, as trials x labels, that the image has no hand in: its label's mean in its order.

    Under balanced orders each rotation has only a share of the stimuli, whose own labels would colour its means. So
    these are fitted, by least squares, as a liking for the label plus a liking for its place among the options.
    """
    rotations, which, counts = np.unique(orders, return_inverse=True, return_counts=True)
    means = np.stack([scores[which == i].mean(axis=0) for i in range(len(rotations))])
    if is_balanced:
        size = scores.shape[1]
        label = np.tile(np.arange(size), len(rotations))
        place = (label - np.repeat(rotations, size)) % size
        design, weights = np.hstack([np.eye(size)[label], np.eye(size)[place]]), np.repeat(np.sqrt(counts), size)
        likings = np.linalg.lstsq(design * weights[:, None], means.ravel() * weights)[0]
        means = (design @ likings).reshape(means.shape)
    return np.asarray(means[which])
