from dataclasses import replace

import numpy as np
import pytest

from tests.analysis.blocks import LABELS, block_of, codes, drawn, words_of
from vlmbias.analysis import summarise

SIXTEEN = tuple("abcdefghijklmnop")


def warned(block, **options):
    return codes(summarise(block, **options)[0])


def with_habit(share, n=400):
    """A good observer on 16 labels that answers b, whatever it sees, so often that b has about this share."""
    words = words_of(n // 2, n // 2, labels=SIXTEEN)
    habit = round(n * (share - 1 / 16) / (15 / 16))
    return block_of([word[:3] + "b" for word in words[:habit]] + words[habit:], labels=SIXTEEN)


def test_a_sound_result_has_no_warning():
    assert warned(drawn(0, n=200)) == set()


@pytest.mark.parametrize(("share", "expected"), [(0.2, set()), (0.42, {"lopsided"}), (0.83, {"collapsed"})])
def test_a_favourite_answer(share, expected):
    assert warned(with_habit(share)) == expected


def test_one_answer_to_everything_is_collapsed_and_at_chance():
    (result,) = summarise(with_habit(1))
    assert codes(result) == {"collapsed", "at_chance"}
    assert all("--readout label" in warning.message for warning in result.warnings)


def test_a_favourite_position_is_found_behind_rotations():
    words = [f"{word[:3]}{LABELS[(1 + order) % 8]}" for order in range(8) for word in words_of(40, 0)]
    block = block_of(words, id=[str(i) for i in range(40)] * 8, order=np.repeat(range(8), 40))
    assert "100% of the answers are option number 2" in str(summarise(block)[0].warnings)


def test_following_one_cue_through_an_uneven_set_is_no_habit():
    block = block_of(["ab>a"] * 90 + ["cd>c"] * 10, logp=np.full((100, 8), -2.1) + np.eye(8)[[0] * 90 + [2] * 10] / 9)
    assert warned(block) == set()
    assert "unbalanced_calibration" in warned(block, calibrate=True)


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ((10, 10), {"few_stimuli"}),
        ((14, 14, 12), {"few_hits"}),
        ((50, 40, 0, 10), {"many_invalid"}),
        ((50, 46, 0, 4), set()),
        ((55, 55, 290), {"at_chance"}),
    ],
)
def test_small_or_poor_samples(counts, expected):
    assert warned(block_of(words_of(*counts))) == expected


@pytest.mark.parametrize(
    ("readout", "mass", "expected"),
    [("letter", 0.008, {"low_answer_mass"}), ("label", 0.008, set()), ("zero-shot", None, set())],
)
def test_low_answer_mass_is_a_fault_only_for_letters(readout, mass, expected):
    (result,) = summarise(block_of(words_of(30, 30), readout=readout, logp=np.full((60, 8), np.log(0.001))))
    assert (result.answer_mass, codes(result)) == (pytest.approx(mass), expected)


def test_unknown_scores_and_unfinished_runs():
    block = drawn(0, n=200)
    block.trials.loc[0, "logp:h"] = np.nan
    assert warned(replace(block, missing=3)) == {"unknown_logp", "incomplete"}


def test_with_two_labels_every_answer_is_a_hit():
    assert warned(block_of(["ab>a", "ba>a", "ab>b", "ba>b"] * 10, labels=("a", "b"))) == {"no_spare_labels"}


def test_generic_captions_are_not_the_observers_habit():
    words = words_of(20, 20) + [word[:3] + "a" for word in words_of(60, 0)]
    block = block_of(words, readout="caption", mentions=[["a"]] * 40 + [[]] * 60)
    assert warned(block) == {"many_generic"}
