"""How often the 95 % intervals hold the true value, and how often the tests reject a true null.

    python benchmarks/interval_coverage.py --stimuli cue-conflict --runs 1000

The observers are simulated, so the truth is known. Only the stimuli's sources are used, not their images.
"""

import argparse
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

from vlmbias.analysis import error_consistency, shift_between, stimulus_hits
from vlmbias.analysis.comparison import t_test
from vlmbias.analysis.hits import source_codes
from vlmbias.analysis.result import Interval
from vlmbias.analysis.summary import share_intervals, source_intervals
from vlmbias.stimuli import load_stimuli
from vlmbias.trials import CUE, Block

CUES = ("first", "second")
BIAS, ACCURACY = 0.6, 0.8
RESAMPLES = 1999

Generator = np.random.Generator
Experiment = Callable[[Generator], dict[str, bool]]


def answers(rng: Generator, lean: np.ndarray, accuracy: float = ACCURACY, trials: int = 1) -> np.ndarray:
    """Mean hits of an observer whose hits on each stimulus go to the first cue with probability `lean`."""
    chances = np.column_stack([accuracy * lean, accuracy * (1 - lean), np.full(len(lean), 1 - accuracy)])
    return rng.multinomial(trials, chances)[:, :2] / trials


def leanings(rng: Generator, n: int) -> np.ndarray:
    """Most stimuli pull every observer the same way, as real ones do. The mean is BIAS."""
    return rng.beta(BIAS / 2, (1 - BIAS) / 2, n)


def holds(interval: Interval | None, truth: float) -> bool:
    return interval is not None and interval[0] <= truth <= interval[1]


def one_observer(rng: Generator, n: int, trials: int) -> dict[str, bool]:
    bias, accuracy = share_intervals(answers(rng, leanings(rng, n), trials=trials), CUES, averaged=trials > 1)
    return {"bias covered": holds(bias["first"], BIAS), "accuracy covered": holds(accuracy, ACCURACY)}


def real_difference(rng: Generator, n: int) -> dict[str, bool]:
    lean = leanings(rng, n)
    shift = shift_between(answers(rng, lean), answers(rng, 0.8 * lean, 0.7), CUES, resamples=RESAMPLES, seed=seed(rng))
    return {
        "bias difference covered": holds(shift.interval["first"], -0.2 * BIAS),
        "accuracy difference covered": holds(shift.accuracy_interval, 0.7 - ACCURACY),
    }


def same_bias(rng: Generator, n: int, accuracy: float = ACCURACY, trials: int = 1) -> dict[str, bool]:
    lean = leanings(rng, n)
    first, second = answers(rng, lean, trials=trials), answers(rng, lean, accuracy, trials)
    shift = shift_between(first, second, CUES, resamples=RESAMPLES, seed=seed(rng))
    return {"paired test rejects": (shift.p_value or 1) < 0.05, "t-test rejects": (t_test(first, second) or 1) < 0.05}


def consistent_pair(rng: Generator, n: int, kappa: float = 0.4) -> dict[str, bool]:
    """An observer who copies a share of another's answers, and is as often right, has that share as its kappa."""
    first = rng.random(n) < BIAS
    second = np.where(rng.random(n) < kappa, first, rng.random(n) < BIAS)
    tables = (
        pd.DataFrame({"id": range(n), CUE + "cue": "a", "pred_label": np.where(r, "a", "b")}) for r in (first, second)
    )
    blocks = [Block("", None, None, "", None, ("cue",), ("a", "b"), table) for table in tables]
    return {"error consistency covered": holds(error_consistency(*blocks).interval, kappa)}


def crossed_sources(rng: Generator, sources: np.ndarray, spread: float) -> dict[str, bool]:
    """Each source image shifts the log-odds of all its stimuli, by a normal draw whose SD is `spread`."""
    effects = sum(rng.normal(0, spread, codes.max() + 1)[codes] for codes in sources.T)
    hits = answers(rng, 1 / (1 + np.exp(-0.5 - effects)))
    nodes, weights = np.polynomial.hermite_e.hermegauss(60)
    truth = np.average(1 / (1 + np.exp(-0.5 - spread * np.sqrt(sources.shape[1]) * nodes)), weights=weights)
    plain, _ = share_intervals(hits, CUES, averaged=False)
    wide = source_intervals(hits, sources, plain) or {}
    return {"source_interval covers": holds(wide["first"], truth), "interval covers": holds(plain["first"], truth)}


def seed(rng: Generator) -> int:
    return int(rng.integers(2**32))


def rates(experiment: Experiment, runs: int) -> dict[str, float]:
    """How often each of the experiment's events happens."""
    rng = np.random.default_rng(0)
    return dict(pd.DataFrame(experiment(rng) for _ in range(runs)).mean())


def design(block: Block) -> np.ndarray:
    """The source images of the block's conflict stimuli."""
    sources = source_codes(block, stimulus_hits(block).index)
    if sources is None:
        raise SystemExit("These stimuli have no source images.")
    return sources


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--stimuli", default="cue-conflict")
    parser.add_argument("--runs", type=int, default=1000)
    arguments = parser.parse_args()
    shown = load_stimuli(arguments.stimuli)
    sources = design(Block("", None, None, "", None, shown.cues, shown.labels, shown.table().assign(pred_label=None)))
    grid = " x ".join(str(count) for count in sources.max(axis=0) + 1)
    experiments: dict[str, Experiment] = {
        "1,200 stimuli": partial(one_observer, n=1200, trials=1),
        "60 stimuli": partial(one_observer, n=60, trials=1),
        "200 stimuli in 4 orders": partial(one_observer, n=200, trials=4),
        "two observers, 1,200 stimuli": partial(real_difference, n=1200),
        "two observers, 100 stimuli": partial(real_difference, n=100),
        "kappa 0.4, 400 stimuli": partial(consistent_pair, n=400),
        f"{grid} sources, SD 0.5": partial(crossed_sources, sources=sources, spread=0.5),
        f"{grid} sources, SD 1.5": partial(crossed_sources, sources=sources, spread=1.5),
        "same bias, 1,200 stimuli": partial(same_bias, n=1200),
        "same bias, 100 stimuli": partial(same_bias, n=100),
        "same bias, 200 stimuli in 2 orders": partial(same_bias, n=200, trials=2),
        "same bias, accuracy 80 and 20, 1,200 stimuli": partial(same_bias, n=1200, accuracy=0.2),
    }
    for name, experiment in experiments.items():
        found = ", ".join(f"{event} {100 * rate:.1f}" for event, rate in rates(experiment, arguments.runs).items())
        print(f"{name}: {found}", flush=True)


if __name__ == "__main__":
    main()
