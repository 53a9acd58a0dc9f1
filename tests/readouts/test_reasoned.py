"""The reasoned readout, on an observer that follows its own reasoning."""

import pytest

import vlmbias
from tests.experiment.talkers import Talker
from tests.simulated import PixelReader, write_set


@pytest.fixture
def stimuli(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_set(tmp_path / "set", copies=3)


def test_the_letter_is_read_after_the_reasoning_which_is_kept(stimuli, tmp_path):
    found = vlmbias.measure(observer := Talker(), stimuli, readout="reasoned", out="run")
    assert (found[0].hits, found[0].warnings) == ({"shape": 0, "texture": 36}, [])
    trials = found.trials
    assert list(trials["response"]) == [f"<think>The texture is {label}</think>" for label in trials["texture"]]
    question = observer.heard[-1][1]
    assert question.text.endswith("reason about it step by step.") and not question.thinks
    assert question.later[0].startswith("The texture is") and question.later[1].startswith("Answer with the option's")

    assert vlmbias.measure(again := Talker(), stimuli, readout="reasoned", calibrate=True, out="run")[0].calibrated
    assert not again.heard
    plain = vlmbias.measure(Talker(), stimuli, out="run")
    assert vlmbias.compare(plain, found)[0].difference["shape"] == -1
    vlmbias.write_report("run", out="report.html", figures="figures", formats=["csv"])
    methods = (tmp_path / "figures" / "methods.txt").read_text(encoding="utf-8")
    assert "first wrote its reasoning" in methods and "max tokens: 256" in methods
    assert "The texture is" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(("budget", "bias"), [(7, 1), (20, 0)])
def test_reasoning_that_is_cut_off_still_gives_an_answer(stimuli, budget, bias):
    (result,) = vlmbias.measure(Talker(), stimuli, readout="reasoned", max_tokens=budget, out="run")
    assert (result.invalid, result.cut_off, result.bias["shape"]) == (0, 36, bias)
    assert [warning.code for warning in result.warnings] == ["cut_off"]


def test_a_prompt_can_ask_for_other_reasoning_and_open_it(stimuli, tmp_path):
    (tmp_path / "own.toml").write_text('[own]\nreasoning = "Say what you see."\nopening = "Well: "')
    found = vlmbias.measure(observer := Talker(), stimuli, readout="reasoned", prompts="own.toml", limit=1, out="run")
    question = observer.heard[-1][1]
    assert question.text.startswith("Which option best") and question.text.endswith("\nSay what you see.")
    assert found.trials["response"][0].startswith("Well: <think>") and question.later[0].startswith("Well:")


def test_a_prompts_question_is_kept_beside_its_own_request_to_reason(stimuli, tmp_path):
    (tmp_path / "own.toml").write_text('[own]\nletter.instruction = "Name it."\nreasoned.reasoning = "Think."')
    vlmbias.measure(observer := Talker(), stimuli, readout="reasoned", prompts="own.toml", limit=1, out="run")
    lines = observer.heard[-1][1].text.splitlines()
    assert (lines[0], lines[-1]) == ("Name it.", "Think.")


def test_a_failed_request_is_asked_again(stimuli):
    class Failing(Talker):
        def generate(self, images, questions):
            rows = super().generate(images, questions)
            return [
                [None] * len(row) if im.getpixel((0, 0))[2] == 1 else row for im, row in zip(images, rows, strict=True)
            ]

    Failing.name = "Talker"
    flags = {"readout": "reasoned", "answer_prefix": "", "out": "run"}
    assert vlmbias.measure(Failing(), stimuli, **flags)[0].missing == 16
    assert vlmbias.measure(observer := Talker(), stimuli, **flags)[0].complete and len(observer.heard) == 16


def test_a_model_that_cannot_write_is_refused(stimuli):
    with pytest.raises(vlmbias.InputError, match=r"cannot serve the reasoned readout\. It can: letter, label\."):
        vlmbias.measure(PixelReader(), stimuli, readout="reasoned", out="run")
