"""Every example runs as it is written, and so does the text that it had in the release."""

import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import nbclient
import nbformat
import numpy as np
import pytest

import vlmbias
from tests.processes import ROOT
from tests.report.pages import compiled
from vlmbias.options import DEFAULT_MODEL
from vlmbias.storage.files import file_digest
from vlmbias.study.design import read_study

EXAMPLES = ROOT / "examples"
EARLIER = ROOT / "tests" / "fixtures" / "examples-0.1.0"
"""The release's text of each example that has changed since."""
RELEASED_DIGESTS = {
    "measuring.py": "213196d10632c74c",
    "original-study.toml": "61363f31579a5eea",
    "own_model.py": "f021dcad62b3aa9a",
    "own_stimuli.py": "793fa7fa3be396b1",
    "small-study.toml": "71b9bea35d0c6436",
    "steering_prompts.py": "31982771bd1f2b0e",
    "study.sbatch": "d9c77794dd2611a0",
}

pytestmark = pytest.mark.usefixtures("workplace")


def each_text_of(name):
    paths = [path for path in (EXAMPLES / name, EARLIER / name) if path.exists()]
    return pytest.mark.parametrize("example", paths, ids=lambda path: path.parent.name)


@pytest.fixture
def run_script(monkeypatch):
    def run(script, *arguments):
        monkeypatch.setattr(sys, "argv", [str(script), *arguments])
        return runpy.run_path(str(script), run_name="__main__")

    return run


def test_each_example_has_a_test():
    names = {path.name for path in EXAMPLES.iterdir() if path.is_file()} | RELEASED_DIGESTS.keys()
    assert {f"test_{Path(name).stem.replace('-', '_')}" for name in names} <= globals().keys()


@pytest.mark.parametrize("name", RELEASED_DIGESTS)
def test_the_released_text_is_kept(name):
    kept = EARLIER / name if (EARLIER / name).exists() else EXAMPLES / name
    assert file_digest(kept).startswith(RELEASED_DIGESTS[name]), f"Copy {name}, as it was released, to {EARLIER}."


@each_text_of("measuring.py")
def test_measuring(example, run_script, stand_in):
    stand_in(DEFAULT_MODEL, "vlm")
    results = run_script(example)["results"]
    assert [(result.prompt, result.n) for result in results] == [("neutral", 12), ("texture", 12)]


@each_text_of("own_model.py")
def test_own_model(example, run_script, capsys):
    run_script(example)
    assert [line.partition(":")[0] for line in capsys.readouterr().out.splitlines()] == ["radius 0", "radius 3"]
    sharp, blurred = (vlmbias.score(f"runs/myopic-{radius}/cue-conflict").trials for radius in (0, 3))
    assert len(sharp) == len(blurred) == 32
    assert not np.allclose(sharp["logp_cat"], blurred["logp_cat"])


@each_text_of("own_stimuli.py")
def test_own_stimuli(example, run_script, stand_in, capsys):
    stand_in(DEFAULT_MODEL, "vlm")
    run_script(example)
    assert [line.partition(":")[0] for line in capsys.readouterr().out.splitlines()] == [
        f"prompt {prompt}, font size {size}" for prompt in ("word", "ink") for size in (24, 56)
    ]


@each_text_of("steering_prompts.py")
def test_steering_prompts(example, run_script):
    names = run_script(example, "python:tests.documented.oracle:Oracle")
    assert (names["found"].neutral.bias["texture"], names["found"].best.bias["texture"]) == (0, 1)
    assert [result.n for result in names["noisy"]] == [30, 30]


def test_factorial(run_script):
    (effect,) = run_script(EXAMPLES / "factorial.py")["results"].factors
    assert effect.groups == ("16", "44") and effect.bias.difference < 0  # a larger word draws SigLIP from the drawing
    assert {"by-font-size.pdf", "controls.table.tex"} <= {path.name for path in Path("paper").iterdir()}
    assert "font size (px)" in compiled(Path("paper"))


def test_checkpoints(run_script):
    outcome = run_script(EXAMPLES / "checkpoints.py")["outcome"]
    biases = {model.results[0].values["step"]: model.results[0].bias["shape"] for model in outcome.models}
    assert list(biases) == [0, 10, 20, 40] and biases[0] < 0.2 and biases[40] > 0.8
    assert {"series-step.pdf", "ranked-runs.table.tex"} <= {path.name for path in Path("paper").iterdir()}
    assert "training step" in compiled(Path("paper"))


def test_paper_figure(stand_in):
    stand_in("google/siglip-base-patch16-224", "siglip")
    notebook = nbformat.read(EXAMPLES / "paper_figure.ipynb", as_version=4)
    nbclient.execute(notebook, cwd=".")
    shown = [output["data"] for cell in notebook.cells for output in cell.get("outputs", ()) if "data" in output]
    assert sum("<table>" in each.get("text/html", "") for each in shown) >= 2
    assert any("image/png" in each for each in shown)
    assert Path("bias.pdf").read_bytes().startswith(b"%PDF") and "\\toprule" in Path("paper/summary.tex").read_text()


@each_text_of("small-study.toml")
def test_small_study(example, stand_in):
    stand_in("HuggingFaceTB/SmolVLM-256M-Instruct", "vlm")
    stand_in("google/siglip-base-patch16-224", "siglip")
    outcome = vlmbias.run_study(shutil.copy(example, "study.toml"), dry_run=True)
    assert [(model.trials, model.pending, model.errors) for model in outcome.models] == [(2 * 12, 2 * 12, [])] * 2


@each_text_of("original-study.toml")
def test_original_study(example, stand_in):
    for entry in read_study(example).entries[:7]:
        stand_in(entry.model, "vlm")
    stand_in("llmrails/ember-v1", "text config")  # the embedder, of which a dry run reads no more
    outcome = vlmbias.run_study(shutil.copy(example, "study.toml"), dry_run=True)
    assert [error for model in outcome.models for error in model.errors] == []
    # The VLMs have two readouts and three prompts, the CLIPs three prompts, and the classifiers one.
    assert [model.pending for model in outcome.models] == [6 * 32] * 7 + [3 * 32] * 6 + [32] * 7


@each_text_of("study.sbatch")
def test_study(example):
    Path("study.toml").write_text(
        'models = ["python:tests.simulated:PixelReader"]\nstimuli = ["cue-conflict", "shapes"]\nlimit = 4'
    )
    variables = {
        "SLURM_ARRAY_TASK_ID": "1",
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        "PYTHONPATH": str(ROOT),
    }
    subprocess.run(["bash", example], env=os.environ | variables, check=True)
    (folder,) = Path("runs").glob("*/*")
    assert (folder.name, vlmbias.score(folder)[0].n) == ("cue-conflict", 4)
