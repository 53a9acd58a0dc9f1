"""Runs with names and values, a run as the baseline, and the DataFrames of results."""

import json
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import vlmbias
from tests.processes import ROOT
from tests.simulated import Checkpoint, PixelReader, write_set
from vlmbias.values import read_values

READER = "python:tests.simulated:PixelReader"


@pytest.fixture
def images(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_set(tmp_path / "set", copies=8)


def series(images, **flags):
    return [
        vlmbias.measure(Checkpoint(copies), images, name="tuned", values={"step": np.int64(100 * copies)}, **flags)
        for copies in (2, 4, 8)
    ]


def test_a_name_and_values_give_each_run_a_folder_and_a_row(images, cli):
    runs = series(images)
    assert [run[0].location for run in runs] == [f"runs/tuned-step-{step}/set" for step in (200, 400, 800)]
    summary = vlmbias.score(sorted(Path("runs").glob("*/*"))).summary
    assert summary[["model", "step", "shape_bias"]].to_numpy().tolist() == [
        ["tuned", 200, 0.25],
        ["tuned", 400, 0.5],
        ["tuned", 800, 1],
    ]
    assert "tuned (step 400)" in cli("score", *Path("runs").glob("*/*")).out
    vlmbias.export(runs[0], out="run.csv")
    assert vlmbias.score("run.csv")[0].values == {"step": 200}


def test_values_are_typed_changed_and_removed_from_the_command_line(images, cli):
    call = ["measure", "--model", READER, "--stimuli", images, "--limit", 4, "--json"]
    first = cli(*call, "--value", "step=100", "--value", "rate=1e-4", "--value", "size=7B").json["results"][0]
    assert read_values(["version=1.10"]) == {"version": "1.10"}
    assert first["values"] == {"step": 100, "rate": 0.0001, "size": "7B"}
    assert cli(*call, "--value", "step=5", "--value", "rate=").json["results"][0]["values"] == {"step": 5, "size": "7B"}
    assert "NAME=VALUE" in cli(*call, "--value", "100").err


def test_trials_have_their_model_and_outcome(images):
    trials = series(images)[0].trials
    assert trials["outcome"].value_counts().to_dict() == {"texture": 72, "congruent": 32, "shape": 24}
    assert (set(trials["model"]), set(trials["step"])) == ({"tuned"}, {200})


def test_each_row_is_tested_against_its_own_condition_in_the_baseline_run(images):
    first, *later = series(images, prompt=["neutral", "texture"])
    found = vlmbias.score(first, *later, baseline=first[0].location)
    rows = {(r.values["step"], r.prompt): (r.rank, r.shift and r.shift.bias["shape"]) for r in found}
    assert [rows[step, "neutral"] for step in (800, 400, 200)] == [(1, 0.75), (2, 0.25), (3, None)]
    assert rows[800, "texture"][1] == 0
    assert found[0].baseline == "tuned (step 200) neutral"
    assert found[0].shift.p_value == vlmbias.compare(first.blocks[0], later[1].blocks[0])[0].p_value
    (alone,) = vlmbias.measure(Checkpoint(6), images, baseline=f"{first[0].location}#texture", by=None, out="six")
    assert alone.shift.bias["shape"] == 0.75


def test_a_baseline_run_is_split_as_the_rows_are(images):
    first, second, _ = series(images)
    found = vlmbias.score(second, baseline=first, by="shape")
    assert [(r.group, r.shift.n, r.shift.hits["shape"]) for r in found] == [
        (label, 24, 0.25) for label in ("ant", "bee", "cow", "doe")
    ]


def test_a_baseline_that_is_missing_is_not_asked_as_a_prompt(images):
    with pytest.raises(vlmbias.InputError, match="does not exist"):
        vlmbias.measure(observer := PixelReader(), images, baseline="runs/none")
    assert observer.asked == []


def test_the_recorded_call_makes_the_run_again(images, cli):
    Path("mine.txt").write_text("Which texture is it?\n")
    flags = {"prompts": "mine.txt", "prompt": ["- why?", "neutral"], "limit": np.int64(6), "seed": 2, "calibrate": True}
    made = vlmbias.measure(READER, "set", **flags, values={"step": np.int64(1)}, cues=["shape", "texture"], out="run")
    vlmbias.measure(READER, "set", **flags, values={"step": 1}, cues=["shape", "texture"], out="run")
    (call,) = json.loads(Path("run/run.json").read_text())["calls"]
    head = subprocess.run(["git", "rev-parse", "HEAD"], cwd=ROOT, capture_output=True, text=True).stdout.strip()
    assert (call["files"], (call["commit"] or "")[:40]) == ({"mine.txt": "Which texture is it?\n"}, head)
    shutil.rmtree("run")
    assert cli(*shlex.split(call["command"])[1:], "--json").json == made.to_json()


def test_a_recorded_call_has_no_secret_and_no_command_for_a_loaded_model(images):
    vlmbias.measure(PixelReader(), images, limit=2, engine_option=["api_key=very-secret-1"], out="run")
    text = Path("run/run.json").read_text()
    (call,) = json.loads(text)["calls"]
    assert (call["command"], call["arguments"]["model"]) == (None, {"object": "PixelReader"})
    assert "very-secret" not in text
