"""`steer` from end to end, on an observer that hears two words."""

import json
import re

import numpy as np
import pytest
from pydantic_core import to_jsonable_python

import vlmbias
from tests import format_1
from tests.processes import ROOT
from tests.steering import worlds
from tests.steering.worlds import LABELS, Listener
from vlmbias.steering import guided, read_searches

LISTENER = f"python:{worlds.__file__}:Listener"


def search(observer, images, out, toward="texture", **options):
    options = {"readout": "label", "budget": 6} | options
    return vlmbias.steer(observer, images, toward=toward, out=out, progress=False, **options)


def pixel(id):
    first, second = id.removesuffix(".png").split("-")
    return LABELS.index(first[:3]), LABELS.index(second[:3]), int(first[3:])


@pytest.fixture(scope="module")
def first(images, tmp_path_factory):
    observer = Listener()
    return observer, search(observer, images, tmp_path_factory.mktemp("run"))


def test_the_held_out_half_sees_only_neutral_and_the_winner_once_and_last(first):
    observer, found = first
    held_out = set(map(pixel, found.search.halves.held_out))
    late = observer.asked[-2 * len(held_out) :]
    assert len(set(observer.asked)) == len(observer.asked) == found.trials_used == found.trials_computed
    assert [trial for trial in observer.asked if trial[0] in held_out] == late
    neutral = "What is the object in the image? The object is a"
    assert {text for _, text in late} == {neutral, found.search.winner.replace(" =>", "")}


def test_the_headline_figures_are_those_of_the_held_out_half(first):
    _, found = first
    assert found.steered
    assert "pattern" in found.search.winner
    for result, lean in ((found.neutral, 0), (found.best, 0.6)):
        hits = np.zeros(2)
        for shape, texture, copy in map(pixel, found.search.halves.held_out):
            scores = np.random.default_rng((shape, texture, copy)).normal(0, 0.8, 5)
            scores[[shape, texture]] += 4 - lean, 4 + lean
            hits += scores.argmax() == np.array([shape, texture])
        assert (result.n, list(result.hits.values()), result.calibrated) == (60, list(hits), False)
    assert found.proof.other_scoring.best.calibrated
    assert set(found.trials["id"]) == set(found.search.halves.held_out)
    assert read_searches(found.folder) == (found.search,)


@pytest.mark.parametrize("readout", ["label", None])
def test_the_winners_file_serves_another_set_and_readout(first, tmp_path, readout):
    other = worlds.write_images(tmp_path / "other", labels=("p", "q", "r", "s", "t"), copies=1)
    observer, winner = Listener(), first[1].search.candidates[0].wording
    (result,) = vlmbias.measure(observer, other, prompts=first[1].prompt_file, readout=readout, out=tmp_path / "run")
    assert (result.prompt, result.n) == ("toward-texture", 20)
    assert observer.asked[-1][1].startswith(winner.instruction)
    assert observer.asked[-1][1].endswith(winner.opening) == (readout == "label")


def test_an_interrupted_search_resumes_to_the_same_end(first, images, tmp_path):
    stopped, resumed = Listener(stop_after=130), Listener()
    with pytest.raises(KeyboardInterrupt):
        search(stopped, images, tmp_path)
    found = search(resumed, images, tmp_path)
    assert sorted(stopped.asked + resumed.asked) == sorted(first[0].asked)
    assert (found.search.candidates, found.p_value) == (first[1].search.candidates, first[1].p_value)
    again = search(Listener(), images, tmp_path)
    assert (again.trials_computed, again.search) == (0, found.search)
    assert (again.search.look, again.search.warnings) == (1, ())


