"""The region of competence: the stimuli whose score is at most a threshold, and the figures inside and outside it."""

from dataclasses import replace

import numpy as np
import pandas as pd

from vlmbias.analysis import Result, summarise
from vlmbias.analysis.hits import source_codes, stimulus_hits
from vlmbias.analysis.shares import Share, difference_interval, squared_reaches
from vlmbias.inside.results import Region
from vlmbias.trials import COLUMN, Block

FAMILIAR_SHARE = 0.95
_SIDE = "region of competence"


def threshold_of(scores: np.ndarray) -> float:
    """The 95th percentile, placed so that a new image of the same kind lies below it 95 times in 100."""
    return float(np.quantile(scores, FAMILIAR_SHARE, method="weibull"))


def region(name: str, scores: pd.Series, threshold: float, block: Block, on_reference: Result) -> Region:
    """`scores` go by the stimuli's ids. Like accuracy, coverage counts the conflicts."""
    hits = stimulus_hits(block)
    is_inside = (scores[hits.index] <= threshold).to_numpy(dtype=float)
    right, sources = hits.to_numpy().sum(axis=1), source_codes(block, hits.index)
    sides = np.where(scores[block.trials["id"]] <= threshold, "inside", "outside")
    parted = replace(block, trials=block.trials.assign(**{COLUMN + _SIDE: sides}))
    results = {result.group: result for result in summarise(parted, by=_SIDE)}
    for side in {"inside", "outside"} - results.keys():
        results[side] = summarise(block.only([]))[0].model_copy(update={"group": side, "warnings": []})
    gains = dict.fromkeys(("ood_gain", "ood_gain_interval", "id_gain", "id_gain_interval"))
    if is_inside.any():
        overall, inside = Share.of_stimuli(right), Share(right * is_inside, is_inside)
        usual, its_interval = on_reference.accuracy or 0.0, on_reference.reported_accuracy_interval or (0.0, 1.0)
        down, up = np.sqrt(squared_reaches(usual, its_interval, inside.value, inside.interval(sources), 0.0))
        gains = {
            "ood_gain": inside.value - overall.value,
            "ood_gain_interval": None if is_inside.all() else difference_interval(overall, inside, sources),
            "id_gain": inside.value - usual,
            "id_gain_interval": (inside.value - usual - down, inside.value - usual + up),
        }
    coverage = Share.of_stimuli(is_inside)
    return Region(
        name=name,
        threshold=threshold,
        coverage=coverage.value,
        coverage_interval=coverage.interval(sources),
        inside=results["inside"],
        outside=results["outside"],
        **gains,
    )
