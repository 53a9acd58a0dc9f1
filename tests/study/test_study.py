import re
import signal

import psutil
import pytest

import vlmbias
from tests.processes import ROOT, parts, start, wait_for_parts
from tests.simulated import write_set

READER = "python:tests.simulated:PixelReader"
OBSERVERS = "python:tests.experiment.slow_observers"
STUDY = """
stimuli = ["one", "two"]
prompt = ["neutral", "texture"]
readouts = ["letter", "label", "caption"]
limit = 8

[[models]]
model = "python:tests.experiment.slow_observers:Crashes"
name = "crashes"

[[models]]
model = "./absent"

[[models]]
model = "python:tests.simulated:PixelReader"
name = "reader"
orders = 2
batch-size = 3
"""


@pytest.fixture
def study(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    for name in ("one", "two"):
        write_set(tmp_path / "lab" / name)
    file = tmp_path / "lab" / "study.toml"
    file.write_text(STUDY)
    return file


def test_a_study_goes_on_past_models_that_fail(cli, study):
    per_set = 2 * 8 * (2 + 1)  # prompts x stimuli x (letter in two orders, and label)
    (half,) = cli("run", study, "--task", "6/6", "--json").json["models"]
    assert (half["trials"], half["pending"], half["skipped"]) == (per_set, 0, ["caption"])
    (count,) = cli("run", study, "--task", "3/3", "--dry-run", "--json").json["models"]
    assert (count["trials"], count["pending"]) == (2 * per_set, per_set)
    assert not (study.parent / "runs" / "reader" / "one").exists()
    assert not study.with_suffix(".html").exists()

    outcome = cli("run", study)
    assert outcome.status == 1
    assert "crashes: Its process ended with status 9" in outcome.err
    assert "no model folder ./absent" in outcome.err
    page = study.with_suffix(".html").read_text()
    assert "PixelReader" in page
    assert "Unfinished study: crashes, absent failed" in page
    results = cli("score", study.parent / "runs" / "reader" / "one", "--json").json["results"]
    assert [(r["readout"], r["bias"]["shape"]) for r in results] == [
        ("letter", 1),
        ("letter", 0),
        ("label", 1),
        ("label", 0),
    ]


def test_the_figures_are_those_of_the_file_as_it_is_now(cli, study, monkeypatch):
    """The folders also hold the trials of a higher limit, and one model goes by two names."""
    reported = []
    monkeypatch.setattr("vlmbias.report.write_report", lambda blocks, out, **_: reported.extend(blocks))
    vlmbias.measure(READER, study.parent / "one", out=study.parent / "runs" / "first" / "one")
    study.write_text(
        f'''stimuli = ["one", "two"]
        limit = 4
        models = [{{model = "{READER}", name = "first"}}, {{model = "{READER}", name = "second", stimuli = "one"}}]'''
    )
    outcome = cli("run", study)
    assert [(block.model, len(block.trials)) for block in reported] == [("first", 4), ("first", 4), ("second", 4)]
    one, two = outcome.out.split("Stimuli: ")[1:]
    assert re.findall(r"^ *(first|second) +(\d+) +100", one, re.MULTILINE) == [("first", "4"), ("second", "4")]
    assert two.startswith("two\nfirst, letter readout")


def test_a_killed_model_keeps_the_results_that_it_had(study):
    study.write_text(f'models = ["{OBSERVERS}:KilledAtLabels"]\nstimuli = "one"\nreadouts = ["letter", "label"]')
    (model,) = vlmbias.run_study(study, task="1/1").models
    assert [(result.readout, result.n) for result in model.results] == [("letter", 24)]
    assert "was killed" in model.errors[0]


def test_a_task_with_no_share_succeeds(cli, study):
    outcome = cli("run", study, "--task", "7/7", "--json")
    assert outcome.json["models"] == []
    assert "nothing to do" in outcome.err


@pytest.mark.parametrize(
    ("stop", "to_all", "status"),
    [
        (signal.SIGTERM, False, 143),
        (signal.SIGTERM, True, 143),
        (signal.SIGINT, True, 130),
        (signal.SIGKILL, False, -9),
    ],
    ids=["kill", "a scheduler", "Ctrl-C", "kill -9"],
)
def test_the_model_stops_with_the_study(study, stop, to_all, status):
    study.write_text(
        f'stimuli = "one"\norders = 4\nbatch_size = 1\n[[models]]\nmodel = "{OBSERVERS}:Slow"\nname = "slow"'
    )
    process, folder = start("run", study), study.parent / "runs" / "slow" / "one"
    wait_for_parts(process, folder, 1)
    for child in psutil.Process(process.pid).children() if to_all else ():
        child.send_signal(stop)
    process.send_signal(stop)
    _, err = process.communicate()  # returns once the model's process has closed its end of the pipe too
    assert process.returncode == status
    assert "Traceback" not in err
    assert len(parts(folder)) < 32
