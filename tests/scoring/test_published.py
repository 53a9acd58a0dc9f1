"""The figures that the original studies' logs are known to give."""

import functools
import http.server
import shutil
import tarfile
import threading

import pandas as pd
import pytest
from pytest import approx

from tests.report.pages import chapters_of
from vlmbias.analysis.paired import holm
from vlmbias.report.plots.answers import kappas
from vlmbias.scoring import compare, load_inputs, published, score

LLAVA = "published/vqa/20240205_205018_llava_1_5_7b.csv"


@pytest.fixture(scope="module")
def figures(data):
    return pd.read_csv(data / "published/figures.csv")


@pytest.mark.parametrize(
    ("task", "readout"), [("vqa", "text"), ("caption", "caption"), ("clip", "zero-shot"), ("classifier", "classifier")]
)
def test_every_log_gives_its_published_counts(cli, data, figures, task, readout):
    logs = sorted((data / "published" / task).glob("*.csv"))
    results = cli("score", *logs, "--json").json["results"]
    assert len(results) == len(logs) > 1
    for log, result in zip(logs, results, strict=True):
        (row,) = figures[(figures["task"] == task) & (figures["log"] == log.name)].itertuples()
        assert result["hits"] == {"shape": row.shape_hits, "texture": row.texture_hits}
        assert (result["n"], result["left_out"], result["readout"]) == (1200, 80, readout)
        assert 100 * result["accuracy"] == approx(row.accuracy_pct, abs=0.0051)
        assert "llava" not in log.name or result["warnings"] == []


def test_parsing_again_moves_no_log_by_half_a_point(data):
    logs = data / "published/vqa"
    stored, parsed = score(logs), score(logs, reparse=True)
    for before, after in zip(stored, parsed, strict=True):
        assert (after.bias["shape"], after.accuracy) == approx((before.bias["shape"], before.accuracy), abs=0.005)
    assert sum(result.invalid for result in parsed) > sum(result.invalid for result in stored)  # echoed options


def test_the_intervals_of_llava(data):
    (result,) = score(data / LLAVA)
    assert result.interval["shape"] == approx((0.583, 0.644), abs=0.0005)
    assert result.source_interval["shape"] == approx((0.507, 0.719), abs=0.01)


@pytest.mark.parametrize(
    ("group", "folder", "bias", "accuracy"),
    [
        ("human", "neutral", 0.9587, 0.8028),
        ("human-shape", "shape-instruction", 0.9706, 0.8498),
        ("human-texture", "texture-instruction", 0.6960, 0.4658),
        ("human-edges", "edges", None, 0.8713),
        ("human-silhouettes", "silhouettes", None, 0.7531),
    ],
)
def test_people_from_a_local_copy(cli, cache, data, group, folder, bias, accuracy):
    (result,) = cli("score", group, "--from", data / "human" / folder, "--json").json["results"]
    assert (result["bias"]["shape"], result["accuracy"]) == approx((bias, accuracy), abs=0.000051)
    assert (result["repeats"], result["among_people"]["pairs"]) == (10, 45)
    assert load_inputs(group)[0].location == group


def test_people_are_downloaded_once(cache, data, tmp_path, monkeypatch):
    archive = tmp_path / "site/rgeirhos/texture-vs-shape/archive/ccd0c01d42c0a8a834e90ec141e7f24fa915dc23.tar.gz"
    archive.parent.mkdir(parents=True)
    with tarfile.open(archive, "w:gz") as tar:
        tar.add(data / "human/edges", "top/raw-data/edge-experiment")
        tar.add(data / LLAVA, "top/raw-data/edge-experiment/edge-experiment_alexnet_session_1.csv")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        monkeypatch.setenv("VLMBIAS_GITHUB", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.handle_request, daemon=True).start()
        assert len(load_inputs("human-edges")[0].trials) == 1600
    assert len(load_inputs("human-edges")[0].trials) == 1600


def test_a_wrong_copy_of_the_people_is_refused(cli, cache, data):
    outcome = cli("score", "human", "--from", data / "human/shape-instruction")
    assert outcome.status == 2
    assert "not a copy of human" in outcome.err


def test_error_consistency_with_people(cli, data):
    found = cli("compare", data / LLAVA, data / "human/neutral", "--json").json
    assert (found["error_consistency"], found["among_people"]["second"]) == approx((0.235, 0.331), abs=0.0005)
    assert found["difference"]["shape"] == approx(0.9587 - 0.6140, abs=0.0001)
    assert (found["n"], found["shared"], found["warnings"]) == (1200, 1280, [])
    assert found["source_interval"]["shape"][0] < found["interval"]["shape"][0] < found["difference"]["shape"]
    assert max(found["p_value"], found["t_test_p_value"]) < 0.001


