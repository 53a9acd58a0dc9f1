"""The nine incompetence scores of Müller et al. (2023). Each is higher for an image that is less familiar."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from scipy.special import logsumexp, softmax
from sklearn.covariance import LedoitWolf
from sklearn.decomposition import PCA
from sklearn.metrics import pairwise_distances_argmin_min
from sklearn.mixture import GaussianMixture
from sklearn.preprocessing import normalize

from vlmbias.observers.base import LastLayer

Need = Literal["features", "logits", "probabilities", "last layer"]

_EXPLAINED = 0.95  # of the variance, by the components that PCA keeps
_ADDED_VARIANCE = 0.1  # of the features' mean variance, for each of a mixture's
_REACT_CLIP = 0.99
_MOST_VIM_DIMENSIONS = 1_000


@dataclass(frozen=True)
class Signals:
    """What the model gave for some images, each with a row for an image. What it cannot give is None."""

    features: Any = None
    logits: Any = None
    confidence: Any = None
    """The largest probability, where there are no logits to take it from."""


@dataclass(frozen=True)
class Familiar:
    """The reference images that scores are fitted to."""

    features: Any
    labels: np.ndarray
    """Numbered from 0, with none left out."""
    last_layer: Any = None
    seed: int = 0


Scorer = Callable[[Signals], Any]


def _knn(familiar: Familiar) -> Scorer:
    known = normalize(familiar.features)
    return lambda new: pairwise_distances_argmin_min(normalize(new.features), known)[1]


def _mahalanobis(familiar: Familiar) -> Scorer:
    """A reference often has fewer images than there are features, so the shared covariance is shrunk."""
    features, labels = familiar.features, familiar.labels
    means = np.stack([features[labels == label].mean(0) for label in range(labels.max() + 1)])
    covariance = LedoitWolf(assume_centered=True, store_precision=False).fit(features - means[labels]).covariance_
    variances, directions = np.linalg.eigh(covariance)
    kept = variances > variances.max() * 1e-12
    whitening = directions[:, kept] / np.sqrt(variances[kept])
    centre = means.mean(0)
    whitened = (means - centre) @ whitening
    return lambda new: pairwise_distances_argmin_min((new.features - centre) @ whitening, whitened)[1] ** 2


def _gmm(familiar: Familiar) -> Scorer:
    added = _ADDED_VARIANCE * familiar.features.var(0).mean()
    mixture = GaussianMixture(
        familiar.labels.max() + 1, covariance_type="diag", reg_covar=added, max_iter=1_000, random_state=familiar.seed
    ).fit(familiar.features)
    return lambda new: -mixture.score_samples(new.features)


def _pca(familiar: Familiar) -> Scorer:
    pca = PCA(svd_solver="full").fit(familiar.features)
    # With every direction kept, the error would be nothing but rounding.
    count = min(int(np.searchsorted(pca.explained_variance_ratio_.cumsum(), _EXPLAINED)) + 1, pca.n_features_in_ - 1)
    return lambda new: np.square(_residual(new.features - pca.mean_, pca.components_[:count])).mean(1)


def _vim(familiar: Familiar) -> Scorer:
    layer: LastLayer = familiar.last_layer
    origin = -np.linalg.pinv(layer.weight, rtol=1e-6) @ layer.bias
    count = min(_MOST_VIM_DIMENSIONS, min(familiar.features.shape) // 2)
    principal = np.linalg.svd(familiar.features - origin, full_matrices=False)[2][:count]

    def length(features: np.ndarray) -> np.ndarray:
        return np.asarray(np.linalg.norm(_residual(features - origin, principal), axis=1))

    # Its size alone counts. SigLIP's largest logits can be negative, which would turn the score round.
    scale = abs(layer.logits(familiar.features).max(1).mean()) / length(familiar.features).mean()
    return lambda new: scale * length(new.features) - logsumexp(new.logits, axis=1)


def _energy(familiar: Familiar) -> Scorer:
    return lambda new: -logsumexp(new.logits, axis=1)


def _energy_react(familiar: Familiar) -> Scorer:
    most = np.quantile(familiar.features, _REACT_CLIP)
    return lambda new: -logsumexp(familiar.last_layer.logits(np.minimum(new.features, most)), axis=1)


def _max_logit(familiar: Familiar) -> Scorer:
    return lambda new: -new.logits.max(1)


def _max_probability(familiar: Familiar) -> Scorer:
    return lambda new: -new.confidence if new.logits is None else -softmax(new.logits, axis=1).max(1)


def _residual(rows: np.ndarray, directions: np.ndarray) -> np.ndarray:
    return np.asarray(rows - rows @ directions.T @ directions)


@dataclass(frozen=True)
class Score:
    needs: Need
    fit: Callable[[Familiar], Scorer]


SCORES = {
    "knn": Score("features", _knn),
    "mahalanobis": Score("features", _mahalanobis),
    "gmm": Score("features", _gmm),
    "pca": Score("features", _pca),
    "vim": Score("last layer", _vim),
    "energy": Score("logits", _energy),
    "energy-react": Score("last layer", _energy_react),
    "max-logit": Score("logits", _max_logit),
    "max-probability": Score("probabilities", _max_probability),
}
