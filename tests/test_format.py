"""Folders that version 0.1.0 wrote, which every later version must open whole, and resume."""

import json
import shutil

import pytest

import vlmbias
from tests import format_1
from tests.format_1 import Steerable
from tests.processes import ROOT, parts
from tests.simulated import PixelReader
from vlmbias.options import ReadoutOptions
from vlmbias.probes import probe_results
from vlmbias.steering import read_searches
from vlmbias.steering.keys import trials_key

FIXTURES = ROOT / "tests" / "fixtures"
NEUTRAL_KEY = "3ffbf01ceb5597cd"
# What each call gave then: its key, its trials' key, and the held-out texture hits of neutral and the winner.
SEARCHES = [
    ({"toward": "texture"}, "0a9d5dfaf5d933ae", "6dc7ae924bf11fa5", (19, 39)),
    ({"toward": "shape"}, "a2c0ea2f0d59153f", "6dc7ae924bf11fa5", (19, 2)),
    ({"toward": "texture", "method": "guidance"}, "d5ac3341b6dedc69", "6dc7ae924bf11fa5", (19, 39)),
    ({"toward": "texture", "split": "strict"}, "ae0cd7639748869b", "715ebaf2341b5e55", (10, 18)),
]


@pytest.fixture
def copy(tmp_path):
    return lambda kind: shutil.copytree(FIXTURES / f"{kind}-format-1", tmp_path / kind)


@pytest.fixture
def conflicts(tmp_path):
    return format_1.write_conflicts(tmp_path / "conflicts")


def version(folder):
    return json.loads((folder / "run.json").read_text())["format_version"]


def test_a_run_gives_the_figures_that_it_was_written_with():
    results = vlmbias.score(FIXTURES / "run-format-1")
    assert [(r.condition, r.readout, r.complete, r.n, r.trials, r.hits["shape"]) for r in results] == [
        ("neutral+orders=2", "letter", True, 4, 8, 4),
        ("texture+orders=2", "letter", True, 4, 8, 0),
        ("neutral+noise:0.01", "label", True, 12, 12, 12),
    ]
    assert results[0].answer_mass == pytest.approx(0.97)


def test_a_run_resumes_with_nothing_to_compute(copy):
    out, observer, stimuli = copy("run"), PixelReader(), FIXTURES / "stimuli-format-1"
    vlmbias.measure(observer, stimuli, prompt=["neutral", "texture"], orders=2, limit=4, out=out)
    vlmbias.measure(observer, stimuli, readout="label", perturb="noise:0.01", stored_size=True, out=out)
    assert (observer.asked, version(out)) == ([], 1)


def test_a_run_gets_the_new_format_with_its_first_new_trial_and_keeps_its_parts(copy):
    out, stimuli = copy("run"), FIXTURES / "stimuli-format-1"
    before = parts(out)
    (result,) = vlmbias.measure(PixelReader(), stimuli, orders=2, out=out)
    assert (result.condition, result.trials, result.hits["shape"], version(out)) == ("neutral+orders=2", 24, 12, 3)
    assert set(before) < set(parts(out))


def test_searches_open_whole(tmp_path):
    folder = FIXTURES / "search-format-1"
    stored = json.loads((folder / "steering.json").read_text())["searches"]
    as_read = {"mode": "json", "exclude_unset": True, "exclude_computed_fields": True}
    assert [search.model_dump(**as_read) for search in read_searches(folder)] == stored
    report = vlmbias.write_report(folder, tmp_path / "report.html", gallery=0)
    assert "Steering" in [title for _, title in report.sections]


def test_searches_resume_under_their_keys(copy, conflicts):
    out = copy("search")
    for flags, key, trials, hits in SEARCHES:
        found = vlmbias.steer(Steerable(), conflicts, budget=3, orders=1, out=out, **{"split": "sources"} | flags)
        assert (found.search.key, found.search.trials_key, found.trials_computed) == (key, trials, 0)
        assert (found.neutral.hits["texture"], found.best.hits["texture"]) == hits
    assert ([search.look for search in read_searches(out)], version(out)) == ([1, 2, 3, 4], 1)


def test_a_later_option_joins_a_searchs_key_only_when_it_is_set():
    search, options = read_searches(FIXTURES / "search-format-1")[0], ReadoutOptions()
    vars(options)["later"] = None
    assert trials_key(search.settings, options, search.halves) == search.trials_key
    vars(options)["later"] = "set"
    assert trials_key(search.settings, options, search.halves) != search.trials_key


def test_a_probe_opens_and_resumes(copy, tmp_path):
    out, photos = copy("probe"), format_1.write_photos(tmp_path / "photos")
    before = parts(out)
    stored = probe_results(vlmbias.score(out).blocks)
    for (result,) in stored, vlmbias.probe("frequency", Steerable(), photos, orders=1, stored_size=True, out=out):
        assert (result.trials, result.accuracy, result.low_bias, result.high_bias) == (88, 1, 1, 0.25)
    assert (parts(out), version(out)) == (before, 1)


def test_a_probe_at_224_px_joins_the_old_one_and_is_not_mixed_with_it(copy, tmp_path):
    out, photos = copy("probe"), format_1.write_photos(tmp_path / "photos")
    (old,) = probe_results(vlmbias.score(out).blocks)
    (new,) = vlmbias.probe("frequency", Steerable(), photos, orders=1, out=out)
    assert probe_results(vlmbias.score(out).blocks) == [old, new.model_copy(update={"condition": "neutral+size=224"})]
    assert [(r.image_size, r.warnings[-1].code) for r in (old, new)] == [(None, "image_size"), (224, "small_images")]
    assert version(out) == 3


def test_a_study_opens_and_resumes(copy, conflicts, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    file = copy("study") / "study.toml"
    out = file.parent / "runs" / "steerable" / "conflicts"
    before, stored = parts(out), vlmbias.score(out)
    file.write_text("orders = 1\n" + file.read_text())
    (model,) = vlmbias.run_study(file).models
    for results in stored, model.results:
        assert [(r.condition, *r.hits.values()) for r in results] == [("neutral", 27, 21), ("texture", 6, 42)]
    assert (model.errors, parts(out), version(out)) == ([], before, 1)


def test_a_condition_in_fixed_order_is_stored_as_in_format_1(conflicts, tmp_path):
    out = tmp_path / "run"
    vlmbias.measure(Steerable(), conflicts, orders=1, out=out)
    (fixed,) = json.loads((out / "run.json").read_text())["conditions"]
    then = json.loads((FIXTURES / "search-format-1" / "run.json").read_text())["conditions"][0]
    assert fixed["key"] == NEUTRAL_KEY
    assert fixed | {"planned": ""} == then | {"planned": ""}

    vlmbias.measure(Steerable(), conflicts, prompt=["neutral", "texture"], out=out)
    conditions = json.loads((out / "run.json").read_text())["conditions"]
    assert [c["name"] for c in conditions] == ["neutral", "neutral+orders=balanced", "texture+orders=balanced"]
    assert conditions[1]["key"] == "75746e9628c63ada"
