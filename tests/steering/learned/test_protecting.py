"""`--protect`: the strength is turned down until another set keeps its accuracy."""

import pytest
from PIL import Image

import vlmbias
from tests.steering.learned.mixer import QUICK, Mixer, measure, steer
from tests.steering.worlds import LABELS
from vlmbias import InputError
from vlmbias.steering.record import read_searches


def write_fragile(folder, copies=(20, 21, 22)):
    """Filed under their shape, with another texture. The more the model leans to textures, the more it gets wrong."""
    for place, label in enumerate(LABELS):
        (folder / label).mkdir(parents=True)
        for copy in copies:
            Image.new("RGB", (8, 8), (place, (place + 1) % 8, copy)).save(folder / label / f"photo{copy}.png")
    return folder


def test_the_strength_is_the_highest_that_keeps_the_accuracy(conflicts, tmp_path):
    fragile, flags = write_fragile(tmp_path / "fragile"), QUICK | {"max_accuracy_drop": 30}
    free = steer(Mixer(), conflicts, tmp_path / "run", **flags)
    held = steer(Mixer(), conflicts, tmp_path / "run", protect=fragile, **flags)
    strengths = [each for each in (0, 0.125, 0.25, 0.5, 0.75, 1, 1.25, 1.5) if each <= free.strength]
    dial = [f"{free.intervention_file}@{each}" for each in strengths]
    plain, *steered = (each.accuracy for each in measure(Mixer(), fragile, tmp_path / "m", intervene=dial).results)
    allowed = {at: after - plain for at, after in zip(strengths[1:], steered, strict=True) if after >= plain - 0.3}
    assert held.strength == max(allowed) < free.strength
    assert held.to_json()["protected"] == {"name": "fragile", "n": 24, "accuracy_shift": allowed[held.strength]}
    assert held.winner in [candidate.name for candidate in held.ranking]
    assert (held.look, free.protected) == (2, None)
    assert read_searches(tmp_path / "run") == (free.search, held.search)
    with pytest.raises(InputError, match="none is held out"):
        measure(Mixer(), fragile, tmp_path / "n", intervene=held.intervention_file)


def test_a_set_that_no_strength_spares_is_said(conflicts, tmp_path):
    fragile = write_fragile(tmp_path / "fragile", range(20, 30))
    held = steer(Mixer(), conflicts, tmp_path / "run", protect=fragile, max_accuracy_drop=0, **QUICK)
    assert held.strength == 0.125
    assert "not_protected" in [warning.code for warning in held.warnings]


def test_side_effects_leave_out_the_protected_images(conflicts, tmp_path):
    protected, both = write_fragile(tmp_path / "a", [20]), write_fragile(tmp_path / "b")
    assert (
        steer(Mixer(), conflicts, tmp_path / "run", protect=protected, side_effects=both, **QUICK).side_effects.best.n
        == 16
    )
    for file in protected.rglob("*.png"):  # the same sources, in other pixels
        Image.open(file).resize((9, 9)).save(file)
    with pytest.raises(InputError, match=r"--side-effects needs other images.* --protect"):
        steer(Mixer(), conflicts, tmp_path / "run", protect=both, side_effects=protected, **QUICK)


def test_the_held_out_half_is_never_protected(conflicts, tmp_path):
    held = steer(Mixer(), conflicts, tmp_path / "run", protect=conflicts, **QUICK)
    (block,) = vlmbias.score(f"{next((tmp_path / 'run/protect').iterdir())}#neutral").blocks
    assert set(block.trials["id"]) == set(held.search.halves.search)


def test_a_target_is_refused_beside_it(conflicts, photos, tmp_path):
    with pytest.raises(InputError, match="Give one of them"):
        steer(Mixer(), conflicts, tmp_path / "run", protect=photos, target=0.8)
