import csv
import io
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

import vlmbias
from tests.analysis.blocks import block_of, drawn, words_of
from tests.scoring.runs import save_run
from tests.simulated import PixelReader, write_set
from vlmbias.runs.logs.sheets import guarded, unguarded
from vlmbias.scoring import export, load_inputs, score

LOG = """\
image,timestamp,response,pred_label,pred_conf
cat1-dog2,noon,H,cat,1
cat2-oven1,noon,"O, an oven",oven,1
bird1-bear1,noon,D,bird,1
bird2-car1,noon,Sorry,None,1
dog1-dog2,noon,K,dog,1
"""
PEOPLE = """\
subj,session,trial,rt,object_response,category,condition,imagename
anna,1,1,0.8,bird,bird,0,0002_s5n_s01_0_bird_00_bird2-clock3.png
ben,1,1,0.9,na,bird,0,0007_s5n_s02_0_bird_00_bird2-clock3.png
alexnet,1,1,NaN,clock,bird,NaN,bird2-clock3.png
"""


def figures(results):
    return [result.model_dump(exclude={"source"}) for result in results]


@pytest.mark.parametrize(
    "content",
    [
        LOG.encode(),
        LOG.encode("utf-8-sig"),
        LOG.replace("\n", "\r\n").encode("utf-16"),
        LOG.replace(",", ";").replace(";1", ";1,0").encode(),
        ("My log\n\n" + LOG.replace("\n", "\n,,,,\n")).encode(),
        LOG.replace("pred_label", " Pred Label").replace(",cat,", ", Cat ,").encode(),
        LOG.replace("cat1-dog2", "cat\\cat1-dog2.PNG").replace("None", "nan").encode(),
    ],
)
def test_a_log_reads_alike_however_it_was_saved(tmp_path, content):
    (tmp_path / "log.csv").write_bytes(content)
    (result,) = score(tmp_path / "log.csv")
    assert (result.n, result.invalid, result.left_out, result.hits) == (4, 1, 1, {"shape": 2, "texture": 1})
    assert (tmp_path / "log.csv").read_bytes() == content


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "not a log of trials"),
        ("a,b\n1,2\n", "not a log of trials"),
        (LOG.splitlines()[0], "no trials"),
        (LOG + "cat3-dog1,noon", "line 7: the row has 2 cells"),
        (LOG + 'cat3-dog1,noon,"H', "line 7: a quoted cell"),
        (LOG.replace("bird1-bear1", "zebra1-bear1"), "line 4: image 'zebra1-bear1'"),
        (LOG.replace("cat,1", "cat,high"), "line 2: pred_conf 'high' is not a number"),
        ("image,response\ncat1-dog2,H\n", "add --reparse"),
        ("image,top_tokens,top_probs\ncat1-dog2,['A'],[]\n", "line 2: top_probs"),
        ("image,top_tokens,top_probs\ncat1-dog2,exit(),[1]\n", "line 2: top_tokens"),
        ("PK\x03\x04", "not a text file"),
    ],
)
def test_a_bad_log_gets_one_line(cli, tmp_path, content, cause):
    (tmp_path / "log.csv").write_text(content)
    outcome = cli("score", "log.csv", "--json")
    assert (outcome.status, outcome.out, outcome.err.count("\n")) == (2, "", 1)
    assert cause in outcome.err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["score"], "at least one source"),
        (["score", "nowhere"], "does not exist"),
        (["score", "humans"], "Did you mean 'human'"),
        (["score", "runs"], "Did you mean runs/a"),
        (["score", "runs/a#nuetral"], "Did you mean 'neutral'"),
        (["score", "runs/a", "--from", "runs"], "group of people"),
        (["compare", "runs/a"], "two sources"),
        (["export", "runs/a", "--layout", "model-vs-human"], "doesn't fit"),
        (["export", "runs/a", "--out", "runs/a/run.json"], "already exists"),
    ],
)
def test_a_wrong_call_gets_one_line(cli, tmp_path, arguments, cause):
    save_run(tmp_path / "runs/a", drawn(0))
    outcome = cli(*arguments)
    assert (outcome.status, outcome.out) == (2, "")
    assert cause in outcome.err


def test_people_are_told_from_models_by_their_reaction_times(tmp_path):
    (tmp_path / "log.csv").write_text(PEOPLE)
    model, people = score(tmp_path / "log.csv")
    assert (model.model, model.hits) == ("alexnet", {"shape": 0, "texture": 1})
    assert (people.n, people.trials, people.invalid, people.hits["shape"]) == (1, 2, 1, 0.5)
    assert set(load_inputs(tmp_path / "log.csv")[1].trials["id"]) == {"bird2-clock3"}


def test_a_condition_is_picked_after_a_hash(tmp_path):
    run = save_run(tmp_path / "run#1", drawn(0), drawn(1, condition="no. #2"))
    assert [block.condition for block in load_inputs(run)] == ["neutral", "no. #2"]
    assert [block.condition for block in load_inputs(f"{run}#no. #2")] == ["no. #2"]


