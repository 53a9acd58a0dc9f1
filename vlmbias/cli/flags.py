"""Flags that several commands share."""

from dataclasses import asdict
from typing import Annotated, Any

from cyclopts import Parameter

from vlmbias.options import ModelOptions, ReadoutOptions

ModelFlags = Annotated[ModelOptions | None, Parameter(name="*", group="Model")]
ReadoutFlags = Annotated[ReadoutOptions | None, Parameter(name="*", group="Readout")]


def as_keywords(*groups: ModelOptions | ReadoutOptions | None) -> dict[str, Any]:
    """The flags as the keyword arguments of the Python API."""
    return {name: value for group in groups if group is not None for name, value in asdict(group).items()}


def comma_list(text: str | None) -> list[str] | None:
    return None if text is None else [item.strip() for item in text.split(",")]
