"""`benchmark --model`, on the real file names with stand-in pixels."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import vlmbias
from tests.model_vs_human import stand_ins
from tests.model_vs_human.stand_ins import (
    RESNET,
    Replay,
    ReplayingChat,
    files_of,
    packed,
    read_rows,
    resnet_log,
    rounded,
    written,
)
from tests.tiny_models import build, encoders
from vlmbias import InputError, VlmbiasError
from vlmbias.experiment.learned_stimuli import met_before, stimuli_used
from vlmbias.runs.folder import RunFolder
from vlmbias.stimuli import cached_folder

FIRST = "contrast/dnn/session-1/0001_cop_dnn_c30_knife_10_n03041632_7380.png"


@pytest.fixture
def run(published, tmp_path, cache):
    def call(model, **flags):
        return vlmbias.benchmark(model, **{"people": published / "people", "out": tmp_path / "out"} | flags)

    return call


@pytest.fixture
def local(published, tmp_path):
    return lambda *names: written(
        tmp_path / "datasets", {k: v for n in names for k, v in files_of(published, n).items()}
    )


def codes(result):
    return [warning.code for warning in result.warnings]


def figures(result):
    return {key: result[key] for key in (*stand_ins.KEYS, "interval", "sets", "complete", "rank")}


def test_all_sets_from_the_web_killed_resumed_and_exported(github, cli, published):
    call = ["benchmark", "--model", f"python:{stand_ins.__file__}:Replay", "--out", "out", "--json"]
    killed = subprocess.run([sys.executable, "-m", "vlmbias", *call], env=os.environ | {"KILL_AFTER": "5000"})
    assert killed.returncode == -signal.SIGKILL
    (begun,) = cli("benchmark", "--logs", "out", "--json").json["results"]
    assert (begun["complete"], len(begun["sets"])) == (False, 6)
    assert "contrast is left out, since its run lacks 768 trials" in str(begun["warnings"])

    (result,) = cli(*call).json["results"]
    assert (rounded(result), result["complete"], len(github.asked)) == (RESNET, True, 18)
    assert [warning["code"] for warning in result["warnings"]] == ["other_images"]

    assert cli("export", "out", "--out", "raw-data").status == 0
    (read_back,) = cli("benchmark", "--logs", "raw-data", "--json").json["results"]
    assert figures(read_back) == figures(result)
    for name in result["sets"]:
        ours, theirs = (
            read_rows(Path("raw-data", name, f"{name}_Replay_session-1.csv")),
            read_rows(resnet_log(published, name)),
        )
        assert ours == [row | {"subj": "Replay"} for row in theirs]
    again = cli("export", "out", "--out", "raw-data")
    assert again.status == 2 and "already exists" in again.err


def test_the_model_is_loaded_once_and_no_trial_is_asked_twice(run, local, tmp_path):
    model, copy = Replay(), local("edge", "silhouette", "sketch")
    run(model, local=copy, sets=["edges", "sketch"])
    (result,) = run(model, local=copy)
    assert (model.loads, model.seen, list(result.sets)) == (1, 160 + 160 + 800, ["edge", "silhouette", "sketch"])
    assert codes(result) == ["partial", "other_images"]
    assert vlmbias.benchmark(logs=tmp_path / "out")[0] == result
    assert cached_folder("sketch") is None


def test_the_recorded_command_runs_again(cli, local, published):
    call = "--model", f"python:{stand_ins.__file__}:Replay", "--from", local("edge"), "--people", published / "people"
    printed = cli("benchmark", *call, "--sets", "edge", "--value", "step=3", "--json").json
    (recorded,) = RunFolder(Path(printed["results"][0]["source"], "edge")).record.calls
    assert cli(*recorded.command.split()[1:], "--json").json == printed
    assert "benchmark --logs" in cli("score", printed["results"][0]["source"]).err


def test_a_cues_prompt_serves_every_set(run, local, tmp_path):
    neutral, texture = run(ReplayingChat(), local=local("edge", "sketch"), prompt=["neutral", "texture"], orders=2)
    assert (texture.condition, texture.ood_accuracy, "collapsed" in codes(texture)) == (
        "texture+orders=2",
        1 / 16,
        True,
    )
    assert neutral.sets["sketch"].ood_accuracy == pytest.approx(0.5962, abs=1e-4)
    vlmbias.export(tmp_path / "out", out=tmp_path / "logs")
    assert [each.sets for each in vlmbias.benchmark(logs=tmp_path / "logs")] == [neutral.sets, texture.sets]


def test_a_vlm_with_lettered_options_gives_one_result_over_its_sets(run, local, tmp_path, caplog):
    build("llava", tmp_path / "model")
    caplog.set_level("INFO", "vlmbias")
    (result,) = run(tmp_path / "model", local=local("edge", "silhouette"))
    assert (result.readout, list(result.sets), caplog.text.count("Loading ")) == ("letter", ["edge", "silhouette"], 1)
    assert vlmbias.benchmark(logs=tmp_path / "out").results == (result,)


def test_calibrated_answers_are_exported_as_they_were_counted(run, local, tmp_path):
    class Biased(Replay):
        def classify(self, images):
            return super().classify(images) + 9 * np.eye(16)[0]

    (plain,), (result,) = (run(Biased(), local=local("silhouette"), calibrate=wanted) for wanted in (False, True))
    vlmbias.export(tmp_path / "out", out=tmp_path / "logs", calibrate=True)
    assert plain.ood_accuracy == 1 / 16 and result.ood_accuracy > 0.5
    assert vlmbias.benchmark(logs=tmp_path / "logs")[0].sets == result.sets


def test_a_classifier_sees_the_whole_of_the_real_images(run, data, tmp_path):
    encoders.timm_classifier(tmp_path / "model")
    (result,) = run(tmp_path / "model", local=data, sets="edge")
    assert codes(result) == ["partial"]
    assert RunFolder(tmp_path / "out" / "edge").record.observer.preprocessing["whole_image"]
    vlmbias.measure(tmp_path / "model", data / "edges", out=tmp_path / "plain" / "edges")
    assert codes(vlmbias.benchmark(logs=tmp_path / "plain")[0]) == ["partial", "cropped"]
    vlmbias.export(tmp_path / "out", out=tmp_path / "logs")
    assert ["cropped" in codes(each) for each in vlmbias.benchmark(logs=tmp_path)] == [False, False]
    with pytest.raises(InputError, match="holds a run with model"):
        run(Replay(), local=data, sets="silhouette")


def test_a_set_that_an_intervention_was_learned_on_is_left_out(run, local, tmp_path):
    copy = local("cue-conflict", "edge", "sketch")
    flags = {"toward": "texture", "method": "filter", "budget": 1, "limit": 40, "out": tmp_path / "search"}
    file = vlmbias.steer(Replay(), copy / "cue-conflict", **flags).intervention_file
    plain, changed = run(Replay(), local=copy, intervene=f"{file}@0,1")
    assert list(plain.sets) == list(changed.sets) == ["sketch"]
    assert "source images: cue-conflict, edge." in changed.warnings[1].message
    (result,) = run(Replay(), local=copy, intervene=file, include_learned=True, sets="edge,sketch")
    assert list(result.sets) == ["edge", "sketch"] and "not_held_out" in codes(result)

    # The stand-ins are not 224 px, so strength 0 had them resized, and is not the plain run.
    (as_stored,) = run(Replay(), local=copy, sets="sketch")
    stored = vlmbias.benchmark(logs=tmp_path / "out")
    assert [each.sets for each in stored if each.condition == "neutral"] == [as_stored.sets]
    assert [each.sets for each in stored if each.condition == "neutral+size=224"] == [plain.sets] != [as_stored.sets]
    vlmbias.export(tmp_path / "out", out=tmp_path / "logs")
    read_back = vlmbias.benchmark(logs=tmp_path / "logs")
    assert sorted("not_held_out" in codes(each) for each in read_back) == [False, False, True]


def test_a_photo_that_two_sets_share_is_not_held_out(local, published):
    copy = local("colour", "eidolonI")
    learned, other = (vlmbias.load_stimuli(copy / name, decode=False) for name in ("colour", "eidolonI"))
    photos = [
        {r["imagename"].split("_", 6)[-1] for r in read_rows(resnet_log(published, n))} for n in ("colour", "eidolonI")
    ]
    assert (
        len(met_before(stimuli_used(learned, learned.stimuli), other, other.stimuli)) == len(photos[0] & photos[1]) > 0
    )


def without(files, part):
    return {name: body for name, body in files.items() if part not in name}


FAULTS = {
    r"lacks 1 image: n03041632_7380 \(level c30\)": lambda files, _: without(files, FIRST),
    "lacks the level c05": lambda files, _: without(files, "_c05_"),
    "people never saw the knife n03041632_1": lambda files, _: files | {FIRST.replace("7380", "1"): files[FIRST]},
    "more than once": lambda files, _: files | {FIRST.replace("session-1", "session-2"): files[FIRST]},
    "holds images of rotation, and not of contrast": lambda _, published: {
        name.replace("rotation", "contrast"): body for name, body in files_of(published, "rotation").items()
    },
}


@pytest.mark.parametrize("named", FAULTS)
def test_other_images_than_people_saw_are_refused_before_the_model_loads(run, published, github, tmp_path, named):
    model, files = Replay(), FAULTS[named](files_of(published, "contrast"), published)
    github.instead["contrast"] = packed(files)
    with pytest.raises(VlmbiasError, match=f"{named}.*--from"):
        run(model, sets="contrast")
    with pytest.raises(InputError, match=named):
        run(model, local=written(tmp_path / "copy", files))
    assert (model.loads, cached_folder("contrast"), (tmp_path / "out").exists()) == (0, None, False)


def test_a_broken_image_of_a_later_set_is_named_before_the_model_loads(run, local):
    model, copy = Replay(), local("edge", "contrast")
    (copy / FIRST).write_bytes((copy / FIRST).read_bytes()[:40])
    with pytest.raises(InputError, match="n03041632_7380"):
        run(model, local=copy)
    with pytest.raises(InputError, match="no folder or archive of sketch"):
        run(model, local=copy, sets="edge,sketch")
    assert model.loads == 0


def test_an_archive_writes_nothing_outside_its_folder(run, published, github, tmp_path):
    files = files_of(published, "sketch") | {"sketch/dnn/../../../../../out.png": b""}
    github.instead["sketch"] = packed(files)
    assert run(Replay(), sets="sketch")[0].sets["sketch"].n == 800
    written(tmp_path / "copy", {"sketch.tar.gz": packed(files)})
    with pytest.raises(InputError, match="outside its folder"):
        run(Replay(), local=tmp_path / "copy")
    assert not list(tmp_path.rglob("out.png"))


def test_a_clone_with_archives_and_people_needs_no_download(published, copy_of, github, tmp_path):
    copy_of("edge", "sketch")
    written(tmp_path / "datasets", {f"{name}.tar.gz": packed(files_of(published, name)) for name in ("edge", "sketch")})
    (result,) = vlmbias.benchmark(Replay(), local=tmp_path, out=tmp_path / "out")
    assert (list(result.sets), github.asked) == (["edge", "sketch"], [])


def test_each_set_is_a_known_set_with_its_levels(github, cli, published, tmp_path):
    files = files_of(published, "contrast")
    short = cli("stimuli", "fetch", "contrast", "--from", written(tmp_path / "short", without(files, FIRST)))
    assert short.status == 2 and "9 images of knife at level c30, not 10" in short.err
    assert cli("stimuli", "fetch", "contrast", "--from", written(tmp_path / "whole", files)).status == 0
    (result,) = vlmbias.measure(Replay(), "contrast")
    rows = [row for row in read_rows(resnet_log(published, "contrast")) if row["condition"] == "c05"]
    assert " ".join(each.level for each in result.levels) == "c100 c50 c30 c15 c10 c05 c03 c01"
    assert result.levels[5].accuracy == np.mean([row["object_response"] == row["category"] for row in rows])
    assert (len(vlmbias.load_stimuli("rotation").stimuli), len(github.asked)) == (1280, 1)


def test_a_folder_of_ones_own_keeps_its_name(cli, data, tmp_path):
    (tmp_path / "sketch").symlink_to(data / "edges")
    assert cli("stimuli", "check", "sketch", "--json").json["n"] == 160
