"""Which rows share a plot, and when people and published models join them."""

import shutil
from dataclasses import replace

import pytest

import vlmbias
from tests.analysis.blocks import block_of, drawn, words_of
from tests.report.pages import Page, chapters_of
from tests.scoring.runs import save_run
from tests.simulated import PixelReader, write_set
from vlmbias.report.inference import Inference
from vlmbias.report.layout import Layout
from vlmbias.report.sections import sections
from vlmbias.runs.logs.humans import fetch_humans
from vlmbias.scoring import load_inputs
from vlmbias.storage.files import file_digest

LLAVA = "published/vqa/20240205_205018_llava_1_5_7b.csv"
STANDING = "Among published models"


def names(chapters):
    return [[row.name for row in chapter.rows] for chapter in chapters]


def titles(chapter, reference=True):
    return [section.title for section in sections(Inference(chapter, Layout()), None, reference=reference)]


@pytest.fixture(scope="module")
def llava(data):
    """The published log as the trials of a run on the real files."""
    block = load_inputs(data / LLAVA)[0]
    ids = block.trials["cue:shape"] + "/" + block.trials["image"] + ".png"
    return replace(block, model="copy", condition="neutral", prompt="neutral", trials=block.trials.assign(id=ids))


def test_other_images_or_cues_make_another_chapter(run, images, tmp_path):
    other = write_set(tmp_path / "pixels", copies=1)
    measured = [
        vlmbias.measure(PixelReader(), stimuli, cues=cues, out=tmp_path / name, progress=False)
        for name, stimuli, cues in [("a", other, None), ("b", images, ["form", "fill"]), ("c", images, None)]
    ]
    chapters = chapters_of(run, *measured, names=["r", "a", "b", "c"])
    assert names(chapters) == [["r neutral", "r texture", "c"], ["a"], ["b"]]
    assert [chapter.name for chapter in chapters] == ["pixels", "pixels (2)", "pixels (3)"]


def test_a_log_joins_the_only_set_that_has_its_stimuli_and_says_so(run, log):
    stranger = block_of(words_of(5, 5), cues=("shape", "texture"), model="stranger")
    first, second = chapters_of(log, stranger, run, f"{run}/../{run.name}#texture")
    assert (len(first.rows), len(second.rows)) == (3, 1)
    assert "placed here by their names" in first.notes[0]


def test_a_calibrated_result_is_reported_as_calibrated():
    results = vlmbias.score(drawn(1, n=200), calibrate=True)
    row = chapters_of(results)[0].rows[0]
    assert "calibrated" in row.label
    assert row.result.hits == results[0].hits != vlmbias.score(drawn(1, n=200))[0].hits


def test_a_run_with_no_trials_has_only_its_warning(tmp_path):
    report = vlmbias.write_report(save_run(tmp_path / "run", drawn(0), skip=80), tmp_path / "r.html")
    assert [title for _, title in report.sections] == ["Findings", "Summary"]
    assert Page(report.path).table("summary")[0]["warnings"] == "incomplete"


def test_the_real_set_gets_cached_people_and_published_models(data, llava, cache, tmp_path):
    run = save_run(tmp_path / "run", llava, digest=lambda id: file_digest(data / "cue-conflict" / id), name="mine")
    (alone,) = chapters_of(run)
    assert (alone.name, names([alone])) == ("cue-conflict", [["copy"]])
    assert "vlmbias score human" in alone.notes[0]

    fetch_humans("human", local=data / "human" / "neutral")
    (plain,) = chapters_of(run, reference=False)
    assert names([plain]) == [["copy"]]
    assert STANDING not in titles(plain, reference=False)

    options = {"stimuli": data / "cue-conflict", "gallery": 12}
    page = Page(vlmbias.write_report([run, data / LLAVA], tmp_path / "r.html", **options).path)
    biases = {row["observer"]: float(row["shape bias (%)"]) for row in page.table("summary")}
    assert biases == pytest.approx({"copy": 61.40, "LLaVA 1.5 7B": 61.40, "human": 95.87}, abs=0.005)
    kappas = [float(row["error consistency"]) for row in page.table("consistency-with-people")]
    assert kappas == pytest.approx([0.235, 0.235, 0.331], abs=0.0005)
    assert {"1.00", "0.33"} <= set(page.texts("error-consistency"))
    assert {"GPT-4V", "copy", "human"} <= set(page.texts("among-published"))
    assert page.texts("among-published").count("LLaVA 1.5 7B") == 1
    assert "12,800 trials of 10 people tested by Geirhos" in page.html and "log that Gavrikov et al." in page.html
    assert "CC BY-SA 4.0" in page.html and "CC BY 4.0" in page.html
    assert len(page.thumbnails) == 12


