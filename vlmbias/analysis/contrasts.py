"""Differences between shares that were not measured on the same stimuli, such as those of two groups."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from vlmbias.analysis.hits import source_codes, stimulus_rows
from vlmbias.analysis.result import Contrast
from vlmbias.analysis.shares import Share, between_sources, t_quantile, two_sided_p
from vlmbias.trials import CUE, Block

_DOUBT = 4
"""How many stimuli's worth of variance is added, since a small sample that is all alike shows none."""


@dataclass(frozen=True)
class Term:
    """A share that is added or subtracted. Its `part` and `whole` have a value for each of its stimuli's ids."""

    sign: int
    part: pd.Series
    whole: pd.Series

    @classmethod
    def bias(cls, sign: int, hits: pd.DataFrame, cue: str) -> "Term":
        return cls(sign, hits[cue], hits.sum(axis=1))

    @classmethod
    def mean(cls, sign: int, values: pd.Series) -> "Term":
        return cls(sign, values, pd.Series(1.0, values.index))


class Design:
    """Which of a block's stimuli were made from the same source images."""

    def __init__(self, block: Block) -> None:
        self._ids = pd.Index(block.trials["id"].unique(), dtype=object)
        rows = stimulus_rows(block, self._ids)
        sources = source_codes(replace(block, trials=rows.reset_index(names="id")), self._ids)
        self._sources = np.arange(len(rows))[:, None] if sources is None else sources
        self.knows_sources = sources is not None
        labels = [pd.factorize(rows[CUE + cue])[0] for cue in block.cues]
        # An item is the stimuli with the same labels and sources, such as one photo and word in each font size.
        _, first, self._items = np.unique(
            np.column_stack([self._sources, *labels]), axis=0, return_index=True, return_inverse=True
        )
        self._item_sources = self._sources[first]

    def contrast(self, terms: Sequence[Term]) -> Contrast | None:
        """The signed sum of the shares, with a t-test on a variance that is clustered by item and by source.

        An item that is in several terms is compared with itself. None if a share is undefined.
        """
        value, doubt, freedom = 0.0, 0.0, np.inf
        pulls, is_used = np.zeros(len(self._item_sources)), np.zeros(len(self._item_sources), dtype=bool)
        for term in terms:
            counts = term.whole.to_numpy() > 0
            if not counts.any():
                return None
            share = Share(term.part.to_numpy()[counts], term.whole.to_numpy()[counts])
            rows = self._ids.get_indexer(term.whole.index)[counts]
            sources = min(len(np.unique(codes)) for codes in self._sources[rows].T)
            # Each share was fitted to its own sources, so their pulls are too small by this factor.
            np.add.at(pulls, self._items[rows], term.sign * share.pulls * (sources / max(sources - 1, 1)) ** 0.5)
            is_used[self._items[rows]] = True
            value, freedom = value + term.sign * share.value, min(freedom, sources - 1)
            doubt += _DOUBT / len(terms) / share.plain_size**2
        if freedom < 1:
            return Contrast(difference=value, interval=None, p_value=None)
        extra, _ = between_sources(pulls[is_used], self._item_sources[is_used])
        fewest = min(len(np.unique(codes)) for codes in self._item_sources[is_used].T)
        error, most = (float(pulls @ pulls) + extra + doubt) ** 0.5, len(terms) / 2
        reach = t_quantile(freedom) * error
        return Contrast(
            difference=value,
            interval=(max(value - reach, -most), min(value + reach, most)),
            # However alike they are, so few sources can all lean one way by chance.
            p_value=max(two_sided_p(value / error, freedom), 0.5 ** (fewest - 1)),
        )
