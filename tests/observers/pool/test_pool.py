import ipaddress
import json
import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
from PIL import Image

import vlmbias
from tests.experiment.talkers import Talker
from tests.observers.pool import observers as pool_observers
from tests.observers.pool.observers import Drifting, Fragile, Shiftable, Signing, Stalling, Versatile
from tests.simulated import PixelReader, write_set
from tests.tiny_models import build
from vlmbias.errors import InputError, VlmbiasError
from vlmbias.experiment import Experiment
from vlmbias.interventions import Intervention, Site
from vlmbias.observers.base import Question
from vlmbias.observers.opening import open_observer
from vlmbias.observers.pool import observer as pool
from vlmbias.observers.pool.cluster import Share, ray_session, share_out
from vlmbias.options import ModelOptions
from vlmbias.records import ObserverRecord

ray = pytest.importorskip("ray")

TWO = ModelOptions(workers=2)
IMAGES = [Image.new("RGB", (8, 8), (index, 0, 0)) for index in range(5)]
TEN_MORE = Intervention("vector", {Site("vision.0", "image"): [10.0]})
LETTER = [Question("A. ant", choices=("A",))]


def saved_trials(folder):
    """Read with none of vlmbias, which would hide a doubled row."""
    parts = [pd.read_parquet(path) for path in folder.rglob("*.parquet") if path.name != "stimuli.parquet"]
    return pd.concat(parts).sort_values(["condition", "id"], ignore_index=True)


