"""Arithmetic for arrays and tensors alike, so that one readout gives both the scores and their gradient."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import special

from vlmbias.errors import VlmbiasError


def library_of(*values: Any) -> Any:
    """torch if any of them is a tensor, and else NumPy. A user's own observer may do without torch."""
    return sys.modules["torch"] if any(hasattr(value, "requires_grad") for value in values) else np


def as_floats(*values: Any) -> list[Any]:
    """All in float64: as tensors if any of them needs a gradient, and else as arrays."""
    if any(getattr(value, "requires_grad", False) for value in values):
        return [sys.modules["torch"].as_tensor(value).double() for value in values]
    return [np.asarray(value, dtype=float) for value in values]


def rows_from(method: Callable[..., Any], items: Sequence[object]) -> Any:
    """What an observer's method gives for these images or texts, which must be a row for each."""
    (rows,) = as_floats(method(items))
    if rows.ndim != 2 or len(rows) != len(items):
        raise VlmbiasError(f"The observer gave embeddings of shape {rows.shape} for {len(items)} inputs.")
    return rows


def unit(rows: Any) -> Any:
    """At length 1. A row that is zero or has overflowed becomes NaN, and so an invalid trial."""
    with np.errstate(invalid="ignore"):
        return rows / library_of(rows).linalg.norm(rows, axis=-1, keepdims=True)


def logsumexp(values: Any) -> Any:
    """Over the last axis."""
    return special.logsumexp(values, axis=-1) if library_of(values) is np else values.logsumexp(-1)


def log_softmax(values: Any) -> Any:
    with np.errstate(invalid="ignore"):
        return values - logsumexp(values)[..., None]
