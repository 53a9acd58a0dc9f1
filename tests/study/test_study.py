import signal

import pytest

from tests.processes import ROOT, parts, start, wait_for_parts
from tests.simulated import write_set
from vlmbias import InputError
from vlmbias.study.design import read_study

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
    assert "PixelReader" in study.with_suffix(".html").read_text()
    results = cli("score", study.parent / "runs" / "reader" / "one", "--json").json["results"]
    assert [(r["readout"], r["bias"]["shape"]) for r in results] == [
        ("letter", 1),
        ("letter", 0),
        ("label", 1),
        ("label", 0),
    ]


@pytest.mark.parametrize("count", [1, 2, 4, 6, 9])
def test_tasks_share_out_everything_once(study, count):
    design = read_study(study)
    shares = [(e.name, s) for task in range(count) for e in design.share(f"{task + 1}/{count}") for s in e.stimuli]
    assert shares == [(name, stimuli) for name in ("crashes", "absent", "reader") for stimuli in ("one", "two")]
    with pytest.raises(InputError, match="from 1 to N"):
        design.share(f"0/{count}")


def test_sigterm_stops_the_model_too(study):
    study.write_text(
        'stimuli = "one"\norders = 4\nbatch_size = 1\n'
        '[[models]]\nmodel = "python:tests.experiment.slow_observers:Slow"\nname = "slow"'
    )
    process, folder = start("run", study), study.parent / "runs" / "slow" / "one"
    wait_for_parts(process, folder, 1)
    process.send_signal(signal.SIGTERM)
    _, err = process.communicate()  # returns once the model's process has closed its end of the pipe too
    assert process.returncode == 143
    assert "Traceback" not in err
    assert len(parts(folder)) < 32


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "lists no models"),
        ('models = ["a/b"]\nlimt = 3', "Did you mean 'limit'"),
        ('models = ["a/b"]\nlimit = "3"', "limit: Input should be a valid integer"),
        ('models = ["a/b"]\ndtype = "half"', "dtype"),
        ('models = ["a/b"]\nbatch_size = "8"', "batch_size"),
        ('models = ["a/b"]\ntrust_remote_code = "no"', "trust_remote_code"),
        ('models = ["a/b"]\nreadouts = ["leter"]', "Did you mean 'letter'"),
        ('models = ["a/b", "c/b"]', "share the folder b"),
        ('[[models]]\nname = "b"', "model: Field required"),
        ('[[models]]\nmodel = "a/b"\nname = "../b"', "cannot be a folder"),
        ("models = [", "study.toml"),
    ],
)
def test_a_bad_study_is_refused_before_it_starts(cli, study, text, message):
    study.write_text(text)
    outcome = cli("run", study)
    assert outcome.status == 2
    assert message in outcome.err
