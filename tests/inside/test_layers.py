import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.linear_model import RidgeClassifier
from sklearn.metrics import balanced_accuracy_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import vlmbias
from tests.inside import worlds
from tests.inside.worlds import LABELS, dropping
from tests.simulated import PixelReader
from tests.tiny_models import encoders
from vlmbias import InputError
from vlmbias.inside.decoders import Decoders
from vlmbias.inside.folds import source_folds


def inspect(model, stimuli, **keywords):
    return vlmbias.inspect_layers(model, stimuli, head_labels=LABELS, **{"out": "run"} | keywords)


@pytest.mark.parametrize("depth", [1, 2, 3])
def test_it_finds_the_layer_that_destroys_a_cue(conflicts, depth):
    found = inspect(dropping(depth), conflicts)
    assert [layer.name for layer in found.layers] == ["vision.0", "vision.1", "vision.2", "vision.3", "features"]
    assert found.layers[depth].module == f"blocks.{depth}"
    assert found.lost_at == {"shape": None, "texture": f"vision.{depth}"}
    assert found.chance == {"shape": 0.25, "texture": 0.25}
    for place, layer in enumerate(found.layers):
        assert layer.decodable["shape"] > 0.95
        assert layer.decodable["texture"] == pytest.approx(1 if place < depth else 0.25, abs=0.1)
        assert list(layer.shuffled.values()) == pytest.approx([0.25, 0.25], abs=0.07)
    assert found.result.cue_accuracy == {"shape": 1, "texture": 0}
    assert len(found.trials) == found.n == 96


def test_a_network_of_bare_layers_has_those_as_its_layers(conflicts):
    network, transform = dropping()
    flat = torch.nn.Sequential(*network.blocks[:2], torch.nn.ReLU(), *network.blocks[2:], network.fc)
    found = inspect((flat, transform), conflicts)
    assert [layer.module for layer in found.layers if layer.name == found.lost_at["texture"]] == ["3"]


def test_features_that_only_tell_the_source_decode_nothing(conflicts):
    stimuli = vlmbias.load_stimuli(conflicts)
    names = sorted({origin for each in stimuli.stimuli for origin in each.origins})
    features = np.array([[name in each.origins for name in names] for each in stimuli.stimuli], dtype=float)
    for decoded in Decoders(stimuli.stimuli, stimuli.cues, 0).decode(features).values():
        assert decoded.accuracy < 0.3
        assert decoded.shuffled == pytest.approx(0.25, abs=0.07)


def test_folds_of_the_real_set_share_no_source_and_test_each_stimulus_once(data):
    stimuli = vlmbias.load_stimuli(data / "cue-conflict", decode=False).stimuli
    folds = source_folds(stimuli, ("shape", "texture"), 0)
    assert sorted(place for fold in folds for place in fold.test) == list(range(1280))
    for fold in folds:
        train, test = ({name for i in part for name in stimuli[i].path.stem.split("-")} for part in vars(fold).values())
        assert train.isdisjoint(test)
        assert len(fold.train) > 500


@pytest.mark.parametrize("cue", ["shape", "texture"])
def test_a_cue_that_is_left_out_keeps_its_sources_apart_and_starves_no_fold(data, cue):
    stimuli = vlmbias.load_stimuli(data / "cue-conflict", [cue], decode=False).stimuli
    for fold in source_folds(stimuli, [cue], 0):
        train, test = ({name for i in part for name in stimuli[i].path.stem.split("-")} for part in vars(fold).values())
        assert train.isdisjoint(test)
        assert len(fold.train) > 450


def test_the_figure_is_that_of_a_plain_ridge_classifier(tmp_path):
    stimuli = vlmbias.load_stimuli(worlds.write_photos(tmp_path / "photos", 10))
    (cue,), random = stimuli.cues, np.random.default_rng(0)
    truth = np.array([each.labels[cue] for each in stimuli.stimuli])
    features = random.normal(size=(40, 12)) + 1.2 * (truth[:, None] == np.array(LABELS * 3))
    decoders, answers = Decoders(stimuli.stimuli, stimuli.cues, 0), truth.copy()
    for fold in decoders.folds:
        plain = make_pipeline(StandardScaler(), RidgeClassifier(alpha=12)).fit(features[fold.train], truth[fold.train])
        answers[fold.test] = plain.predict(features[fold.test])
    assert 0.4 < decoders.decode(features)[cue].accuracy == pytest.approx(balanced_accuracy_score(truth, answers))
    assert decoders.decode(features)[cue].accuracy < 1


