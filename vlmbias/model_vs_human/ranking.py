"""Complete results among the published ones."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from vlmbias.model_vs_human.figures import FIGURES
from vlmbias.model_vs_human.results import BenchmarkResult, FourFigures, PublishedRow
from vlmbias.storage.toml import read_toml

_FILE = Path(__file__).with_name("published.toml")
_BETTER = {"accuracy_difference": -1, "observed_consistency": 1, "error_consistency": 1}
_OTHER_PROTOCOL = ("not_held_out", "other_people", "cropped")
"""The warnings under which a result is not comparable with the published ones."""


def published_credit() -> str:
    return read_toml(_FILE)["credit"]


def ranked(results: Sequence[BenchmarkResult]) -> tuple[tuple[BenchmarkResult, ...], tuple[PublishedRow, ...]]:
    """The results in their order, each with a rank if it may have one, and the published rows that they stand among."""
    places = [place for place, result in enumerate(results) if _may_be_ranked(result)]
    if not places:
        return tuple(results), ()
    rows = read_toml(_FILE)["models"].items()
    published = [PublishedRow(model=model, **dict(zip(FIGURES, own, strict=False))) for model, own in rows]
    ranks = _ranks([*(results[place] for place in places), *published])
    own = dict(zip(places, ranks, strict=False))
    return (
        tuple(result.model_copy(update={"rank": own.get(place)}) for place, result in enumerate(results)),
        tuple(row.model_copy(update={"rank": rank}) for row, rank in zip(published, ranks[len(places) :], strict=True)),
    )


def _may_be_ranked(result: BenchmarkResult) -> bool:
    return result.complete and not any(warning.code in _OTHER_PROTOCOL for warning in result.warnings)


def _ranks(rows: Sequence[FourFigures]) -> list[int]:
    """By the mean of a row's ranks in the three figures of likeness, to the three places that were published."""
    table = pd.DataFrame(
        {key: [sign * round(row.figure(key) or 0, 3) for row in rows] for key, sign in _BETTER.items()}
    )
    return table.rank(ascending=False).sum(axis=1).rank(method="min").astype(int).tolist()
