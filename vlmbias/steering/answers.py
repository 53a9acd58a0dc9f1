"""One prompt's answers as plain arrays, which is all that a search needs to know of an experiment."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from vlmbias.analysis.hits import cue_codes, label_codes
from vlmbias.prompts import Wording
from vlmbias.trials import Block

_FLOOR = float(np.log(np.finfo(np.float32).smallest_subnormal))  # as in analysis.calibration
_SMOOTHING = 0.25  # in standard deviations of a prompt's scores


@dataclass(frozen=True, eq=False)
class Answers:
    """A row for each stimulus. Labels are places in the set's list."""

    truth: np.ndarray
    """Stimuli x cues."""
    chosen: np.ndarray
    """-1 is an invalid answer."""
    scores: np.ndarray | None = None
    """Log-probabilities, stimuli x labels, where the readout gives them. NaN is unknown."""

    @classmethod
    def of(cls, block: Block, ids: Sequence[str]) -> "Answers":
        """The block's trials, one for each stimulus, in this order."""
        block = replace(block, trials=block.trials.set_index("id").loc[list(ids)].reset_index())
        scores = block.logp
        if scores is not None:
            scores = None if np.isnan(scores).all() else np.where(np.isneginf(scores), _FLOOR, scores)
        return cls(cue_codes(block), label_codes(block, "pred_label"), scores)

    def first(self, count: int) -> "Answers":
        return Answers(self.truth[:count], self.chosen[:count], None if self.scores is None else self.scores[:count])

    def hits(self, *, calibrate: bool = False, smooth: bool = False) -> np.ndarray:
        """Stimuli x cues. `smooth` shares a near tie between its labels, which steadies a small sample's figures."""
        if self.scores is None or not (calibrate or smooth) or not self._valid.any():
            return (self.truth == self.chosen[:, None]).astype(float)
        scores = self._bounded - self._bounded.mean(axis=0) * calibrate
        scores = np.where(np.isnan(self.scores[self._valid]), -np.inf, scores)
        truth, hits = self.truth[self._valid], np.zeros(self.truth.shape)
        if smooth:
            weights = np.exp((scores - scores.max(axis=1, keepdims=True)) / (_SMOOTHING * self._spread))
            hits[self._valid] = np.take_along_axis(weights, truth, axis=1) / weights.sum(axis=1, keepdims=True)
        else:
            hits[self._valid] = truth == scores.argmax(axis=1)[:, None]
        return hits

    @cached_property
    def _valid(self) -> np.ndarray:
        assert self.scores is not None
        return (self.chosen >= 0) & ~np.isnan(self.scores).all(axis=1)

    @cached_property
    def _bounded(self) -> np.ndarray:
        """The valid rows, with an unknown score at its row's lowest known one."""
        assert self.scores is not None
        scores = self.scores[self._valid]
        return np.where(np.isnan(scores), np.fmin.reduce(scores, axis=1, keepdims=True), scores)

    @cached_property
    def _spread(self) -> float:
        """How much the scores vary with the image. A prompt that only flattens them must not seem to differ."""
        centred = self._bounded - self._bounded.mean(axis=0)
        return max(float((centred - centred.mean(axis=1, keepdims=True)).std()), 1e-9)


Ask = Callable[[Sequence[Wording], int], list[Answers]]
"""Gives each wording's answers to the first so many stimuli of a half, showing each image once for all of them."""
