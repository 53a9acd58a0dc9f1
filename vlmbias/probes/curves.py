"""Accuracy relative to the reference, step by step. `hits` is stimuli x the recipe's perturbations."""

import numpy as np

from vlmbias.analysis.intervals import bootstrap_interval, envelope, percentiles, ratio, stimulus_bootstrap, wilson
from vlmbias.analysis.result import Interval
from vlmbias.probes.recipes import Recipe
from vlmbias.probes.results import Curve, Step


def means(hits: np.ndarray) -> np.ndarray:
    return ratio(hits.sum(axis=0), np.full(hits.shape[1], len(hits)))


def resampled(hits: np.ndarray) -> np.ndarray:
    """Accuracies of redrawn samples, resamples x columns. A stimulus is drawn with all its conditions."""
    return stimulus_bootstrap(hits) if len(hits) else hits


def defined(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None


def accuracy_interval(hits: np.ndarray, draws: np.ndarray) -> Interval | None:
    """For one condition. As in `measure`, it is Wilson's unless hits are means over several trials."""
    return bootstrap_interval(draws, len(hits)) if (hits % 1).any() else wilson(hits.sum(), len(hits))


def interval_around(value: float | None, draws: np.ndarray) -> Interval | None:
    """The draws' central 95 %. If they don't vary there is none, since no sample gives certainty."""
    interval = percentiles(draws)
    if value is None or interval is None or interval[1] - interval[0] < 1e-9:
        return None
    # Figures from whole thresholds move in jumps, so the sample's own may lie outside the central draws.
    return envelope(interval, (value, value))


def relative(accuracy: np.ndarray) -> np.ndarray:
    return ratio(accuracy, accuracy[..., :1])


def mean_relative(recipe: Recipe, accuracy: np.ndarray) -> dict[str, np.ndarray]:
    return {name: relative(accuracy)[..., recipe.columns(name)].mean(axis=-1) for name in recipe.series}


def curves(recipe: Recipe, hits: np.ndarray) -> dict[str, Curve]:
    accuracy, draws = means(hits), resampled(hits)
    kept, kept_draws = relative(accuracy), relative(draws)
    mean, mean_draws = mean_relative(recipe, accuracy), mean_relative(recipe, draws)
    recognised = int((hits[:, 0] > 0).sum())
    return {
        name: Curve(
            perturbation=steps[0].kind,
            steps=[
                Step(
                    level=step.level,
                    accuracy=defined(accuracy[column]),
                    accuracy_interval=accuracy_interval(hits[:, column], draws[:, column]),
                    relative=defined(kept[column]),
                    interval=bootstrap_interval(kept_draws[:, column], recognised),
                )
                for step, column in zip(steps, recipe.columns(name), strict=True)
            ],
            mean=defined(float(mean[name])),
            interval=bootstrap_interval(mean_draws[name], recognised),
        )
        for name, steps in recipe.series.items()
    }
