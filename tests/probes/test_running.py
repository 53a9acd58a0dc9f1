"""Running, resuming and scoring a probe again."""

import logging
import subprocess
import sys

import numpy as np
import pytest

import vlmbias
from tests import format_1
from tests.probes.blocks import codes
from tests.probes.observers import LABELS, PassBand, Synthetic, gratings, write_images
from tests.simulated import PixelReader, write_set
from vlmbias import InputError, Prompt, Wording
from vlmbias.probes import probe_results, running
from vlmbias.runs.folder import RunFolder


def stored(folder, **options):
    return probe_results(RunFolder(folder).blocks(), **options)


def test_probes_share_trials_and_the_folder_gives_the_same_results(striped, tmp_path):
    observer, out = PassBand(5), tmp_path / "run"
    frequency = vlmbias.probe("frequency", observer, striped, stored_size=True, out=out)
    suppression = vlmbias.probe("suppression", observer, striped, stored_size=True, out=out, limit=8)
    assert observer.shown == 11 * 16 + 14 * 8

    assert stored(out) == [*frequency, *suppression]
    assert list(vlmbias.probe("frequency", observer, striped, stored_size=True, out=out)) == list(frequency)
    assert observer.shown == 11 * 16 + 14 * 8
    assert len(frequency.trials) == 11 * 16
    assert list(suppression[0].curves) == ["shape", "texture"]
    assert codes(suppression[0]) == ["few_stimuli", "image_size", "no_colour"]


@pytest.mark.parametrize("after", [0, 9, 40])
def test_a_stopped_probe_says_so_and_goes_on(striped, tmp_path, after):
    class Stopped(PassBand):
        limit = after

        def score_labels(self, images, questions):
            if self.shown >= self.limit:
                raise KeyboardInterrupt
            return super().score_labels(images, questions)

    observer = Stopped(5)
    with pytest.raises(KeyboardInterrupt):
        vlmbias.probe("frequency", observer, striped, stored_size=True, out=tmp_path / "run")
    (part,) = stored(tmp_path / "run")
    assert (part.complete, part.low_bias, part.missing) == (False, None, 11 * 16 - observer.shown)
    assert codes(part)[0] == "incomplete"

    observer.limit = 1000
    (whole,) = vlmbias.probe("frequency", observer, striped, stored_size=True, out=tmp_path / "run")
    assert (whole.complete, whole.low_bias, observer.shown) == (True, pytest.approx(0.825), 11 * 16)


def test_trials_and_time_are_announced_without_loading_or_warming_up(striped, tmp_path, monkeypatch, caplog):
    class Slow(PassBand):
        clock = 0

        def load(self):
            self.clock += 1000

        def score_labels(self, images, questions):
            self.clock += 3 * len(images) + (0 if self.shown else 500)
            said.append((self.shown, len(caplog.messages)))
            return super().score_labels(images, questions)

    observer, said = Slow(5), []
    monkeypatch.setattr(running, "perf_counter", lambda: observer.clock)
    with caplog.at_level(logging.INFO, "vlmbias"):
        vlmbias.probe("frequency", observer, striped, stored_size=True, out=tmp_path / "run")

    assert caplog.messages[0] == "11 conditions on 16 images make 176 trials."
    assert caplog.messages[-1].startswith("The 167 trials left will take about 8 minutes.")
    assert said[0][1] > 0
    assert (9, len(caplog.messages)) in said


def test_two_seeds_or_two_wordings_are_not_mixed(striped, tmp_path):
    out, observer = tmp_path / "run", PassBand(5, detail=14)
    seeded = [
        vlmbias.probe("suppression", observer, striped, stored_size=True, out=out, seed=seed)[0] for seed in (0, 1)
    ]
    for words in ("Look at the detail.", "Look."):
        mine = Prompt("mine", {"label": Wording(instruction=words)})
        vlmbias.probe("frequency", observer, striped, stored_size=True, out=out, prompt=mine, limit=8)

    results = stored(out)
    assert [r.condition for r in results] == ["mine", "mine (2)", "neutral+seed=0", "neutral+seed=1"]
    assert [r.low_bias for r in results[:2]] == pytest.approx([0.475, 0.825])
    assert [r.curves for r in results[2:]] == [r.curves for r in seeded]
    assert seeded[0].curves != seeded[1].curves


