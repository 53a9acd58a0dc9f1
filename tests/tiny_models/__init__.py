"""Tiny random models of real architectures, with their real processors, and the plain way to use each."""

from tests.tiny_models.families import FAMILIES, build
from tests.tiny_models.plain_use import Reference, picture, reference

__all__ = ["FAMILIES", "Reference", "build", "picture", "reference"]