def test_six_of_the_28_pairs_of_logs_differ_once_sources_are_allowed_for(cli, data):
    found = compare(data / "published/vqa")
    assert (len(found), sum(pair.p_holm < 0.05 for pair in found)) == (28, 6)
    assert sum(p < 0.05 for p in holm([pair.stimulus_p_value for pair in found])) == 19
    for pair in found:
        low, high = pair.source_interval["shape"]
        assert pair.p_value >= pair.stimulus_p_value
        assert (pair.p_value < 0.05) == (low * high > 0) or 0.03 < pair.p_value < 0.07


def test_a_table_shows_the_one_interval_that_allows_for_sources(cli, data):
    row = next(line for line in cli("score", data / LLAVA).out.splitlines() if line.startswith("vqa"))
    *_, bias, low, _, high, _corrected = row.split()
    assert (bias, float(low), float(high)) == ("61.4", approx(50.7, abs=0.5), approx(71.9, abs=0.5))


def test_error_consistency_with_the_encoder(data):
    logs = [next(data.glob(f"published/vqa/*llava_{name}.csv")) for name in ("1_5_7b", "1_5_13b", "1_6_vicuna_7b")]
    blocks = load_inputs([data / "published/clip/ViT_L_14_336_openai_CLS.csv", *logs])
    (chapter,) = chapters_of(*blocks, reference=False)
    assert kappas(chapter.rows)[0, 1:] == approx([0.735, 0.768, 0.671], abs=0.0005)
    assert compare(blocks[:2])[0].error_consistency == approx(0.735, abs=0.0005)


def test_top_tokens(data):
    (result,) = score(data / "published/top-tokens")
    assert (result.bias["shape"], result.accuracy) == approx((0.5943, 0.8258), abs=0.00005)
    assert result.confidence.top_two == approx(0.177, abs=0.0005)


def test_captions(data):
    log = data / "published/caption/2024xxxx_yyyyyy_llava_1_5_7b.csv"
    found = score(log)[0].captions
    shares = found.generic, found.single_class, found.bias_without_generic["shape"]
    assert shares == approx((0.192, 0.738, 0.628), abs=0.00051)
    assert found.accuracy_without_generic == approx(0.8724, abs=0.00005)
    # Five verdicts are "B. bear", and one is an H above an X.
    assert score(log, reparse=True)[0].captions.single_class == approx(found.single_class + 6 / 1280)


def test_the_reference_table_has_every_published_count(figures):
    reference = published()
    columns = ["shape_hits", "texture_hits"]
    tasks = figures["task"].replace({"vqa": "text", "clip": "zero-shot"})
    assert sorted(reference.table[["readout", *columns]].to_numpy().tolist()) == sorted(
        pd.concat([tasks, figures[columns]], axis=1).to_numpy().tolist()
    )
    assert "CC BY-SA 4.0" in reference.credit


def test_a_log_is_listed_beside_its_own_published_point(cli, data):
    lines = cli("score", data / LLAVA, "--published").out.splitlines()
    place = next(place for place, line in enumerate(lines) if line.startswith("* "))
    assert lines[place - 1].split() == ["LLaVA", "1.5", "7B", "text", "fixed", "1200", "80.8", "61.4"]


def test_one_class_of_a_log_is_not_ranked_among_whole_ones(cli, data):
    found = cli("score", data / LLAVA, "--published", "--by", "shape", "--json").json
    assert found["published"]["comparable"] == [False] * 16


def test_edges_and_silhouettes_share_names_but_no_images(cli, data):
    outcome = cli("compare", data / "human/edges", data / "human/silhouettes")
    assert outcome.status == 2
    assert "saw different images" in outcome.err


def test_a_model_among_peoples_files_is_its_own_observer(cli, data, tmp_path):
    shutil.copytree(data / "human/neutral", tmp_path / "raw", copy_function=shutil.copyfile)
    (tmp_path / "raw").chmod(0o755)
    assert cli("export", data / LLAVA, "--layout", "model-vs-human", "--out", "raw/model.csv").status == 0
    people, model = score(tmp_path / "raw")
    assert (people.repeats, model.model, model.hits) == (10, "llava_1_5_7b", {"shape": 595, "texture": 374})
