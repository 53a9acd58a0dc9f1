"""A run folder of format 1, which every later version must open whole."""

import shutil

import pytest

import vlmbias
from tests.processes import ROOT
from tests.simulated import PixelReader

FIXTURES = ROOT / "tests" / "fixtures"


def test_it_gives_the_figures_that_it_was_written_with():
    results = vlmbias.score(FIXTURES / "run-format-1")
    assert [(r.condition, r.readout, r.complete, r.n, r.trials, r.hits["shape"]) for r in results] == [
        ("neutral+orders=2", "letter", True, 4, 8, 4),
        ("texture+orders=2", "letter", True, 4, 8, 0),
        ("neutral+noise:0.01", "label", True, 12, 12, 12),
    ]
    assert results[0].answer_mass == pytest.approx(0.97)


def test_it_resumes_with_nothing_to_compute(tmp_path):
    out, observer = shutil.copytree(FIXTURES / "run-format-1", tmp_path / "run"), PixelReader()
    vlmbias.measure(observer, FIXTURES / "stimuli-format-1", prompt=["neutral", "texture"], orders=2, limit=4, out=out)
    vlmbias.measure(observer, FIXTURES / "stimuli-format-1", readout="label", perturb="noise:0.01", out=out)
    assert observer.asked == []
