"""Searching the system prompt, and trying a winner on other models and sets."""

import shutil

import pytest

import vlmbias
from tests.experiment.talkers import Talker
from tests.simulated import PixelReader, write_set
from tests.steering.learned import mixer
from vlmbias import InputError
from vlmbias.steering import read_searches

MODELS = "python:tests.steering.test_transfer:"


class Deaf(Talker):
    def _scores(self, image, question, options):
        return super()._scores(image, vlmbias.Question("?"), options)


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
    assert "Deaf on more (texture bias)" in cli(*flags, *more).out

    assert cli(*flags, "--json").json["transfer"] == [] and read_searches("run") == (search,)
    vlmbias.write_report("run", out="report.html", figures="figures", formats=["csv"], gallery=0)
    assert "Another,more," in next((tmp_path / "figures").glob("transfer-*.csv")).read_text(encoding="utf-8")


def test_faults_in_the_call_show_before_the_search(stimuli, tmp_path):
    class Writer(vlmbias.Observer):
        generate = Talker.generate

    shutil.copytree(tmp_path / "more", tmp_path / "other" / "set")
    for flags, message in (
        ({"transfer_model": [Writer()]}, "cannot serve the label readout"),
        ({"transfer_model": [Deaf()], "method": "vector"}, "fits one model only"),
        ({"transfer_stimuli": "missing"}, "missing"),
        ({"transfer_stimuli": "other/set"}, "have one name"),
    ):
        with pytest.raises(InputError, match=message):
            steer(observer := Talker(), stimuli, **flags)
        assert not observer.heard


def test_a_vector_goes_to_another_set(tmp_path):
    conflicts, photos = mixer.write_images(tmp_path / "beasts"), mixer.write_photos(tmp_path / "photos")
    found = mixer.steer(mixer.Mixer(), conflicts, tmp_path / "run", transfer_stimuli=photos, **mixer.QUICK)
    own, other = found.transfer
    assert (own.best.hits, other.figures, other.neutral.n) == (found.best.hits, (1, 1), 24)
    assert other.best.condition == found.best.condition
