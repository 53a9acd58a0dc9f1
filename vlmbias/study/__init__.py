"""Whole studies: models x stimuli x prompts x readouts from one file."""

from vlmbias.study.progress import Outcome
from vlmbias.study.running import StudyResult, run_study

__all__ = ["Outcome", "StudyResult", "run_study"]
