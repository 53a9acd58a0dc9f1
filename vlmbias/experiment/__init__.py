"""Plans stimulus x condition, schedules it, and skips what is done."""

from vlmbias.experiment.conditions import Condition
from vlmbias.experiment.experiment import Experiment

__all__ = ["Condition", "Experiment"]
