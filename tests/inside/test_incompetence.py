"""Each score against pytorch-ood, or against its formula where that library has another variant or none."""

import numpy as np
import pytest
import torch
from pytorch_ood import detector
from scipy.spatial.distance import cdist
from scipy.stats import multivariate_normal

from vlmbias.inside.incompetence import SCORES, Familiar, Signals
from vlmbias.inside.regions import threshold_of
from vlmbias.observers.base import LastLayer

random = np.random.default_rng(0)
LABELS = np.repeat(np.arange(4), 30)
KNOWN = np.abs(12 * random.normal(size=(4, 20))[LABELS] + random.normal(size=(120, 20)) * np.linspace(0.3, 2, 20))
NEW = np.abs(KNOWN[::5] + random.normal(size=(24, 20)) * np.linspace(0.1, 12, 24)[:, None])
LAYER = LastLayer(random.normal(size=(6, 20)) / 10, random.normal(size=6))
known, new, weight, bias, logits = (torch.tensor(each).float() for each in (KNOWN, NEW, *LAYER, LAYER.logits(NEW)))


def ours(name, features=KNOWN, labels=LABELS):
    return SCORES[name].fit(Familiar(features, labels, LAYER))(Signals(NEW, LAYER.logits(NEW)))


def close_to(expected):
    return pytest.approx(np.ravel(expected), rel=1e-3, abs=1e-4)


def test_scores_on_logits():
    assert ours("energy") == close_to(detector.EnergyBased.score(logits))
    assert ours("max-logit") == close_to(detector.MaxLogit.score(logits))
    assert ours("max-probability") == close_to(detector.MaxSoftmax.score(logits))


def test_energy_with_react():
    def head(x):
        return x.flatten(1) @ weight.T + bias

    theirs = detector.ReAct(lambda x: x, head, threshold=float(known.quantile(0.99)))
    assert ours("energy-react") == close_to(theirs.predict(new[..., None, None]))
    assert ours("energy-react") != close_to(ours("energy"))


def test_vim():
    theirs = detector.ViM(None, d=10, w=weight, b=bias).fit_features(known, torch.tensor(LABELS))
    assert ours("vim") == close_to(theirs.predict_features(new))


def test_knn():
    theirs = detector.KNN(None, k=1).fit_features(known, torch.tensor(LABELS))
    assert ours("knn") == close_to(theirs.predict_features(new))


@pytest.mark.parametrize("step", [1, 10])
def test_mahalanobis_with_more_and_fewer_images_than_features(step):
    """The shrinkage is that of Ledoit and Wolf (2004), lemmas 3.2 to 3.4."""
    features, labels = KNOWN[::step], LABELS[::step]
    means = np.stack([features[labels == label].mean(0) for label in range(4)])
    rows = features - means[labels]
    sample = rows.T @ rows / len(rows)
    target = np.trace(sample) / 20 * np.eye(20)
    noise = sum(np.square(np.outer(row, row) - sample).sum() for row in rows) / len(rows) ** 2
    share = min(noise / np.square(sample - target).sum(), 1)
    inverse = np.linalg.inv(share * target + (1 - share) * sample)
    assert ours("mahalanobis", features, labels) == close_to(cdist(NEW, means, "mahalanobis", VI=inverse).min(1) ** 2)


def test_the_mixture_on_classes_that_lie_far_apart():
    classes, added = [KNOWN[label == LABELS] for label in range(4)], KNOWN.var(0).mean() / 10
    densities = [multivariate_normal(own.mean(0), np.diag(own.var(0) + added)).logpdf(NEW) for own in classes]
    assert ours("gmm") == close_to(np.log(4) - np.logaddexp.reduce(densities))


def test_the_error_of_a_pca():
    variances, directions = np.linalg.eigh(np.cov(KNOWN.T))
    dropped = directions[:, variances.cumsum() <= 0.05 * variances.sum()]
    assert ours("pca") == close_to(np.square((NEW - KNOWN.mean(0)) @ dropped).sum(1) / 20)


@pytest.mark.parametrize("count", [19, 40, 160])
def test_the_threshold_covers_95_percent_whatever_the_size_of_the_reference(count):
    draws = np.random.default_rng(0).uniform(size=(2000, count))
    assert np.mean([threshold_of(own) for own in draws]) == pytest.approx(0.95, abs=0.003)
