"""Everything that `compare` says of one pair."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from vlmbias.analysis.caveats import FEW
from vlmbias.analysis.consistency import consistency_among, error_consistency
from vlmbias.analysis.guessing import has_bias
from vlmbias.analysis.hits import accuracy, biases, cue_codes, is_conflict, label_codes, stimulus_hits
from vlmbias.analysis.intervals import RESAMPLES
from vlmbias.analysis.paired import paired_shift
from vlmbias.analysis.result import Caveat, Interval, Intervals, Shares, WithIntervals
from vlmbias.trials import Block


class Comparison(WithIntervals):
    """Second minus first, on the `n` conflict stimuli that they share."""

    first: str
    second: str
    n: int
    cue: str
    """The cue whose bias is tested."""
    biases: tuple[Shares, Shares]
    accuracies: tuple[float | None, float | None]
    difference: Shares
    interval: Intervals
    source_interval: Intervals | None
    p_value: float | None
    """Paired and two-sided: on the cue's bias, or on accuracy in a set with one cue. It allows for known sources."""
    stimulus_p_value: float | None
    """The same, taking the stimuli as independent."""
    p_holm: float | None
    t_test_p_value: float | None
    accuracy_difference: float
    accuracy_interval: Interval | None
    accuracy_source_interval: Interval | None
    accuracy_p_value: float
    accuracy_p_holm: float | None
    error_consistency: float | None
    error_consistency_interval: Interval | None
    error_consistency_source_interval: Interval | None
    shared: int
    """All the stimuli in common, conflicts or not, which error consistency is taken over."""
    among_people: dict[str, float | None]
    """Error consistency within `first` or `second`, where it is a group of people."""
    moves: dict[str, dict[str, float]]
    """Stimuli by the first's outcome, then the second's."""
    warnings: list[Caveat]


def compare_pair(first: Block, second: Block, names: Sequence[str], *, resamples: int = RESAMPLES) -> Comparison:
    """Compare two blocks that have the same ids and cues. The corrected p-values are those of a family of one."""
    shift = paired_shift(first, second, resamples=resamples)
    before, after = stimulus_hits(first).to_numpy(), stimulus_hits(second).to_numpy()
    consistency = error_consistency(first, second)
    among = (consistency_among(block, interval=False) for block in (first, second))
    few = Caveat(code="few_stimuli", message=f"With fewer than {FEW} stimuli in common the intervals are rough.")
    return Comparison(
        first=names[0],
        second=names[1],
        n=shift.n,
        cue=shift.cue,
        biases=(_biases(first, before), _biases(second, after)),
        accuracies=(accuracy(before), accuracy(after)),
        difference=shift.bias,
        interval=shift.interval,
        source_interval=shift.source_interval,
        p_value=shift.p_value,
        stimulus_p_value=shift.stimulus_p_value,
        p_holm=shift.p_value,
        t_test_p_value=None if shift.p_value is None else t_test(before, after),
        accuracy_difference=shift.accuracy,
        accuracy_interval=shift.accuracy_interval,
        accuracy_source_interval=shift.accuracy_source_interval,
        accuracy_p_value=shift.accuracy_p_value,
        accuracy_p_holm=shift.accuracy_p_value,
        error_consistency=consistency.kappa,
        error_consistency_interval=consistency.interval,
        error_consistency_source_interval=consistency.source_interval,
        shared=consistency.n,
        among_people={side: c.kappa for side, c in zip(("first", "second"), among, strict=True) if c},
        moves=moves(first, second),
        warnings=[few] if shift.n < FEW else [],
    )


def _biases(block: Block, hits: np.ndarray) -> Shares:
    return biases(hits, block.cues) if has_bias(block) else dict.fromkeys(block.cues)


def t_test(first: np.ndarray, second: np.ndarray) -> float | None:
    """Student's two-sided, unpaired test of whether a hit went to the first cue (with one cue, of being a hit)."""
    from scipy.special import stdtr  # scipy.stats takes a second to import

    totals = np.array([hits.sum() if hits.shape[1] > 1 else len(hits) for hits in (first, second)], dtype=float)
    freedom = totals.sum() - 2
    if freedom <= 0 or not totals.all():
        return None
    means = np.array([first[:, 0].sum(), second[:, 0].sum()]) / totals
    variance = (totals * means * (1 - means)).sum() / freedom * (1 / totals).sum()
    if variance <= 0:
        return None
    return float(2 * stdtr(freedom, -abs(means[1] - means[0]) / np.sqrt(variance)))


def outcomes(block: Block) -> pd.DataFrame:
    """Each conflict stimulus's share of answers that were each cue's label, another label, or invalid."""
    block = replace(block, trials=block.trials[is_conflict(block)])
    answers = label_codes(block, "pred_label")
    hit = cue_codes(block) == answers[:, None]
    names = [*block.cues, *(f"({name})" if name in block.cues else name for name in ("other", "invalid"))]
    values = np.column_stack([hit, ~hit.any(axis=1) & (answers >= 0), answers < 0]).astype(float)
    return pd.DataFrame(values, columns=names).groupby(block.trials["id"].to_numpy(dtype=object)).mean()


def moves(first: Block, second: Block) -> dict[str, dict[str, float]]:
    """Which answers moved where. A stimulus with several answers is shared out in proportion."""
    before, after = outcomes(first).align(outcomes(second), join="inner", axis=0)
    return dict((before.T @ after).round(9).to_dict(orient="index"))