def test_reparse_follows_the_rotation_and_leaves_captions_alone():
    text = block_of("ab>h ab>h ab>h", id=list("xxx"), order=[0, 1, 7], readout="text", response=["A", "A", "B"])
    answers, captions = load_inputs([text, replace(text, readout="caption")], reparse=True)
    assert answers.trials["pred_label"].tolist() == ["a", "b", "a"]
    assert captions.trials["pred_label"].tolist() == ["h"] * 3


@pytest.mark.parametrize("options", [{}, {"calibrate": True}, {"by": "subject"}, {"baseline": "neutral"}])
def test_an_export_scores_as_its_run_does(cli, tmp_path, options):
    mine = {"column:subject": list("uv") * 40, "column:logp_a": "x", "column:response": "=1", "column:run:model": "y"}
    first, second = (drawn(seed, n=40, orders=2, condition=name, **mine) for seed, name in enumerate(["neutral", "=b"]))
    first.trials.loc[3, ["logp:g", "logp:h"]] = np.nan, -np.inf
    run = save_run(tmp_path / "run", first, second, skip=2)
    (tmp_path / "run.csv").write_text(cli("export", run).out)
    assert figures(score(tmp_path / "run.csv", **options)) == figures(score(run, **options))


def test_labels_and_captions_survive_an_export(tmp_path):
    labels = ("None", "007", "-x", "Öl fass", "unused")
    block = block_of("aa>a aa>a aa>a", labels=labels, readout="caption", mentions=[["-x"], [], None])
    captions = ['=HYPERLINK("x")', "", '\'+one\ntwo; "three"']
    block.trials[["cue:form", "cue:fill"]] = [["None", "007"], ["-x", "007"], ["Öl fass", "None"]]
    block = replace(block, trials=block.trials.assign(pred_label=["None", None, "None"], response=captions))
    run = save_run(tmp_path / "run", block, drawn_like(block))
    text = export(run, out=tmp_path / "run.csv")
    assert not [cell for row in csv.reader(io.StringIO(text)) for cell in row if cell.startswith(("=", "+", "-x", "@"))]
    again = load_inputs(tmp_path / "run.csv")[0]
    assert (again.labels, again.trials["response"].tolist(), again.logp) == (labels, captions, None)
    assert figures(score(tmp_path / "run.csv")) == figures(score(run))


def drawn_like(block):
    """The same stimuli under a readout with scores."""
    trials = block.trials.drop(columns="mentions").assign(**{f"logp:{label}": -2.0 for label in block.labels})
    return replace(block, readout="label", condition="scored", trials=trials)


def test_the_export_has_its_fixed_columns_and_real_numbers(tmp_path):
    block = drawn(0)
    table = pd.read_csv(io.StringIO(export(save_run(tmp_path / "run", block))))
    fixed = "id image condition prompt order repeat perturbation form fill response pred_label pred_conf"
    assert table.columns[:12].tolist() == fixed.split()
    assert table.filter(like="logp_").to_numpy() == approx(block.logp, rel=1e-12)


@settings(derandomize=True, database=None, deadline=None)
@given(st.text("'=+-@\t\r 1.ea", max_size=5))
def test_guarding_is_reversible_and_leaves_no_formula(text):
    assert unguarded(guarded(text)) == text
    if guarded(text).lstrip().startswith(("=", "+", "-", "@")):
        assert not np.isnan(float(text))


def test_the_table_is_narrow_and_states_a_warning_once(cli, tmp_path):
    names = ["[bold]neutral\x1b[2J", "a very long prompt " * 9, "short"]
    run = save_run(tmp_path / "run", *(drawn(seed, n=20, orders=2, condition=name) for seed, name in enumerate(names)))
    out = cli("score", run, "--baseline", "short", "--classes", "--confidence").out
    assert max(map(len, out.splitlines())) <= 100
    assert "[bold]neutral\\x1b[2J" in out
    assert out.count("fewer than 30 stimuli") == out.count("warning (every row)") == 1


def test_results_hold_the_trials_of_every_source():
    results = score(block_of(words_of(3, 1), location="one"), block_of(words_of(1, 1), location="two"))
    assert results.trials["source"].tolist() == ["one"] * 4 + ["two"] * 2
    assert [row["bias"]["form"] for row in results.to_json()["results"]] == [0.75, 0.5]


def test_scoring_imports_no_heavy_library(tmp_path):
    (tmp_path / "log.csv").write_text(LOG)
    script = (
        "import sys; from vlmbias.cli.main import run; assert run(['score', 'log.csv', '--reparse']) == 0; "
        "assert not {'torch', 'transformers', 'scipy', 'matplotlib'} & set(sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_condition_too_long_for_a_file_name_is_exported_and_reported(tmp_path):
    prompt = "Which animal is it? " * 13 + "Name it."
    vlmbias.measure(PixelReader(), write_set(tmp_path / "set"), prompt=prompt, out=tmp_path / "run")
    address = f"{tmp_path / 'run'}#{prompt}"
    assert len(vlmbias.export(address).splitlines()) == 1 + 32
    assert ("set", "Summary") in vlmbias.write_report(address, tmp_path / "report.html", gallery=0).sections
