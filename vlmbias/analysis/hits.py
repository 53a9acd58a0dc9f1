"""From trials to hits. The stimulus is the unit: its orders and repeats are averaged, not counted."""

from collections.abc import Sequence
from dataclasses import replace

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
    """For each trial, whether its stimulus has a different label for every cue."""
    return np.asarray((np.diff(np.sort(cue_codes(block), axis=1), axis=1, prepend=-1) != 0).all(axis=1))


def only_conflicts(block: Block) -> Block:
    return replace(block, trials=block.trials[is_conflict(block)])


def trial_hits(block: Block) -> np.ndarray:
    """Whether the answer was each cue's label, trials x cues."""
    answers = label_codes(block, "pred_label")[:, None]
    return np.asarray((cue_codes(block) == answers) & (answers >= 0))


def conflict_means(block: Block, values: np.ndarray, names: Sequence[str]) -> pd.DataFrame:
    """Each conflict stimulus's mean of the values, which are trials x names. It has a row for each id, sorted."""
    kept = is_conflict(block)
    codes, ids = pd.factorize(block.trials["id"].to_numpy(dtype=object)[kept], sort=True)
    sums = np.zeros((len(ids), len(names)))
    np.add.at(sums, codes, values[kept])
    means = sums / np.bincount(codes, minlength=len(ids))[:, None]
    return pd.DataFrame(means, index=pd.Index(ids, name="id", dtype=object), columns=list(names))


def stimulus_hits(block: Block) -> pd.DataFrame:
    """Each conflict stimulus's mean hits, with a column for each cue."""
    return conflict_means(block, trial_hits(block), block.cues)


def stimulus_rows(block: Block, ids: pd.Index) -> pd.DataFrame:
    """The first trial of each of these stimuli, for the columns that describe a stimulus."""
    return block.trials.drop_duplicates("id").set_index("id").loc[ids]


def source_codes(block: Block, ids: pd.Index) -> np.ndarray | None:
    """The source images of these stimuli, numbered within each cue that has some known. None if no cue has.

    A stimulus whose source is unknown is its own.
    """
    cues = [cue for cue in block.cues if SOURCE + cue in block.trials.columns]
    if not len(ids) or not cues:
        return None
    rows, columns = stimulus_rows(block, ids), []
    for cue in cues:
        is_unknown = (rows[SOURCE + cue].isna() | (rows[SOURCE + cue] == "")).to_numpy()
        if not is_unknown.all():
            # A source shows one label, so "1" among the cats is not "1" among the dogs.
            codes = rows.groupby([CUE + cue, SOURCE + cue], dropna=False).ngroup().to_numpy()
            codes = np.where(is_unknown, len(rows) + np.arange(len(rows)), codes)
            columns.append(np.unique(codes, return_inverse=True)[1])
    return np.column_stack(columns) if columns else None


def shared_source_codes(first: Block, second: Block, ids: pd.Index) -> np.ndarray | None:
    """`source_codes` from whichever block knows them."""
    codes = source_codes(first, ids)
    return source_codes(second, ids) if codes is None else codes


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
