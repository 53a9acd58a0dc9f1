"""A new readout is its class and one row of the table. This one asks for a label after a system prompt."""

from dataclasses import replace

import pytest

import vlmbias
from tests.simulated import PixelReader, write_set
from vlmbias.observers.base import Turn
from vlmbias.prompts import read_prompts
from vlmbias.readout_kinds import READOUTS, ReadoutKind
from vlmbias.readouts.label import Label

KIND = ReadoutKind(
    name="briefed",
    code=f"{__name__}:Briefed",
    needs="score_labels",
    method="The model was briefed, and the answer was its likeliest label",
    wording_parts=("instruction", "opening"),
    worded_like="label",
    needs_opening=True,
    has_scores=True,
)


class Briefed(Label):
    kind = KIND

    def question(self, ask):
        return replace(super().question(ask), earlier=(Turn("system", "Look closely."),))


class Conversing(PixelReader):
    takes_turns = True


@pytest.fixture
def stimuli(tmp_path, monkeypatch):
    monkeypatch.setitem(READOUTS, KIND.name, KIND)
    monkeypatch.chdir(tmp_path)
    return write_set(tmp_path / "set", copies=4)


def test_every_layer_knows_it(stimuli, cli, tmp_path):
    results = vlmbias.measure(Conversing(), stimuli, readout="briefed", prompt=["neutral", "texture"], out="run")
    assert [(result.readout, result.bias["shape"]) for result in results] == [("briefed", 1), ("briefed", 0)]
    assert results.blocks[0].origin.condition.rendered[0].startswith("Look closely.\nWhat is the object")
    assert cli("score", "run", "--calibrate", "--json").json["results"][0]["calibrated"]
    vlmbias.write_report("run", out="report.html")
    assert KIND.method in (tmp_path / "report.html").read_text(encoding="utf-8")

    found = vlmbias.steer(Conversing(), stimuli, toward="texture", readout="briefed", budget=8, out="search")
    (winner,) = read_prompts(found.prompt_file, {})
    assert "texture" in winner.wording("briefed").instruction


def test_an_observer_that_has_not_opted_in_to_earlier_turns_is_refused(stimuli):
    observer = PixelReader()
    with pytest.raises(vlmbias.InputError, match="PixelReader takes one turn only"):
        vlmbias.measure(observer, stimuli, readout="briefed")
    assert not observer.asked
