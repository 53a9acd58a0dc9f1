"""From trials to the benchmark's results. A set counts whole, or not at all."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from vlmbias.analysis import Caveat, Result, calibrated, summarise
from vlmbias.analysis.hits import source_codes, trial_hits
from vlmbias.analysis.summary import accuracy_interval
from vlmbias.errors import InputError
from vlmbias.formats import counted
from vlmbias.model_vs_human.caveats import answer_caveats, partial_caveat, protocol_caveats
from vlmbias.model_vs_human.figures import Estimate, against_people, among_people
from vlmbias.model_vs_human.logs import as_block
from vlmbias.model_vs_human.people import People
from vlmbias.model_vs_human.ranking import ranked
from vlmbias.model_vs_human.results import Benchmark, BenchmarkResult, Estimated, Level, OnSet, OverSets
from vlmbias.runs.benchmarks import AcrossSets
from vlmbias.runs.logs.psychophysics import HUMAN
from vlmbias.stimuli.benchmark_sets import Shown, benchmark_sets
from vlmbias.stimuli.cards import STANDARD
from vlmbias.storage.files import seed_from
from vlmbias.trials import CUE, LEVEL, Block


@dataclass(frozen=True, eq=False)
class _Scorer:
    """Scores any observer on one set."""

    people: People

    @cached_property
    def rows_by_level(self) -> dict[str, np.ndarray]:
        levels = np.array([each.level for each in self.people.shown])
        return {level: np.flatnonzero(levels == level) for level in self.people.images.levels}

    @cached_property
    def block(self) -> Block:
        """People's trials."""
        trials = self.people.trials.sort_values(["id", "subject"], ignore_index=True)
        block = as_block(trials, self.people.images, HUMAN)
        return replace(block, model=HUMAN, trials=block.trials.assign(subject=trials["subject"]))

    @cached_property
    def sources(self) -> np.ndarray | None:
        """Only conflicts share their source images."""
        if len(self.people.images.card.cues) == 1:
            return None
        return source_codes(self.block, pd.Index([each.id for each in self.people.shown]))

    @cached_property
    def among(self) -> Estimate:
        return self._over_levels(None)

    def of_people(self) -> OnSet:
        accuracies = {level: self.people.right[rows].mean(axis=0) for level, rows in self.rows_by_level.items()}
        levels = [self._level(level, own.mean(), range=(own.min(), own.max())) for level, own in accuracies.items()]
        return self._on_set(self.among, levels)

    def of_model(self, right: np.ndarray) -> tuple[Estimate, OnSet]:
        """`right` has NaN for an image that lacks its answer, which may be only at a level that is not counted."""
        whole = {level: right[rows] for level, rows in self.rows_by_level.items() if not np.isnan(right[rows]).any()}
        levels = [
            self._level(level, own.mean(), accuracy_interval=accuracy_interval(own[:, None]))
            for level, own in whole.items()
        ]
        estimate = self._over_levels(right)
        return estimate, self._on_set(estimate, levels)

    def read(self, block: Block) -> tuple[np.ndarray, str]:
        """How often it was right on each of people's images, and what it lacks, in words. Other images are refused."""
        images, trials = self.people.images, block.trials
        if block.origin:
            names = [images.read_path(id) for id in trials["id"].tolist()]
            labels = trials[CUE + block.cues[0]].tolist()
            shown = [each._replace(label=label) for each, label in zip(names, labels, strict=True)]
        else:
            shown = list(map(Shown, *(trials[name].tolist() for name in ("id", LEVEL, CUE + block.cues[0]))))
        places = {each: place for place, each in enumerate(self.people.shown)}
        if not places.keys() >= set(shown) or set(block.labels) != set(images.card.labels):
            fault = images.differences(set(shown), places)
            if places.keys() >= set(shown):
                fault = f"it offered {len(block.labels)} labels, and not the benchmark's {len(images.card.labels)}"
            raise InputError(
                f"{block.model} in {block.location} was not tested on {images.name} as people were: {fault}."
            )
        rows = np.array([places[each] for each in shown], dtype=int)
        answers = np.bincount(rows, minlength=len(places))
        right = np.bincount(rows, trial_hits(block)[:, 0], minlength=len(places))
        most = block.origin.condition.trials_per_stimulus if block.origin else answers.max()
        answered = [each for each, count in zip(places, answers, strict=True) if count == most]
        lacks = images.differences(answered, places) if len(answered) < len(places) else ""
        if lacks and most > 1 and not block.origin:
            lacks = f"it has {most} sessions, and in one of them {lacks}"
        return np.where(answers == most, right / most, np.nan), lacks

    def has_all_counted(self, right: np.ndarray) -> bool:
        return not any(np.isnan(right[self.rows_by_level[level]]).any() for level in self.people.images.counted_levels)

    def _over_levels(self, model: np.ndarray | None) -> Estimate:
        parts = []
        for level in self.people.images.counted_levels:
            rows, seed = self.rows_by_level[level], seed_from(self.people.images.name, level)
            if model is None:
                parts.append(among_people(self.people.right[rows], seed, self.sources))
            else:
                parts.append(against_people(model[rows], self.people.right[rows], seed, self.sources))
        return Estimate.mean_of(parts)

    def _level(self, level: str, accuracy: float, **spread: object) -> Level:
        facts = {"counted": level in self.people.images.counted_levels, "n": len(self.rows_by_level[level])}
        return Level.model_validate({"level": level, "accuracy": accuracy} | facts | spread)

    def _on_set(self, estimate: Estimate, levels: Sequence[Level]) -> OnSet:
        return OnSet(
            **estimate.fields(),
            n=sum(each.n for each in levels if each.counted),
            people=self.people.right.shape[1],
            levels=[each for each in levels if each.level],
        )


