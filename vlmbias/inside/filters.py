"""`inspect filters`: how sparse, diverse and orthogonal each convolution's kernels are."""

import copy
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
import torch

from vlmbias.analysis import Caveat
from vlmbias.errors import InputError, refuse_unknown
from vlmbias.experiment.places import default_folder
from vlmbias.inside import kernels
from vlmbias.inside.asking import in_torch
from vlmbias.inside.results import DEGENERATE, FilterLayer, Filters
from vlmbias.inside.stored import save
from vlmbias.observers.checkpoints.finding import loaded_checkpoint
from vlmbias.observers.opening import open_observer
from vlmbias.options import ModelOptions
from vlmbias.storage.files import user_path
from vlmbias.storage.folders import refuse_file_in_the_way

Size = tuple[int, int]

_USUAL = (3, 3)
_FEW_KERNELS = 1_000  # with fewer, empty bins make up much of a shift


@dataclass(frozen=True)
class _Convolutions:
    """Those of one model whose kernels are larger than 1 x 1."""

    model: str
    revision: str | None
    weights: dict[str, torch.Tensor]

    def kernels(self, name: str) -> np.ndarray:
        return self.weights[name].flatten(0, 1).flatten(1).cpu().double().numpy()

    def size(self, name: str) -> Size:
        height, width = self.weights[name].shape[2:]
        return height, width

    def of_size(self, size: Size) -> np.ndarray:
        return np.concatenate([self.kernels(name) for name in self.weights if self.size(name) == size])

    @property
    def counts(self) -> Counter[Size]:
        counts = Counter[Size]()
        for name, weight in self.weights.items():
            counts[self.size(name)] += weight.shape[0] * weight.shape[1]
        return counts


def inspect_filters(
    model: Any, *, against: Any = None, name: str | None = None, out: str | Path | None = None, **options: Any
) -> Filters:
    """The sparsity, variance entropy and orthogonality of each convolution, and with `against` the shift from that.

    Both models are given as to `vlmbias.measure`, or as a torch module alone. `options` are the fields of
    `ModelOptions`, and only `device` and `trust_remote_code` hold for `against` too.
    """
    refuse_unknown("option", options, [field.name for field in fields(ModelOptions)])
    folder = user_path(out or default_folder(model, "filters", name))
    refuse_file_in_the_way(folder)
    own = _convolutions(model, ModelOptions(**options))
    shared = {key: value for key, value in options.items() if key in ("device", "trust_remote_code")}
    other = None if against is None else _convolutions(against, ModelOptions(**shared))
    size, total, warnings = None, None, []
    if other:
        if not (in_both := own.counts & other.counts):
            raise InputError(f"{own.model} and {other.model} have no size of kernel in common, so there is no shift.")
        ((size, fewest),) = in_both.most_common(1)
        total = kernels.shift(own.of_size(size), other.of_size(size))
        if fewest < _FEW_KERNELS:
            message = f"With fewer than {_FEW_KERNELS:,} kernels, even two like groups have a large shift by chance."
            warnings.append(Caveat("few_kernels", message))
    found = Filters(
        source=str(folder),
        model=name or own.model,
        revision=own.revision,
        against=other.model if other else None,
        against_revision=other.revision if other else None,
        shift=total,
        shift_size=size,
        layers=[_layer(layer, own, other) for layer in own.weights],
        warnings=warnings,
    )
    return save(found, own.model, own.revision, found.against, found.against_revision, options.get("dtype", "auto"))


def _convolutions(model: Any, options: ModelOptions) -> _Convolutions:
    revision: str | None
    if isinstance(model, torch.nn.Module):
        checkpoint = loaded_checkpoint(model)
        name, revision, network = checkpoint.name, checkpoint.revision, model
    else:
        with closing(open_observer(os.fspath(model) if isinstance(model, os.PathLike) else model, options)) as observer:
            name, revision = observer.record.model, observer.record.revision
            network = in_torch(observer, "inspect filters").layers.network
    weights = {path or type(network).__name__: weight.detach() for path, weight in _spatial_weights(network, "")}
    if not weights:
        raise InputError(f"{name} has no 2D convolution with kernels larger than 1 x 1, so it has no filters.")
    for path, weight in weights.items():
        if weight.is_meta or not weight.isfinite().all():
            raise InputError(f"The weights of {path} in {name} are {'offloaded' if weight.is_meta else 'not finite'}.")
    return _Convolutions(name, revision, weights)


def _spatial_weights(module: Any, path: str) -> Iterator[tuple[str, torch.Tensor]]:
    """An adapter's update counts as part of the convolution that it adapts."""
    if hasattr(module, "get_base_layer") and hasattr(module, "merge"):
        if isinstance(module.get_base_layer(), torch.nn.Conv2d):
            if not (adapted := copy.deepcopy(module)).merged:
                adapted.merge()
            yield from _spatial_weights(adapted.get_base_layer(), path)
    elif isinstance(module, torch.nn.Conv2d):
        if module.kernel_size != (1, 1):
            yield path, module.weight
    else:
        for name, child in module.named_children():
            yield from _spatial_weights(child, f"{path}.{name}".lstrip("."))


def _layer(name: str, own: _Convolutions, other: _Convolutions | None) -> FilterLayer:
    every, size = own.kernels(name), own.size(name)
    dense = every[~kernels.is_sparse(every)]
    entropy = kernels.variance_entropy(dense)
    judged = entropy if size == _USUAL else None
    has_twin = other is not None and name in other.weights and other.size(name) == size
    twin = other.kernels(name) if other and has_twin else every[:0]
    return FilterLayer(
        name=name,
        size=size,
        kernels=len(every),
        sparsity=1 - len(dense) / len(every),
        variance_entropy=entropy,
        random=None if judged is None else judged > kernels.random_threshold(len(dense)),
        degenerate=None if judged is None else judged < DEGENERATE,
        orthogonality=kernels.orthogonality(every.reshape(len(own.weights[name]), -1)),
        shift=kernels.shift(every, twin) if min(len(every), len(twin)) >= _FEW_KERNELS else None,
    )
