"""Figures, intervals and tests, as pure functions of trials."""

from vlmbias.analysis.calibration import calibrated
from vlmbias.analysis.hits import stimulus_hits
from vlmbias.analysis.paired import holm, paired_shift, shift_between
from vlmbias.analysis.result import Caveat, Result, Shift
from vlmbias.analysis.summary import summarise

__all__ = [
    "Caveat",
    "Result",
    "Shift",
    "calibrated",
    "holm",
    "paired_shift",
    "shift_between",
    "stimulus_hits",
    "summarise",
]