def score_benchmark(
    rows: Sequence[AcrossSets],
    people: Mapping[str, People],
    *,
    calibrate: bool = False,
    warnings: Sequence[Caveat] = (),
) -> Benchmark:
    """`warnings` hold for every row. It is an error if there are rows, and none has any whole set."""
    scorers = {name: _Scorer(people[name]) for name in benchmark_sets() if name in people}
    rows = [{name: row[name] for name in scorers if name in row} for row in rows]
    if calibrate:
        rows = [{name: calibrated(block) for name, block in row.items()} for row in rows]
    results, published = ranked([_result(row, scorers, calibrate, warnings) for row in rows if row])
    if not (used := [name for name in scorers if not results or any(name in result.sets for result in results)]):
        reasons = (each.message for result in results for each in result.warnings if each.code == "set_left_out")
        raise InputError(" ".join(["There is no whole set to score.", *reasons]))
    among = OverSets(
        **Estimate.mean_of([scorers[name].among for name in used]).fields(),
        **_coverage(used),
        sets={name: scorers[name].of_people() for name in used},
        cue_conflict=summarise(scorers[STANDARD].block)[0] if STANDARD in used else None,
    )
    blocks = tuple(replace(block, values=block.values | {"set": name}) for row in rows for name, block in row.items())
    return Benchmark(results, blocks, among, published)


def _result(
    row: AcrossSets, scorers: Mapping[str, _Scorer], is_calibrated: bool, shared: Sequence[Caveat]
) -> BenchmarkResult:
    scored, warnings = {}, list(shared)
    for name, block in row.items():
        right, lacks = scorers[name].read(block)
        if not scorers[name].has_all_counted(right):
            if block.missing:
                lacks = f"its run lacks {counted(block.missing, 'trial')}, which the same command computes"
            warnings.append(Caveat("set_left_out", f"{name} is left out, since {lacks}."))
            continue
        if lacks:
            message = f"On {name} {lacks}. No such level counts in the figures, so only the plot is without it."
            warnings.append(Caveat("level_left_out", message))
        scored[name] = scorers[name].of_model(right)
    whole = {name: row[name] for name in scored}
    summaries: dict[str, Result] = {name: summarise(block)[0] for name, block in whole.items()}
    if missing := [name for name in benchmark_sets() if name not in scored]:
        warnings.insert(0, partial_caveat(missing))
    warnings += protocol_caveats(whole, {name: scorers[name].people for name in whole})
    first, bias = next(iter(row.values())), summaries.get(STANDARD)
    return BenchmarkResult(
        **(Estimate.mean_of([estimate for estimate, _ in scored.values()]).fields() if scored else {}),
        **_coverage(list(scored)),
        source=first.location,
        model=first.model,
        readout=first.readout,
        condition=first.condition,
        prompt=first.prompt,
        values=first.values,
        calibrated=is_calibrated,
        sets={name: on_set for name, (_, on_set) in scored.items()},
        cue_conflict=bias and bias.model_copy(update={"calibrated": is_calibrated}),
        missing_sets=missing,
        people=Estimated(**(Estimate.mean_of([scorers[name].among for name in scored]).fields() if scored else {})),
        warnings=[*warnings, *answer_caveats(whole, summaries)],
    )


def _coverage(names: Sequence[str]) -> dict[str, Any]:
    sets = benchmark_sets()
    return {"complete": len(names) == len(sets), "conditions": sum(len(sets[name].counted_levels) for name in names)}
