"""Everything that `compare` says of one pair."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from vlmbias.analysis.caveats import FEW
from vlmbias.analysis.consistency import consistency_among, error_consistency
from vlmbias.analysis.guessing import biases_if_any
from vlmbias.analysis.hits import accuracy, conflict_means, stimulus_hits, totals, trial_hits
from vlmbias.analysis.intervals import RESAMPLES
from vlmbias.analysis.paired import paired_shift
from vlmbias.analysis.result import Caveat, Comparison, Shift, corrected_biases, cue_accuracies
from vlmbias.analysis.shares import two_sided_p
from vlmbias.trials import Block

# The intervals and p-values, with `n` and `cue`.
_AS_IN_SHIFT = Comparison.model_fields.keys() & Shift.model_fields.keys()


def compare_pair(
    first: Block, second: Block, names: Sequence[str], *, resamples: int = RESAMPLES, with_bias: bool = True
) -> Comparison:
    """Compare two blocks that have the same ids and cues. `with_holm` fills in the corrected p-values."""
    shift = paired_shift(first, second, resamples=resamples)
    shift = shift if with_bias else shift.without_bias()
    before, after = stimulus_hits(first).to_numpy(), stimulus_hits(second).to_numpy()
    consistency = error_consistency(first, second)
    among = (consistency_among(block, interval=False) for block in (first, second))
    few = Caveat("few_stimuli", f"With fewer than {FEW} stimuli in common the intervals are rough.")
    biases = (biases_if_any(first), biases_if_any(second)) if with_bias else (shift.bias, shift.bias)
    by_cue = [cue_accuracies(totals(hits, first.cues), len(hits)) for hits in (before, after)]
    return Comparison(
        **shift.model_dump(include=_AS_IN_SHIFT),
        first=names[0],
        second=names[1],
        biases=biases,
        accuracies=(accuracy(before), accuracy(after)),
        cue_accuracies=(by_cue[0], by_cue[1]),
        corrected_biases=(corrected_biases(biases[0], by_cue[0]), corrected_biases(biases[1], by_cue[1])),
        difference=shift.bias,
        t_test_p_value=None if shift.p_value is None else t_test(before, after),
        accuracy_difference=shift.accuracy,
        error_consistency=consistency.kappa,
        error_consistency_interval=consistency.interval,
        error_consistency_source_interval=consistency.source_interval,
        shared=consistency.n,
        among_people={side: c.kappa for side, c in zip(("first", "second"), among, strict=True) if c},
        moves=moves(first, second),
        warnings=[few] if shift.n < FEW else [],
    )


def t_test(first: np.ndarray, second: np.ndarray) -> float | None:
    """Student's two-sided, unpaired test of whether a hit went to the first cue (with one cue, of being a hit)."""
    counts = np.array([hits.sum() if hits.shape[1] > 1 else len(hits) for hits in (first, second)], dtype=float)
    freedom = counts.sum() - 2
    if freedom <= 0 or not counts.all():
        return None
    means = np.array([first[:, 0].sum(), second[:, 0].sum()]) / counts
    variance = (counts * means * (1 - means)).sum() / freedom * (1 / counts).sum()
    if variance <= 0:
        return None
    return two_sided_p((means[1] - means[0]) / np.sqrt(variance), freedom)


def outcomes(block: Block) -> pd.DataFrame:
    """Each conflict stimulus's share of answers that were each cue's label, another label, or invalid."""
    hits, is_valid = trial_hits(block), block.is_valid
    names = [*block.cues, *(f"({name})" if name in block.cues else name for name in ("other", "invalid"))]
    return conflict_means(block, np.column_stack([hits, is_valid & ~hits.any(axis=1), ~is_valid]), names)


def moves(first: Block, second: Block) -> dict[str, dict[str, float]]:
    """Which answers moved where. A stimulus with several answers is shared out in proportion."""
    before, after = outcomes(first).align(outcomes(second), join="inner", axis=0)
    return dict((before.T @ after).round(9).to_dict(orient="index"))
