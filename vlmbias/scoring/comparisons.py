"""`compare`: whether observers differ, pair by pair."""

import itertools
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from vlmbias.analysis import Caveat, Comparison
from vlmbias.analysis.comparison import compare_pair
from vlmbias.analysis.factors import corrected, factor_effects, interactions
from vlmbias.analysis.groups import group_columns, groups, has_columns, refuse_other_columns
from vlmbias.analysis.guessing import has_bias
from vlmbias.analysis.hits import is_conflict, stimulus_rows
from vlmbias.analysis.paired import resamples_for, with_holm
from vlmbias.analysis.result import FactorEffect, Interaction
from vlmbias.errors import InputError
from vlmbias.scoring.frames import pairs_frame
from vlmbias.scoring.inputs import Inputs, load_inputs
from vlmbias.scoring.matching import Shown, match
from vlmbias.scoring.names import row_names
from vlmbias.scoring.results import Results, Rows
from vlmbias.trials import COLUMN, CUE, SOURCE, Block

_SIGNED = ("difference", "accuracy_difference")
_MATRICES = (*_SIGNED, "p_holm", "accuracy_p_holm", "error_consistency")


@dataclass(frozen=True, eq=False)
class Comparisons(Rows[Comparison]):
    """A comparison for each pair of inputs and conditions, in the order given."""

    names: tuple[str, ...]
    results: Results
    """Each input's own figures, on all its stimuli, in the order of `names`."""
    warnings: tuple[Caveat, ...] = ()
    """Why pairs were left out."""
    by: str | None = None
    groups: tuple[Comparison, ...] = ()
    """With `by`: each pair within each group."""
    interactions: tuple[Interaction, ...] = ()
    """Whether a pair's difference depends on the group."""
    factors: tuple[FactorEffect, ...] = ()
    """Whether the groups differ within each input."""

    @property
    def summary(self) -> pd.DataFrame:
        """A row for each pair, and then one for each pair and group."""
        return pairs_frame([*self, *self.groups])

    def matrix(self, figure: str) -> pd.DataFrame:
        """One figure for every pair. A difference is the column's minus the row's, in the tested cue's bias."""
        table = pd.DataFrame(np.nan, index=list(self.names), columns=list(self.names))
        for pair in self:
            value = pair.difference[pair.cue] if figure == "difference" else getattr(pair, figure)
            if value is not None:
                table.loc[pair.first, pair.second] = value
                table.loc[pair.second, pair.first] = -value if figure in _SIGNED else value
        return table

    def to_json(self) -> dict[str, Any]:
        """What `--json` prints: the comparison itself for two inputs, and a list with matrices for more."""
        pairs = [pair.model_dump(mode="json") for pair in self]
        more = self.results.to_json()
        if self.by is not None:
            tests = {"groups": self.groups, "interactions": self.interactions, "factors": self.factors}
            more |= {"by": self.by} | {
                key: [each.model_dump(mode="json") for each in own] for key, own in tests.items()
            }
        if len(self.names) == 2:
            return pairs[0] | more
        matrices = {figure: self.matrix(figure).replace({np.nan: None}).to_numpy().tolist() for figure in _MATRICES}
        warnings = [asdict(warning) for warning in self.warnings]
        summary = {"names": list(self.names), "comparisons": pairs, "matrix": matrices, "warnings": warnings}
        return summary | more


def compare(
    *sources: Inputs, reparse: bool = False, calibrate: bool = False, pair_by_name: bool = False, by: str | None = None
) -> Comparisons:
    """Compare every pair of inputs and conditions on the stimuli that they share, with Holm's correction.

    `pair_by_name` takes files with one name and the same labels for one stimulus, even if they are different images.
    `by` also compares them within each group of a column, and tests the groups against each other.
    """
    blocks = load_inputs(sources, reparse=reparse)
    if len(blocks) < 2 and by is None:
        raise InputError("compare needs two sources, or a run with two conditions. One is enough with --by.")
    return compare_results(Results.of(blocks, calibrate=calibrate), row_names(blocks), pair_by_name=pair_by_name, by=by)


def compare_results(
    results: Results, names: Sequence[str], *, pair_by_name: bool = False, by: str | None = None
) -> Comparisons:
    """`compare` for results that are not split, each with its name."""
    blocks = results.blocks
    has_column = {block: by is not None and has_columns(block, by) for block in blocks}
    if by is not None and not any(has_column.values()):
        groups(blocks[0], by)  # it names the columns that there are
    if by is not None:
        refuse_other_columns(blocks, by)
    shown = [Shown(block) for block in blocks]
    places = list(itertools.combinations(range(len(blocks)), 2))
    pairs, within, crossed, refusals, across = [], [], [], [], []
    for i, j in places:
        try:
            shared = match(shown[i], shown[j], pair_by_name=pair_by_name)
            pair = compare_pair(shared.first, shared.second, (names[i], names[j]), resamples=resamples_for(len(places)))
        except InputError as refusal:
            refusals.append(refusal)
            if blocks[i].location != blocks[j].location:
                across.append(refusal)
            continue
        inherited = [Caveat(w.code, f"{names[k]}: {w.message}") for k in (i, j) for w in results[k].warnings]
        pairs.append(pair.model_copy(update={"warnings": shared.warnings + pair.warnings + inherited}))
        if by is not None and (has_column[blocks[i]] or has_column[blocks[j]]):
            first, second = _with_shared_columns(shared.first, shared.second, by)
            within += _within_groups(first, second, pair, by)
            crossed += interactions(first, second, (names[i], names[j]), by)
    if refusals and not pairs:
        # Why two inputs don't match says more than why two conditions of one don't.
        raise (across or refusals)[0]
    effects = [effect for block in blocks if by and has_column[block] for effect in factor_effects(block, by)]
    return Comparisons(
        rows=tuple(with_holm(pairs)),
        names=tuple(names),
        results=results,
        warnings=tuple(Caveat("not_compared", str(refusal)) for refusal in refusals),
        by=by,
        groups=tuple(with_holm(within)),
        interactions=corrected(crossed),
        factors=corrected(effects),
    )


def _with_shared_columns(first: Block, second: Block, by: str) -> tuple[Block, Block]:
    """A stimulus is in the same group on both sides, and has its sources there, though only one may record them."""
    giver = first if has_columns(first, by) else second
    columns = group_columns(giver.trials.columns.tolist(), by)
    if not all(name.startswith((COLUMN, CUE, SOURCE)) for name in columns):
        raise InputError(f"compare splits by what describes a stimulus, and {by} does not. Use `score --by {by}`.")

    def given(block: Block, giver: Block, names: Sequence[str]) -> Block:
        rows = stimulus_rows(giver, pd.Index(block.trials["id"]))
        return replace(block, trials=block.trials.assign(**{name: rows[name].to_numpy() for name in names}))

    sources = [name for name in second.trials if name.startswith(SOURCE) and name not in first.trials]
    return given(given(first, second, sources), giver, columns), given(second, giver, columns)


def _within_groups(first: Block, second: Block, whole: Comparison, by: str) -> list[Comparison]:
    """As in any result, a group has no bias if the whole has none."""
    parts = [(name, one, other) for (name, one), (_, other) in zip(groups(first, by), groups(second, by), strict=True)]
    with_bias = has_bias(first) and has_bias(second)
    return [
        compare_pair(one, other, (whole.first, whole.second), with_bias=with_bias).model_copy(update={"group": name})
        for name, one, other in parts
        if is_conflict(one).any()
    ]
