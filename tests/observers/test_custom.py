import sys

import pytest
import torch

import vlmbias
from tests.simulated import write_set

SOURCE = """
from __future__ import annotations
from dataclasses import dataclass
import vlmbias

@dataclass
class Parrot(vlmbias.Observer):
    word: str = "ant"
    device: str = "cpu"

    def generate(self, images, questions):
        return [[f"{self.word} on {self.device}"] * len(questions) for _ in images]

class Stranger: ...
class Mute(vlmbias.Observer): ...
def broken():
    return 1 / 0
"""


@pytest.fixture
def measure(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    write_set(tmp_path / "set", copies=1)
    (tmp_path / "my_parrot.py").write_text(SOURCE)
    yield lambda name, *flags: cli("measure", "--model", f"python:{name}", "--stimuli", "set", "--out", "run", *flags)
    sys.modules.pop("my_parrot", None)


@pytest.mark.parametrize("place", ["my_parrot.py", "my_parrot"])
def test_gets_its_arguments_and_resumes(place, measure):
    for _ in range(2):
        outcome = measure(f"{place}:Parrot", "--engine-option", "word=cow", "--device", "abacus", "--json")
        assert outcome.json["results"][0]["readout"] == "text"
    trials = vlmbias.score("run").trials
    assert (len(trials), set(trials["response"]), set(trials["pred_label"])) == (16, {"cow on abacus"}, {"cow"})


def test_other_code_or_arguments_do_not_share_a_run(measure, tmp_path):
    assert measure("my_parrot.py:Parrot").status == 0
    assert "holds a run with revision" in measure("my_parrot.py:Parrot", "--engine-option", "word=cow").err
    (tmp_path / "my_parrot.py").write_text(SOURCE.replace("ant", "bee"))
    assert "holds a run with revision" in measure("my_parrot.py:Parrot").err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["my_parrot.py"], "python:FILE.py:CLASS"),
        (["gone.py:Parrot"], "no Python file gone.py"),
        (["gone:Parrot"], "No module named 'gone'"),
        (["my_parrot.py:Parot"], "Did you mean 'Parrot'"),
        (["my_parrot.py:Stranger"], "subclass of vlmbias.Observer"),
        (["my_parrot.py:Mute"], "no method that a readout can use"),
        (["my_parrot.py:broken"], "(my_parrot.py, line 17): ZeroDivisionError"),
        (["my_parrot.py:Parrot", "--quantize", "4bit"], "--quantize has no effect"),
        (["my_parrot.py:Parrot", "--engine-option", "colour=red"], "'colour'"),
    ],
)
def test_mistakes(arguments, message, measure):
    outcome = measure(*arguments)
    assert outcome.status == 2
    assert message in outcome.err


@pytest.mark.parametrize(
    ("pair", "message"),
    [
        (("name", None), "a str is no model"),
        ((torch.nn.Linear(2, 1000), None), r"\(model, transform\)"),
        ((torch.nn.Linear(2, 10), print), "a head of 10 classes"),
    ],
)
def test_wrong_loaded_models(pair, message, tmp_path):
    with pytest.raises(vlmbias.InputError, match=message):
        vlmbias.measure(pair, write_set(tmp_path / "set", copies=1), out=tmp_path / "run")
