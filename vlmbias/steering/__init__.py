"""Searching for prompts that move a bias, and testing them on stimuli that the search never saw."""

from vlmbias.steering.guidance import guided
from vlmbias.steering.record import Search, read_searches
from vlmbias.steering.result import Steering
from vlmbias.steering.steering import steer

__all__ = ["Search", "Steering", "guided", "read_searches", "steer"]
