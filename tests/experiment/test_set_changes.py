"""After an edit of the set, the model is asked only what is new, and the figures are those of a fresh run."""

import itertools
import json
import shutil
import zlib
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import vlmbias
from tests.processes import ROOT
from tests.simulated import LABELS, PixelReader
from vlmbias.experiment import Condition, Experiment
from vlmbias.runs.folder import RunFolder


class Fickle(PixelReader):
    """Its answer hangs on the pixels and on the whole question, so a trial that is wrongly reused shows."""

    takes_turns = True

    def _scores(self, image, question, options):
        asked = image.getpixel((0, 0)), question.text, tuple(options), tuple(turn.text for turn in question.earlier)
        self.asked.append(asked)
        noise = np.random.default_rng(zlib.crc32(repr(asked).encode()))
        seen = LABELS[asked[0][noise.integers(2)] // 60]
        return vlmbias.Scores(np.log([0.5 if option == seen else 0.1 * noise.random() for option in options]))


class Set:
    def __init__(self, folder):
        self.folder, self.rows = folder, []
        folder.mkdir()
        for (i, first), (j, second), copy in itertools.product(enumerate(LABELS), enumerate(LABELS), range(6)):
            self.add((60 * i, 60 * j, copy), first, second)
        self.save()

    def add(self, colour, first, second):
        name = "{}_{}_{}.png".format(*colour)
        Image.new("RGB", (8, 8), colour).save(self.folder / name)
        self.rows.append({"file": name, "object": first, "word": second, "size": colour[2] % 2})

    def save(self):
        pd.DataFrame(self.rows).to_csv(self.folder / "manifest.csv", index=False)
        return self.folder


def drop(edited):
    del edited.rows[10]


def add(edited):
    edited.add((0, 60, 99), "ant", "bee")


def rename(edited):
    (edited.folder / edited.rows[10]["file"]).rename(edited.folder / "z.png")
    edited.rows[10]["file"] = "z.png"


def swap_names(edited):
    one, other = (edited.folder / edited.rows[place]["file"] for place in (10, 40))
    contents = one.read_bytes(), other.read_bytes()
    other.write_bytes(contents[0]), one.write_bytes(contents[1])
    edited.rows[10]["file"], edited.rows[40]["file"] = other.name, one.name


def redraw(edited):
    Image.new("RGB", (8, 8), (0, 60, 77)).save(edited.folder / edited.rows[10]["file"])


def mend_a_label(edited):
    edited.rows[10]["word"] = "cow"


def mend_a_column(edited):
    edited.rows[10]["size"] = 1


def add_sources(edited):
    for place, row in enumerate(edited.rows):
        row["object_source"] = f"photo{place % 6}"


def add_a_label(edited):
    edited.rows[10]["word"] = edited.rows[40]["word"] = "elk"


EDITS = {
    drop: (0, "1 image dropped (0_60_4.png)"),
    add: (1, "1 image added (0_60_99.png)"),
    rename: (0, "1 image renamed (0_60_4.png to z.png)"),
    swap_names: (0, "2 images with a changed file"),
    redraw: (1, "1 image with a changed file (0_60_4.png)"),
    mend_a_label: (0, "1 image with other labels (0_60_4.png)"),
    mend_a_column: (0, "1 image with other values in the manifest's columns (0_60_4.png)"),
    add_sources: (0, "96 images with other source images"),
    add_a_label: (96, "the list of labels has gained 'elk'"),
}


@pytest.fixture
def edited(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Set(tmp_path / "set")


def measured(edited, out="run", observer=None, **flags):
    observer = observer or Fickle()
    return vlmbias.measure(observer, edited.save(), out=out, progress=False, **flags), observer.asked


def figures(results):
    return [result.model_dump(exclude={"source"}) for result in results]


@pytest.mark.parametrize("readout", ["label", "letter"])
@pytest.mark.parametrize("edit", EDITS, ids=lambda edit: edit.__name__)
def test_only_what_is_new_is_asked(edited, caplog, edit, readout):
    before, first = measured(edited, readout=readout, answer_prefix="" if readout == "letter" else None)
    edit(edited)
    flags = {"readout": readout, "answer_prefix": "" if readout == "letter" else None, "by": "size"}
    (after, asked), (fresh, all_of_it) = measured(edited, **flags), measured(edited, "fresh", **flags)
    assert sorted(asked) == sorted(set(all_of_it) - set(first))
    new, said = EDITS[edit]
    # Under `letter`, a few stimuli may get another rotation, so that those stay balanced.
    assert new <= len(asked) <= new + (4 if readout == "letter" and edit in (drop, add, redraw, mend_a_label) else 0)
    assert figures(after) == figures(fresh) == figures(vlmbias.score("run", by="size"))
    pd.testing.assert_frame_equal(after.trials, fresh.trials)
    assert said in caplog.text
    if edit is not mend_a_column:
        assert figures(vlmbias.score("run/earlier/1")) == figures(before)


def test_an_edit_that_is_undone_costs_nothing(edited):
    before, _ = measured(edited)
    rows = [dict(row) for row in edited.rows]
    for edit in (drop, add_a_label):
        edit(edited)
        measured(edited)
    edited.rows = rows
    again, asked = measured(edited)
    assert (asked, figures(again)) == ([], figures(before))


def test_a_prompt_that_is_not_asked_again_shows_what_it_lacks(edited):
    measured(edited, prompt=["object", "word"], readout="label")
    add(edited)
    measured(edited, prompt="object", readout="label")
    assert [(result.prompt, result.missing) for result in vlmbias.score("run")] == [("object", 0), ("word", 1)]


def test_a_sample_is_drawn_from_the_set_as_it_is_now(edited):
    first, _ = measured(edited, limit=20, readout="label")
    edited.rows = [row for row in edited.rows if row["file"] != first.trials["id"][0]]
    _, asked = measured(edited, limit=20, readout="label")
    assert len(asked) == 1
    assert figures(vlmbias.score("run")) == figures(measured(edited, "fresh", limit=20, readout="label")[0])


def test_trials_after_worked_examples_come_back_when_they_are_asked_for(edited, tmp_path):
    examples = tmp_path / "examples"
    for i, label in enumerate(LABELS):
        (examples / label).mkdir(parents=True)
        Image.new("RGB", (8, 8), (60 * i, 0, 200)).save(examples / label / "example.png")
    flags = {"readout": "label", "shots": 2, "reference": examples}
    measured(edited, **flags)
    drop(edited)
    measured(edited, readout="label")
    after, asked = measured(edited, **flags)
    assert (asked, figures(after)) == ([], figures(measured(edited, "fresh", **flags)[0]))


def test_another_display_is_another_image(edited):
    Image.new("RGBA", (8, 8), (0, 60, 4, 128)).save(edited.folder / edited.rows[10]["file"])
    (edited.folder / "card.toml").write_text('background = "black"')
    measured(edited, readout="label")
    (edited.folder / "card.toml").write_text('background = "navy"')
    after, _ = measured(edited, readout="label")
    pd.testing.assert_frame_equal(after.trials, measured(edited, "fresh", readout="label")[0].trials)


def test_a_folder_of_the_release_can_be_edited(tmp_path):
    from tests.format_1 import Steerable, write_conflicts

    class Counting(Steerable):
        name, is_pinned, asked = "Steerable", True, 0

        def _scores(self, pixel, text):
            self.asked += 1
            return super()._scores(pixel, text)

    stored = ROOT / "tests" / "fixtures" / "search-format-1"
    folder, images, observer = shutil.copytree(stored, tmp_path / "run"), write_conflicts(tmp_path / "set"), Counting()
    first, second, *_ = sorted(images.iterdir())
    first.unlink()
    second.rename(second.with_stem(second.stem.replace("ant0", "ant7")))
    after = vlmbias.measure(observer, images, orders=1, out=folder)
    assert observer.asked == 0
    assert figures(after) == figures(vlmbias.measure(observer, images, orders=1, out=tmp_path / "fresh"))
    assert figures(vlmbias.score(folder / "earlier" / "1")) == figures(vlmbias.score(stored))
    assert vlmbias.steering.read_searches(folder / "earlier" / "1") == vlmbias.steering.read_searches(stored)


@pytest.mark.parametrize("step", ["append", "_save_stimuli"])
@pytest.mark.parametrize("is_undone", [False, True])
def test_a_change_that_is_cut_short_gives_no_figure_and_goes_on(edited, monkeypatch, step, is_undone):
    measured(edited, readout="label")
    swap_names(edited)
    real = getattr(RunFolder, step)

    def crash(*arguments, **keywords):
        real(*arguments, **keywords)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(RunFolder, step, crash)
        measured(edited, readout="label")
    with pytest.raises(vlmbias.InputError, match="half way"):
        vlmbias.score("run")
    if is_undone:
        swap_names(edited)
    after, asked = measured(edited, readout="label")
    assert asked == []
    pd.testing.assert_frame_equal(after.trials, measured(edited, "fresh", readout="label")[0].trials)


def test_a_process_on_the_old_set_stops_writing(edited):
    with Experiment(Fickle(), edited.folder, readout="label", out="run") as old:
        conditions = [Condition(prompt) for prompt in old.prompts()]
        old.run(conditions, old.stimuli.sample(4))
        swap_names(edited)
        measured(edited, readout="label", limit=4)
        with pytest.raises(vlmbias.InputError, match="changed the set"):
            old.run(conditions, old.stimuli.sample(8))


def test_another_set_or_model_is_still_refused(edited, tmp_path):
    class Loose(Fickle):
        name, is_pinned = "Loose", False

    class Other(PixelReader):
        name, is_pinned = "Loose", False

    measured(edited, observer=Loose(), readout="label")
    for label in LABELS:
        (tmp_path / "other" / label).mkdir(parents=True)
        Image.effect_noise((8, 8), 50).save(tmp_path / "other" / label / "1.png")
    with pytest.raises(vlmbias.InputError, match="with none of these images"):
        vlmbias.measure(Loose(), "other", out="run")
    drop(edited)
    with pytest.raises(vlmbias.InputError, match="another model's run"):
        measured(edited, observer=Other(), readout="label")


def test_a_search_goes_on_after_sources_are_added_and_counts_its_tries(edited):
    flags = {"toward": "word", "readout": "label", "budget": 3, "out": "run", "progress": False}

    class Listens(PixelReader):
        def _scores(self, image, question, options):
            return super()._scores(image, vlmbias.Question("texture" * ("word" in question.text)), options)

    first = vlmbias.steer(Listens(), edited.save(), **flags)
    add_sources(edited)
    second = vlmbias.steer(Listens(), edited.save(), **flags)
    assert (first.look, second.look) == (1, 2)
    assert [("unknown_sources" in [w.code for w in each.warnings]) for each in (first, second)] == [True, False]
    report = vlmbias.write_report("run", "report.html", layout={"sections": ["summary"]})
    assert any("1 search from before the set changed" in note for note in report.notes)


def test_a_dry_run_counts_what_is_new_and_changes_nothing(edited):
    Path("study.toml").write_text(
        'models = ["python:tests.simulated:PixelReader"]\nstimuli = "set"\nreadouts = "label"'
    )
    folder = "runs/python-tests.simulated-PixelReader/set"
    vlmbias.measure("python:tests.simulated:PixelReader", "set", readout="label", out=folder)
    add(edited), rename(edited), edited.save()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(ROOT))
        (outcome,) = vlmbias.run_study("study.toml", dry_run=True).models
    assert (outcome.errors, outcome.trials, outcome.pending) == ([], 97, 1)
    assert "edition" not in json.loads(Path(folder, "run.json").read_text())


def test_runs_from_before_and_after_a_mended_column_are_not_split_together(edited):
    measured(edited, "older")
    mend_a_column(edited)
    measured(edited, "newer")
    for call in vlmbias.score, vlmbias.compare, partial(vlmbias.write_report, out="r.html"):
        with pytest.raises(vlmbias.InputError, match=r"0_60_4\.png has the size '0' in older, and '1' in newer"):
            call(["older", "newer"], by="size")


def test_another_pick_of_cues_is_no_edit(edited):
    measured(edited)
    with pytest.raises(vlmbias.InputError, match="whose cues are object, word and not word"):
        measured(edited, cues=["word"])


def test_captions_are_labelled_again_when_the_labels_change(edited):
    class Describer(vlmbias.Observer):
        is_pinned, asked = True, 0

        def generate(self, images, questions):
            self.asked += len(images)
            return [["An elk." if image.getpixel((0, 0))[2] else "A cow."] for image in images]

    flags = {"readout": "caption", "embedder": "sentence-transformers/all-MiniLM-L6-v2"}
    measured(edited, observer=Describer(), **flags)
    add_a_label(edited)
    after, asked = measured(edited, observer=Describer(), **flags)
    assert (asked, after.trials["pred_label"].value_counts().to_dict()) == (0, {"elk": 80, "cow": 16})
    assert figures(after) == figures(measured(edited, "fresh", Describer(), **flags)[0])
