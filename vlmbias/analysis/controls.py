"""Stimuli whose cues agree, or that show one cue alone, and what a conflict costs beside them."""

import numpy as np
import pandas as pd

from vlmbias.analysis.contrasts import Design, Term
from vlmbias.analysis.hits import cue_codes, source_codes, stimulus_hits, trial_hits
from vlmbias.analysis.result import ControlFigures
from vlmbias.analysis.shares import Share
from vlmbias.trials import Block

CONGRUENT = "congruent"


def controls(block: Block) -> list[ControlFigures]:
    """The figures of each kind that the block has."""
    codes = cue_codes(block)
    is_shown = codes >= 0
    kinds = {CONGRUENT: (block.cues, is_shown.all(axis=1) & (codes == codes[:, :1]).all(axis=1))}
    for place, cue in enumerate(block.cues):
        kinds[f"{cue} only"] = (cue,), is_shown[:, place] & (is_shown.sum(axis=1) == 1)
    if len(block.cues) < 2 or not any(rows.any() for _, rows in kinds.values()):
        return []
    design, conflicts = Design(block), stimulus_hits(block)
    is_right = pd.Series(trial_hits(block).any(axis=1), block.trials["id"].to_numpy(dtype=object))

    def figures(kind: str, cues: tuple[str, ...], rows: np.ndarray) -> ControlFigures:
        right = is_right[rows].groupby(level=0).mean()
        accuracy = Share.of_stimuli(right.to_numpy())
        return ControlFigures(
            kind=kind,
            n=len(right),
            accuracy=accuracy.value,
            interval=accuracy.interval(source_codes(block, right.index)),
            interference={cue: design.contrast([Term.mean(1, right), Term.mean(-1, conflicts[cue])]) for cue in cues},
        )

    return [figures(kind, cues, rows) for kind, (cues, rows) in kinds.items() if rows.any()]
