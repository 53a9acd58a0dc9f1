"""Scoring, comparing and exporting stored trials. None of it needs a model."""

from vlmbias.scoring.results import Results

__all__ = ["Results"]
