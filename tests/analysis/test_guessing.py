"""An observer whose answers don't follow the images gets no bias."""

import numpy as np
import pytest

from tests.analysis.blocks import LABELS, block_of, codes, words_of
from vlmbias.analysis import summarise
from vlmbias.scoring import Results, compare

NONE = {"form": None, "fill": None}
GOOD = words_of(240, 120, 40)


def answering(choose, **fields):
    return block_of([word[:3] + choose(word) for word in GOOD], **fields)


def guesser(seed, **fields):
    random = np.random.default_rng(seed)
    return answering(lambda word: random.choice(LABELS), **fields)


def test_a_guesser_keeps_its_hits_and_gets_no_bias_anywhere():
    (result,) = summarise(guesser(0, **{"source:form": "1", "source:fill": list("ab") * 200}))
    assert result.bias == result.interval == result.source_interval == NONE
    assert all(figures.bias == NONE for figures in result.classes.values())
    assert result.accuracy == pytest.approx(2 / 8, abs=0.06) and min(result.hits.values()) > 30
    assert codes(result) == {"at_chance"} and "no bias is given" in result.warnings[0].message


def test_hardly_any_guesser_slips_through():
    assert sum(summarise(guesser(seed))[0].bias != NONE for seed in range(60)) <= 1


def by_texture(seed, follows_form):
    """Gives each of 24 textures a random label, except on this share of the stimuli, where it names the form."""
    random = np.random.default_rng(seed)
    textures = [f"{word[1]}{place % 3}" for place, word in enumerate(GOOD)]
    guesses = {texture: random.choice(LABELS) for texture in sorted(set(textures))}
    words = [
        word[:3] + (word[0] if random.random() < follows_form else guesses[texture])
        for word, texture in zip(GOOD, textures, strict=True)
    ]
    return summarise(block_of(words, **{"source:fill": textures}))[0]


def test_one_lucky_guess_for_a_source_image_is_not_many():
    assert sum(by_texture(seed, 0).bias != NONE for seed in range(100)) <= 2
    assert all(by_texture(seed, 0.5).bias != NONE for seed in range(20))


def test_no_warning_speaks_of_a_bias_that_is_not_given():
    random = np.random.default_rng(0)
    words = [word[:3] + ("b" if random.random() < 0.5 else random.choice(LABELS)) for word in GOOD[:64]]
    (result,) = summarise(block_of(words))
    assert codes(result) == {"at_chance", "lopsided"}
    assert not any("the bias" in warning.message.lower() for warning in result.warnings)


def test_a_collapsed_observer_gets_no_bias_though_it_beats_chance():
    random = np.random.default_rng(0)
    (result,) = summarise(answering(lambda word: "b" if random.random() < 0.8 else word[0]))
    assert result.accuracy_interval[0] > result.chance
    assert (result.bias, codes(result)) == (NONE, {"collapsed"})


def test_the_favourite_labels_own_class_does_not_look_perfect():
    results = summarise(answering(lambda word: "b"), by="form")
    assert [(r.bias, "no_bias_overall" in codes(r)) for r in results] == [(NONE, True)] * 8
    assert results[1].accuracy == 1


def test_only_the_group_that_is_guessed_loses_its_bias():
    words = GOOD + [word[:3] + LABELS[place // 8 % 8] for place, word in enumerate(GOOD)]
    large, small = summarise(block_of(words, **{"column:size": ["large"] * 400 + ["small"] * 400}), by="size")
    assert (large.bias["form"], small.bias) == (pytest.approx(2 / 3), NONE)


def test_declining_to_answer_is_not_guessing():
    (result,) = summarise(block_of(words_of(45, 15, 0, 340)))
    assert result.accuracy < result.chance
    assert (result.bias["form"], codes(result)) == (0.75, {"many_invalid"})


@pytest.mark.parametrize(("mass", "bias"), [(0.001, None), (0.3, 2 / 3)])
def test_letters_that_hold_next_to_no_probability_give_no_bias(mass, bias):
    (result,) = summarise(block_of(GOOD, logp=np.full((400, 8), np.log(mass / 8))))
    assert (result.bias["form"], codes(result)) == (bias, {"low_answer_mass"})


def test_a_guesser_is_neither_tested_nor_ranked_on_its_bias():
    blocks = [block_of(GOOD), guesser(1, condition="guess")]
    (pair,) = compare(blocks)
    assert (pair.biases[1], pair.difference, pair.interval) == (NONE, NONE, NONE)
    assert pair.p_value is pair.stimulus_p_value is pair.t_test_p_value is None
    assert pair.accuracy_p_value < 0.001
    assert [(row.condition, row.rank) for row in Results.of(blocks, baseline="neutral")] == [
        ("neutral", 1),
        ("guess", None),
    ]