def test_a_cue_that_the_other_gives_away_is_not_called_kept(conflicts, tmp_path):
    (tmp_path / "two").mkdir()
    for path in [*conflicts.glob("ant*-bee*"), *conflicts.glob("bee*-ant*")]:
        shutil.copy(path, tmp_path / "two")
    found = inspect(dropping(), tmp_path / "two")
    assert found.layers[-1].decodable["texture"] == found.from_other_cues["texture"] == 1
    assert "cues_tied" in [warning.code for warning in found.warnings]


def test_a_cue_with_one_source_for_each_label_has_no_figure(tmp_path):
    found = inspect(dropping(), worlds.write_conflicts(tmp_path / "set", textures=1))
    assert {layer.decodable["texture"] for layer in found.layers} == {None}
    assert "untested_labels" in [warning.code for warning in found.warnings]
    assert found.plot().axes


def test_what_cannot_be_inspected_is_refused_before_anything_is_saved(conflicts):
    with pytest.raises(InputError, match="No cue can be tested on these 3 stimuli"):
        inspect(dropping(), conflicts, limit=3)
    with pytest.raises(InputError, match="runs in torch in this process"):
        vlmbias.inspect_layers(PixelReader(), conflicts, out="run")
    assert not Path("run").exists()


def test_a_stopped_run_keeps_its_activations_and_mends_a_damaged_part(conflicts, monkeypatch):
    from vlmbias.observers.encoders.base import EncoderObserver

    expected, real, seen = inspect(dropping(), conflicts, out="clean").layers, EncoderObserver.activations, []

    def counting(self, images, *rest):
        if len(seen) == 40 and stops:
            raise KeyboardInterrupt
        seen.extend(images)
        return real(self, images, *rest)

    monkeypatch.setattr(EncoderObserver, "activations", counting)
    stops = True
    with pytest.raises(KeyboardInterrupt):
        inspect(dropping(), conflicts)
    stops = False
    (first,) = Path("run").rglob("*.safetensors")
    assert inspect(dropping(), conflicts).layers == expected
    assert len(seen) == 96
    first.write_bytes(first.read_bytes()[:-4] + b"ruin")
    assert inspect(dropping(), conflicts).layers == expected
    assert len(seen) == 96  # the result itself was saved
    next(Path("run/inside").glob("*.json")).write_text("{")
    assert inspect(dropping(), conflicts).layers == expected
    assert len(seen) == 96 + 40


def test_what_another_model_left_in_the_folder_is_not_reused(conflicts):
    inspect(dropping(1), conflicts, out="other")
    shutil.copytree("other/inside", "run/inside")
    assert inspect(dropping(3), conflicts).lost_at["texture"] == "vision.3"


@pytest.mark.parametrize(
    ("family", "readout", "ending"),
    [
        ("smolvlm", "label", ["language.1:image", "language.1:reply"]),
        ("qwen2.5-vl", "caption", ["language.1:image", "language.1:prompt"]),
        ("instructblip-t5", "label", ["decoder.0", "decoder.1"]),
    ],
)
def test_a_vlm_is_read_from_its_tower_to_its_answer(tiny, conflicts, cli, family, readout, ending):
    more = ["--embedder", "sentence-transformers/all-MiniLM-L6-v2", "--max-tokens", 1] if readout == "caption" else []
    arguments = ["--model", tiny(family), "--stimuli", conflicts, "--readout", readout, "--limit", 40, *more]
    found = cli("inspect", "layers", *arguments, "--out", "run", "--json").json
    names = [layer["name"] for layer in found["layers"]]
    assert names[:3] == ["vision.0", "vision.1", "connector"]
    assert names[-2:] == ending
    assert all(layer["decodable"].keys() == {"shape", "texture"} for layer in found["layers"])
    assert found["result"] == cli("measure", *arguments, "--out", "run", "--json").json["results"][0]
    assert json.loads(Path("run/run.json").read_text())["calls"][0]["command"].startswith("vlmbias inspect layers --")


def test_the_text_tower_of_a_clip_is_no_layer(conflicts):
    found = vlmbias.inspect_layers(encoders.clip_like("clip"), conflicts, out="run")
    assert list(found.summary["name"]) == ["vision.0", "vision.1", "features"]
