"""The hardest of the experiments in benchmarks/probe_coverage.py, with fewer runs."""

import runpy

import numpy as np
import pandas as pd
import pytest

from tests.processes import ROOT

EXPERIMENTS = runpy.run_path(str(ROOT / "benchmarks" / "probe_coverage.py"))["experiments"]()


@pytest.mark.parametrize(
    "name", ["ruined, 32 stimuli x 4", "ruined, 16 sources x 6 stimuli", "spared, 100 stimuli in uneven classes"]
)
def test_intervals_hold_the_truth(name):
    rng = np.random.default_rng(0)
    assert pd.DataFrame(EXPERIMENTS[f"probe, {name}"](rng) for _ in range(300)).mean().min() >= 0.93
