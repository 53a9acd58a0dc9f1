"""What `measure` and `score` return."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, overload

import pandas as pd

from vlmbias.analysis import Result, calibrated, summarise
from vlmbias.analysis.ranking import ranked
from vlmbias.analysis.summary import groups
from vlmbias.runs.image_sets import logged_set
from vlmbias.trials import Block


@dataclass(frozen=True, eq=False, repr=False)
class Results(Sequence[Result]):
    """A result for each source, condition and group, with the trials behind them."""

    results: tuple[Result, ...]
    blocks: tuple[Block, ...]
    """The trials that were counted: with the calibrated answers, where calibration was asked for."""

    @classmethod
    def of(
        cls, blocks: Iterable[Block], *, calibrate: bool = False, by: str | None = None, baseline: str | None = None
    ) -> "Results":
        """Summarise the blocks. With `baseline`, a prompt's or condition's name, rank the rows against it."""
        raw = tuple(blocks)
        # People have no scores, and shouldn't stop a calibrated model from being shown beside them.
        is_model = ["subject" not in block.trials.columns for block in raw]
        asked = [
            (block, calibrate and (model or not any(is_model))) for block, model in zip(raw, is_model, strict=True)
        ]
        results = [result for block, wanted in asked for result in summarise(block, calibrate=wanted, by=by)]
        counted = tuple(calibrated(block) if wanted else block for block, wanted in asked)
        if baseline is not None:
            parts = [part for block in _unpaired(counted, baseline) for _, part in groups(block, by)]
            results = ranked(results, parts, baseline)
        return cls(tuple(results), counted)

    @cached_property
    def trials(self) -> pd.DataFrame:
        """A row for each trial, with the columns of `export`, and `source` first if there are several."""
        tables = [block.table() for block in self.blocks]
        if len({block.source for block in self.blocks}) > 1:
            name = "source" if all("source" not in table for table in tables) else "source:"
            for table, block in zip(tables, self.blocks, strict=True):
                table.insert(0, name, block.source)
        return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()

    def to_json(self) -> dict[str, Any]:
        """What `--json` prints."""
        return {"results": [result.model_dump(mode="json") for result in self.results]}

    @overload
    def __getitem__(self, index: int) -> Result: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Result]: ...
    def __getitem__(self, index: int | slice) -> Result | Sequence[Result]:
        return self.results[index]

    def __len__(self) -> int:
        return len(self.results)

    def __repr__(self) -> str:
        rows = (f"  {r.source}#{r.condition}: n={r.n}, accuracy={r.accuracy}, bias={r.bias},\n" for r in self.results)
        return f"Results([\n{''.join(rows)}])"


def _unpaired(blocks: Sequence[Block], baseline: str) -> list[Block]:
    """The blocks, under ids of their own where a folder's logs saw other images than its baseline did."""
    bases = {block.source: logged_set(block) for block in blocks if block.condition == baseline}
    return [
        replace(block, trials=block.trials.assign(id=f"{logged_set(block)}/" + block.trials["id"]))
        if (base := bases.get(block.source)) and base.differs_from(logged_set(block))
        else block
        for block in blocks
    ]