def test_published_logs_get_their_models_names_and_appear_once(data, tmp_path):
    copy = shutil.copy(data / LLAVA, tmp_path / "mine.csv")
    logs = [
        data / LLAVA,
        copy,
        data / "published/classifier/resnet50.csv",
        data / "published/clip/clip_RN50_openai_CLS.csv",
    ]
    assert names(chapters_of(*logs, reference=False)) == [["LLaVA 1.5 7B", "ResNet-50 (timm)", "CLIP ResNet-50"]]


def test_one_pair_has_one_error_consistency_though_one_row_saw_the_non_conflicts(data, llava, tmp_path):
    trials = llava.trials
    sample = llava.only(trials["id"][trials["cue:shape"] != trials["cue:texture"]])
    people = data / "human" / "neutral"
    page = Page(vlmbias.write_report([data / LLAVA, sample, people], tmp_path / "r.html", gallery=0).path)
    table = page.table("consistency-with-people")
    expected = vlmbias.compare(sample, people)[0].error_consistency
    assert abs(expected - 0.235) > 0.002
    assert [float(row["error consistency"]) for row in table[:2]] == pytest.approx([expected] * 2)
    assert [row["shared stimuli"] for row in table] == ["1200"] * 3
    assert "the conflicts that a pair shares" in page.html


def test_only_results_on_the_real_set_are_ranked_among_the_published(cli, data, llava, tmp_path):
    rotated = replace(llava, trials=llava.trials.assign(order=llava.trials.index % 16))
    real = save_run(tmp_path / "real", llava, digest=lambda id: file_digest(data / "cue-conflict" / id))
    namesake = save_run(tmp_path / "namesake", replace(rotated, model="other"), name="cue-conflict")
    sources = real, namesake, data / "rotated-textures"
    assert cli("score", *sources, "--published", "--json").json["published"]["comparable"] == [True, False, False]
    lines = cli("score", *sources, "--published").out.splitlines()
    assert [line.split()[1:4] for line in lines if line.startswith("* ") and "marks" not in line] == [
        ["copy", "text", "fixed"]
    ]
    assert "LLaVA" not in cli("score", namesake, "--published").out


def test_a_comparison_with_the_published_says_how_the_options_were_ordered(cli, data, llava, tmp_path):
    rotated = replace(llava, trials=llava.trials.assign(order=llava.trials.index % 16))
    run = save_run(tmp_path / "run", rotated, digest=lambda id: file_digest(data / "cue-conflict" / id))
    note = "were in one fixed order, and yours were rotated from stimulus to stimulus. --orders 1 follows"
    assert note in " ".join(cli("score", run, "--published").out.split())
    (standing,) = sections(Inference(chapters_of(run)[0], Layout(sections="published")), None, reference=True)
    assert note in standing.exhibits[0].caption


def test_a_namesake_of_the_real_set_gets_neither(data, llava, cache, tmp_path):
    fetch_humans("human", local=data / "human" / "neutral")
    namesake, real = chapters_of(save_run(tmp_path / "run", llava, name="cue-conflict"), data / LLAVA)
    assert names([namesake, real]) == [["copy"], ["LLaVA 1.5 7B", "human"]]
    assert STANDING not in titles(namesake)
    assert (exported := chapters_of(llava)[0]).known is None
    assert STANDING not in titles(exported)


def test_a_rescored_log_stays_with_the_log(data, tmp_path):
    file = save_run(tmp_path, *load_inputs(data / LLAVA), digest=lambda id: None) / "run.json"
    file.write_text(file.read_text().replace('"backend": "test"', '"backend": "log"'))
    (chapter,) = chapters_of(tmp_path, data / LLAVA, reference=False)
    assert (chapter.known, len(chapter.rows), chapter.notes) == ("cue-conflict", 2, [])


def test_perturbed_images_get_no_published_models(data, llava, tmp_path):
    noisy = replace(llava, condition="neutral+noise:0.3", perturbation="noise:0.3")
    (chapter,) = chapters_of(save_run(tmp_path, noisy, digest=lambda id: file_digest(data / "cue-conflict" / id)))
    assert chapter.known == "cue-conflict"
    assert STANDING not in titles(chapter)


def test_edges_and_silhouettes_share_their_names_and_nothing_else(data, tmp_path):
    edges = shutil.copytree(data / "edges", tmp_path / "copy")
    observer = vlmbias.measure(PixelReader(), edges, readout="label", out=tmp_path / "run", progress=False)
    chapters = chapters_of(observer, data / "human" / "silhouettes", data / "human" / "edges")
    assert [(chapter.known, len(chapter.rows)) for chapter in chapters] == [("edges", 2), ("silhouettes", 1)]
    assert chapters[0].rows[1].result.accuracy == pytest.approx(0.8713, abs=0.0001)
    assert set(chapters[0].rows[0].block.trials["id"]) == set(chapters[0].rows[1].block.trials["id"])
