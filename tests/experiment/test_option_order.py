"""The default option order, on an observer whose liking for a position is known."""

import itertools
import zlib

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import vlmbias
from vlmbias.experiment.rotations import balanced_rotations

LABELS = ("ant", "bee", "cow", "doe", "eel", "fox")


@pytest.fixture(scope="module")
def stimuli(tmp_path_factory):
    """360 conflicts. Red tells the shape, green the texture, and blue the copy."""
    folder = tmp_path_factory.mktemp("set")
    for ((i, shape), (j, texture)), copy in itertools.product(itertools.permutations(enumerate(LABELS), 2), range(12)):
        Image.new("RGB", (4, 4), (i, j, copy)).save(folder / f"{shape}{copy}-{texture}{copy}.png")
    return vlmbias.load_stimuli(folder)


class TakesTheEarlier(vlmbias.Observer):
    """Sees both cues. It names a cow's or a later label's shape, and otherwise whichever cue is listed earlier."""

    is_pinned = True

    def __init__(self, stop_after=None):
        self.stop_after, self.asked = stop_after, 0

    def batch_size(self, ability):
        return 6

    def score_letters(self, images, questions):
        if self.asked == self.stop_after:
            raise KeyboardInterrupt
        self.asked += len(images) * len(questions)
        return [[vlmbias.Scores(self.logp(image.getpixel((0, 0)), options(q))) for q in questions] for image in images]

    def logp(self, pixel, listed):
        shape, texture = LABELS[pixel[0]], LABELS[pixel[1]]
        seen = shape if pixel[0] >= 2 else min(shape, texture, key=listed.index)
        return np.log([0.95 if option == seen else 0.01 for option in listed])


class LikesBeesAndB(TakesTheEarlier):
    """Its evidence goes to the shape three times in four, and two habits drown it."""

    def logp(self, pixel, listed):
        seen = LABELS[pixel[zlib.crc32(bytes(pixel)) % 4 == 0]]
        scores = np.array([1.0 * (o == seen) + 2 * (o == "bee") + 3 * (place == 1) for place, o in enumerate(listed)])
        return scores - np.logaddexp.reduce(scores)


def options(question):
    return [line[3:] for line in question.text.splitlines() if line[1:3] == ". "]


def test_the_default_estimates_the_mean_over_rotations_at_the_cost_of_one(stimuli, tmp_path):
    # In the fixed order ants always win, and bees four times in five. Over all rotations both win half the time.
    fixed_truth, mean_truth = (4 + 1 + 0.8) / 6, (4 + 0.5 + 0.5) / 6
    observer = TakesTheEarlier()
    (default,) = vlmbias.measure(observer, stimuli, out=tmp_path)
    assert (observer.asked, default.trials, default.complete) == (360, 360, True)
    assert (default.condition, default.option_order, default.orders) == ("neutral", "balanced", 6)
    assert default.bias["shape"] == pytest.approx(mean_truth, abs=0.015)
    (fixed,), (every,) = (vlmbias.measure(observer, stimuli, orders=n, out=tmp_path) for n in (1, 6))
    assert (fixed.bias["shape"], every.bias["shape"]) == pytest.approx((fixed_truth, mean_truth))
    assert [(r.condition, r.option_order) for r in (fixed, every)] == [
        ("neutral+orders=1", "fixed"),
        ("neutral+orders=6", "rotated"),
    ]
    assert vlmbias.score(tmp_path).results == (default, fixed, every)
    assert "different_orders" in [warning.code for warning in vlmbias.compare(tmp_path)[0].warnings]


def test_a_stimulus_keeps_its_rotation_whatever_the_seed_limit_or_prompt(stimuli, tmp_path):
    calls = {"limit": 60}, {"limit": 200, "seed": 3, "prompt": "texture"}, {}
    tables = [
        vlmbias.measure(TakesTheEarlier(), stimuli, out=tmp_path / str(i), **c).trials for i, c in enumerate(calls)
    ]
    assert (pd.concat(tables).groupby("id")["order"].nunique() == 1).all()
    assert set(tables[-1].groupby(["shape", "order"]).size()) == {10}
    assert set(tables[-1].groupby(["texture", "order"]).size()) <= {8, 9, 10, 11, 12}


