"""What `measure` and `score` return."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar, overload

import pandas as pd

from vlmbias.analysis import Result, calibrated, summarise
from vlmbias.analysis.ranking import ranked
from vlmbias.analysis.result import Named
from vlmbias.analysis.summary import groups
from vlmbias.notebooks import ShownInNotebooks
from vlmbias.runs.logs.image_sets import logged_set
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
        """A row for each trial, with the columns of `export`, and `source` first if there are several."""
        tables = [block.table() for block in self.blocks]
        if len({block.location for block in self.blocks}) > 1:
            name = "source" if all("source" not in table for table in tables) else "source:"
            for table, block in zip(tables, self.blocks, strict=True):
                table.insert(0, name, block.location)
        return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()

    def to_json(self) -> dict[str, Any]:
        """What `--json` prints."""
        return {"results": [result.model_dump(mode="json") for result in self]}

    def __repr__(self) -> str:
        lines = "".join(f"  {self._in_brief(result)},\n" for result in self)
        return f"{type(self).__name__}([\n{lines}])"

    def _in_brief(self, result: NamedRow) -> str:
        raise NotImplementedError


class Results(WithTrials[Result]):
    """A result for each input, condition and group. The trials have the calibrated answers, if those were counted."""

    @classmethod
    def of(
        cls, blocks: Iterable[Block], *, calibrate: bool = False, by: str | None = None, baseline: str | None = None
    ) -> "Results":
        """Summarise the blocks. With `baseline`, a prompt's or condition's name, rank the rows against it."""
        raw = tuple(blocks)
        # People have no scores, and shouldn't stop a calibrated model from being shown beside them.
        only_people = all(block.is_people for block in raw)
        asked = [(block, calibrate and (only_people or not block.is_people)) for block in raw]
        results = [result for block, wanted in asked for result in summarise(block, calibrate=wanted, by=by)]
        counted = tuple(calibrated(block) if wanted else block for block, wanted in asked)
        if baseline is not None:
            parts = [part for block in _unpaired(counted, baseline) for _, part in groups(block, by)]
            results = ranked(results, parts, baseline)
        return cls(tuple(results), counted)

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
