"""Figures of a convolution's kernels (Gavrikov and Keuper, 2022). `kernels` has a flattened kernel in each row."""

import math

import numpy as np
from sklearn.decomposition import PCA

_SPARSE = 0.01  # of the layer's largest magnitude
_BINS = 70
_LEAST_SHARE = 1e-7  # of a bin, so that an empty one leaves the divergence finite
_ROUNDING = 1e-20  # a variance, as a share of the mean square


def is_sparse(kernels: np.ndarray) -> np.ndarray:
    largest = np.abs(kernels).max(1)
    return np.asarray(largest <= _SPARSE * largest.max())


def variance_entropy(kernels: np.ndarray) -> float | None:
    """Of the PCA's explained-variance ratios, to base 10. It takes two kernels."""
    if len(kernels) < 2:
        return None
    if _are_alike(kernels):
        return 0.0
    ratios = _pca(kernels).explained_variance_ratio_
    return max(-float(ratios[ratios > 0] @ np.log10(ratios[ratios > 0])), 0.0)


def random_threshold(count: int) -> float:
    """So many random kernels of 3 x 3 have a higher variance entropy than this."""
    return 1.26 / (1 + math.exp(-0.89 * (math.log2(count) - 2.30))) - 0.31


def orthogonality(rows: np.ndarray) -> float | None:
    """`rows` has each output channel's weights. A channel of zeros has no direction, and is left out."""
    lengths = np.linalg.norm(rows, axis=1)
    directions = rows[lengths > 0] / lengths[lengths > 0, None]
    if (count := len(directions)) < 2:
        return None
    return max(1 - float(np.abs(directions @ directions.T - np.eye(count)).sum()) / (count * (count - 1)), 0.0)


def shift(first: np.ndarray, second: np.ndarray) -> float | None:
    """The symmetric KL divergence of two groups of kernels along each shared component, weighted by its variance."""
    first, second = _at_magnitude_one(first), _at_magnitude_one(second)
    if not len(first) or not len(second):
        return None
    if _are_alike(both := np.concatenate([first, second])):
        return 0.0
    pca, total = _pca(both), 0.0
    for weight, values in zip(pca.explained_variance_ratio_, pca.transform(both).T, strict=True):
        if weight > _LEAST_SHARE:
            p, q = (_histogram(own, (values.min(), values.max())) for own in np.split(values, [len(first)]))
            total += float(weight * (p - q) @ np.log(p / q))
    return total


def _pca(kernels: np.ndarray) -> PCA:
    return PCA(svd_solver="full").fit(kernels)


def _are_alike(kernels: np.ndarray) -> bool:
    return bool(kernels.var(0).sum() <= _ROUNDING * np.square(kernels).mean())


def _at_magnitude_one(kernels: np.ndarray) -> np.ndarray:
    largest = np.abs(kernels).max(1, keepdims=True)
    return np.asarray(kernels[largest[:, 0] > 0] / largest[largest[:, 0] > 0])


def _histogram(values: np.ndarray, span: tuple[float, float]) -> np.ndarray:
    shares = np.maximum(np.histogram(values, _BINS, span)[0] / len(values), _LEAST_SHARE)
    return np.asarray(shares / shares.sum())
