"""Probes, steering searches and the methods paragraph, from folders that the real commands wrote."""

import json
import shutil

import pytest

import vlmbias
from tests.probes import observers
from tests.report.pages import Page, chapters_of
from tests.simulated import PixelReader
from tests.steering import worlds
from vlmbias.report.methods import methods
from vlmbias.report.plots.steering import front_figure


@pytest.fixture(scope="module")
def steered(tmp_path_factory):
    folder = tmp_path_factory.mktemp("steering")
    options = {"toward": "texture", "readout": "label", "budget": 8, "out": folder / "run", "progress": False}
    images = worlds.write_images(folder / "set")
    return [vlmbias.steer(worlds.Listener(), images, method=method, **options) for method in ("evolve", "guidance")]


def test_each_probe_is_a_section_and_its_steps_are_no_rows(tmp_path):
    images = observers.write_images(tmp_path / "set", observers.gratings([5, 14], 80))
    options = {"readout": "label", "out": tmp_path / "run", "progress": False}
    frequency, band, suppression = (
        vlmbias.probe(name, observers.PassBand(5), images, stored_size=name != "critical-band", **options)[0]
        for name in ("frequency", "critical-band", "suppression")
    )
    report = vlmbias.write_report(tmp_path / "run", tmp_path / "r.html")
    page, titles = Page(report.path), [title for _, title in report.sections]
    assert {"Frequency probe", "Critical-band probe", "Suppression probe"} <= set(titles)
    assert "Perturbations" not in titles
    assert {"frequency", "critical-band", "suppression"} <= set(page.figures)
    assert len(page.table("summary")) == 1
    (row,) = page.table("frequency")
    assert (float(row["low bias"]), float(row["high bias"])) == (frequency.low_bias, frequency.high_bias)
    assert float(page.table("suppression")[0]["without shape"]) == suppression.curves["shape"].mean
    model, humans = page.table("critical-band")
    assert model["fit"] in ("failed", "on a bound")
    assert (model["centre (cycles)"], humans["centre (cycles)"]) == ("", "39.6")
    assert "low-pass and high-pass at 0.1, 0.2, 0.3, 0.4 and 0.5" in page.html
    assert "a Gaussian was fitted to the thresholds" in page.html
    normalised, _ = page.table("critical-band-thresholds")
    assert [int(normalised[f"{1.75 * 2**place:g}"]) for place in range(7)] == band.normalised.thresholds


def test_a_steering_folder_shows_its_fronts_and_tests_and_not_its_candidates(steered, tmp_path):
    page = Page(vlmbias.write_report(steered[0].folder, tmp_path / "r.html", names=["m"]).path)
    assert [row["observer"] for row in page.table("summary")][:2] == ["m", "m, winner toward texture (held out)"]
    tested = {row["winner"]: row for row in page.table("steering-held-out")}
    assert len(tested) == 2
    for outcome in steered:
        row = tested[outcome.search.winner]
        assert (int(row["n"]), float(row["p"])) == (outcome.best.n, outcome.p_value)
        assert float(row["winner's bias (%)"]) == pytest.approx(100 * outcome.best.bias["texture"])
        assert "winner, held out" in page.texts(f"steering-m-{outcome.search.name}")
    search = steered[0].search
    assert tuple(row["prompt"] for row in page.table(f"steering-m-{search.name}")) == search.front


def test_the_held_out_mark_is_the_held_out_change(steered):
    outcome = steered[0]
    (mark,) = [line for line in front_figure("m", outcome.search).axes[0].lines if line.get_marker() == "D"]
    before, after = outcome.neutral, outcome.best
    changes = [after.accuracy - before.accuracy, after.bias["texture"] - before.bias["texture"]]
    assert mark.get_xydata()[0] / 100 == pytest.approx(changes)


def test_a_candidate_that_is_named_gets_its_row(steered):
    (chapter,) = chapters_of(f"{steered[0].folder}#{steered[0].search.winner}")
    assert ([row.block.condition for row in chapter.rows], chapter.searches) == ([steered[0].search.winner], [])


def test_the_methods_say_what_run_json_holds(run, tmp_path):
    file = shutil.copytree(run, tmp_path / "run") / "run.json"
    (bare,) = methods(chapters_of(f"{file.parent}#neutral")[0])
    for absent in (
        "None",
        "revision",
        "seed",
        "rotations",
        "perturbed",
        "subtracted",
        "unfinished",
        "torch",
        "texture of",
    ):
        assert absent not in bare.paragraph
    assert "32 images in 4 classes" in bare.paragraph
    assert "“What is the object in the image?”, with the reply opened by “The object is a”" in bare.paragraph

    record = json.loads(file.read_text())
    secret = {"address": "http://inner.example/v1", "tiling": "off"}
    record["observer"] |= {"revision": "abc123", "dtype": "bfloat16", "quantization": "nf4", "preprocessing": secret}
    file.write_text(json.dumps(record))
    (full,) = methods(chapters_of(file.parent, calibrate=True)[0])
    assert "revision abc123, bfloat16, nf4 quantization, tiling: off)" in full.paragraph
    assert "subtracted" in full.paragraph
    assert full.prompts == [condition["rendered"][0] for condition in record["conditions"]]


def test_the_methods_name_the_sample_the_orders_and_the_noise(images, tmp_path):
    options = {"limit": 8, "orders": 2, "perturb": "noise:0.01,0.02", "seed": 7, "out": tmp_path, "progress": False}
    (found,) = methods(chapters_of(vlmbias.measure(PixelReader(), images, readout="letter", **options))[0])
    for fact in ("saw 8 of the images", "2 rotations", "noise at 0.01 and 0.02", "seed was 7", "224 px"):
        assert fact in found.paragraph


@pytest.mark.parametrize("is_uneven", [False, True])
def test_the_methods_say_when_a_probe_weighed_uneven_classes(tmp_path, is_uneven):
    images = observers.write_images(tmp_path / "set", observers.gratings([5], 32), copies=3)
    for path in list(images.glob("[!a]*/*[23].png")) * is_uneven:
        path.unlink()
    options = {"readout": "label", "stored_size": True, "out": tmp_path / "run", "progress": False}
    vlmbias.probe("frequency", observers.PassBand(5), images, **options)
    (found,) = methods(chapters_of(tmp_path / "run")[0])
    assert ("the mean of the classes' own" in found.paragraph) == is_uneven


def test_a_log_has_no_methods(log):
    assert methods(chapters_of(log)[0]) == []
