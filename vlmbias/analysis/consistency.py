"""Error consistency (Geirhos, Meding and Wichmann 2020): whether two observers fail on the same stimuli."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from vlmbias.analysis.hits import label_codes, shared_source_codes, source_codes
from vlmbias.analysis.intervals import envelope, percentiles, ratio, source_bootstrap, stimulus_bootstrap, unless_point
from vlmbias.analysis.result import Consistency, Interval
from vlmbias.trials import ABSENT, CUE, Block

RESAMPLES = 2000


def error_consistency(first: Block, second: Block, *, interval: bool = True) -> Consistency:
    """Kappa over all the ids that the blocks share. With a group of people it is the mean over them."""
    ours, theirs = _right(first, first.cues[0]), _right(second, first.cues[0])
    ids = ours.index.intersection(theirs.index)
    pairs = itertools.product(ours.loc[ids].to_numpy().T, theirs.loc[ids].to_numpy().T)
    return _mean_kappa(pairs, len(ids), interval, shared_source_codes(first, second, ids) if interval else None)


def consistency_among(block: Block, *, interval: bool = True) -> Consistency | None:
    """The mean kappa over every pair of the block's people. None unless there are several."""
    if not block.is_people or block.trials["subject"].nunique() < 2:
        return None
    right = _right(block, block.cues[0])
    sources = source_codes(block, right.index) if interval else None
    return _mean_kappa(itertools.combinations(right.to_numpy().T, 2), len(right), interval, sources)


def consistency_matrix(blocks: Sequence[Block]) -> np.ndarray:
    """Kappa for every pair of blocks, or NaN where it is undefined. The diagonal has that within a group of people."""
    table = np.full((len(blocks), len(blocks)), np.nan)
    for (i, first), (j, second) in itertools.combinations_with_replacement(enumerate(blocks), 2):
        found = consistency_among(first, interval=False) if i == j else error_consistency(first, second, interval=False)
        if found is not None and found.kappa is not None:
            table[i, j] = table[j, i] = found.kappa
    return table


def _right(block: Block, cue: str) -> pd.DataFrame:
    """How often each observer gave the cue's label, stimuli x observers, with NaN where one didn't see a stimulus."""
    block = replace(block, trials=block.trials[block.trials[CUE + cue] != ABSENT])
    trials, answers = block.trials, label_codes(block, "pred_label")
    rows, ids = pd.factorize(trials["id"], sort=True)
    subjects = trials["subject"].fillna("") if block.is_people else np.zeros(len(trials))
    columns, observers = pd.factorize(subjects, sort=True)
    right, seen = np.zeros((2, len(ids), len(observers)))
    np.add.at(right, (rows, columns), (answers == label_codes(block, CUE + cue)) & (answers >= 0))
    np.add.at(seen, (rows, columns), 1)
    return pd.DataFrame(ratio(right, seen), index=ids.astype(object))


def _mean_kappa(
    pairs: Iterable[tuple[np.ndarray, np.ndarray]], n: int, interval: bool, sources: np.ndarray | None
) -> Consistency:
    if n == 0:
        return Consistency(kappa=None, interval=None, n=0, pairs=0)
    terms = []
    for a, b in pairs:
        shared = ~np.isnan(a + b)
        terms += [np.where(shared, term, 0.0) for term in (1.0, a, b, a * b)]
    rows = np.column_stack(terms)
    kappas = _kappas(rows.mean(axis=0, keepdims=True))
    defined = np.isfinite(kappas[0])
    if not defined.any():
        return Consistency(kappa=None, interval=None, n=n, pairs=0)

    def interval_of(draws: np.ndarray) -> Interval | None:
        return unless_point(percentiles(_kappas(draws)[:, defined].mean(axis=1)))

    plain = interval_of(stimulus_bootstrap(rows, resamples=RESAMPLES)) if interval else None
    return Consistency(
        kappa=float(kappas[0, defined].mean()),
        interval=plain,
        source_interval=None if sources is None else envelope(plain, interval_of(source_bootstrap(rows, sources))),
        n=n,
        pairs=int(defined.sum()),
    )


def _kappas(means: np.ndarray) -> np.ndarray:
    """Each pair's kappa, from the means of its four terms. It is undefined if both are always right, or wrong."""
    shared, a, b, both = (means[:, i::4] for i in range(4))
    return agreement(ratio(a, shared), ratio(b, shared), ratio(both, shared))[1]


def agreement(first: np.ndarray, second: np.ndarray, both: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The observed consistency and kappa, from the shares on which each observer is right, and on which both are."""
    observed, expected = 1 - first - second + 2 * both, first * second + (1 - first) * (1 - second)
    return observed, ratio(observed - expected, 1 - expected)
