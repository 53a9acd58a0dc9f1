"""Fractions from one source would all rank below percentages from another."""

from collections.abc import Mapping, Sequence

import pandas as pd

from vlmbias.analysis import Caveat
from vlmbias.probes.model_table import ModelTable
from vlmbias.probes.run_figures import Figure

_NOT_SHARES = ("bandwidth", "centre")
_LARGEST_SHARE = 2  # a relative accuracy may pass 1


def on_one_scale(
    tables: Mapping[str, ModelTable], figures: Sequence[Figure]
) -> tuple[dict[str, pd.DataFrame], dict[str, Caveat]]:
    """The tables with percentages as fractions where the evidence settles that, and the columns where it does not.

    A column is known to hold shares if a run gives it, or if a table writes it with % signs.
    """
    measured = {figure.column for figure in figures}
    shares = {column for column in measured if column.rpartition(":")[2] not in _NOT_SHARES}
    shares.update(*(table.percentages for table in tables.values()))
    scaled = {origin: table.cells.copy() for origin, table in tables.items()}
    fractions: dict[str, str] = {}
    percentages: dict[str, str] = {}
    for origin, cells in scaled.items():
        for column in cells.select_dtypes("number"):
            sizes = cells[column].abs()
            is_plain = column not in tables[origin].percentages
            if column in shares and is_plain and sizes.median() > _LARGEST_SHARE and sizes.max() <= 100:
                cells[column] /= 100
            elif sizes.max() <= 1 or not is_plain:
                fractions.setdefault(column, origin)
            elif sizes.median() > 1 and (sizes.median() <= 100 or column in shares):
                percentages.setdefault(column, origin)
    for column in measured & shares:
        fractions.setdefault(column, "the runs")
    unclear = {
        column: Caveat(
            code="mixed_scales",
            message=f"{column} looks like a fraction in {fractions[column]} and a percentage in {origin}, so it has "
            "no rho. Write percentages with a % sign, or put values that are on one scale into one table.",
        )
        for column, origin in percentages.items()
        if column in fractions and column not in measured - shares
    }
    return scaled, unclear
