"""What `benchmark` returns."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from vlmbias.analysis.result import Caveat, Figures, Interval, Named, Result
from vlmbias.model_vs_human.figures import FIGURES
from vlmbias.prompts import NEUTRAL
from vlmbias.public_names import numbered_apart
from vlmbias.runs.logs.psychophysics import NO_CONDITION
from vlmbias.scoring.frames import with_ends, with_values
from vlmbias.scoring.results import WithTrials
from vlmbias.values import Values, spelled_out


class FourFigures(Figures):
    """Each is a mean over people, then over a set's counted levels, and then over sets."""

    accuracy_difference: float | None = None
    """The square of the difference between two accuracies."""
    observed_consistency: float | None = None
    error_consistency: float | None = None
    ood_accuracy: float | None = None

    def figure(self, key: str) -> float | None:
        return getattr(self, key)


class Estimated(FourFigures):
    interval: dict[str, Interval | None] = dict.fromkeys(FIGURES)
    """By figure. It allows for other images, and not for other people."""


class Level(Figures):
    level: str
    counted: bool
    """Whether it enters the set's figures."""
    n: int
    accuracy: float
    accuracy_interval: Interval | None = None
    """A model's."""
    range: Interval | None = None
    """Among people, the lowest and the highest accuracy."""


class OnSet(Estimated):
    n: int
    """The images at the counted levels."""
    people: int
    levels: list[Level]
    """Empty for a set that is taken whole."""


class OverSets(Estimated):
    complete: bool
    """Whether it covers all the sets. If not, its figures are means over its `sets` alone."""
    conditions: int
    sets: dict[str, OnSet]
    cue_conflict: Result | None
    """The shape bias, as `score` gives it."""


class BenchmarkResult(OverSets, Named):
    """One observer under one condition."""

    values: Values
    calibrated: bool
    rank: int | None = None
    """Its place among the other complete results and the published rows."""
    missing_sets: list[str]
    people: Estimated
    """Among people, on the same sets."""
    warnings: list[Caveat]


class PublishedRow(FourFigures):
    model: str
    rank: int | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Benchmark(WithTrials[BenchmarkResult]):
    """A result for each observer and condition. The blocks' `values` have the name of each one's `set`."""

    people: OverSets
    """On every set that some result has."""
    published: tuple[PublishedRow, ...]
    """Empty unless some result can be ranked among them."""

    @cached_property
    def names(self) -> list[str]:
        """A distinct one for each result."""
        names = [_name(result, has_twins=sum(r.model == result.model for r in self) > 1) for result in self]
        uses = Counter(names)
        return list(
            numbered_apart(f"{n} in {r.location}" if uses[n] > 1 else n for n, r in zip(names, self, strict=True))
        )

    @property
    def summary(self) -> pd.DataFrame:
        """A row for each result and set. The row of the means has the set `all`."""
        rows = []
        for result in self:
            for name, own in {"all": result, **result.sets}.items():
                row = result.model_dump(include={"source", "model", "readout", "condition"}) | {"set": name}
                for key in FIGURES:
                    row |= with_ends(key, own.figure(key), own.interval[key])
                row |= result.model_dump(include={"calibrated", "complete", "rank"})
                row["warnings"] = ", ".join(warning.code for warning in result.warnings)
                rows.append(with_values(row, result.values))
        return pd.DataFrame(rows)

    def to_json(self) -> dict[str, Any]:
        published = [row.model_dump(mode="json") for row in self.published]
        return super().to_json() | {"people": self.people.model_dump(mode="json"), "published": published}

    def _in_brief(self, result: BenchmarkResult) -> str:
        figures = ", ".join(f"{key}={result.figure(key)}" for key in FIGURES)
        return f"{result.model} {result.condition}: complete={result.complete}, {figures}"


def _name(result: BenchmarkResult, *, has_twins: bool) -> str:
    condition = "" if result.condition in (NEUTRAL, NO_CONDITION) else result.condition
    readout, scoring = result.readout if has_twins else "", "calibrated" if result.calibrated else ""
    details = ", ".join(filter(None, [readout, spelled_out(result.values), scoring]))
    return " ".join(filter(None, [result.model, condition, details and f"({details})"]))