class TestRealWorkers:
    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def processes(cls):
        """One Ray for the class. Gives a function that lists the processes that it has started."""
        before, handler = set(psutil.Process().children(recursive=True)), signal.getsignal(signal.SIGTERM)
        with ray_session(None):
            assert signal.getsignal(signal.SIGTERM) is handler
            yield lambda: set(psutil.Process().children(recursive=True)) - before

    def test_examples_and_reasoning_reach_the_workers(self, tmp_path):
        stimuli, flags = (
            write_set(tmp_path / "set"),
            {"readout": "reasoned", "shots": 2, "system": "Hm.", "orders": 1},
        )
        alone, shared = (vlmbias.measure(Talker(), stimuli, out=tmp_path / str(n), workers=n, **flags) for n in (1, 2))
        pd.testing.assert_frame_equal(alone.trials, shared.trials)

    def test_a_killed_worker_loses_and_doubles_no_trial(self, tmp_path, capfd, caplog):
        stimuli, file, killed = write_set(tmp_path / "set"), tmp_path / "pid", []

        def kill_it():
            while not file.is_symlink():
                time.sleep(0.05)
            killed.append(int(file.readlink().name))
            os.kill(killed[0], signal.SIGKILL)

        threading.Thread(target=kill_it, daemon=True).start()
        call = {"prompt": ["neutral", "texture"], "orders": 1, "batch_size": 8, "progress": False}
        vlmbias.measure(Stalling(file), stimuli, out=tmp_path / "pooled", workers=2, **call)
        vlmbias.measure(Signing(), stimuli, out=tmp_path / "single", **call)

        pooled, single = saved_trials(tmp_path / "pooled"), saved_trials(tmp_path / "single")
        columns = ["condition", "id", "pred_label", "pred_conf"]
        assert len(pooled) == 64
        assert pooled[columns].equals(single[columns])
        workers = pooled["response"].astype(int).value_counts()
        assert workers[killed[0]] == 8  # its half of the first batch, under two prompts
        assert len(workers) >= 2 and os.getpid() not in workers
        assert "A worker died" in caplog.text
        assert capfd.readouterr().out == ""

    def test_every_ability_and_error_crosses_over_on_loopback(self, processes, caplog):
        observer = open_observer(Versatile(), TWO)
        try:
            observer.load()
            assert caplog.text.count("A notice from a worker.") == 1
            assert observer.batch_size("classify") == 6
            assert observer.logit_scale == 100
            assert observer.classify(IMAGES)[:, 0].tolist() == [0, 1, 2, 3, 4]
            assert observer.embed_images(IMAGES[3:4]).tolist() == [[3, 0, 0]]
            assert observer.embed_texts(["a", "bcd"]).tolist() == [[1], [3]]
            [[scores]] = observer.score_labels(IMAGES[:1], [Question("?", choices=("bee", "ant"))])
            assert np.exp(scores.logp) == pytest.approx([0.09, 0.7])
            with pytest.raises(InputError, match=r"^That cannot be asked\.$"):
                observer.generate(IMAGES, [Question("refuse")])
            with pytest.raises(MemoryError):
                observer.generate(IMAGES, [Question("run out")])
            [[first], [second]] = observer.generate(IMAGES[:2], [Question("threads")])
            assert int(first) + int(second) <= max(2, os.cpu_count())

            started = processes()
            assert not [p for p in started if any(word.endswith("/dashboard.py") for word in p.cmdline())]
            [raylet] = [p for p in started if p.name() == "raylet"]
            assert raylet.environ()["RAY_USAGE_STATS_ENABLED"] == "0"
            ends = [end.ip for p in started for c in p.net_connections() for end in (c.laddr, c.raddr) if end]
            assert ends
            assert all(ipaddress.ip_address(ip.removeprefix("::ffff:")).is_loopback for ip in ends)

            with pytest.raises(VlmbiasError, match="3 workers died on the same images"):
                observer.generate(IMAGES[:1], [Question("crash")])
        finally:
            observer.close()

    def test_engines_on_gpus_are_stopped_to_make_room_for_a_new_model(self, monkeypatch):
        observer = open_observer(Signing(), TWO)

        def workers_after(*models):
            observer.make_room(models)
            return {scores.response for [scores] in observer.score_letters(IMAGES[:2], LETTER)}

        try:
            first = workers_after()
            assert workers_after("an embedder") == first
            monkeypatch.setattr(observer._workers, "share", Share(1, 1))
            with monkeypatch.context() as patch:
                patch.setattr(Signing, "record", ObserverRecord(model="Signing", backend="vllm"))
                observer.make_room(["a judge"])
            assert workers_after("a judge").isdisjoint(first)
        finally:
            observer.close()

    def test_the_command_joins_a_running_cluster_and_leaves_it_running(self, tmp_path):
        model = f"python:{pool_observers.__file__}:Signing"
        command = [sys.executable, "-m", "vlmbias", "measure", "--model", model, "--json", "--workers", "2"]
        command += ["--stimuli", write_set(tmp_path / "set"), "--out", tmp_path / "run"]
        command += ["--ray-address", ray.get_runtime_context().gcs_address]
        done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[3])
        assert done.returncode == 0, done.stderr
        assert json.loads(done.stdout)["results"][0]["hits"]["shape"] == 24
        assert saved_trials(tmp_path / "run")["response"].value_counts().tolist() == [16, 16]
        assert [node["Alive"] for node in ray.nodes()] == [True]

    def test_a_restarted_worker_answers_under_the_intervention_of_each_call(self):
        observer = open_observer(Shiftable(), TWO)
        view = observer.under(TEN_MORE)
        try:
            reds, workers = view.classify(IMAGES).T
            assert reds.tolist() == [10, 11, 12, 13, 14] and len(set(workers)) == 2
            for worker in set(workers):
                os.kill(int(worker), signal.SIGKILL)
            reds, restarted = view.classify(IMAGES).T
            assert reds.tolist() == [10, 11, 12, 13, 14] and set(restarted).isdisjoint(workers)
            assert observer.classify(IMAGES)[:, 0].tolist() == [0, 1, 2, 3, 4]
            assert observer.under(TEN_MORE.at(-2)).classify(IMAGES)[:, 0].tolist() == [-20, -19, -18, -17, -16]
        finally:
            observer.close()

    @pytest.mark.parametrize("fault", ["other weights", "death"])
    def test_a_worker_that_cannot_come_back_is_left_out_until_none_is_left(self, tmp_path, caplog, monkeypatch, fault):
        monkeypatch.setattr("vlmbias.observers.pool.workers._MOST_RESTARTS", 2)
        observer = open_observer(Fragile(tmp_path / "fault"), TWO)

        def workers():
            return {int(scores.response) for [scores] in observer.score_letters(IMAGES[:2], LETTER)}

        try:
            first, second = workers()
            (tmp_path / "fault").write_text(fault)
            os.kill(first, signal.SIGKILL)
            while "Going on with 1 workers" not in caplog.text:
                assert workers() == {second}
                time.sleep(0.1)
            os.kill(second, signal.SIGKILL)
            with pytest.raises(VlmbiasError, match={"death": "died while loading"}.get(fault, "revision new, not old")):
                workers()
        finally:
            observer.close()

    def test_a_worker_with_other_weights_is_refused(self):
        with pytest.raises(VlmbiasError, match="revision new, not old"):
            open_observer(Drifting(), TWO).load()


