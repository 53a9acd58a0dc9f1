"""Observers whose workings are known, through the real images, perturbations and experiment."""

import numpy as np
import pytest

import vlmbias
from tests.probes.blocks import codes
from tests.probes.observers import LABELS, NoiseChannel, PassBand, Synthetic, grating_at, gratings, write_images

GUESS = 1 / len(LABELS)


def test_a_pass_band_is_found_between_the_right_cutoffs_under_each_prompt(striped, tmp_path):
    # At 80 px the cutoffs are 4, 8, 12, 16 and 20 cycles. The neutral prompt uses 5 cycles, and the other 14.
    prompts = ["Look at the detail. => It is a", "neutral"]
    steered, neutral = vlmbias.probe(
        "frequency", PassBand(5, detail=14), striped, prompt=prompts, stored_size=True, out=tmp_path / "run"
    )

    for result, below in ((neutral, 1), (steered, 3)):
        assert [s.relative for s in result.curves["low-pass"].steps] == [GUESS] * below + [1] * (5 - below)
        assert [s.relative for s in result.curves["high-pass"].steps] == [1] * below + [GUESS] * (5 - below)
    assert (neutral.low_bias, neutral.high_bias) == pytest.approx((0.825, 0.3))
    assert (steered.low_bias, steered.high_bias) == pytest.approx((0.475, 0.65))
    assert (neutral.shift, steered.baseline) == (None, "neutral")
    assert {name: change.value for name, change in steered.shift.items()} == pytest.approx(
        {"accuracy": 0, "low_bias": -0.35, "high_bias": 0.35}
    )
    assert steered.shift["low_bias"].interval[1] < 0 < steered.shift["high_bias"].interval[0]


@pytest.mark.parametrize(("bandwidth", "centre", "peak"), [(3.0, 14, 0.5), (2.0, 28, 0.5), (3.0, 20, 0.25)])
def test_a_noise_channel_is_recovered(tmp_path, bandwidth, centre, peak):
    images = write_images(tmp_path / "set", gratings([40], 224))
    (result,) = vlmbias.probe("critical-band", NoiseChannel(bandwidth, centre, peak), images, out=tmp_path / "run")

    assert (result.trials, result.accuracy) == (29 * 8, 1)
    for fit in (result.raw, result.normalised):
        assert fit.status == "ok"
        assert fit.bandwidth == pytest.approx(bandwidth, abs=0.5)
        assert np.log2(fit.centre / centre) == pytest.approx(0, abs=0.25)
        assert np.log2(fit.peak_sensitivity / peak) == pytest.approx(0, abs=0.5)


def three_cues(place, copy):
    """The label three times over: in the phase of a coarse and of a faint, fine grating, and in the redness."""
    wave = [np.cos(2 * np.pi * (f * np.arange(64) / 64 + place / len(LABELS))) for f in (1, 16)]
    grey = np.tile(0.45 + 0.2 * wave[0] + 0.03 * wave[1], (64, 1))
    return np.stack([grey + 0.03 * (place + 1), grey, grey], axis=-1)


class OneCue(Synthetic):
    def __init__(self, cue):
        self.cue = cue

    def see(self, image, text):
        if self.cue == "colour":
            red, green, _ = np.asarray(image, dtype=float).mean(axis=(0, 1)) / 255
            return max(round((red - green) / 0.03) - 1, 0)
        place, amplitude = grating_at(image, 1 if self.cue == "shape" else 16)
        return place if amplitude > (0.15 if self.cue == "shape" else 0.02) else None


@pytest.mark.parametrize(
    ("needed", "spared"), [("shape", ["texture", "colour"]), ("texture", ["colour"]), ("colour", ["shape", "texture"])]
)
def test_suppression_on_colour_images_finds_the_cue_that_is_needed(tmp_path, needed, spared):
    images = write_images(tmp_path / "set", three_cues)
    (result,) = vlmbias.probe("suppression", OneCue(needed), images, stored_size=True, out=tmp_path / "run")

    assert result.accuracy == 1
    assert result.curves[needed].steps[-1].relative == GUESS
    assert result.curves[needed].mean < 0.3
    assert [result.curves[cue].mean for cue in spared] == [1] * len(spared)
    assert {name: [step.level for step in curve.steps] for name, curve in result.curves.items()} == {
        "shape": [2, 4, 6, 8, 10, 12, 14, 16],
        "texture": [4, 6, 8, 10, 12, 14],
        "colour": [0.2, 0.4, 0.6, 0.8, 1],
    }
    assert not {"no_colour", "few_in_colour"} & set(codes(result))
