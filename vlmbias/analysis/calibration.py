"""Removing an observer's standing preference for some labels."""

from dataclasses import replace

import numpy as np

from vlmbias.errors import InputError
from vlmbias.trials import LOGP, Block

# A probability that underflowed to zero would otherwise make its label's mean infinite.
_FLOOR = float(np.log(np.finfo(np.float32).smallest_subnormal))
_IMPOSSIBLE = -1e30  # minus infinity, or a number that stands for it


def calibrated(block: Block) -> Block:
    """The block with each label's mean log-probability, within each order, taken off, and its answers chosen again.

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
    logp = np.where(logp < _IMPOSSIBLE, _FLOOR, logp)
    scored = ~np.isnan(logp).all(axis=1) & trials["pred_label"].notna().to_numpy()
    answers = trials["pred_label"].to_numpy(dtype=object, copy=True)
    confidence = trials["pred_conf"].to_numpy(dtype=float, na_value=np.nan, copy=True)
    orders = trials["order"].to_numpy()
    for order in np.unique(orders[scored]):
        rows = scored & (orders == order)
        if trials["id"][rows].nunique() < 2:
            raise InputError(
                f"--calibrate needs at least two stimuli in each order, and {block.source} ({block.condition}) "
                "has one. Measure more of them, or leave it out."
            )
        raw = logp[rows]
        known = ~np.isnan(raw)
        bounded = np.where(known, raw, np.nanmin(raw, axis=1, keepdims=True))
        centred = np.where(known, raw - bounded.mean(axis=0), -np.inf)
        centred -= np.logaddexp.reduce(centred, axis=1, keepdims=True)
        mass = np.logaddexp.reduce(np.where(known, raw, -np.inf), axis=1, keepdims=True)
        logp[rows] = np.where(known, centred + mass, np.nan)
        answers[rows] = np.array(block.labels, dtype=object)[centred.argmax(axis=1)]
        confidence[rows] = np.exp(centred.max(axis=1))
    trials = trials.assign(pred_label=answers, pred_conf=confidence)
    trials[[LOGP + label for label in block.labels]] = logp
    return replace(block, trials=trials)