@pytest.fixture(scope="module")
def both_ways(images, tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    return [search(Listener(), images, out, toward, budget=3) for toward in ("texture", "shape")]


def test_a_second_search_says_that_the_held_out_half_has_been_seen(both_ways):
    assert [[w.code for w in found.search.warnings] for found in both_ways] == [[], ["held_out_seen"]]
    assert [s.name for s in read_searches(both_ways[0].folder)][:2] == ["toward-texture", "toward-shape"]


def test_the_second_winners_p_value_is_tripled_and_the_same_winner_is_no_further_try(both_ways, images, tmp_path):
    alone = search(Listener(), images, tmp_path, "shape", budget=3)
    assert both_ways[1].p_value == pytest.approx(3 * alone.p_value)
    again = search(Listener(), images, tmp_path, "shape", budget=3, max_accuracy_drop=4)
    assert (again.search.winner, again.search.look, again.p_value) == (alone.search.winner, 1, alone.p_value)


def test_the_default_split_says_what_it_drops_and_the_other_what_it_shares(cli, tmp_path):
    model, images = f"python:{format_1.__file__}:Steerable", format_1.write_conflicts(tmp_path / "set")
    command = "steer", "--model", model, "--stimuli", images, "--toward", "texture", "--budget", 4
    shown, shared = cli(*command), cli(*command, "--split", "sources", "--json").json
    halves = read_searches(tmp_path / shared["folder"])[0].halves
    searched, held_out = (
        {name for id in ids for name in id[:-4].split("-")} for ids in (halves.search, halves.held_out)
    )
    assert not searched & held_out
    assert f"The strict split dropped {96 - len(halves.search + halves.held_out)} stimuli" in shown.out
    assert "shared_sources" in [warning["code"] for warning in shared["warnings"]]


def test_a_model_that_guesses_under_neutral_has_no_bias_to_steer(images, tmp_path):
    class Waking(Listener):
        def _logp(self, image, text):
            guess = np.random.default_rng([7, *image.getpixel((0, 0))]).dirichlet(np.ones(5))
            return np.log(guess) if text.startswith("What is the object") else super()._logp(image, text)

    found = search(Waking(), images, tmp_path)
    assert found.search.winner and found.best.bias["texture"] > 0.5
    assert (found.steered, found.p_value, found.neutral.bias["texture"]) == (False, 1, None)
    assert {found.search.neutral.bias, *(candidate.bias_shift for candidate in found.search.candidates)} == {None}
    assert vlmbias.write_report(found, tmp_path / "report.html", gallery=0).path.is_file()


def test_guidance_gives_a_guesser_no_dial_of_biases_and_spends_no_try(images, tmp_path):
    class Guesser(Listener):
        def _logp(self, image, text):
            return np.log(np.random.default_rng([len(text), *image.getpixel((0, 0))]).dirichlet(np.ones(5)))

    found = search(Guesser(), images, tmp_path, method="guidance", target=0.7).search
    standings = found.neutral, *found.candidates, *found.guidance.dial
    assert {standing.bias for standing in standings} == {standing.bias_shift for standing in standings} == {None}
    assert (found.winner, found.look) == (None, None)
    assert vlmbias.write_report(tmp_path, tmp_path / "report.html", gallery=0).path.is_file()


def test_too_few_sources_are_named_before_the_search_and_with_its_result(tmp_path, caplog):
    images = worlds.write_images(tmp_path / "images", copies=2)  # one held-out shape source for each of five labels
    with pytest.raises(KeyboardInterrupt):
        search(Listener(stop_after=0), images, tmp_path / "run")
    assert "The held-out half has 5 source images of shape" in caplog.text
    found = search(Listener(), images, tmp_path / "run")
    assert "few_sources" in [warning.code for warning in found.search.warnings]
    assert not found.steered


def test_guidance_reuses_both_searches_and_follows_its_formula(both_ways, images):
    found = search(Listener(), images, both_ways[0].folder, method="guidance")
    guidance = found.search.guidance
    assert found.trials_computed == 0
    assert (guidance.toward, guidance.away) == tuple(each.search.winner for each in both_ways)
    assert found.steered
    assert found.neutral.calibrated and found.best.calibrated

    def centred(block):
        return block.logp - block.logp.mean(axis=0)

    (neutral, toward), (_, away) = (each.blocks for each in both_ways)
    scores = centred(neutral) + guidance.strength * (centred(toward) - centred(away))
    expected = [LABELS[place] for place in scores.argmax(axis=1)]
    assert list(guided(neutral, toward, away, guidance.strength).trials["pred_label"]) == expected
    assert found.best.hits["texture"] == (neutral.trials["cue:texture"] == expected).sum()


def test_a_report_does_not_describe_guided_trials_as_the_neutral_prompts(both_ways, tmp_path):
    (neutral, toward), (_, away) = (each.blocks for each in both_ways)
    results = vlmbias.Results.of([guided(neutral, toward, away, 1)])
    page = vlmbias.write_report(results, tmp_path / "report.html", gallery=0).path.read_text()
    assert "What is the object in the image?" not in page


@pytest.mark.parametrize("target", [0.15, 0.85])
def test_a_target_picks_the_strength_on_the_search_half(both_ways, images, target):
    found = search(Listener(), images, both_ways[0].folder, method="guidance", target=target)
    assert found.proof.search_half.best.bias["texture"] == pytest.approx(target, abs=0.02)
    assert (found.search.guidance.strength > 0) == (target > 0.5)
    assert found.steered


def test_with_no_winner_the_held_out_half_is_spared(images, tmp_path):
    found = search(Listener(deaf=True), images, tmp_path, budget=2, limit=20)
    assert (found.steered, found.p_value, found.prompt_file, found.search.look) == (False, 1, None, None)
    assert found.best == found.neutral


def test_answers_with_no_scores_can_be_steered(images, tmp_path):
    (tmp_path / "mine.toml").write_text('starts = ["Which pattern?"]')
    found = search(Listener(), images, tmp_path / "run", readout="text", budget=2, phrases=tmp_path / "mine.toml")
    assert (found.steered, found.search.winner, found.proof.other_scoring) == (True, "Which pattern?", None)


def test_failed_requests_stop_the_search_and_are_not_counted_as_misses(images, tmp_path):
    class Flaky(Listener):
        def score_labels(self, images, questions):
            return [[None] * len(questions), *super().score_labels(images[1:], questions)]

    with pytest.raises(vlmbias.VlmbiasError, match="7 requests failed"):
        search(Flaky(), images, tmp_path)


def test_the_command_prints_the_contracts_json_and_leaves_measures_folder_alone(cli, images, tmp_path):
    command = "steer", "--model", LISTENER, "--stimuli", images, "--toward", "texture", "--readout", "label"
    command += "--budget", 3, "--calibrate"
    printed = cli(*command, "--json").json
    assert (printed["candidates"], printed["neutral"]["n"], printed["best"]["calibrated"]) == (3, 60, True)
    assert printed["best"]["bias"]["texture"] > printed["neutral"]["bias"]["texture"]
    assert printed["p_value"] < 0.05 < printed["trials_used"]
    assert [path.name for path in tmp_path.glob("runs/*/*")] == ["beasts-steering"]
    assert len(json.loads((tmp_path / printed["folder"] / "steering.json").read_text())["searches"]) == 1
    shown = cli(*command)
    assert "Steered toward texture." in shown.out
    assert re.search(r"held out, uncalibrated: .*\nwinner", shown.out)
    assert "Round 1" in shown.err


@pytest.mark.parametrize("method", ["evolve", "guidance"])
def test_every_key_of_the_json_is_an_attribute_of_what_python_returns(cli, images, tmp_path, method):
    command = "steer", "--model", LISTENER, "--stimuli", images, "--toward", "texture", "--readout", "label"
    command += "--budget", 3, "--method", method, "--out", "run", "--json"
    cli(*command)  # so that neither of the two below computes a trial
    printed, found = cli(*command).json, search(LISTENER, images, "run", budget=3, method=method)
    assert {key: to_jsonable_python(getattr(found, key)) for key in printed} == printed
    section = (ROOT / "docs/reference/json.md").read_text().partition("## steer")[2].partition("\n## ")[0]
    keys = " ".join(re.findall(r"^\|(.*?)\|", section, re.MULTILINE))
    assert {"verdict", "winner"} < set(re.findall(r"`(\w+)`", keys)) <= set(printed)
    assert str(found).startswith("Steering(steered, winner=")


def test_guidance_in_a_new_folder_searches_both_ways_and_looks_once(cli, images, tmp_path):
    command = "steer", "--model", LISTENER, "--stimuli", images, "--toward", "shape", "--readout", "label"
    shown = cli(*command, "--method", "guidance", "--budget", 4, "--split", "strict", "--out", "run")
    assert "The dial" in shown.out
    searches = read_searches(tmp_path / "run")
    assert (searches[0].halves.kind, searches[0].halves.dropped) == ("strict", 0)
    assert [(len(s.candidates), s.look) for s in searches] == [(2, None), (2, None), (2, 1)]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--toward textrue", "Did you mean 'texture'"),
        ("--toward shape --budget 0", "--budget must be at least 1"),
        ("--toward shape --limit 3", "--limit must be at least 4"),
        ("--toward shape --max-accuracy-drop nan", "in points"),
        ("--toward shape --target 0.4", "goes with --method guidance"),
        ("--toward shape --method guidance --target 40", "from 0 to 1"),
        ("--toward shape --method guidance --away shape", "Unknown cue for --away"),
        ("--toward shape --method guidance --readout text", "needs a score for each label"),
        ("--toward shape --calibrate --readout text", "needs a score for each label"),
        ("--toward shape --method llm", "needs --llm"),
        ("--toward shape --method evolv", "Did you mean 'evolve'"),
        ("--toward shape --method guidance --budget 1", "at least 2"),
        ("--toward shape --phrases absent.toml", "no phrase file"),
    ],
)
def test_a_wrong_call_is_refused_before_anything_is_written(cli, images, tmp_path, flags, cause):
    outcome = cli("steer", "--model", LISTENER, "--stimuli", images, *flags.split())
    assert outcome.status == 2
    assert cause in outcome.err
    assert not (tmp_path / "runs").exists()


def test_a_damaged_record_is_named(tmp_path):
    (tmp_path / "steering.json").write_text('{"format_version": 1, "searches": [{}]}')
    with pytest.raises(vlmbias.InputError, match=r"steering\.json is damaged"):
        read_searches(tmp_path)


def test_a_search_with_no_winner_names_the_limit_on_accuracy(cli, images, tmp_path):
    (tmp_path / "deaf.py").write_text(
        "from tests.steering.worlds import Listener\n\n\n"
        "class Deaf(Listener):\n    def __init__(self):\n        super().__init__(deaf=True)\n"
    )
    command = "steer", "--model", "python:deaf.py:Deaf", "--stimuli", images, "--toward", "shape", "--readout", "label"
    shown = cli(*command, "--budget", 2, "--max-accuracy-drop", 4)
    assert "no finalist improved on neutral within 4 points" in " ".join(shown.out.split())
