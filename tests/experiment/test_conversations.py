"""System prompts and worked examples as conditions."""

import json
from collections import Counter
from pathlib import Path

import pytest
from PIL import Image

import vlmbias
from tests.experiment.talkers import Talker, examples_in, label_in
from tests.simulated import LABELS, PixelReader, write_set
from vlmbias import InputError

TALKER = "python:tests.experiment.talkers:Talker"


@pytest.fixture
def stimuli(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_set(tmp_path / "set", copies=4)


def biases(results):
    return {result["condition"]: result["bias"]["shape"] for result in results}


def sources(image):
    copy = image.getpixel((0, 0))[2]
    return {(label_in(image, cue), copy) for cue in (0, 1)}


@pytest.mark.parametrize("readout", ["letter", "label"])
def test_each_is_a_row_that_resumes_and_is_tested_against_the_plain_one(cli, stimuli, readout):
    flags = "--system", "", "--system", "Go by texture.", "--shots", 0, "--shots", 4, "--baseline", "neutral"
    results = cli(
        "measure", "--model", TALKER, "--stimuli", stimuli, "--readout", readout, *flags, "--out", "a", "--json"
    )
    assert biases(results.json["results"]) == {
        "neutral": 1,
        "neutral+shots=4:shape": 1,
        "neutral+shots=4:texture": 0,
        "neutral+system=Go by texture.": 0,
        "neutral+system=Go by texture.+shots=4:shape": 0,
        "neutral+system=Go by texture.+shots=4:texture": 0,
    }
    assert {result["baseline"] for result in results.json["results"]} == {"neutral"}
    assert cli("compare", "a#neutral", "a#neutral+shots=4:texture", "--json").json["difference"]["shape"] == -1
    Path("a.csv").write_text(cli("export", "a").out, encoding="utf-8")
    assert {result.baseline for result in vlmbias.score("a.csv", baseline="neutral")} == {"neutral"}

    asked = {"system": "Go by texture.", "shots": 4, "readout": readout, "out": "b"}
    vlmbias.measure(first := Talker(), stimuli, limit=10, **asked)
    vlmbias.measure(second := Talker(), stimuli, limit=12, **asked)
    # Beyond the new trials, each call tries one before the folder plans them.
    assert len(second.heard) == 2 * 2 + 1 and len(first.heard) > 2 * 10


def test_the_methods_text_names_them(stimuli, tmp_path):
    vlmbias.measure(Talker(), stimuli, system="Look <closely>.", shots=2, out="run")
    vlmbias.write_report("run", out="report.html", figures="figures", formats=["csv"], gallery=0)
    text = (tmp_path / "figures" / "methods.txt").read_text(encoding="utf-8")
    assert "under the system prompt “Look <closely>.”" in text
    assert (
        "after 2 worked examples, drawn from set with seed 0 and answered with the shape label or with the texture"
        in text
    )
    assert "No image shared a known source image" in text


def test_examples_are_balanced_and_share_no_source_with_their_stimulus(stimuli):
    vlmbias.measure(observer := Talker(), stimuli, shots=4, answer_prefix="Answer:", out="run")
    lists = Counter()
    for image, question in observer.heard:
        shown = examples_in(question)
        assert all(sources(image).isdisjoint(sources(asked.image)) for asked, _ in shown)
        assert sorted(answer.text for _, answer in shown) == [f"Answer: {letter}" for letter in "ABCD"]
        assert sorted(label_in(asked.image, 0) for asked, _ in shown) == list(LABELS)
        lists[tuple(asked.image_digest for asked, _ in shown)] += 1
    assert 1 < len(lists) <= 6


def test_the_seed_changes_the_examples_and_the_limit_does_not(stimuli):
    def shots(**flags):
        (block,) = vlmbias.measure(Talker(), stimuli, shots=2, shot_cue="shape", out="run", **flags).blocks
        return block.origin.condition.shots

    assert shots(limit=3) == shots() and shots()["examples"] != shots(seed=1)["examples"]


def test_large_examples_of_another_set_are_shrunk(stimuli, tmp_path):
    for place, label in enumerate(LABELS):
        (tmp_path / "photos" / label.upper()).mkdir(parents=True)
        Image.new("RGB", (128, 64), (60 * place, 0, 9)).save(tmp_path / "photos" / label.upper() / "photo.png")
    flags = {"shots": 2, "reference": "photos", "readout": "label", "seed": 3, "out": "run"}
    (result,) = vlmbias.measure(observer := Talker(), stimuli, **flags)
    assert result.condition == "neutral+shots=2:class:photos:seed3"
    for asked, answer in examples_in(observer.heard[-1][1]):
        assert (asked.image.size, answer.text) == ((32, 16), f"The object is a {label_in(asked.image, 0)}.")


def test_a_set_too_small_to_keep_sources_apart_is_warned_of(tmp_path):
    (result,) = vlmbias.measure(Talker(), write_set(tmp_path / "set", 1), shots=6, shot_cue="shape", out=tmp_path / "a")
    assert "examples_share_sources" in [warning.code for warning in result.warnings]


def test_stored_trials_with_examples_are_checked_against_a_changed_model(stimuli):
    class Unpinned(Talker):
        is_pinned = False

    class Changed(Unpinned):
        name = "Unpinned"

        def _worked(self, asked, answer):
            return None

    for observer in Unpinned(), Unpinned():
        vlmbias.measure(observer, stimuli, shots=2, out="run")
    with pytest.raises(InputError, match="only trials under worked examples"):
        vlmbias.measure(Changed(), stimuli, out="run")
    vlmbias.measure(Unpinned(), stimuli, shots=[0, 2], out="both")
    for flags in {}, {"shots": 2, "shot_cue": "texture"}, {"shots": 2, "seed": 1}:
        assert vlmbias.measure(Unpinned(), stimuli, out="both", **flags)[0].complete
    with pytest.raises(InputError, match="holds another model's run"):
        vlmbias.measure(Changed(), stimuli, shots=2, shot_cue="texture", out="both")


def test_a_baseline_is_plain_or_has_the_rows_own_turns(stimuli):
    vlmbias.measure(Talker(), stimuli, prompt=["neutral", "shape"], shots=2, out="run")
    vlmbias.measure(Talker(), stimuli, prompt="texture", out="run")
    starts = {result.condition: result.baseline for result in vlmbias.score("run", baseline="neutral")}
    assert (starts["texture"], starts["shape+shots=2:texture"]) == (None, "neutral+shots=2:texture")
    found = vlmbias.measure(Talker(), stimuli, system="Go by texture.", baseline="neutral", out="run")
    assert [(result.baseline, result.bias["shape"]) for result in found] == [("neutral", 1), ("neutral", 0)]


def test_one_small_stimulus_does_not_shrink_the_examples(stimuli):
    Image.new("RGB", (4, 4), (0, 0, 1)).save(stimuli / "ant1-ant1.png")
    vlmbias.measure(observer := Talker(), stimuli, shots=2, limit=1, out="run")
    assert [asked.image.size for asked, _ in examples_in(observer.heard[-1][1])] == [(32, 32)] * 2


def test_a_prompt_file_and_a_study_take_them(stimuli, tmp_path):
    (tmp_path / "own.toml").write_text('[briefed]\nsystem = "Go by texture."\n[reasoning]\ninstruction = "Which?"')
    found = vlmbias.measure(Talker(), stimuli, prompts="own.toml", out="run")
    assert biases(found.to_json()["results"]) == {"briefed": 0, "reasoning": 1}
    assert found.blocks[0].origin.condition.rendered[0].startswith("Go by texture.\nWhich option best describes")
    with pytest.raises(InputError, match="has a system prompt of its own"):
        vlmbias.measure(Talker(), stimuli, prompts="own.toml", system="Hello.", out="run")
    keys = 'stimuli = "set"\nsystem = "Be brief."\nshots = 2\nreference = "set"\nshot-cue = "texture"'
    (tmp_path / "study.toml").write_text(f"models = {json.dumps([TALKER])}\n{keys}")
    (model,) = vlmbias.run_study("study.toml", task="1/1").model_dump()["models"]
    assert biases(model["results"]) == {"neutral+system=Be brief.+shots=2:texture": 0}


def test_system_prompts_that_begin_alike_have_names_of_their_own(stimuli):
    texts = ["a+size=9", "a size=9", "x" * 50 + "1", "x" * 50 + "2"]
    found = vlmbias.measure(Talker(), stimuli, system=texts, limit=1, out="run")
    assert len({result.condition for result in found}) == 4
    assert [block.image_size for block in found.blocks] == [None] * 4


class Classifier(vlmbias.Observer):
    head_labels = LABELS

    def classify(self, images):
        return [[1, 0, 0, 0]] * len(images)


@pytest.mark.parametrize(
    ("observer", "flags", "message"),
    [
        (PixelReader, {"system": "Hello."}, "takes one turn only"),
        (PixelReader, {"shots": 1}, "takes one turn only"),
        (Classifier, {"system": "Hello."}, "--system is for a chat model"),
        (Classifier, {"shots": 1}, "--shots is for a chat model"),
        (Talker, {"reference": "set"}, "no effect without --shots"),
        (Talker, {"shots": -1}, "--shots"),
        (Talker, {"shots": 65}, "64"),
        (Talker, {"shots": 48}, "besides the stimulus itself"),
        (Talker, {"shots": 1, "shot_cue": "textrue"}, "texture"),
        (Talker, {"shots": 1, "reference": "shapes"}, "are not those of set"),
    ],
)
def test_what_cannot_work_is_refused_before_a_folder_is_made(stimuli, tmp_path, observer, flags, message):
    with pytest.raises(InputError, match=message):
        vlmbias.measure(observer(), stimuli, out="run", **flags)
    assert not (tmp_path / "run").exists()
