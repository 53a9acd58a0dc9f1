"""What `measure` and `score` return."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar, overload

import pandas as pd

from vlmbias.analysis import Result, calibrated, summarise
from vlmbias.analysis.factors import corrected, factor_effects
from vlmbias.analysis.groups import groups, refuse_other_columns
from vlmbias.analysis.ranking import ranked
from vlmbias.analysis.result import FactorEffect, Named
from vlmbias.notebooks import ShownInNotebooks
from vlmbias.runs.logs.image_sets import logged_set
from vlmbias.scoring.baselines import against_run
from vlmbias.scoring.frames import summary_frame, trials_frame
from vlmbias.trials import Block

Row = TypeVar("Row")
NamedRow = TypeVar("NamedRow", bound=Named)


@dataclass(frozen=True, eq=False)
class Rows(ShownInNotebooks, Sequence[Row]):
    """What a command returns, which can be indexed and looped over like its `rows`."""

    rows: tuple[Row, ...]

    @overload
    def __getitem__(self, index: int) -> Row: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Row]: ...
    def __getitem__(self, index: int | slice) -> Row | Sequence[Row]:
        return self.rows[index]

    def __len__(self) -> int:
        return len(self.rows)


@dataclass(frozen=True, eq=False, repr=False)
class WithTrials(Rows[NamedRow]):
    """Results, with the trials behind them."""

    blocks: tuple[Block, ...]

    @property
    def results(self) -> tuple[NamedRow, ...]:
        return self.rows

    @cached_property
    def trials(self) -> pd.DataFrame:
        """A row for each trial, with the columns of `export`, its `model` and `outcome`, and the run's values."""
        return trials_frame(self.blocks)

    def to_json(self) -> dict[str, Any]:
        """What `--json` prints."""
        return {"results": [result.model_dump(mode="json") for result in self]}

    def __repr__(self) -> str:
        lines = "".join(f"  {self._in_brief(result)},\n" for result in self)
        return f"{type(self).__name__}([\n{lines}])"

    def _in_brief(self, result: NamedRow) -> str:
        raise NotImplementedError


@dataclass(frozen=True, eq=False, repr=False)
class Results(WithTrials[Result]):
    """A result for each input, condition and group. The trials have the calibrated answers, if those were counted."""

    factors: tuple[FactorEffect, ...] = ()
    """With `by`, the tests between the groups."""

    @classmethod
    def of(
        cls,
        blocks: Iterable[Block],
        *,
        calibrate: bool = False,
        by: str | None = None,
        baseline: str | Sequence[Block] | None = None,
    ) -> "Results":
        """Summarise the blocks. `baseline` ranks the rows against a prompt's or condition's name, or a run's blocks."""
        raw = tuple(blocks)
        if by is not None:
            refuse_other_columns(raw, by)
        # People have no scores, and shouldn't stop a calibrated model from being shown beside them.
        only_people = all(block.is_people for block in raw)
        asked = [(block, calibrate and (only_people or not block.is_people)) for block in raw]
        results = [result for block, wanted in asked for result in summarise(block, calibrate=wanted, by=by)]
        counted = tuple(calibrated(block) if wanted else block for block, wanted in asked)
        if isinstance(baseline, str):
            parts = [part for block in _unpaired(counted, baseline) for _, part in groups(block, by)]
            results = ranked(results, parts, baseline)
        elif baseline:
            run = [calibrated(block) if calibrate and not block.is_people else block for block in baseline]
            results = against_run(results, counted, run, by)
        effects = [effect for block in counted for effect in factor_effects(block, by)] if by else []
        return cls(tuple(results), counted, corrected(effects))

    @property
    def summary(self) -> pd.DataFrame:
        """A row for each result."""
        return summary_frame(self)

    def to_json(self) -> dict[str, Any]:
        factors = [effect.model_dump(mode="json") for effect in self.factors]
        return super().to_json() | ({"factors": factors} if any(result.group is not None for result in self) else {})

    def _in_brief(self, result: Result) -> str:
        return f"{result.address}: n={result.n}, accuracy={result.accuracy}, bias={result.bias}"


def _unpaired(blocks: Sequence[Block], baseline: str) -> list[Block]:
    """Prefix the ids of each log that saw other images than its baseline, so that like file names don't pair them."""
    bases = {block.location: logged_set(block) for block in blocks if block.condition == baseline}
    return [
        replace(block, trials=block.trials.assign(id=f"{logged_set(block)}/" + block.trials["id"]))
        if (base := bases.get(block.location)) and base.differs_from(logged_set(block))
        else block
        for block in blocks
    ]
