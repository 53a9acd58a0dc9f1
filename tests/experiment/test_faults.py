"""Whatever goes wrong, no finished trial is lost or doubled, and an unfinished run says so."""

import errno
import json
import os
import random
import signal
import time

import pandas as pd
import pytest

from tests.processes import parts, start, wait_for_parts
from tests.simulated import write_set

SLOW = "python:tests.experiment.slow_observers:Slow"
KEY = ["condition", "id", "order", "repeat"]


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def command(tmp_path, run):
    stimuli = write_set(tmp_path / "set", copies=4)
    return "measure", "--model", SLOW, "--stimuli", stimuli, "--batch-size", 2, "--out", run, "--json"


def assert_whole(outcome, run):
    (result,) = outcome.json["results"]
    assert (result["complete"], result["n"], result["hits"]) == (True, 48, {"shape": 48, "texture": 0})
    saved = pd.read_parquet(run / "trials")
    assert len(saved) == 64
    assert not saved.duplicated(KEY).any()


def assert_unfinished(cli, run):
    (result,) = cli("score", run, "--json").json["results"]
    assert not result["complete"]
    assert result["missing"] == 64 - sum(len(pd.read_parquet(part)) for part in parts(run))
    assert "unfinished" in cli("score", run).out


def test_sigkill_at_random_moments(cli, command, run):
    moments = random.Random(0)
    for _ in range(3):
        process = start(*command)
        wait_for_parts(process, run, len(parts(run)) + 1)
        time.sleep(moments.uniform(0, 0.08))
        process.kill()
        process.communicate()
        assert_unfinished(cli, run)
    assert_whole(cli(*command), run)


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_stop_is_clean(cli, command, run, stop, status):
    process = start(*command)
    wait_for_parts(process, run, 2)
    process.send_signal(stop)
    out, err = process.communicate()
    assert (process.returncode, out) == (status, "")
    assert "Traceback" not in err
    assert_unfinished(cli, run)
    assert_whole(cli(*command), run)


def test_two_processes_on_one_folder(cli, command, run):
    processes = [start(*command, "--prompt", "neutral", "--prompt", other) for other in ("texture", "shape")]
    for process in processes:
        out, err = process.communicate()
        assert process.returncode == 0, err
        assert [result["trials"] for result in json.loads(out)["results"]] == [48, 48]
    results = cli("score", run, "--json").json["results"]
    assert {r["condition"]: (r["trials"], r["hits"]["shape"]) for r in results} == {
        "neutral": (48, 48),
        "shape": (48, 48),
        "texture": (48, 0),
    }


def test_a_full_disk(cli, command, run, monkeypatch):
    def fills_up(descriptor):
        if len(parts(run)) == 3:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fills_up)
        outcome = cli(*command)
    assert (outcome.status, outcome.out) == (1, "")
    assert "No space left" in outcome.err
    assert len(list((run / "trials").iterdir())) == 3
    assert_unfinished(cli, run)
    assert_whole(cli(*command), run)


@pytest.mark.parametrize("damage", [lambda b: b[: len(b) // 2], lambda b: b.replace(b".png", b".jpg"), lambda b: b""])
def test_a_damaged_part_is_named_and_computed_again(cli, command, run, damage):
    cli(*command)
    part = parts(run)[0]
    part.write_bytes(damage(part.read_bytes()))
    scored = cli("score", run, "--json")
    assert scored.json["results"][0]["missing"] == 2
    assert part.name in scored.err
    assert_whole(cli(*command), run)
    assert (run / "damaged" / part.name).exists()


def test_a_damaged_table_of_stimuli_is_written_again(cli, command, run):
    cli(*command)
    (run / "stimuli.parquet").write_bytes(b"PAR1")
    assert cli("score", run).status == 2
    assert_whole(cli(*command), run)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"format_version": 1, "obs', "damaged"),
        ("", "damaged"),
        ("[]", "damaged"),
        ('{"format_version": 1}', "damaged"),
        ('{"format_version": 4}', "Upgrade vlmbias"),
    ],
)
def test_a_damaged_or_newer_record_is_refused_and_kept(cli, command, run, text, message):
    cli(*command, "--limit", 2)
    before = parts(run)
    (run / "run.json").write_text(text)
    for arguments in (command, ("score", run), ("export", run)):
        outcome = cli(*arguments)
        assert (outcome.status, outcome.out) == (2, "")
        assert message in outcome.err
    assert (run / "run.json").read_text() == text
    assert parts(run) == before != []


@pytest.mark.parametrize(
    "change",
    [{"planned": "0-64"}, {"planned": "9-3"}, {"planned": "0-6x"}, {"orders": []}, {"repeats": 0}],
    ids=str,
)
def test_a_damaged_plan_is_refused(cli, command, run, change):
    cli(*command, "--limit", 2)
    record = json.loads((run / "run.json").read_text())
    record["conditions"][0] |= change
    (run / "run.json").write_text(json.dumps(record))
    outcome = cli("score", run)
    assert (outcome.status, outcome.out) == (2, "")
    assert "run.json is damaged" in outcome.err


@pytest.mark.parametrize(
    "key", ["format_version", "conditions", "perturbation", "orders", "repeats", "planned", "cues"]
)
def test_a_lost_key_is_named_and_not_given_a_default(cli, command, run, key):
    cli(*command, "--limit", 2)
    (run / "run.json").write_text((run / "run.json").read_text().replace(f'"{key}"', f'"{key[1:]}"'))
    outcome = cli("score", run)
    assert (outcome.status, outcome.out) == (2, "")
    assert f"{key} is missing" in outcome.err


@pytest.mark.parametrize(
    "damage",
    [
        lambda table: table.iloc[1:],
        lambda table: table.assign(id="one"),
        lambda table: table.drop(columns="cue:texture"),
        lambda table: table.replace("ant", "elk"),
    ],
)
def test_a_table_of_other_stimuli_is_written_again(cli, command, run, damage):
    cli(*command, "--limit", 2)
    damage(pd.read_parquet(run / "stimuli.parquet")).to_parquet(run / "stimuli.parquet")
    outcome = cli("score", run)
    assert (outcome.status, outcome.out) == (2, "")
    assert "disagree about the stimuli" in outcome.err
    assert_whole(cli(*command), run)


def test_a_cache_that_cannot_be_made_is_named(cli, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("VLMBIAS_CACHE", str(tmp_path / "file"))
    outcome = cli("measure", "--model", SLOW, "--stimuli", "shapes")
    assert outcome.status == 1
    assert "Set VLMBIAS_CACHE" in outcome.err


def test_sigkill_in_a_search(cli, tmp_path, run):
    stimuli = write_set(tmp_path / "set", copies=8)
    search = "steer", "--model", SLOW, "--stimuli", stimuli, "--toward", "texture", "--budget", 12, "--json"
    unbroken = cli(*search, "--out", "unbroken").json
    moments = random.Random(1)
    for _ in range(2):
        process = start(*search, "--batch-size", 2, "--out", run)
        wait_for_parts(process, run, len(parts(run)) + moments.randint(2, 8))
        process.kill()
        process.communicate()
    resumed = cli(*search, "--out", run).json
    for key in ("p_value", "trials_used"):
        assert resumed[key] == unbroken[key]
    assert (resumed["best"]["prompt"], resumed["best"]["hits"]) == (
        unbroken["best"]["prompt"],
        unbroken["best"]["hits"],
    )
    assert len(pd.read_parquet(run / "trials")) == len(pd.read_parquet(tmp_path / "unbroken" / "trials"))
