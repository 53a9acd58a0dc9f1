"""Stimuli that are given in Python."""

import itertools

import datasets
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import vlmbias
from tests.report.pages import Page
from tests.simulated import LABELS, PixelReader


def rows():
    return [
        {"image": Image.new("RGB", (8, 8), (60 * i, 60 * j, 0)), "form": first, "coat": second, "size": 10.0 + i % 2}
        for (i, first), (j, second) in itertools.permutations(enumerate(LABELS), 2)
    ]


def as_files(folder):
    frame = pd.DataFrame(rows())
    for number, image in enumerate(frame.pop("image")):
        image.save(folder / f"{number}.png")
    return frame.assign(file=[folder / f"{number}.png" for number in range(len(frame))])


FORMS = {
    "dicts": lambda _: rows(),
    "frame": lambda _: pd.DataFrame(rows()).sample(frac=1, random_state=0),
    "arrays": lambda _: [row | {"image": np.asarray(row["image"])} for row in rows()],
    "paths": as_files,
    "paths as the index": lambda folder: as_files(folder).set_index("file"),
    "shuffled dataset": lambda _: datasets.Dataset.from_list(rows()).class_encode_column("coat").shuffle(seed=1),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_image_keeps_its_labels(form, tmp_path):
    results = vlmbias.measure(PixelReader(), FORMS[form](tmp_path), by="size", out=tmp_path / "run")
    assert [(result.group, result.hits) for result in results] == [
        (size, {"form": 6, "coat": 0}) for size in ("10", "11")
    ]
    report = vlmbias.write_report(results, tmp_path / "r.html", layout={"sections": "gallery"})
    assert len(Page(report.path).thumbnails) == 12


def test_an_edited_frame_reuses_its_trials_and_another_is_refused(tmp_path):
    frame, out = pd.DataFrame(rows()), tmp_path / "run"
    vlmbias.measure(PixelReader(), frame, readout="label", out=out)
    (result,) = vlmbias.measure(observer := PixelReader(), frame.iloc[:0:-1], readout="label", out=out)
    assert (result.n, observer.asked) == (11, [])
    with pytest.raises(vlmbias.InputError, match="none of these images"):
        vlmbias.measure(PixelReader(), frame.assign(image=[Image.new("L", (4, 4), n) for n in range(12)]), out=out)


def test_pairs_with_a_card():
    pairs = [(Image.new("L", (4, 4), 9), label) for label in ("cat", "dog")]
    found = vlmbias.load_stimuli(pairs, card={"name": "pets", "labels": ["dog", "cat", "eel"]})
    assert (found.name, found.labels, len({each.id for each in found.stimuli})) == ("pets", ("dog", "cat", "eel"), 2)


def test_a_cue_that_an_image_lacks_makes_it_a_control(tmp_path):
    alone = {"image": Image.new("RGB", (8, 8), (60, 0, 1)), "form": "bee", "coat": "(None)"}
    results = vlmbias.measure(PixelReader(), [*rows(), alone], out=tmp_path / "run")
    assert (results[0].n, [(c.kind, c.n, c.accuracy) for c in results[0].controls]) == (12, [("form only", 1, 1)])
    vlmbias.export(results, out=tmp_path / "run.csv")
    assert vlmbias.score(tmp_path / "run.csv")[0].controls == results[0].controls


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ([], "no rows"),
        (7, "Stimuli are a name"),
        ([Image.new("L", (4, 4))], "Stimuli are a name"),
        ([*rows(), rows()[0] | {"coat": None}], r"row 13: there is no label under coat \(write \(none\)"),
        ([*rows(), rows()[0] | {"image": None}], "row 13: a NoneType stands among the images"),
        ([rows()[0] | {"image": np.zeros((3, 8, 8))}], "An image is uint8"),
        (datasets.DatasetDict(), "Give one split"),
    ],
)
def test_what_is_wrong_is_named(given, message):
    with pytest.raises(vlmbias.InputError, match=message):
        vlmbias.load_stimuli(given)
