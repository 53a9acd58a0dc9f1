import cv2
import numpy as np
import pytest
from PIL import Image

from vlmbias.errors import InputError
from vlmbias.stimuli import Perturbation, filters, parse_perturbations

NOISE = np.random.default_rng(0).integers(0, 256, (24, 32, 3), dtype=np.uint8)
GREY = np.full((224, 224, 3), 128, dtype=np.uint8)
SPECS = ["noise:0.3", "patch-shuffle:4", "grid-shuffle:3", "low-pass:0.3", "high-pass:0.1", "greyscale:1", "blur:1.5"]
SPECS += ["bilateral:6", "detail:1", "band-noise@0:0.16", "band-noise:0", "noise:0", "noise:1e-05"]


def applied(spec, pixels=NOISE, digest="a", seed=0):
    (change,) = parse_perturbations([spec])
    image = change.apply(Image.fromarray(pixels), digest, seed)
    assert image.mode == "RGB"
    return np.asarray(image).astype(int)


def patches(pixels, height, width):
    corners = [(y, x) for y in range(0, pixels.shape[0], height) for x in range(0, pixels.shape[1], width)]
    return [pixels[y : y + height, x : x + width].tolist() for y, x in corners]


def test_sweeps_and_other_spellings_give_canonical_specs():
    found = parse_perturbations(["Noise: 0, .10,0.1", "greyscale", "patch_shuffle:28.0", "band-noise@2:0,0.04"])
    specs = ["noise:0", "noise:0.1", "greyscale:1", "patch-shuffle:28", "band-noise:0", "band-noise@2:0.04"]
    assert [change.spec for change in found] == specs
    assert [change.spec for change in parse_perturbations(SPECS)] == SPECS
    assert len({Perturbation("blur", 2), Perturbation("blur", np.float64(2))}) == 1


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("nosie:0.1", "Did you mean 'noise'"),
        ("grayscale", "Did you mean 'greyscale'"),
        ("noise", "needs the form noise:LEVEL"),
        ("noise:0.1,", "needs the form"),
        ("noise:0.1 0.2", "needs the form"),
        ("patch-shuffle:28 56", "needs the form"),
        ("noise:-1", "from 0 to 4, not -1"),
        ("noise:nan", "not nan"),
        ("low-pass:30", "from 0 to 1"),
        ("patch-shuffle:0.5", "whole number"),
        ("band-noise:0.1", "needs a band"),
        ("band-noise@7:0.1", "from 0 to 6"),
        ("blur@1:2", "has none"),
    ],
)
def test_a_bad_spec_is_refused(spec, message):
    with pytest.raises(InputError, match=message):
        parse_perturbations([spec])


@pytest.mark.parametrize("spec", SPECS[:-1])
def test_randomness_depends_on_the_seed_and_the_image_alone(spec):
    first = applied(spec)
    np.random.seed(1)
    assert (applied(spec) == first).all()
    random = parse_perturbations([spec])[0].random
    assert ((applied(spec, seed=-1) != first).any(), (applied(spec, digest="b") != first).any()) == (random, random)


@pytest.mark.parametrize(
    "spec",
    [
        "noise:0",
        "patch-shuffle:32",
        "grid-shuffle:1",
        "low-pass:1",
        "high-pass:0",
        "greyscale:0",
        "blur:0",
        "bilateral:0",
    ],
)
def test_each_kind_has_a_level_that_changes_nothing(spec):
    assert (applied(spec) == NOISE).all()


def test_the_noise_level_is_a_standard_deviation_and_the_sum_is_clamped():
    assert applied("noise:0.1", GREY).std() / 255 == pytest.approx(0.1, rel=0.01)
    assert (applied("noise:0.5", GREY) == 255).mean() == pytest.approx(0.1587, abs=0.005)  # beyond one SD


@pytest.mark.parametrize(
    ("spec", "height", "width"), [("patch-shuffle:8", 8, 8), ("patch-shuffle:7", 7, 7), ("grid-shuffle:2", 12, 16)]
)
def test_shuffling_moves_whole_patches_and_loses_none(spec, height, width):
    before = patches(NOISE, height, width)
    for seed in range(50):
        after = patches(applied(spec, seed=seed), height, width)
        assert after != before
        assert sorted(after) == sorted(before)


