"""A machine that cannot write to its cache."""

import json
import os
import shutil
import subprocess
import sys

import pytest

import vlmbias
from tests.processes import ROOT
from tests.simulated import write_set
from tests.tiny_models import build

# File modes don't bind root until it gives up that right.
AS_A_USER = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-all"] if os.geteuid() == 0 else []


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return build("llava", tmp_path_factory.mktemp("model") / "llava")


def test_a_read_only_cache_serves_what_it_holds(model, cache, tmp_path):
    archive = shutil.make_archive(tmp_path / "set", "zip", write_set(tmp_path / "set", copies=1))
    vlmbias.measure(model, archive, limit=2, out=tmp_path / "first")
    held = sorted(cache.rglob("*"))
    for path in (*held, cache):
        path.chmod(0o555)

    def measure(stimuli, out):
        command = [sys.executable, "-m", "vlmbias", "measure", "--model", model, "--stimuli", stimuli, "--limit", "4"]
        return subprocess.run([*AS_A_USER, *command, "--out", out, "--json"], cwd=ROOT, capture_output=True, text=True)

    served, lacking = measure(archive, tmp_path / "second"), measure("shapes", tmp_path / "third")
    assert sorted(cache.rglob("*")) == held
    for path in (*held, cache):
        path.chmod(0o755)
    assert served.returncode == 0, served.stderr
    (expected,) = vlmbias.measure(model, archive, limit=4, out=tmp_path / "first")
    (result,) = json.loads(served.stdout)["results"]
    assert (result["n"], result["hits"]) == (4, expected.hits)
    assert result["answer_mass"] == pytest.approx(expected.answer_mass, rel=1e-3)
    assert (lacking.returncode, lacking.stdout) == (1, "")
    assert "Set VLMBIAS_CACHE" in lacking.stderr
