"""Figures, intervals and tests, as pure functions of trials."""

from vlmbias.analysis.calibration import calibrated
from vlmbias.analysis.comparison import Comparison, outcomes
from vlmbias.analysis.consistency import consistency_among, error_consistency
from vlmbias.analysis.hits import stimulus_hits
from vlmbias.analysis.paired import holm, paired_shift, shift_between
from vlmbias.analysis.result import Caveat, Confidence, Consistency, Result, Shift
from vlmbias.analysis.summary import summarise

__all__ = [
    "Caveat",
    "Comparison",
    "Confidence",
    "Consistency",
    "Result",
    "Shift",
    "calibrated",
    "consistency_among",
    "error_consistency",
    "holm",
    "outcomes",
    "paired_shift",
    "shift_between",
    "stimulus_hits",
    "summarise",
]