def test_the_filters_split_gratings_at_the_cutoff():
    # At 0.3 of 224 pixels the low band runs from -33 to 32 cycles, so a grating of 33 is cut in half.
    def grating(cycles):
        return np.tile(np.cos(2 * np.pi * cycles * np.arange(224) / 224), (224, 1))

    image = 0.5 + 0.1 * (grating(32) + grating(33).T + grating(34))
    assert filters.low_pass(image, 0.3) == pytest.approx(0.5 + 0.1 * grating(32) + 0.05 * grating(33).T)
    assert filters.high_pass(image, 0.3) == pytest.approx(0.05 * grating(33).T + 0.1 * grating(34))
    assert not applied("high-pass:0.3", GREY).any()


def test_the_mask_of_an_odd_oblong_image():
    spectrum = np.fft.fftshift(np.fft.fft2(NOISE[:21, :31, 1] / 255))
    kept = np.zeros_like(spectrum)
    kept[5:15, 8:22] = spectrum[5:15, 8:22]
    expected = np.fft.ifft2(np.fft.ifftshift(kept)).real.clip(0, 1) * 255
    assert applied("low-pass:0.5", NOISE[:21, :31])[..., 1] == pytest.approx(expected, abs=0.501)


def test_greyscale_blends_towards_luminance():
    red = np.array([[[200, 0, 0]]], dtype=np.uint8)
    assert (applied("greyscale", red).tolist(), applied("greyscale:0.5", red).tolist()) == (
        [[[60] * 3]],
        [[[130, 30, 30]]],
    )


def test_blur_and_bilateral_match_opencv():
    assert abs(applied("blur:2") - cv2.GaussianBlur(NOISE, (17, 17), 2, borderType=cv2.BORDER_REFLECT)).max() <= 1
    for diameter, sigma in ((4, 50), (14, 200)):
        assert (applied(f"bilateral:{diameter}") == cv2.bilateralFilter(NOISE, diameter, sigma, 75)).all()


def test_detail_is_what_opencvs_blur_removes_on_the_mean_of_each_channel():
    blurred = cv2.GaussianBlur(NOISE.astype(float), (17, 17), 2, borderType=cv2.BORDER_REFLECT)
    assert abs(applied("detail:2") - (NOISE - blurred + NOISE.mean(axis=(0, 1))).clip(0, 255)).max() <= 0.51


def test_the_band_noise_baseline_has_a_fifth_of_the_contrast():
    halves = np.zeros_like(GREY)
    halves[:112] = 255
    assert np.unique(applied("band-noise:0", halves)).tolist() == [round(255 * 0.349), round(255 * 0.549)]
    assert filters.mask_with_noise(np.zeros(3), np.array([-0.5, 0.1, 0.6])) == pytest.approx([0.1, 0.549, 0.9])


@pytest.mark.parametrize("band", [0, 3, 6])
def test_band_noise_is_one_pyramid_level_with_the_power_of_the_finest(band):
    noise = filters.band_noise(band, 0.08, np.random.default_rng(0))
    # The same pyramid from OpenCV, whose filter is also the 5-tap binomial and whose edges differ.
    levels = [np.random.default_rng(0).normal(0, 0.08, (224, 224))]
    for _ in range(6):
        levels.append(cv2.pyrDown(levels[-1]))
    level = 6 - band
    expected = levels[level] - (cv2.pyrUp(levels[level + 1], dstsize=levels[level].shape) if band else 0)
    for finer in reversed(levels[:level]):
        expected = cv2.pyrUp(expected, dstsize=finer.shape)
    assert np.corrcoef(noise.ravel(), expected.ravel())[0, 1] > 0.95
    finest = levels[0] - cv2.pyrUp(levels[1])
    assert np.mean(noise**2) == pytest.approx(np.mean(finest**2), rel=0.01)
