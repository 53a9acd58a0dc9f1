"""Searching the system prompt, and trying a winner on other models and sets."""

import json
import shutil

import numpy as np
import pytest

import vlmbias
from tests.experiment.talkers import Talker
from tests.simulated import LABELS, PixelReader, write_set
from tests.steering.learned import mixer
from tests.tiny_models import encoders
from vlmbias import InputError
from vlmbias.steering import read_searches

MODELS = "python:tests.steering.test_transfer:"


class Deaf(Talker):
    def _scores(self, image, question, options):
        return super()._scores(image, vlmbias.Question("?"), options)


class Classifier(vlmbias.Observer):
    head_labels = LABELS

    def classify(self, images):
        return [np.eye(4)[round(np.array(image)[..., 0].mean() / 60)] for image in images]


class Another(Talker):
    pass


@pytest.fixture
def stimuli(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_set(tmp_path / "more", copies=16)
    return write_set(tmp_path / "set", copies=12)


def steer(model, stimuli, **flags):
    return vlmbias.steer(model, stimuli, **{"toward": "texture", "budget": 8, "out": "run", "readout": "label"} | flags)


@pytest.mark.parametrize("method", ["evolve", "guidance"])
def test_a_search_of_the_system_prompt_leaves_the_question_alone(stimuli, method):
    found = steer(observer := Talker(), stimuli, turn="system", method=method, transfer_model=[Another()])
    assert found.verdict == "steered" and found.ranking[0].name.startswith("system: ")
    assert {(question.text, question.opening) for _, question in observer.heard} == {
        ("What is the object in the image?", "The object is a")
    }
    assert found.transfer[1].best.hits == found.best.hits
    again = vlmbias.measure(Talker(), stimuli, prompts=found.prompt_file, readout="letter", out="again")
    assert again[0].bias["texture"] == 1 and "texture" in again.blocks[0].origin.condition.wording["system"]
    assert steer(Talker(), stimuli, method=method).search.key != found.search.key


def test_a_model_that_takes_no_system_prompt_is_refused(stimuli):
    with pytest.raises(InputError, match="takes one turn only"):
        steer(PixelReader(), stimuli, turn="system")


def test_the_table_has_every_model_on_every_set(cli, stimuli, tmp_path):
    flags = ["steer", "--model", MODELS + "Talker", "--stimuli", stimuli, "--toward", "texture", "--budget", 8]
    flags += ["--readout", "label", "--out", "run"]
    more = "--transfer-model", MODELS + "Deaf", "--transfer-model", MODELS + "Another", "--transfer-stimuli", "more"
    shown = cli(*flags, *more, "--json").json
    (search,) = read_searches("run")
    held_out, searched = (
        len(search.halves.held_out),
        {id[:-4].split("-")[cue] for id in search.halves.search for cue in (0, 1)},
    )
    names = [path.stem.split("-") for path in (tmp_path / "more").iterdir()]
    unseen = sum(a != b and searched.isdisjoint((a, b)) for a, b in names)
    assert [(r["model"], r["stimuli"], r["best"]["n"], r["shift"]["bias"]["texture"]) for r in shown["transfer"]] == [
        (model, name, n, shift)
        for model, shift in (("Talker", 1), ("Deaf", 0), ("Another", 1))
        for name, n in (("set", held_out), ("more", unseen))
    ]
    assert all(row["shift"]["p_holm"] >= row["shift"]["p_value"] for row in shown["transfer"])
    assert "Deaf on more (label, texture bias)" in cli(*flags, *more[:2]).out

    assert cli(*flags, "--json").json["transfer"] == [] and read_searches("run") == (search,)
    vlmbias.write_report("run", out="report.html", figures="figures", formats=["csv"], gallery=0)
    assert "Another,more,label," in next((tmp_path / "figures").glob("transfer-*.csv")).read_text(encoding="utf-8")


def test_faults_in_the_call_show_before_the_search(stimuli, tmp_path):
    class Writer(vlmbias.Observer):
        generate = Talker.generate

    shutil.copytree(tmp_path / "more", tmp_path / "other" / "set")
    for flags, message in (
        ({"transfer_model": [Writer()]}, "cannot serve the label readout"),
        ({"transfer_model": [Deaf()], "method": "vector"}, "fits one model only"),
        ({"transfer_model": [PixelReader()], "turn": "system"}, "takes one turn only"),
        ({"transfer_stimuli": "missing"}, "missing"),
        ({"transfer_stimuli": "other/set"}, "have one name"),
    ):
        with pytest.raises(InputError, match=message):
            steer(observer := Talker(), stimuli, **flags)
        assert not observer.heard


def test_a_filter_goes_from_a_classifier_to_a_chat_model_in_balanced_orders(stimuli):
    found = steer(Classifier(), stimuli, method="filter", readout=None, budget=1, limit=32, transfer_model=[Talker()])
    assert (found.transfer[1].best.readout, found.transfer[1].best.option_order) == ("letter", "balanced")


def test_the_searched_model_keeps_the_precision_that_it_began_with(tmp_path):
    model = encoders.saved(tmp_path / "siglip", *encoders.clip_like("siglip"))
    flags = {"toward": "texture", "method": "filter", "budget": 1, "limit": 32, "out": tmp_path / "run"}
    vlmbias.steer(model, stimuli := write_set(tmp_path / "set", copies=12), dtype="bfloat16", **flags)
    vlmbias.steer(model, stimuli, transfer_stimuli=encoders.write_stimuli(tmp_path / "other"), **flags)
    (record,) = (tmp_path / "run" / "transfer").rglob("run.json")
    assert json.loads(record.read_text())["observer"]["dtype"] == "bfloat16"


def test_a_vector_goes_to_another_set(tmp_path):
    conflicts, photos = mixer.write_images(tmp_path / "beasts"), mixer.write_photos(tmp_path / "photos")
    found = mixer.steer(mixer.Mixer(), conflicts, tmp_path / "run", transfer_stimuli=photos, **mixer.QUICK)
    own, other = found.transfer
    assert (own.best.hits, other.figures, other.neutral.n) == (found.best.hits, (1, 1), 24)
    assert other.best.condition == found.best.condition
