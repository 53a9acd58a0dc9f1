"""Scoring, comparing and exporting stored trials. None of it needs a model."""

from vlmbias.runs.published import Published, published
from vlmbias.scoring.comparisons import Comparisons, compare, consistency_matrix
from vlmbias.scoring.exporting import export
from vlmbias.scoring.matching import Match, match
from vlmbias.scoring.names import row_names
from vlmbias.scoring.results import Results
from vlmbias.scoring.sources import load_sources, score

__all__ = [
    "Comparisons",
    "Match",
    "Published",
    "Results",
    "compare",
    "consistency_matrix",
    "export",
    "load_sources",
    "match",
    "published",
    "row_names",
    "score",
]
