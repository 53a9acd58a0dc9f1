"""The tests between groups, and the figures of controls."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import vlmbias
from benchmarks.factor_rates import DESIGNS, rejections, simulated
from vlmbias.analysis import summarise
from vlmbias.analysis.factors import factor_effects
from vlmbias.trials import Block

LABELS = tuple("abcdefgh")


def block(rows, location="run"):
    """Each row is the labels of object and word, the answer, and any more columns."""
    trials = pd.DataFrame([{"cue:object": o, "cue:word": w, "pred_label": a, **more} for o, w, a, more in rows])
    ids = [str(number) for number in range(len(trials))]
    trials = trials.assign(id=ids, image=ids, order=0, repeat=0, response=None, pred_conf=np.nan)
    return Block(location, location, "text", "neutral", "neutral", ("object", "word"), LABELS, trials)


def conflicts(objects, words, size):
    pairs = itertools.cycle(itertools.permutations(LABELS, 2))
    follows = [0] * objects + [1] * words
    return [(*pair, pair[cue], {"column:size": size}) for pair, cue in zip(pairs, follows, strict=False)]


def test_independent_groups_give_the_textbook_test():
    (effect,) = factor_effects(block(conflicts(240, 160, "9") + conflicts(150, 150, "10")), "size")
    textbook = stats.ttest_ind([1] * 150 + [0] * 150, [1] * 240 + [0] * 160, equal_var=False)
    assert (effect.groups, effect.n, effect.bias.difference) == (("9", "10"), (400, 300), pytest.approx(-0.1))
    assert effect.bias.p_value == pytest.approx(textbook.pvalue, rel=0.2)
    assert effect.bias.interval == pytest.approx(tuple(textbook.confidence_interval()), abs=0.002)


def test_one_photo_in_both_groups_is_compared_with_itself():
    def rows(with_sources):
        pairs = zip(range(160), itertools.cycle(itertools.permutations(LABELS, 2)))
        return [
            (
                *pair,
                pair[photo < ahead],
                {"column:size": size} | ({"source:object": str(photo)} if with_sources else {}),
            )
            for photo, pair in pairs
            for size, ahead in (("small", 72), ("large", 86))
        ]

    (paired,), (unpaired,) = (factor_effects(block(rows(known)), "size") for known in (True, False))
    assert paired.bias.difference == unpaired.bias.difference == pytest.approx(14 / 160)
    assert stats.binomtest(14, 14).pvalue < paired.bias.p_value < 0.01 < 0.1 < unpaired.bias.p_value


@pytest.mark.parametrize("design", DESIGNS)
def test_no_effect_is_claimed_more_often_than_the_level_allows(design):
    runs = 120
    assert rejections(design, 0, runs) <= stats.binom.ppf(0.99, runs, 0.05) / runs


def test_a_planted_effect_is_found():
    assert rejections("crossed, 48 photos", 1.5, 30) > 0.9


def test_compare_tests_each_group_and_their_difference():
    steady, moved = (simulated("crossed, 48 photos", effect, 0, name) for name, effect in (("steady", 0), ("moved", 3)))
    found = vlmbias.compare(steady, moved, by="size")
    table = pd.concat([vlmbias.score(each, by="size").summary for each in (steady, moved)])
    gaps = np.diff(table.pivot(index="group", columns="model", values="object_bias")[["steady", "moved"]]).ravel()
    assert [pair.difference["object"] for pair in found.groups] == pytest.approx(gaps)
    (interaction,) = found.interactions
    assert interaction.bias.difference == pytest.approx(gaps[1] - gaps[0])
    assert interaction.bias.p_holm < 0.001
    assert [effect.bias.p_holm < 0.05 for effect in found.factors] == [False, True]
    assert {"difference", "groups", "interactions", "factors"} <= found.to_json().keys()


def test_a_group_of_one_source_has_no_test():
    rows = [(o, w, a, more | {"source:object": "photo"}) for o, w, a, more in conflicts(30, 26, "1")]
    effects = factor_effects(block(rows), "object")
    assert effects and {effect.accuracy.p_value for effect in effects} == {None}


def test_two_columns_are_crossed():
    rows = [
        (*row[:3], row[3] | {"column:ink": ink})
        for size in ("9", "10")
        for ink in "rb"
        for row in conflicts(30, 26, size)
    ]
    assert [result.group for result in summarise(block(rows), by="size, ink")] == ["9, b", "9, r", "10, b", "10, r"]


def test_controls_have_their_own_accuracy_and_give_the_interference():
    congruent = [("a", "a", "a", {})] * 9 + [("b", "b", "c", {})]
    alone = [("a", "(none)", "a", {})] * 4 + [("b", "(none)", None, {})] + [("(none)", "c", "c", {})] * 2
    (result,) = summarise(block(conflicts(60, 40, "1") + congruent + alone))
    assert (result.n, result.left_out, result.bias["object"]) == (100, 17, 0.6)
    found = {
        c.kind: (c.n, c.accuracy, {k: round(v.difference, 9) for k, v in c.interference.items()})
        for c in result.controls
    }
    assert found == {
        "congruent": (10, 0.9, {"object": 0.3, "word": 0.5}),
        "object only": (5, 0.8, {"object": 0.2}),
        "word only": (2, 1.0, {"word": 0.6}),
    }
