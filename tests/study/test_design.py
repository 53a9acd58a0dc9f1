"""The study file, and how tasks share it."""

import os
import re
import subprocess

import pytest

from tests.processes import ROOT
from vlmbias import InputError
from vlmbias.study.design import read_study


@pytest.fixture
def read(tmp_path):
    def study(text):
        (tmp_path / "study.toml").write_text(text)
        return read_study(tmp_path / "study.toml")

    return study


def test_a_model_overrides_the_top(read):
    first, second = read(
        'batch_size = 2\nprompt = ["shape", "shape"]\nmodels = ["a/b", {model = "a/c", batch-size = 3}]'
    ).entries
    assert (first.name, first.prompt, first.options) == ("b", ["shape"], {"batch_size": 2})
    assert (second.name, second.prompt, second.options) == ("c", ["shape"], {"batch_size": 3})


def test_a_local_model_is_named_alike_from_any_folder(read, tmp_path):
    (tmp_path / "step-900").mkdir()
    (tmp_path / "latest").symlink_to("step-900")
    assert read('models = ["latest"]').entries[0].name == "step-900"


def test_a_file_from_another_system(tmp_path):
    text = '[[models]]\r\nmodel = "a/b"\r\nname = "cafe\u0301"\r\n'
    (tmp_path / "study.toml").write_bytes(text.encode("utf-8-sig"))
    assert read_study(tmp_path / "study.toml").entries[0].name == "caf\u00e9"


@pytest.mark.parametrize("count", [1, 2, 4, 6, 9])
def test_tasks_share_out_everything_once(read, count):
    design = read('models = ["a", "b", "c"]\nstimuli = ["one", "two"]')
    shares = [(e.name, s) for task in range(count) for e in design.share(f"{task + 1}/{count}") for s in e.stimuli]
    assert shares == [(name, stimuli) for name in "abc" for stimuli in ("one", "two")]
    with pytest.raises(InputError, match="from 1 to N"):
        design.share(f"0/{count}")


def test_a_job_that_is_submitted_again_keeps_its_share(tmp_path):
    script = ROOT / "examples" / "study.sbatch"
    (size,) = re.findall(r"^#SBATCH --array=1-(\d+)$", script.read_text(), re.MULTILINE)
    (tmp_path / "vlmbias").write_text('#!/bin/sh\necho "$@"')
    (tmp_path / "vlmbias").chmod(0o755)
    slurm = {"SLURM_ARRAY_TASK_ID": "2", "SLURM_ARRAY_TASK_MAX": "2", "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    called = subprocess.check_output(["bash", script, "own.toml"], env=slurm, text=True)
    assert called == f"run own.toml --task 2/{size}\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "lists no models"),
        ("models = [", "study.toml"),
        ('models = ["a/b"]\nlimt = 3', "Did you mean 'limit'"),
        ('models = ["a/b"]\nlimit = "3"', "study.toml: limit: Input should be a valid integer"),
        ('models = ["a/b", {model = "a/c", limit = 0}]', "study.toml: model 2: limit"),
        ('models = ["a/b"]\ndtype = "half"', "dtype"),
        ('models = ["a/b"]\nbatch_size = "8"', "batch_size"),
        ('models = ["a/b"]\nbatch_size = 8\nbatch-size = 4', "given twice"),
        ('models = ["a/b"]\ntrust_remote_code = "no"', "trust_remote_code"),
        ('models = ["a/b"]\nreadouts = ["leter"]', "Did you mean 'letter'"),
        ('models = ["a/b"]\nprompts = ["texture"]', "List it under `prompt`"),
        ('models = ["a/b"]\nperturb = "nois:0.1"', "Did you mean 'noise'"),
        ('models = ["a/b"]\nreport = "study.toml"', "ends in .html"),
        ('models = ["a/b", "c/B"]', "share the folder b"),
        ('models = ["a/b"]\nname = "c"', "belongs in a model's table"),
        ('[[models]]\nmodel = "a/b"\nout = "c"', "belongs at the top"),
        ('[[models]]\nname = "b"', "model: Field required"),
        ('[[models]]\nmodel = "a/b"\nname = "../b"', "cannot be a folder"),
    ],
)
def test_a_bad_study_is_refused_before_it_starts(cli, tmp_path, text, message):
    (tmp_path / "study.toml").write_text(text)
    outcome = cli("run", "study.toml")
    assert outcome.status == 2
    assert message in outcome.err
