"""Studies with patterns for models, and with searches, probes and interventions."""

import json
import shlex
import shutil

import pytest

import vlmbias
from tests.format_1 import write_photos
from tests.processes import ROOT
from tests.report.pages import Page
from tests.simulated import write_set
from vlmbias.stimuli import Perturbation
from vlmbias.stimuli.learned_filter import as_filter
from vlmbias.study.design import read_study

READER = "python:tests.simulated:PixelReader"


@pytest.fixture
def study(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    write_set(tmp_path / "set", copies=8)
    return tmp_path / "study.toml"


def entries(study, text):
    study.write_text(text)
    return [(entry.model, entry.name, entry.series, entry.values) for entry in read_study(study).entries]


def test_a_pattern_gives_a_model_for_each_match_with_its_values(study):
    for name in "seed1/step-1000", "seed1/step-200", "seed2/step-200":
        (study.parent / "a [1]" / name).mkdir(parents=True)
    (study.parent / "a [1]/seed1/step-5.log").touch()
    text = 'values = {size = "7B"}\n[[models]]\nmodel = "vllm:a [1]/seed{seed}/step-{step}"\nname = "m"'
    assert entries(study, text) == [
        (
            f"vllm:a [1]/seed{seed}/step-{step}",
            f"m-seed{seed}-step-{step}",
            "m",
            {"size": "7B", "seed": seed, "step": step},
        )
        for seed, step in ((1, 200), (1, 1000), (2, 200))
    ]
    (study.parent / "epoch_3.pt").touch()
    assert entries(study, 'models = ["timm:resnet18/epoch_*.pt"]') == [
        ("timm:resnet18/epoch_3.pt", "epoch_3", None, {})
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('models = ["none-*"]', "model 1: no folder matches none-"),
        (
            'models = ["m"]\n[[searches]]\ntoward = "x"\nbuget = 3',
            "searches: Unknown key 'buget'. Did you mean 'budget'",
        ),
        ('models = ["m"]\n[[searches]]\nbudget = 3', "searches: toward: Field required"),
        ('models = ["m"]\nsearches = [{toward = "x", method = "vectr"}]', "Did you mean 'vector'"),
        ('models = ["m"]\nprobes = ["frequenzy"]', "probes: probe: Input should be 'frequency'"),
    ],
)
def test_a_fault_is_placed(study, text, message):
    with pytest.raises(vlmbias.InputError, match=message):
        entries(study, text)


def test_a_study_holds_searches_probes_and_interventions(study, cli):
    write_photos(study.parent / "photos")
    as_filter(Perturbation("greyscale", 1)).write(study.parent / "grey.safetensors")
    study.write_text(
        f"""stimuli = "set"
        figures = "paper"
        layout = "layout.toml"
        [[searches]]
        toward = "texture"
        budget = 4
        [[probes]]
        probe = "frequency"
        stimuli = "photos"
        stored-size = true
        [[models]]
        model = "{READER}"
        name = "reader"
        values = {{step = 3}}
        intervene = "grey.safetensors@0,1"
        """
    )
    (study.parent / "layout.toml").write_text('sections = ["summary", "probes", "steering"]')
    (dry,) = vlmbias.run_study(study, dry_run=True).models
    assert (dry.errors, dry.pending, dry.uncounted) == (
        [],
        256,
        ["evolve toward texture on set", "frequency probe on photos"],
    )
    (model,) = cli("run", study, "--json").json["models"]
    assert [result["hits"]["shape"] == 96 for result in model["results"]] == [True, False]
    assert (model["searches"][0]["best"]["bias"]["texture"], model["probes"][0]["n"]) == (1, 8)
    page = Page(study.with_suffix(".html"))
    assert [row["observer"].endswith("(held out)") for row in page.table("set-summary")] == [False, False, True]
    assert page.table("photos-frequency") and (study.parent / "paper" / "set-steering-held-out.tex").is_file()

    folder = study.parent / "runs" / "reader" / "set"
    (call,) = json.loads((folder / "run.json").read_text())["calls"]
    shutil.rmtree(folder)
    assert cli(*shlex.split(call["command"])[1:], "--json").json["results"] == model["results"]


def test_a_search_with_its_own_set_is_in_one_share(study):
    study.write_text('models = ["m"]\nstimuli = ["a", "b"]\nsearches = ["x", {toward = "y", stimuli = "c"}]')
    shares = [read_study(study).share(task) for task in ("1/2", "2/2")]
    assert [[search.toward for search in entry.searches] for (entry,) in shares] == [["x", "y"], ["x"]]
