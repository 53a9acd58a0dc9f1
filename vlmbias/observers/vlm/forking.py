"""Letting several branches read on from one key-value cache, without copying its tensors."""

import copy
from functools import partial
from typing import Any

from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer

# These join new keys to the old in a new tensor. Others, such as a recurrent state, change theirs in place.
_NEVER_OVERWRITTEN = (DynamicLayer, DynamicSlidingWindowLayer)


def fork(cache: Any, *, is_last_pass: bool = False) -> Any:
    """A cache that can be read on from while this one stays as it is.

    For a branch's last pass it keeps nothing new, so each layer's keys and values are freed as soon as it is done.
    """
    forked = copy.copy(cache)
    vars(forked).update({name: dict(value) for name, value in vars(cache).items() if isinstance(value, dict)})
    forked.layers = []
    for layer in cache.layers:
        is_shared = type(layer) in _NEVER_OVERWRITTEN
        forked.layers.append(copy.copy(layer) if is_shared else copy.deepcopy(layer))
        if is_shared and is_last_pass:
            forked.layers[-1].update = partial(_update_a_copy, layer)
    return forked


def _update_a_copy(layer: Any, *arguments: Any, **keywords: Any) -> Any:
    return copy.copy(layer).update(*arguments, **keywords)
