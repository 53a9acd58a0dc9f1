"""From a block of trials to its result."""

from dataclasses import replace

import numpy as np
import pandas as pd

from vlmbias.analysis.calibration import calibrated
from vlmbias.analysis.captions import caption_figures
from vlmbias.analysis.caveats import balance_caveats, caveats
from vlmbias.analysis.certainty import confidence
from vlmbias.analysis.consistency import consistency_among
from vlmbias.analysis.hits import accuracy, biases, is_conflict, source_codes, stimulus_hits, stimulus_rows, totals
from vlmbias.analysis.intervals import (
    bootstrap_interval,
    envelope,
    percentiles,
    shares,
    source_bootstrap,
    stimulus_bootstrap,
    wilson,
)
from vlmbias.analysis.result import ClassFigures, Interval, Intervals, Result
from vlmbias.errors import unknown
from vlmbias.trials import COLUMN, CUE, SOURCE, Block

# Their scores are normalised over the labels, so their sum is always 1.
_NO_MASS = ("zero-shot", "classifier")


def summarise(block: Block, *, calibrate: bool = False, by: str | None = None) -> list[Result]:
    """The block's result, or one for each value of the column `by`. Calibration comes before the split."""
    if calibrate:
        block = calibrated(block)
    shared = balance_caveats(block) if calibrate else []
    results = []
    for group, part in groups(block, by):
        result = _figures(part, group, calibrate)
        results.append(result.model_copy(update={"warnings": caveats(part, result) + shared}))
    return results


def groups(block: Block, by: str | None) -> list[tuple[str | None, Block]]:
    """The block's trials for each value of a manifest's column, a cue, a cue's source, `order` or `subject`."""
    if by is None or block.trials.empty:
        return [(None, block)]
    values = block.trials[group_column(block.trials.columns.tolist(), by)]
    names = np.array(["" if pd.isna(value) else str(value) for value in values], dtype=object)
    return [
        (name, replace(block, trials=block.trials[names == name].reset_index(drop=True)))
        for name in sorted(set(names), key=_numbers_first)
    ]


def group_column(columns: list[str], by: str) -> str:
    """Which of the trials' columns `--by` means. A user's own column comes first."""
    named = {column: column for column in columns if column in ("order", "repeat", "subject")}
    for prefix, form in ((SOURCE, "{}_source"), (CUE, "{}"), (COLUMN, "{}")):
        named |= {form.format(c.removeprefix(prefix)): c for c in columns if c.startswith(prefix)}
    if by in named:
        return named[by]
    for name, column in named.items():
        if name.casefold() == by.strip().casefold():
            return column
    raise unknown("--by column", by, named)


def _numbers_first(name: str) -> tuple[float, str]:
    try:
        number = float(name)
    except ValueError:
        number = np.inf
    return (np.inf if np.isnan(number) else number), name


def _figures(block: Block, group: str | None, is_calibrated: bool) -> Result:
    conflicts = replace(block, trials=block.trials[is_conflict(block)])
    trials, table = conflicts.trials, stimulus_hits(conflicts)
    hits = table.to_numpy()
    interval, accuracy_interval = share_intervals(hits, block.cues, averaged=len(trials) > len(hits))
    return Result(
        source=block.source,
        model=block.model,
        readout=block.readout,
        condition=block.condition,
        prompt=block.prompt,
        perturbation=block.perturbation,
        group=group,
        calibrated=is_calibrated,
        complete=block.complete,
        missing=block.missing,
        n=len(hits),
        left_out=block.trials["id"].nunique() - len(hits),
        trials=len(trials),
        invalid=conflicts.invalid,
        orders=trials["order"].nunique(),
        repeats=int(trials.groupby(["id", "order"]).size().max()) if len(trials) else 0,
        accuracy=accuracy(hits),
        accuracy_interval=accuracy_interval,
        chance=min(len(block.cues) / len(block.labels), 1.0),
        hits=totals(hits, block.cues),
        bias=biases(hits, block.cues),
        interval=interval,
        source_interval=source_intervals(hits, source_codes(block, table.index), interval),
        flip_share=_flip_share(trials),
        answer_mass=_answer_mass(conflicts),
        classes=_classes(block, table),
        captions=caption_figures(block),
        confidence=confidence(conflicts),
        among_people=consistency_among(block),
        warnings=[],
    )


def share_intervals(hits: np.ndarray, cues: tuple[str, ...], *, averaged: bool) -> tuple[Intervals, Interval | None]:
    """The intervals of each cue's bias, and of accuracy."""
    if averaged:
        draws, with_hits = stimulus_bootstrap(hits), int(hits.any(axis=1).sum())
        each = [bootstrap_interval(column, with_hits) for column in shares(draws).T]
        overall = bootstrap_interval(draws.sum(axis=1), len(hits))
    else:
        each = [wilson(own, hits.sum()) for own in hits.sum(axis=0)]
        overall = wilson(hits.sum(), len(hits))
    return dict(zip(cues, each if len(cues) > 1 else [None], strict=True)), overall


def source_intervals(hits: np.ndarray, sources: np.ndarray | None, interval: Intervals) -> Intervals | None:
    if sources is None or len(interval) < 2:
        return None
    draws = shares(source_bootstrap(hits, sources))
    # Changing the sources can only add doubt, though a bootstrap over a few of them may not show it.
    return {cue: envelope(percentiles(draws[:, i]), interval[cue]) for i, cue in enumerate(interval)}


def _flip_share(trials: pd.DataFrame) -> float | None:
    if trials["order"].nunique() < 2:
        return None
    answers = trials[["id", "repeat"]].assign(answer=pd.factorize(trials["pred_label"])[0])
    first = trials["order"] == trials["order"].min()
    pairs = answers[~first].merge(answers[first], on=["id", "repeat"])
    return float((pairs["answer_x"] != pairs["answer_y"]).mean()) if len(pairs) else None


def _answer_mass(block: Block) -> float | None:
    logp = block.logp
    if logp is None or block.readout in _NO_MASS or np.isnan(logp).all():
        return None
    scored = logp[~np.isnan(logp).all(axis=1)]
    return float(np.nansum(np.exp(scored), axis=1).mean())


def _classes(block: Block, table: pd.DataFrame) -> dict[str, ClassFigures]:
    first = stimulus_rows(block, table.index)[CUE + block.cues[0]].to_numpy(dtype=object)
    hits = table.to_numpy()
    return {
        label: ClassFigures(
            n=len(part), accuracy=accuracy(part), hits=totals(part, block.cues), bias=biases(part, block.cues)
        )
        for label in block.labels
        if len(part := hits[first == label])
    }