def test_it_is_the_single_observer_until_loaded():
    pooled, single = open_observer(PixelReader(), TWO), PixelReader()
    assert pooled.record == single.record
    assert pooled.abilities == {"score_letters", "score_labels"}
    assert pooled.render(Question("What?", "It is")) == "What?\nIt is"


def test_it_takes_the_interventions_that_the_single_observer_takes(monkeypatch):
    monkeypatch.setattr(pool.Workers, "start", lambda *_: pytest.fail("Workers were started."))
    pooled = open_observer(Shiftable(), TWO)
    assert pooled.under(None) is pooled.under(TEN_MORE.at(0)) is pooled
    assert pooled.under(TEN_MORE).record == Shiftable().under(TEN_MORE).record != pooled.record
    with pytest.raises(InputError, match="PixelReader cannot apply an intervention"):
        open_observer(PixelReader(), TWO).under(TEN_MORE)


@pytest.mark.parametrize("takes", [False, True])
def test_it_takes_turns_if_the_single_observer_does(takes):
    single = PixelReader()
    single.takes_turns = takes
    assert open_observer(single, TWO).takes_turns == takes


def test_workers_get_the_drivers_revision_and_dtype(monkeypatch):
    class Resolved(PixelReader):
        record = ObserverRecord(model="a/b", backend="transformers", revision="c" * 40, dtype="bfloat16")

    monkeypatch.setattr(pool, "open_observer", lambda model, options: Resolved())
    model, options = pickle.loads(pool.PooledObserver("a/b", ModelOptions(workers=2, revision="main"))._pickle_model())
    assert (model, options) == ("a/b", ModelOptions(revision="c" * 40, dtype="bfloat16"))


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("openai:m", {"base_url": "http://127.0.0.1:1/v1"}, "--concurrency"),
        ((object(), object()), {}, "name or folder"),
        (PixelReader(), {"device": "cuda:1"}, "CUDA_VISIBLE_DEVICES"),
        (PixelReader(), {"ray_address": "no-port"}, "HOST:PORT"),
        (Stalling(threading.Lock()), {}, "cannot be sent"),
    ],
)
def test_wrong_calls(model, options, message):
    with pytest.raises(InputError, match=message):
        open_observer(model, ModelOptions(workers=2, **options)).load()


def test_an_address_with_no_cluster():
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unlistening.getsockname()[1]}"
        with pytest.raises(InputError, match="No Ray cluster answers"):
            open_observer(PixelReader(), ModelOptions(ray_address=address)).load()


GPU_NODE = {"CPU": 32, "GPU": 4}


@pytest.mark.parametrize(
    ("nodes", "options", "share"),
    [
        ([{"CPU": 16}], {"workers": 3}, Share(5)),
        ([{"CPU": 2}], {"workers": 3}, Share(0.5)),
        ([{"CPU": 8}, {"CPU": 8}, {}], {"workers": 3}, Share(4)),
        ([GPU_NODE], {"workers": 2}, Share(8, 1)),
        ([GPU_NODE], {"workers": 2, "device": "cpu"}, Share(16)),
        ([GPU_NODE], {"workers": 8}, Share(4, 0.5)),
        ([GPU_NODE], {"workers": 2, "tensor_parallel": 2}, Share(16, 2)),
        ([{"CPU": 4}, GPU_NODE, GPU_NODE], {"workers": 3, "device_map": "auto"}, Share(16, 2)),
    ],
)
def test_shares(nodes, options, share):
    assert share_out(nodes, ModelOptions(**options), whole_gpus=False) == share


@pytest.mark.parametrize("options", [{"workers": 5}, {"workers": 2, "tensor_parallel": 4}])
def test_engines_that_do_not_fit(options):
    with pytest.raises(InputError, match="do not fit"):
        share_out([GPU_NODE], ModelOptions(**options), whole_gpus=True)


def test_labels_that_must_end_have_the_same_key_with_workers(tmp_path):
    model = str(build("gemma3", tmp_path / "model"))
    (tmp_path / "set").mkdir()
    IMAGES[0].save(tmp_path / "set/a.png")
    (tmp_path / "set/set.csv").write_text("image,shape,texture\na.png,car,car wheel\n")
    call = {"stimuli": tmp_path / "set/set.csv", "readout": "label", "out": tmp_path / "run"}
    single, pooled = (Experiment(model, workers=workers, **call).readout.settings() for workers in (1, 2))
    assert single == pooled and "<end_of_turn>" in pooled["end_tokens"]
