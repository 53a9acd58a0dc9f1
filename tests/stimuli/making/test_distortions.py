import cv2
import numpy as np
import pytest
from PIL import Image

from vlmbias import InputError, load_stimuli
from vlmbias.stimuli import make_distortions, read_image

LEVELS = {
    "colour": "cr bw",
    "contrast": "c100 c50 c30 c15 c10 c05 c03 c01",
    "high-pass": "inf 3 1.5 1 0.7 0.55 0.45 0.4",
    "low-pass": "0 1 3 5 7 10 15 40",
    "phase-scrambling": "0 30 60 90 120 150 180",
    "power-equalisation": "0 pow",
    "rotation": "0 90 180 270",
    "false-colour": "true false",
    "uniform-noise": "0.00 0.03 0.05 0.10 0.20 0.35 0.60 0.90",
}
ROUNDING = 0.51 / 255


def write_photos(folder, mode="RGB", side=224):
    """They stay well inside the range, so that little is clipped."""
    random = np.random.default_rng(0)
    for label in ("cat", "dog"):
        (folder / label).mkdir(parents=True)
        for number in (1, 2):
            coarse = cv2.resize(random.uniform(100, 150, (8, 8, 3)), (side, side))
            pixels = (coarse + random.uniform(-12, 12, (side, side, 1))).astype(np.uint8)
            Image.fromarray(pixels).convert(mode).save(folder / label / f"{number}.png")
    return folder


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("distortions")
    make_distortions(write_photos(folder / "photos"), folder / "out")
    return folder


def pixels(made, kind, level, photo="cat/1.png"):
    (stimulus,) = (
        each
        for each in load_stimuli(made / "out" / kind, decode=False).stimuli
        if (each.columns["level"], each.sources["class"]) == (level, photo)
    )
    return np.asarray(stimulus.image()) / 255


def grey(made, photo="cat/1.png"):
    red, green, blue = np.moveaxis(np.asarray(read_image(made / "photos" / photo)) / 255, 2, 0)
    return 0.2125 * red + 0.7154 * green + 0.0721 * blue


def test_every_photo_is_at_every_published_level(made):
    assert {path.name for path in (made / "out").iterdir()} == LEVELS.keys()
    for kind, levels in LEVELS.items():
        found = load_stimuli(made / "out" / kind)
        assert (found.name, " ".join(found.levels)) == (f"photos-{kind}", levels)
        assert len({(s.sources["class"], s.columns["level"]) for s in found.stimuli}) == 4 * len(found.levels)
        assert "not the published set" in (made / "out" / kind / "card.toml").read_text()


def test_the_plain_distortions(made):
    own = grey(made)
    blurred = 0.4423 + cv2.GaussianBlur(own - 0.4423, (25, 25), 3, borderType=cv2.BORDER_CONSTANT)
    expected = {
        ("colour", "bw"): own,
        ("contrast", "c15"): 0.425 + 0.15 * own,
        ("low-pass", "0"): own,
        ("low-pass", "3"): blurred,
        ("high-pass", "inf"): own,
        ("high-pass", "3"): own - blurred - (own - blurred).mean() + 0.4423,
        ("phase-scrambling", "0"): own,
        ("rotation", "90"): cv2.rotate(own, cv2.ROTATE_90_COUNTERCLOCKWISE),
        ("uniform-noise", "0.00"): 0.35 + 0.3 * own,
    }
    for (kind, level), wanted in expected.items():
        assert np.abs(pixels(made, kind, level) - wanted[..., None]).max() < ROUNDING, (kind, level)
    noise = pixels(made, "uniform-noise", "0.20")[..., 0] - expected["uniform-noise", "0.00"]
    assert (noise.min(), noise.max(), noise.std()) == pytest.approx((-0.2, 0.2, 0.2 / 3**0.5), abs=0.003)


def test_phase_noise_keeps_the_amplitudes_and_power_equalisation_the_phases(made):
    own = np.fft.fft2(grey(made))
    strong = np.abs(own) > 10
    change = np.fft.fft2(pixels(made, "phase-scrambling", "60")[..., 0])[strong] / own[strong]
    assert np.abs(change) == pytest.approx(1, abs=0.08)
    shifts = np.degrees(np.angle(change))
    assert (np.abs(shifts).max(), shifts.std()) == pytest.approx((60, 60 / 3**0.5), abs=3)

    mean = np.mean([np.abs(np.fft.fft2(grey(made, f"{c}/{n}.png"))) for c in ("cat", "dog") for n in (1, 2)], axis=0)
    equalised = np.fft.fft2(pixels(made, "power-equalisation", "pow")[..., 0])
    assert np.abs(equalised - mean * own / np.abs(own)).max() < 1.5


def test_false_colour_negates_the_two_colour_axes_of_dkl(made):
    """The monitor's cone matrix and the axes are those of Geirhos et al. (2018)."""
    cones = np.array([[0.1620, 0.2080, 0.0389], [0.0330, 0.2497, 0.0618], [0.0016, 0.0199, 0.1890]])
    axes = np.array([[9.2759, 9.2759, 0], [7.8642, -9.3359, 0], [-3.3971, -3.3971, 12.1623]])
    true, false = ((pixels(made, "false-colour", level) ** 2.2 - 0.5) @ (axes @ cones).T for level in ("true", "false"))
    unclipped = (pixels(made, "false-colour", "false") > 0).all(axis=2)
    assert np.abs(false - true * [1, -1, -1])[unclipped].max() < 0.02 < np.abs(true[..., 1:]).mean()


def test_grey_photos_give_no_set_of_colour(tmp_path, cli):
    photos = write_photos(tmp_path / "photos", "L")
    refused = cli("stimuli", "make", "distortions", "--from", photos, "--out", "out", "--sets", "rotation,colour")
    assert refused.status == 2 and "all grey" in refused.err and not (tmp_path / "out").exists()
    outcome = cli("stimuli", "make", "distortions", "--from", photos, "--out", "out", "--count", 2)
    assert "not made: colour, false-colour" in outcome.err and outcome.out.count("Wrote") == 7
    assert (
        sorted(s.labels["class"] for s in load_stimuli("out/power-equalisation").stimuli) == ["cat"] * 2 + ["dog"] * 2
    )


def test_small_photos_are_not_enlarged_unasked(tmp_path):
    with pytest.raises(InputError, match="--enlarge"):
        make_distortions(write_photos(tmp_path / "photos", side=100), tmp_path / "out")
    (folder,) = make_distortions(tmp_path / "photos", tmp_path / "out", sets="rotation", enlarge=True)
    assert load_stimuli(folder).stimuli[0].image().size == (224, 224)


def test_they_never_pass_for_the_published_sets(made, data, cli):
    outcome = cli(
        "benchmark", "--model", "x", "--from", made / "out", "--sets", "contrast", "--people", data / "model-vs-human"
    )
    assert outcome.status == 2 and "is not the benchmark's contrast" in outcome.err