def test_calibration_removes_a_favourite_label(striped, tmp_path):
    class Partial(PassBand):
        def _scores(self, place, question):
            return vlmbias.Scores(super()._scores(place, question).logp - 5 * (np.arange(len(LABELS)) != 2))

    (raw,) = vlmbias.probe("frequency", Partial(5), striped, stored_size=True, out=tmp_path / "run")
    (mended,) = vlmbias.probe("frequency", Partial(5), striped, stored_size=True, out=tmp_path / "run", calibrate=True)
    assert (raw.accuracy, mended.accuracy, mended.calibrated) == (1 / 8, 1, True)
    assert ("at_chance" in codes(raw), raw.low_bias, mended.low_bias is None) == (True, None, False)
    assert stored(tmp_path / "run", calibrate=True) == [mended]


def test_a_conflict_set_is_refused_unless_one_cue_is_chosen(tmp_path):
    images, observer = write_set(tmp_path / "set", copies=1), PixelReader()
    with pytest.raises(InputError, match=r"cues that conflict \(shape, texture\).*--cues shape"):
        vlmbias.probe("frequency", observer, images, out=tmp_path / "run")
    assert not observer.asked
    assert not (tmp_path / "run").exists()

    (result,) = vlmbias.probe("frequency", observer, images, out=tmp_path / "run", cues=["shape"], orders=2, limit=4)
    assert (result.condition, result.n, result.trials, result.accuracy) == ("neutral+orders=2", 4, 88, 1)


def test_other_wrong_calls(striped, tmp_path):
    two = write_images(tmp_path / "two", gratings([5], 32), labels=LABELS[:2])
    with pytest.raises(InputError, match="chance with the 2 labels"):
        vlmbias.probe("critical-band", PassBand(5), two, out=tmp_path / "run")
    with pytest.raises(InputError, match="Did you mean 'frequency'"):
        vlmbias.probe("frequncy", PassBand(5), striped)
    with pytest.raises(InputError, match="needs stimuli"):
        vlmbias.probe("frequency", PassBand(5))


def test_the_need_for_colour_is_measured_on_the_images_that_have_some(tmp_path):
    class NeedsColour(Synthetic):
        """Reads the label off red. Grey images it knows as they are, and colour ones only while they have colour."""

        def see(self, image, text):
            red, _, blue = image.getpixel((0, 0))
            return round(red / 12) - 11 if red > 128 else round(red / 12) if blue - red > 55 else None

    def draw(place, copy):
        return np.full((16, 16, 3), [12 * place, 12 * place, 12 * place + 60] if copy else 12 * place + 132) / 255

    images = write_images(tmp_path / "set", draw, copies=2)
    (result,) = vlmbias.probe("suppression", NeedsColour(), images, stored_size=True, out=tmp_path / "run")
    # Every colour step leaves it with the first label, which is right once in eight. Over all images it is 9 in 16.
    assert (result.accuracy, result.curves["colour"].mean, result.curves["shape"].mean) == (1, 1 / 8, 1)
    assert "rest on the 8 images" in result.warnings[-1].message
    assert stored(tmp_path / "run") == [result]


def test_the_two_kinds_of_option_order_are_two_probes(tmp_path):
    images, out = format_1.write_photos(tmp_path / "photos"), tmp_path / "run"
    for orders in (None, 1):
        vlmbias.probe("frequency", format_1.Steerable(), images, orders=orders, stored_size=True, out=out)
    assert [(r.condition, r.option_order, r.trials, r.shift) for r in stored(out)] == [
        ("neutral", "balanced", 88, None),
        ("neutral+orders=1", "fixed", 88, None),
    ]


def test_scoring_a_folder_imports_no_model_library(striped, tmp_path):
    vlmbias.probe("frequency", PassBand(5), striped, stored_size=True, out=tmp_path / "run", limit=8)
    script = (
        "import sys; from vlmbias.cli.main import run;"
        "assert run(['probe', 'score', sys.argv[1]]) == 0;"
        "assert not {'torch', 'transformers', 'matplotlib'} & set(sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script, tmp_path / "run"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "low bias" in done.stdout


def test_the_time_is_announced_when_the_last_step_is_saved_already(striped, tmp_path, monkeypatch, caplog):
    observer, out = PassBand(5), tmp_path / "run"
    vlmbias.measure(observer, striped, perturb=["high-pass:0.5"], stored_size=True, out=out)
    monkeypatch.setattr(running, "perf_counter", lambda: 6 * observer.shown)
    with caplog.at_level(logging.INFO, "vlmbias"):
        vlmbias.probe("frequency", observer, striped, stored_size=True, out=out)
    # 176 trials, less 16 saved and 9 timed, at 6 s each.
    assert caplog.messages[-1].startswith("The 151 trials left will take about 15 minutes.")
