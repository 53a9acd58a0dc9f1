"""A short run of benchmarks/interval_coverage.py, with bounds that allow for its smaller sample."""

from functools import partial

from benchmarks import interval_coverage as simulation
from vlmbias.scoring import load_sources


def test_intervals_cover_about_95_percent():
    for experiment, runs in (
        (partial(simulation.one_observer, n=200, trials=1), 2000),
        (partial(simulation.one_observer, n=200, trials=2), 400),
        (partial(simulation.real_difference, n=300), 400),
    ):
        for event, rate in simulation.rates(experiment, runs).items():
            assert 0.92 <= rate <= 0.98, event


def test_the_paired_test_keeps_its_level_even_when_accuracies_differ():
    for accuracy in (0.8, 0.2):
        rates = simulation.rates(partial(simulation.same_bias, n=600, accuracy=accuracy), 400)
        assert 0.025 <= rates["paired test rejects"] <= 0.075


def test_only_the_source_interval_covers_when_sources_matter(data):
    sources = simulation.design(load_sources(data / "published/classifier/resnet50.csv")[0])
    assert (sources.max(axis=0) + 1).tolist() == [160, 48]
    rates = simulation.rates(partial(simulation.crossed_sources, sources=sources, spread=1.5), 50)
    assert rates["source_interval covers"] >= 0.93
    assert rates["interval covers"] < 0.7
