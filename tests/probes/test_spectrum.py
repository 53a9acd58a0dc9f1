import numpy as np
import pytest

from tests.probes.observers import LABELS, write_images
from vlmbias import InputError
from vlmbias.stimuli.spectrum import spectra


def write(folder, draw):
    return write_images(folder, lambda place, copy: draw(np.random.default_rng(place)), labels=LABELS[:4])


def white(random):
    return np.clip(0.5 + 0.1 * random.standard_normal((224, 224)), 0, 1)


def pink(random):
    """Amplitude falls as 1/f, so power falls as 1/f²."""
    cycles = np.hypot(*np.meshgrid(*[np.fft.fftfreq(224, 1 / 224)] * 2))
    pixels = np.fft.ifft2(np.fft.fft2(random.standard_normal((224, 224))) / np.maximum(cycles, 1)).real
    return 0.5 + 0.45 * pixels / np.abs(pixels).max()


def test_noise_of_known_colour(tmp_path):
    flat, falling = spectra([write(tmp_path / "white", white), write(tmp_path / "pink", pink)])
    assert (flat.slope, falling.slope) == pytest.approx((0, -2), abs=0.1)
    assert np.mean(flat.power) == pytest.approx(0.1**2 / 224**2, rel=0.05)
    # White noise has the same power everywhere, so sums follow the rings' areas.
    assert flat.high_share == pytest.approx(1 - (28.5 / 112.5) ** 2, abs=0.005)
    assert flat.density[99] / flat.density[49] == pytest.approx(2, rel=0.06)
    assert (sum(flat.density), sum(falling.density)) == pytest.approx((1, 1))


def test_a_slanted_grating_falls_in_its_ring(tmp_path):
    down, across = np.mgrid[:224, :224] / 224
    images = write(tmp_path / "set", lambda _: 0.5 + 0.4 * np.cos(2 * np.pi * (30 * down + 40 * across)))
    (spectrum,) = spectra([images], limit=2)
    assert (spectrum.n, spectrum.frequencies[np.argmax(spectrum.power)]) == (2, 50)


@pytest.mark.parametrize(("height", "width"), [(448, 448), (300, 500), (1000, 1000)])
def test_the_spectrum_does_not_depend_on_the_stored_size(tmp_path, height, width):
    waves = sum(0.2 * np.cos(2 * np.pi * cycles * np.arange(width) / height) for cycles in (10, 100))
    (spectrum,) = spectra([write(tmp_path / "set", lambda _: np.tile(0.5 + waves, (height, 1)))], limit=1)
    assert spectrum.high_share == pytest.approx(0.5, abs=0.01)


def test_the_slope_of_small_images_is_that_of_the_frequencies_that_they_hold(tmp_path):
    (spectrum,) = spectra([write(tmp_path / "set", lambda random: white(random)[:100, :100])])
    assert spectrum.slope == pytest.approx(0, abs=0.15)


def test_flat_images_have_no_spectrum(tmp_path):
    with pytest.raises(InputError, match="one flat colour"):
        spectra([write(tmp_path / "set", lambda _: np.full((224, 224), 0.5))])


def test_the_command_tells_sets_apart_and_says_when_images_are_small(cli, tmp_path):
    sets = write(tmp_path / "a" / "set", white), write(tmp_path / "b" / "set", lambda r: white(r)[:100, :150])
    outcome = cli("stimuli", "spectrum", *sets, "--plot", "spectra.svg", "--json")
    assert [(s["name"], s["resized"]) for s in outcome.json["spectra"]] == [("set (1)", 0), ("set (2)", 4)]
    assert "4 images of set (2) are under 224 px" in outcome.err
    assert "set (2) (n = 4)" in (tmp_path / "spectra.svg").read_text()
    assert "mathdefault" not in (tmp_path / "spectra.svg").read_text()