def test_the_published_sets_rotations_are_balanced_and_stay_as_stored_runs_have_them(data):
    published = vlmbias.load_stimuli(data / "cue-conflict")
    rotations = balanced_rotations(published)
    conflicts = pd.DataFrame({**s.labels, "order": rotations[s.id]} for s in published.stimuli if s.is_conflict)
    assert set(pd.crosstab(conflicts["shape"], conflicts["order"]).stack()) == {4, 5}
    assert set(pd.crosstab(conflicts["texture"], conflicts["order"]).stack()) <= {4, 5, 6}
    assert zlib.crc32(bytes(rotations[id] for id in sorted(rotations))) == 353056094


@pytest.mark.parametrize("limit", [None, 24])
def test_calibration_removes_a_liking_for_a_label_and_one_for_a_place(stimuli, tmp_path, limit):
    (raw,) = vlmbias.measure(LikesBeesAndB(), stimuli, limit=limit, out=tmp_path)
    found = vlmbias.measure(LikesBeesAndB(), stimuli, limit=limit, calibrate=True, out=tmp_path)
    pixels = [Image.open(s.path).getpixel((0, 0)) for s in stimuli.sample(limit)]
    textures = sum(zlib.crc32(bytes(pixel)) % 4 == 0 for pixel in pixels)
    assert raw.bias["shape"] is None
    assert found[0].hits == {"shape": len(pixels) - textures, "texture": textures}


@pytest.mark.parametrize("orders", [None, 1])
def test_an_unfinished_run_holds_every_class_alike(stimuli, tmp_path, orders):
    with pytest.raises(KeyboardInterrupt):
        vlmbias.measure(TakesTheEarlier(stop_after=108), stimuli, orders=orders, out=tmp_path)
    part = vlmbias.score(tmp_path)
    assert (part[0].complete, part[0].missing) == (False, 252)
    assert [figures.n for figures in part[0].classes.values()] == [pytest.approx(18, abs=1 if orders else 2)] * 6
    assert orders is None or set(part.trials["id"]) == {stimulus.id for stimulus in stimuli.sample(108)}


def test_an_unfinished_run_with_large_batches_holds_every_rotation(stimuli, tmp_path):
    class Stopped(TakesTheEarlier):
        def score_letters(self, images, questions):
            if self.asked >= 60:
                raise KeyboardInterrupt
            return super().score_letters(images, questions)

    with pytest.raises(KeyboardInterrupt):
        vlmbias.measure(Stopped(), stimuli, batch_size=256, out=tmp_path)
    counts = vlmbias.score(tmp_path).trials["order"].value_counts()
    assert len(counts) == 6 and counts.max() <= 2 * counts.min()


def test_an_export_is_scored_like_its_run(stimuli, tmp_path):
    (run,) = vlmbias.measure(LikesBeesAndB(), stimuli, calibrate=True, out=tmp_path / "run")
    vlmbias.export(tmp_path / "run", out=tmp_path / "run.csv")
    (read,) = vlmbias.score(tmp_path / "run.csv", calibrate=True)
    assert (read.hits, read.option_order, read.source_interval) == (run.hits, "balanced", run.source_interval)


@pytest.mark.parametrize(
    ("orders", "stored", "way"), [(None, "balanced", "balanced"), (1, 1, "fixed"), (2, 2, "rotated")]
)
def test_a_search_takes_the_same_orders(stimuli, tmp_path, orders, stored, way):
    observer = TakesTheEarlier()
    found = vlmbias.steer(observer, stimuli, toward="texture", budget=4, limit=60, orders=orders, out=tmp_path)
    assert (found.to_json()["orders"], found.neutral.option_order, found.neutral.n) == (stored, way, 30)
    assert found.trials_used == found.trials_computed == observer.asked
