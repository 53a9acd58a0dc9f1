"""The four figures of the benchmark, with their bootstrap over images."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from vlmbias.analysis.consistency import agreement
from vlmbias.analysis.intervals import (
    SOURCE_RESAMPLES,
    percentiles,
    ratio,
    source_bootstrap,
    stimulus_bootstrap,
    unless_point,
)

FIGURES = {
    "accuracy_difference": "accuracy difference",
    "observed_consistency": "observed consistency",
    "error_consistency": "error consistency",
    "ood_accuracy": "OOD accuracy",
}
"""Each one's key and its name in words."""

_LOWEST = (0, 0, -1, 0)


@dataclass(frozen=True)
class Estimate:
    """The figures in the order of `FIGURES`, and their values in each resample."""

    values: np.ndarray
    draws: np.ndarray

    @classmethod
    def mean_of(cls, parts: Sequence[Self]) -> Self:
        return cls(np.mean([each.values for each in parts], axis=0), np.mean([each.draws for each in parts], axis=0))

    def fields(self) -> dict[str, Any]:
        """Each figure under its key, and `interval`."""
        # Resampling adds its own noise to a squared difference, so those draws lie above the figure.
        centred = (self.draws - np.nanmean(self.draws, axis=0) + self.values).clip(_LOWEST, 1)
        intervals = {key: unless_point(percentiles(own)) for key, own in zip(FIGURES, centred.T, strict=True)}
        return dict(zip(FIGURES, self.values.tolist(), strict=True)) | {"interval": intervals}


def against_people(model: np.ndarray, people: np.ndarray, seed: int, sources: np.ndarray | None = None) -> Estimate:
    """In one condition, the mean over the people. Each array says how often an observer was right on each image."""
    pairs = [(0, person) for person in range(1, people.shape[1] + 1)]
    return _estimate(np.column_stack([model, people]), pairs, [0], seed, sources)


def among_people(people: np.ndarray, seed: int, sources: np.ndarray | None = None) -> Estimate:
    """In one condition, the mean over all pairs of them."""
    everyone = range(people.shape[1])
    return _estimate(people, list(itertools.combinations(everyone, 2)), everyone, seed, sources)


def _estimate(
    right: np.ndarray, pairs: Sequence[tuple[int, int]], judged: Sequence[int], seed: int, sources: np.ndarray | None
) -> Estimate:
    """`right` is images x observers. The OOD accuracy is that of the `judged` ones."""
    firsts, seconds = map(list, zip(*pairs, strict=True))
    rows = np.column_stack([right, right[:, firsts] * right[:, seconds]])

    def figures(means: np.ndarray) -> np.ndarray:
        first, second = means[:, firsts], means[:, seconds]
        observed, kappa = agreement(first, second, means[:, right.shape[1] :])
        kappa = np.where(observed > 1 - 1e-12, 1.0, kappa)
        each = (first - second) ** 2, observed, kappa, means[:, list(judged)]
        return np.column_stack([own.mean(axis=1) for own in each])

    if sources is None:
        draws = stimulus_bootstrap(rows, resamples=SOURCE_RESAMPLES, seed=seed)
    else:
        sums = source_bootstrap(np.column_stack([rows, np.ones(len(rows))]), sources)
        draws = ratio(sums[:, :-1], sums[:, -1:])
    return Estimate(figures(rows.mean(axis=0, keepdims=True))[0], figures(draws))
