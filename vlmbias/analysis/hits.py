"""From trials to hits. The stimulus is the unit: its orders and repeats are averaged, not counted."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from vlmbias.analysis.result import Counts, Shares
from vlmbias.trials import CUE, SOURCE, Block


def label_codes(block: Block, column: str) -> np.ndarray:
    """Each trial's value in a column of labels, as its place in `block.labels`, or -1."""
    places = {label: place for place, label in enumerate(block.labels)}
    codes, values = pd.factorize(block.trials[column])
    return np.array([*(places.get(value, -1) for value in values.tolist()), -1])[codes]  # a missing value's code is -1


def cue_codes(block: Block) -> np.ndarray:
    """The cues' labels as places in `block.labels`, trials x cues."""
    return np.column_stack([label_codes(block, CUE + cue) for cue in block.cues])


def is_conflict(block: Block) -> np.ndarray:
    """For each trial, whether its stimulus's labels all differ."""
    return _all_differ(cue_codes(block))


def _all_differ(codes: np.ndarray) -> np.ndarray:
    return np.asarray((np.diff(np.sort(codes, axis=1), axis=1) != 0).all(axis=1))


def stimulus_hits(block: Block) -> pd.DataFrame:
    """Each conflict stimulus's mean hits: a row for each id, sorted, and a column for each cue."""
    truth, answers = cue_codes(block), label_codes(block, "pred_label")[:, None]
    kept = _all_differ(truth)
    hit = ((truth == answers) & (answers >= 0))[kept]
    codes, ids = pd.factorize(block.trials["id"].to_numpy(dtype=object)[kept], sort=True)
    sums = np.zeros((len(ids), len(block.cues)))
    np.add.at(sums, codes, hit)
    means = sums / np.bincount(codes, minlength=len(ids))[:, None]
    return pd.DataFrame(means, index=pd.Index(ids, name="id", dtype=object), columns=list(block.cues))


def stimulus_rows(block: Block, ids: pd.Index) -> pd.DataFrame:
    """The first trial of each of these stimuli, for the columns that describe a stimulus."""
    return block.trials.drop_duplicates("id").set_index("id").loc[ids]


def source_codes(block: Block, ids: pd.Index) -> np.ndarray | None:
    """The source images of these stimuli, numbered within each cue. None unless all are known."""
    columns = [SOURCE + cue for cue in block.cues]
    if not len(ids) or not set(columns) <= set(block.trials.columns):
        return None
    rows = stimulus_rows(block, ids)
    if (rows[columns].isna() | (rows[columns] == "")).any(axis=None):
        return None
    # A source shows one label, so "1" among the cats is not "1" among the dogs.
    return np.column_stack([rows.groupby([CUE + cue, SOURCE + cue]).ngroup().to_numpy() for cue in block.cues])


def totals(hits: np.ndarray, cues: Sequence[str]) -> Counts:
    """Each cue's hits, as whole numbers where they are."""
    sums = [round(float(total), 9) for total in hits.sum(axis=0)]
    return {cue: int(total) if total.is_integer() else total for cue, total in zip(cues, sums, strict=True)}


def biases(hits: np.ndarray, cues: Sequence[str]) -> Shares:
    """Each cue's share of the hits. Undefined with no hits, and with no second cue to compete."""
    total = hits.sum()
    if len(cues) < 2 or not total:
        return dict.fromkeys(cues)
    return {cue: float(own / total) for cue, own in zip(cues, hits.sum(axis=0), strict=True)}


def accuracy(hits: np.ndarray) -> float | None:
    return float(hits.sum() / len(hits)) if len(hits) else None
