"""The tests that a report makes among a chapter's rows."""

import contextlib
import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from vlmbias.analysis import Result, calibrated, paired_shift, summarise
from vlmbias.analysis.factors import corrected, factor_effects
from vlmbias.analysis.groups import has_columns, has_levels, refuse_other_columns
from vlmbias.analysis.paired import resamples_for, with_holm
from vlmbias.analysis.ranking import ranked
from vlmbias.analysis.result import FactorEffect, Shift
from vlmbias.errors import InputError
from vlmbias.prompts import NEUTRAL, short_name
from vlmbias.public_names import public_name
from vlmbias.report.layout import Layout
from vlmbias.report.rows import Chapter, Row
from vlmbias.report.series import Series, series_of
from vlmbias.scoring.baselines import against_run, is_same
from vlmbias.trials import LEVEL_COLUMN, Block
from vlmbias.values import spelled_out

MOST_PAIRED = 12
"""With more rows, each is tested against the first alone."""


@dataclass(frozen=True)
class Factor:
    by: str
    results: dict[Row, list[Result]]
    """One for each group."""
    effects: list[tuple[Row, FactorEffect]]


@dataclass(eq=False)
class Inference:
    chapter: Chapter
    layout: Layout
    baseline_run: Sequence[Block] = ()

    @cached_property
    def rows(self) -> list[Row]:
        """A search's winner has its own test, which allows for the number of tries."""
        return [row for row in self.chapter.plottable if not row.search]

    @cached_property
    def series(self) -> Series | None:
        return series_of(self.rows, self.layout)

    @cached_property
    def pairs(self) -> list[tuple[Row, Row, Shift]]:
        """Second minus first, for rows that share stimuli."""
        rows, found = self.rows, []
        pairs = list(itertools.combinations(rows, 2))[: None if len(rows) <= MOST_PAIRED else len(rows) - 1]
        for first, second in pairs:
            with contextlib.suppress(InputError):
                found.append(
                    (first, second, paired_shift(first.counted, second.counted, resamples=resamples_for(len(pairs))))
                )
        shifts = with_holm([shift for *_, shift in found])
        return [(first, second, shift) for (first, second, _), shift in zip(found, shifts, strict=True)]

    @cached_property
    def ranking(self) -> list[tuple[Row, Result]]:
        """The rows that have a baseline, each result with its shift from that. By default it is each run's neutral."""
        rows = self.rows
        if not self.baseline_run:
            counts = Counter(row.block.location for row in rows)
            rows = [row for row in rows if counts[row.block.location] > 1]
        results, blocks = [row.result for row in rows], [row.counted for row in rows]
        try:
            if self.baseline_run:
                run, names = zip(*map(self._as_baseline, self.baseline_run), strict=True)
                found = against_run(results, blocks, run, None, names)
            else:
                found = ranked(results, blocks, short_name(self.layout.baseline or NEUTRAL))
        except InputError:  # it belongs to another chapter
            return []
        by_address = {(row.result.address, row.result.model, row.result.readout): row for row in rows}
        ranking = [(by_address[r.address, r.model, r.readout], r) for r in found if r.baseline]
        return ranking if any(result.shift for _, result in ranking) else []

    @cached_property
    def factors(self) -> list[Factor]:
        found = []
        for by in dict.fromkeys([*self.layout.by, *self._unasked_level]):
            if rows := [row for row in self.rows if has_columns(row.counted, by)]:
                refuse_other_columns([row.as_given for row in rows], by)
                effects = [(row, effect) for row in rows for effect in factor_effects(row.counted, by)]
                tested = zip(effects, corrected([effect for _, effect in effects]), strict=True)
                results = {row: [each for each in summarise(row.counted, by=by) if each.n] for row in rows}
                found.append(Factor(by, results, [(row, effect) for (row, _), effect in tested]))
        return found

    @property
    def _unasked_level(self) -> list[str]:
        """A set that has levels is split by them."""
        level = LEVEL_COLUMN
        is_asked = level in map(str.casefold, self.layout.by)
        return [level] if not is_asked and any(has_levels(row.counted) for row in self.rows) else []

    def _as_baseline(self, block: Block) -> tuple[Block, str]:
        """Its trials as they are counted, and a name with no private path in it."""
        if row := next((row for row in self.rows if is_same(row.as_given, block)), None):
            return row.counted, row.name
        name = self.layout.called(public_name(block.model or block.location))
        name += f" ({spelled_out(block.values)})" if block.values else ""
        is_calibrated = any(row.calibrate for row in self.rows) and not block.is_people
        return calibrated(block) if is_calibrated else block, f"{name} {block.condition}"
