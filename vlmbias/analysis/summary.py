"""From a block of trials to its result."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from vlmbias.analysis.calibration import calibrated
from vlmbias.analysis.caveats import NO_BIAS_OVERALL, balance_caveats, caveats
from vlmbias.analysis.certainty import confidence
from vlmbias.analysis.consistency import consistency_among
from vlmbias.analysis.controls import controls
from vlmbias.analysis.groups import groups, has_levels
from vlmbias.analysis.guessing import answer_mass, biases_if_any, chance, has_bias
from vlmbias.analysis.hits import accuracy, biases, only_conflicts, source_codes, stimulus_hits, stimulus_rows, totals
from vlmbias.analysis.intervals import envelope, percentiles, shares, source_bootstrap
from vlmbias.analysis.result import CaptionFigures, ClassFigures, Interval, Intervals, LevelFigures, Result
from vlmbias.analysis.shares import Share
from vlmbias.trials import CUE, LEVEL_COLUMN, Block


def summarise(block: Block, *, calibrate: bool = False, by: str | None = None) -> list[Result]:
    """The block's result, or one for each value of the column `by`. Calibration comes before the split."""
    if calibrate:
        block = calibrated(block)
    shared = list(balance_caveats(block)) if calibrate else []
    # Within one class, an observer that always gives that class's label would look perfect.
    has_bias_overall = len(block.cues) > 1 and has_bias(block)
    if by is not None and len(block.cues) > 1 and not has_bias_overall:
        shared.append(NO_BIAS_OVERALL)
    results = []
    for group, part in groups(block, by):
        result = _figures(part, group, calibrate, with_bias=has_bias_overall and (by is None or has_bias(part)))
        levels = _levels(block, has_bias_overall) if by is None and has_levels(block) else []
        results.append(result.model_copy(update={"warnings": caveats(part, result) + shared, "levels": levels}))
    return results


def _levels(block: Block, has_bias_overall: bool) -> list[LevelFigures]:
    return [
        LevelFigures(level=level or "", **main_figures(part, stimulus_hits(part), has_bias_overall and has_bias(part)))
        for level, part in groups(block, LEVEL_COLUMN)
    ]


def main_figures(block: Block, table: pd.DataFrame, with_bias: bool) -> dict[str, Any]:
    """Accuracy and bias with their intervals, from the block's `stimulus_hits`."""
    hits, sources, undefined = table.to_numpy(), source_codes(block, table.index), dict.fromkeys(block.cues)
    source_interval = None
    if sources is not None and len(block.cues) > 1:
        source_interval = bias_intervals(hits, block.cues, sources) if with_bias else undefined
    return {
        "n": len(hits),
        "accuracy": accuracy(hits),
        "accuracy_interval": accuracy_interval(hits),
        "accuracy_source_interval": None if sources is None else accuracy_interval(hits, sources),
        "hits": totals(hits, block.cues),
        "bias": biases(hits, block.cues) if with_bias else undefined,
        "interval": bias_intervals(hits, block.cues) if with_bias else undefined,
        "source_interval": source_interval,
    }


def _figures(block: Block, group: str | None, is_calibrated: bool, *, with_bias: bool) -> Result:
    conflicts = only_conflicts(block)
    trials, table = conflicts.trials, stimulus_hits(conflicts)
    knows_cut_off = "cut_off" in trials and trials["cut_off"].notna().all()
    return Result(
        **main_figures(block, table, with_bias),
        source=block.location,
        model=block.model,
        readout=block.readout,
        condition=block.condition,
        prompt=block.prompt,
        perturbation=block.perturbation,
        values=block.values,
        group=group,
        calibrated=is_calibrated,
        complete=block.complete,
        missing=block.missing,
        left_out=block.trials["id"].nunique() - len(table),
        trials=len(trials),
        invalid=conflicts.invalid,
        cut_off=int(conflicts.flagged("cut_off").sum()) if knows_cut_off else None,
        judged=int((conflicts.flagged("judged") & conflicts.is_valid).sum()) if "judged" in trials else None,
        orders=trials["order"].nunique(),
        option_order=block.option_order,
        repeats=int(trials.groupby(["id", "order"]).size().max()) if len(trials) else 0,
        chance=chance(block),
        flip_share=_flip_share(trials),
        answer_mass=answer_mass(block),
        classes=_classes(block, table, with_bias),
        controls=controls(block),
        captions=_captions(block),
        confidence=confidence(conflicts),
        among_people=consistency_among(block),
        warnings=[],
    )


def bias_intervals(hits: np.ndarray, cues: tuple[str, ...], sources: np.ndarray | None = None) -> Intervals:
    """The interval of each cue's bias: for independent stimuli, or allowing for these source images."""
    if len(cues) < 2 or not hits.any():
        return dict.fromkeys(cues)
    intervals: Intervals = {cue: Share.of_hits(hits, i).interval(sources) for i, cue in enumerate(cues)}
    if sources is None:
        return intervals
    # The bootstrap errs on the wide side with many sources, but is too narrow with few, or at an extreme bias.
    draws = shares(source_bootstrap(hits, sources))
    return {cue: envelope(percentiles(draws[:, i]), intervals[cue]) for i, cue in enumerate(cues)}


def accuracy_interval(hits: np.ndarray, sources: np.ndarray | None = None) -> Interval | None:
    return Share.of_stimuli(hits.sum(axis=1)).interval(sources) if len(hits) else None


def _flip_share(trials: pd.DataFrame) -> float | None:
    if trials["order"].nunique() < 2:
        return None
    answers = trials[["id", "repeat"]].assign(answer=pd.factorize(trials["pred_label"])[0])
    first = trials["order"] == trials["order"].min()
    pairs = answers[~first].merge(answers[first], on=["id", "repeat"])
    return float((pairs["answer_x"] != pairs["answer_y"]).mean()) if len(pairs) else None


def _classes(block: Block, table: pd.DataFrame, with_bias: bool) -> dict[str, ClassFigures]:
    first = stimulus_rows(block, table.index)[CUE + block.cues[0]].to_numpy(dtype=object)
    hits = table.to_numpy()
    return {
        label: ClassFigures(
            n=len(part),
            accuracy=accuracy(part),
            hits=totals(part, block.cues),
            bias=biases(part, block.cues) if with_bias else dict.fromkeys(block.cues),
        )
        for label in block.labels
        if len(part := hits[first == label])
    }


def _captions(block: Block) -> CaptionFigures | None:
    """How specific the captions are, and the bias among those that are not generic. None unless a judge read some."""
    named = block.mention_counts
    if not (named >= 0).any():
        return None
    words = [len(caption.split()) for caption in block.trials["response"].dropna()]
    specific = replace(block, trials=block.trials[named != 0])
    return CaptionFigures(
        mean_words=float(np.mean(words)) if words else None,
        generic=float(np.mean(named == 0)),
        single_class=float(np.mean(named == 1)),
        unclear=int(np.sum(named < 0)),
        bias_without_generic=biases_if_any(specific),
        accuracy_without_generic=accuracy(stimulus_hits(specific).to_numpy()),
    )
