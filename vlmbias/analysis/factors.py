"""Whether the groups of `--by` differ: in one observer's figures, or in how far two observers are apart."""

import itertools
import logging
from collections.abc import Sequence
from typing import Any, TypeVar

import pandas as pd

from vlmbias.analysis.contrasts import Design, Term
from vlmbias.analysis.groups import MOST_GROUPS, groups
from vlmbias.analysis.guessing import has_bias
from vlmbias.analysis.hits import stimulus_hits
from vlmbias.analysis.paired import holm
from vlmbias.analysis.result import Contrast, FactorEffect, GroupDifference, Interaction
from vlmbias.trials import Block

log = logging.getLogger(__name__)

Tested = TypeVar("Tested", bound=GroupDifference)


def factor_effects(block: Block, by: str) -> list[FactorEffect]:
    """For each pair of groups, the second's figures minus the first's."""
    names: dict[str, Any] = {
        "source": block.location,
        "model": block.model,
        "readout": block.readout,
        "prompt": block.prompt,
    }
    return [FactorEffect(**vars(each), **names, condition=block.condition) for each in _differences([(1, block)], by)]


def interactions(first: Block, second: Block, names: Sequence[str], by: str) -> list[Interaction]:
    """For each pair of groups, how much larger second minus first is in the later one. The blocks share their ids."""
    found = _differences([(-1, first), (1, second)], by)
    return [Interaction(**vars(each), first=names[0], second=names[1]) for each in found]


def corrected(family: Sequence[Tested]) -> tuple[Tested, ...]:
    """With Holm's correction over the biases, and over the accuracies."""

    def among(contrasts: Sequence[Contrast | None]) -> list[Contrast | None]:
        p_values = holm([each.p_value if each else None for each in contrasts])
        return [each and each.model_copy(update={"p_holm": p}) for each, p in zip(contrasts, p_values, strict=True)]

    rows = zip(family, among([each.bias for each in family]), among([each.accuracy for each in family]), strict=True)
    return tuple(each.model_copy(update={"bias": bias, "accuracy": accuracy}) for each, bias, accuracy in rows)


def _differences(signed: Sequence[tuple[int, Block]], by: str) -> list[GroupDifference]:
    first, cue = signed[0][1], signed[0][1].cues[0]
    parts = [dict(groups(block, by)) for _, block in signed]
    names = [name for name in parts[0] if name is not None and all(name in own for own in parts)]
    if len(names) > MOST_GROUPS:
        log.info("%s has %d groups, and only up to %d are tested against each other.", by, len(names), MOST_GROUPS)
        return []
    hits = {name: [stimulus_hits(own[name]) for own in parts] for name in names}
    names = [name for name in names if not any(own.empty for own in hits[name])]
    if len(names) < 2:
        return []
    design = Design(first)
    has_bias_overall = len(first.cues) > 1 and all(has_bias(block) for _, block in signed)
    with_bias = {name for name in names if has_bias_overall and all(has_bias(own[name]) for own in parts)}

    def difference(one: str, other: str) -> GroupDifference:
        tables: list[tuple[int, pd.DataFrame]] = [
            (side * sign, table)
            for side, name in ((-1, one), (1, other))
            for (sign, _), table in zip(signed, hits[name], strict=True)
        ]
        biases = [Term.bias(sign, table, cue) for sign, table in tables]
        return GroupDifference(
            by=by,
            groups=(one, other),
            n=(len(hits[one][0]), len(hits[other][0])),
            cue=cue,
            bias=design.contrast(biases) if {one, other} <= with_bias else None,
            accuracy=design.contrast([Term.mean(sign, table.sum(axis=1)) for sign, table in tables]),
            knows_sources=design.knows_sources,
        )

    return list(itertools.starmap(difference, itertools.combinations(names, 2)))
