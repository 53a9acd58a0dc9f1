"""What a report is made of: rows of results, gathered by the stimulus set that they were measured on."""

from dataclasses import dataclass, field
from functools import cached_property

import pandas as pd

from vlmbias.analysis import Result
from vlmbias.probes import ProbeResult
from vlmbias.records import ConditionRecord, RunRecord
from vlmbias.scoring import Results
from vlmbias.steering import Search
from vlmbias.trials import Block

MOST_PLOTTED = 40


@dataclass(eq=False)
class Row:
    """One observer under one condition."""

    block: Block
    calibrate: bool = False
    name: str = ""
    aliases: list[str] = field(default_factory=list)
    """Every name by which a layout may mean it."""
    search: Search | None = None
    """If it is a search's winner, on the held-out half."""
    published: int | None = None
    """If it is a published log, its place in the table of those."""

    def __post_init__(self) -> None:
        self.as_given = self.block
        """With the model's name and the location that it was loaded with, which may be private."""

    @property
    def is_people(self) -> bool:
        return self.block.is_people

    @property
    def run(self) -> RunRecord | None:
        """None for a log."""
        return self.block.measured.run if self.block.measured else None

    @property
    def condition(self) -> ConditionRecord | None:
        return self.block.measured.condition if self.block.measured else None

    @property
    def result(self) -> Result:
        return self._scored[0]

    @property
    def counted(self) -> Block:
        """The trials behind `result`: with the calibrated answers, if it is calibrated."""
        return self._scored.blocks[0]

    @property
    def label(self) -> str:
        """Its name, for where no column says how it was scored."""
        return f"{self.name} (calibrated)" if self.result.calibrated else self.name

    @cached_property
    def _scored(self) -> Results:
        return Results.of([self.block], calibrate=self.calibrate and not self.is_people)


@dataclass(eq=False)
class Chapter:
    """All that was measured on one stimulus set with one list of cues. No figure spans two chapters."""

    name: str
    cues: tuple[str, ...]
    stimuli: pd.DataFrame
    """`id`, `image`, each cue's label, and `digest` if a run gave it. Every row's trials have these ids."""
    known: str | None = None
    """The known set that these stimuli are, which a name alone doesn't prove."""
    rows: list[Row] = field(default_factory=list)
    probed: list[Row] = field(default_factory=list)
    """The steps of probes, which are shown as curves and not as rows."""
    probes: list[ProbeResult] = field(default_factory=list)
    searches: list[tuple[str, Search]] = field(default_factory=list)
    """Each with the name of its observer."""
    notes: list[str] = field(default_factory=list)

    @property
    def is_clean(self) -> bool:
        """Whether some model saw the images as they are, so that points of reference apply."""
        models = [row for row in self.rows if not row.is_people] or self.rows
        return any(row.block.perturbation is None for row in models)

    @cached_property
    def plottable(self) -> list[Row]:
        """The rows with answers. Perturbed ones have their curves, and are left out if there are others."""
        return [row for row in self.rows if row.result.n and not (self.is_clean and row.block.perturbation)]

    @cached_property
    def plotted(self) -> list[Row]:
        """As many of them as a legend can tell apart, with the people last."""
        people = [row for row in self.plottable if row.is_people][: MOST_PLOTTED // 2]
        return [row for row in self.plottable if not row.is_people][: MOST_PLOTTED - len(people)] + people
