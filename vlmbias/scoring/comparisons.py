"""`compare`: whether observers differ, pair by pair."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, overload

import numpy as np
import pandas as pd

from vlmbias.analysis import Caveat, Comparison, Result, error_consistency, holm
from vlmbias.analysis.comparison import compare_pair
from vlmbias.analysis.consistency import consistency_among
from vlmbias.analysis.paired import resamples_for
from vlmbias.errors import InputError
from vlmbias.scoring.matching import Shown, match
from vlmbias.scoring.names import row_names
from vlmbias.scoring.results import Results
from vlmbias.scoring.sources import Sources, load_sources
from vlmbias.trials import Block

_SIGNED = ("difference", "accuracy_difference")
_MATRICES = (*_SIGNED, "p_holm", "accuracy_p_holm", "error_consistency")


@dataclass(frozen=True, eq=False)
class Comparisons(Sequence[Comparison]):
    """A comparison for each pair of sources and conditions, in the order given."""

    pairs: tuple[Comparison, ...]
    names: tuple[str, ...]
    results: Results
    """Each source's own figures, on all its stimuli, in the order of `names`."""
    warnings: tuple[Caveat, ...] = ()
    """Why pairs were left out."""

    def matrix(self, figure: str) -> pd.DataFrame:
        """One figure for every pair. A difference is the column's minus the row's, in the tested cue's bias."""
        table = pd.DataFrame(np.nan, index=list(self.names), columns=list(self.names))
        for pair in self.pairs:
            value = pair.difference[pair.cue] if figure == "difference" else getattr(pair, figure)
            if value is not None:
                table.loc[pair.first, pair.second] = value
                table.loc[pair.second, pair.first] = -value if figure in _SIGNED else value
        return table

    def to_json(self) -> dict[str, Any]:
        """What `--json` prints: the comparison itself for two sources, and a list with matrices for more."""
        pairs = [pair.model_dump(mode="json") for pair in self.pairs]
        if len(self.names) == 2:
            return pairs[0] | self.results.to_json()
        matrices = {
            figure: [
                [None if np.isnan(cell) else cell for cell in row] for row in self.matrix(figure).to_numpy().tolist()
            ]
            for figure in _MATRICES
        }
        warnings = [warning.model_dump() for warning in self.warnings]
        summary = {"names": list(self.names), "comparisons": pairs, "matrix": matrices, "warnings": warnings}
        return summary | self.results.to_json()

    @overload
    def __getitem__(self, index: int) -> Comparison: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Comparison]: ...
    def __getitem__(self, index: int | slice) -> Comparison | Sequence[Comparison]:
        return self.pairs[index]

    def __len__(self) -> int:
        return len(self.pairs)


def compare(
    *sources: Sources, reparse: bool = False, calibrate: bool = False, pair_by_name: bool = False
) -> Comparisons:
    """Compare every pair of sources and conditions on the stimuli that they share, with Holm's correction.

    `pair_by_name` takes files with one name and the same labels for one stimulus, even if they are different images.
    """
    blocks = load_sources(sources, reparse=reparse)
    if len(blocks) < 2:
        raise InputError("compare needs two sources, or a run with two conditions.")
    results, names = Results.of(blocks, calibrate=calibrate), row_names(blocks)
    shown = [Shown(block) for block in results.blocks]
    places = list(itertools.combinations(range(len(blocks)), 2))
    pairs, refusals = [], []
    across: list[InputError] = []
    for i, j in places:
        try:
            shared = match(shown[i], shown[j], pair_by_name=pair_by_name)
            pair = compare_pair(shared.first, shared.second, (names[i], names[j]), resamples=resamples_for(len(places)))
        except InputError as refusal:
            refusals.append(refusal)
            across += [refusal] if blocks[i].source != blocks[j].source else []
            continue
        inherited = [warning for k in (i, j) for warning in _named_warnings(names[k], results[k])]
        pairs.append(pair.model_copy(update={"warnings": shared.warnings + pair.warnings + inherited}))
    if not pairs:
        raise (across or refusals)[0]
    on_bias, on_accuracy = holm([pair.p_value for pair in pairs]), holm([pair.accuracy_p_value for pair in pairs])
    corrected = tuple(
        pair.model_copy(update={"p_holm": p, "accuracy_p_holm": q})
        for pair, p, q in zip(pairs, on_bias, on_accuracy, strict=True)
    )
    warnings = tuple(Caveat(code="not_compared", message=str(refusal)) for refusal in refusals)
    return Comparisons(corrected, tuple(names), results, warnings)


def consistency_matrix(blocks: Sequence[Block]) -> np.ndarray:
    """Error consistency for every pair, far quicker than `compare` as it has no intervals or tests.

    It is NaN where two blocks share no stimuli. The diagonal has that within a group of people, and is otherwise NaN.
    """
    shown, table = [Shown(block) for block in blocks], np.full((len(blocks), len(blocks)), np.nan)
    for i, j in itertools.combinations_with_replacement(range(len(blocks)), 2):
        if i == j:
            found = consistency_among(blocks[i], interval=False)
        else:
            try:
                shared = match(shown[i], shown[j])
            except InputError:
                continue
            found = error_consistency(shared.first, shared.second, interval=False)
        if found is not None and found.kappa is not None:
            table[i, j] = table[j, i] = found.kappa
    return table


def _named_warnings(name: str, result: Result) -> list[Caveat]:
    return [Caveat(code=warning.code, message=f"{name}: {warning.message}") for warning in result.warnings]
