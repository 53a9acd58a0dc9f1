"""Results and their trials as DataFrames."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from vlmbias.analysis import Comparison, Result
from vlmbias.analysis.controls import CONGRUENT
from vlmbias.analysis.hits import trial_hits
from vlmbias.analysis.result import Interval, headline
from vlmbias.trials import Block


def trials_frame(blocks: Sequence[Block]) -> pd.DataFrame:
    """The columns of `export` after `model`, and then `outcome` and the run's values. `source` leads if it varies."""
    tables = [block.table() for block in blocks]
    taken = {name for table in tables for name in table}
    has_several = len({block.location for block in blocks}) > 1
    for table, block in zip(tables, blocks, strict=True):
        for name, value in [("model", block.model), *([("source", block.location)] if has_several else [])]:
            table.insert(0, _free(name, taken), value)
        table[_free("outcome", taken)] = _outcomes(block)
        for name, own in block.values.items():
            table[_free(name, {*taken, "source", "model", "outcome"}, "value:{}")] = own
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()


def summary_frame(results: Iterable[Result]) -> pd.DataFrame:
    """A row for each result. `_low` and `_high` are the ends of the interval that tables show."""
    rows = []
    for result in results:
        row = result.model_dump(include={"source", "model", "readout", "condition", "prompt", "group", "n"})
        row |= with_ends("accuracy", result.accuracy, result.reported_accuracy_interval)
        for cue in result.cues if len(result.cues) > 1 else ():
            row |= with_ends(f"{cue}_bias", result.bias[cue], result.reported_interval(cue))
            row |= {f"{cue}_accuracy": result.cue_accuracy[cue], f"{cue}_corrected_bias": result.corrected_bias[cue]}
        row |= {f"{control.kind.replace(' ', '_')}_accuracy": control.accuracy for control in result.controls}
        if shift := result.shift:
            row |= {"baseline": result.baseline} | with_ends("shift", headline(shift), shift.headline_interval)
            row |= {"p_value": shift.p_value, "p_holm": shift.p_holm}
        row |= result.model_dump(include={"calibrated", "complete"})
        row["warnings"] = ", ".join(warning.code for warning in result.warnings)
        rows.append(with_values(row, result.values))
    return pd.DataFrame(rows)


def pairs_frame(pairs: Iterable[Comparison]) -> pd.DataFrame:
    """A row for each comparison. `difference` is in the tested cue's bias."""
    return pd.DataFrame(
        pair.model_dump(include={"first", "second", "group", "n", "cue"})
        | with_ends("difference", pair.difference[pair.cue], pair.reported_interval(pair.cue))
        | pair.model_dump(include={"p_value", "p_holm"})
        | with_ends("accuracy_difference", pair.accuracy_difference, pair.reported_accuracy_interval)
        | pair.model_dump(include={"accuracy_p_value", "accuracy_p_holm", "error_consistency"})
        for pair in pairs
    )


def with_values(row: Mapping[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    return {**row, **{_free(name, row.keys(), "value:{}"): value for name, value in values.items()}}


def with_ends(name: str, value: float | None, interval: Interval | None) -> dict[str, float]:
    figures = np.array([value, *(interval or (None, None))], dtype=float)
    return dict(zip((name, f"{name}_low", f"{name}_high"), figures.tolist(), strict=True))


def _free(name: str, taken: Iterable[str], otherwise: str = "{}:") -> str:
    """A column of the user's own keeps its name."""
    return otherwise.format(name) if name in taken else name


def _outcomes(block: Block) -> np.ndarray:
    """The cue whose label the answer is, `congruent` if it is that of several, and else `other` or `invalid`."""
    hits = trial_hits(block)
    named = np.array(block.cues, dtype=object)[hits.argmax(axis=1)]
    both, other, invalid = (f"({word})" if word in block.cues else word for word in (CONGRUENT, "other", "invalid"))
    return np.select([hits.sum(axis=1) > 1, hits.any(axis=1), block.is_valid], [both, named, other], invalid)
