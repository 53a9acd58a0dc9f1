"""Each model's biases and benchmarks, gathered from runs and from tables."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from vlmbias.analysis import Caveat
from vlmbias.errors import InputError
from vlmbias.files import user_path
from vlmbias.probes.model_table import ModelTable, read_model_table
from vlmbias.probes.run_figures import Figure, Run, run_figures
from vlmbias.probes.scales import on_one_scale
from vlmbias.runs.folder import RunFolder
from vlmbias.scoring.sources import Source, load_sources


@dataclass(frozen=True, eq=False)
class Gathered:
    table: pd.DataFrame
    """A row for each model. A run's columns are named as in `cue-conflict:accuracy`."""
    caveats: list[Caveat]
    unclear: dict[str, Caveat]
    """The columns whose values can't be ranked, with the reason."""


@dataclass
class _Cells:
    values: dict[str, dict[str, object]] = field(default_factory=lambda: defaultdict(dict))
    """By model, and then by column."""
    origins: dict[tuple[str, str], str] = field(default_factory=dict)

    def enter(self, model: str, column: str, value: object, origin: str) -> None:
        if pd.isna(value) or value == "" or self.values[model].get(column) == value:
            return
        if column in self.values[model]:
            raise InputError(
                f"{model} has two values for {column}, from {self.origins[model, column]} and from {origin}. "
                "Give one of them, or pick a condition with --prompt or RUN#condition."
            )
        self.values[model][column], self.origins[model, column] = value, origin

    def known_as(self, name: str) -> str:
        """The model that a table means, which may leave out the owner, as in `resnet50` for `timm/resnet50`."""
        same = [model for model in self.values if model.casefold() == name.casefold()]
        tails = [
            model for model in self.values if model.casefold().endswith((f"/{name.casefold()}", f":{name.casefold()}"))
        ]
        return same[0] if same else tails[0] if len(tails) == 1 else name


def gather(sources: Sequence[Source], *, prompt: str | None, name: str | None, group: str | None) -> Gathered:
    tables, runs = dict[str, ModelTable](), dict[tuple[str, str | None], Run]()
    for source in sources:
        path = user_path(source) if isinstance(source, str | Path) else None
        if path and path.is_file() and (table := read_model_table(path, name, group)) is not None:
            tables[str(source)] = table
            continue
        is_picked = path is None or not RunFolder(path).exists
        for block in load_sources(source):
            runs.setdefault((block.source, block.model), Run([], is_picked)).blocks.append(block)
    figures, caveats = run_figures(list(runs.values()), prompt)
    scaled, unclear = on_one_scale(tables, figures)
    return Gathered(_joined(figures, scaled), caveats, unclear)


def _joined(figures: Sequence[Figure], tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
    cells = _Cells()
    for figure in figures:
        cells.enter(figure.model, figure.column, figure.value, figure.origin)
    # A name is found within a fuller one, so tables that give owners go first.
    for origin in sorted(tables, key=lambda origin: not any(re.search("[/:]", m) for m in tables[origin].index)):
        # Names are matched first, so that a table's rows can't match each other.
        models = [cells.known_as(model) for model in tables[origin].index]
        for model, (_, row) in zip(models, tables[origin].iterrows(), strict=True):
            for column, value in row.items():
                cells.enter(model, column, value, origin)
    return pd.DataFrame.from_dict(cells.values, orient="index").infer_objects()
