"""The probes' arithmetic, on blocks with chosen hits."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import curve_fit
from scipy.stats import binomtest

from tests.probes.blocks import band_blocks, block, codes, first, frequency_blocks
from tests.probes.observers import LABELS
from vlmbias.probes import probe_results
from vlmbias.probes.channel import fit_thresholds, thresholds
from vlmbias.trials import LOGP


def test_bias_is_accuracy_over_clean_accuracy_with_a_paired_interval():
    clean, low, high = first(120), first(108), first(30)
    (result,) = probe_results(frequency_blocks(clean, low, high))

    assert (result.accuracy, result.low_bias, result.high_bias) == pytest.approx((0.6, 0.9, 0.25))
    assert result.floor == pytest.approx(0.125 / 0.6)
    # Only images that are known when clean survive, so this is 108 of 120. Taken apart it would be about 0.75 to 1.07.
    assert result.low_interval == pytest.approx(tuple(binomtest(108, 120).proportion_ci(method="wilson")), abs=0.025)
    assert (result.complete, result.n, result.trials, result.warnings) == (True, 200, 2200, [])


def test_a_prompt_that_costs_clean_accuracy_shows_it():
    neutral = frequency_blocks(first(160), first(80), first(40))
    steered = frequency_blocks(first(100), first(80), first(40), prompt="outline")
    shift = probe_results(neutral + steered)[1].shift

    assert [change.value for change in shift.values()] == pytest.approx([-0.3, 0.3, 0.15])
    assert shift["accuracy"].interval == pytest.approx((-0.3 - 0.0635, -0.3 + 0.0635), abs=0.008)


def test_prompts_on_different_samples_get_no_shift():
    small = frequency_blocks(first(80, 100), first(40, 100), first(20, 100), prompt="outline")
    results = probe_results(frequency_blocks(first(160), first(80), first(40)) + small)
    assert [(r.n, r.shift) for r in results] == [(200, None), (100, None)]


def test_with_no_clean_hit_the_bias_is_undefined():
    (result,) = probe_results(frequency_blocks(first(0), first(10), first(0)))
    assert (result.low_bias, result.low_interval, result.high_bias, result.floor) == (None,) * 4
    assert "at_chance" in codes(result)


def test_a_larger_clean_run_is_cut_to_the_probes_sample():
    blocks = frequency_blocks(first(100, 100), first(50, 100), first(20, 100))
    blocks[0] = block(None, first(100, 200), missing=50)
    (result,) = probe_results(blocks)
    assert (result.n, result.accuracy, result.low_bias, result.complete, result.warnings) == (100, 1, 0.5, True, [])


def test_steps_on_different_samples_say_so():
    blocks = frequency_blocks(first(200), first(100), first(20))
    blocks[3] = block("low-pass:0.3", first(100, 120))
    (result,) = probe_results(blocks)
    assert (result.n, result.low_bias, codes(result)) == (120, pytest.approx(100 / 120), ["different_samples"])


def test_part_of_a_sweep_or_a_conflict_set_is_no_probe():
    blocks = frequency_blocks(first(200), first(100), first(20))
    assert probe_results(blocks[:-1]) == []
    assert probe_results(replace(each, cues=("object", "other")) for each in blocks) == []


def test_a_repeated_condition_that_no_folder_explains_is_flagged():
    blocks = frequency_blocks(first(200), first(100), first(20))
    (result,) = probe_results([*blocks, replace(blocks[1], condition="neutral+low-pass:0.1+ab12cd")])
    assert codes(result) == ["ambiguous"]


@pytest.mark.parametrize(
    ("weak_to_strong", "expected"),
    [
        ([0.9, 0.9, 0.9, 0.51], 0),
        ([0.9, 0.9, 0.9, 0.5], 1),
        ([0.9, 0.4, 0.3, 0.1], 3),
        ([0.4, 0.4, 0.3, 0.1], 4),
        ([0.4, 0.4, 0.6, 0.1], 1),
    ],
)
def test_a_threshold_counts_steps_down_to_the_first_pass(weak_to_strong, expected):
    assert thresholds(np.array([1.0, *weak_to_strong * 7])).tolist() == [expected] * 7


@pytest.mark.parametrize("levels", [[0, 0, 1, 2, 3, 2, 0], [0, 1, 2, 3, 3, 3, 1], [1, 2, 2, 1, 0, 0, 0]])
def test_the_fit_agrees_with_curve_fit(levels):
    (height, mean, sd), _ = curve_fit(
        lambda b, a, m, s: a * np.exp(-((b - m) ** 2) / (2 * s**2)), range(7), levels, p0=[2, np.argmax(levels), 1]
    )
    fit = fit_thresholds(np.array(levels))
    assert fit.status == "ok"
    assert (fit.bandwidth, fit.centre, fit.peak_sensitivity) == pytest.approx(
        (2.35482 * abs(sd), 1.75 * 2**mean, 2 ** (height - 4)), rel=1e-3
    )


def test_the_human_channel_comes_out_of_its_thresholds():
    # A curve of height 4 that is one octave wide at 39.6 cycles has half its height at 28 and at 56.
    stopped = fit_thresholds(np.array([0, 0, 0, 0, 2, 2, 0])).at_bound
    assert (stopped.bandwidth, stopped.centre, stopped.peak_sensitivity) == pytest.approx((1, 39.6, 1), rel=0.01)


@pytest.mark.parametrize(
    ("levels", "status", "cause"),
    [
        ([0, 0, 0, 0, 0, 0, 0], "failed", "no channel"),
        ([4, 4, 4, 4, 4, 4, 4], "failed", "same threshold"),
        ([3, 0, 3, 0, 3, 0, 3], "failed", "no single peak"),
        ([0, 2, 4, 4, 4, 2, 0], "bound", "upper bound"),
        ([0, 0, 0, 3, 0, 0, 0], "bound", "too narrow"),
        ([0, 0, 0, 1, 1, 0, 0], "bound", "too narrow"),
        ([0, 0, 0, 1, 1, 2, 3], "bound", "outside the bands"),
    ],
)
def test_a_fit_that_fails_or_meets_a_bound_gives_no_plain_figure(levels, status, cause):
    (result,) = probe_results(band_blocks(levels))
    fit = result.normalised
    assert (fit.thresholds, fit.status) == (levels, status)
    assert cause in fit.reason
    assert (fit.bandwidth, fit.centre, fit.peak_sensitivity) == (None, None, None)
    assert (fit.at_bound is not None) == (status == "bound")
    assert codes(result) == [f"fit_{status}"] * 2


def test_normalising_rescues_an_observer_that_is_under_half_right():
    (result,) = probe_results(band_blocks([0, 0, 1, 2, 3, 2, 0], clean=90))
    assert (result.raw.thresholds, result.raw.status) == ([4] * 7, "failed")
    assert "even without noise" in result.raw.reason
    assert (result.normalised.thresholds, result.normalised.status) == ([0, 0, 1, 2, 3, 2, 0], "ok")
    assert [row[4] for row in result.grid] == [0.45, 0.15, 0.15, 0.15]


def test_an_observer_near_chance_gets_no_normalised_fit():
    (result,) = probe_results(band_blocks([0, 0, 1, 2, 3, 2, 0], clean=48, masked=10))
    assert (result.normalised.status, result.normalised.reason) == ("failed", "guessing would reach the 50% criterion")


def test_a_fit_has_an_interval_only_if_its_thresholds_could_move():
    blocks = band_blocks([0, 0, 1, 2, 3, 2, 0])
    assert set(probe_results(blocks)[0].normalised.intervals.values()) == {None}

    blocks[-1] = block("band-noise@6:0.16", first(92))  # half of 180 is 90
    fit = probe_results(blocks)[0].normalised
    other = fit_thresholds(np.array([0, 0, 1, 2, 3, 2, 1]))
    assert fit.intervals["bandwidth"] == pytest.approx((fit.bandwidth, other.bandwidth), rel=0.03)


def test_a_prompt_that_moves_the_channel_by_an_octave():
    blocks = band_blocks([0, 1, 3, 1, 0, 0, 0]) + band_blocks([0, 0, 1, 3, 1, 0, 0], prompt="detail")
    shift = probe_results(blocks)[1].shift
    assert (shift["centre"].value, shift["bandwidth"].value) == pytest.approx((14 - 7, 0), abs=0.01)


def test_resamples_that_meet_a_bound_count_against_a_fits_stability():
    # Thresholds of 1, 4, 1 are met exactly by a curve of height 4, which is the bound.
    blocks = band_blocks([0, 0, 1, 3, 1, 0, 0])
    blocks[13] = block("band-noise@3:0.02", first(92))  # half of 180 is 90
    (result,) = probe_results(blocks)

    # 92 images pass in both conditions, 88 only without noise, and 20 in neither.
    both, only, _ = np.random.default_rng(1).multinomial(200, [0.46, 0.44, 0.1], 100_000).T
    assert result.normalised.stable == pytest.approx((both > only).mean(), abs=0.02)
    assert result.normalised.intervals["peak_sensitivity"] == pytest.approx((0.5, 1), abs=0.005)
    assert "fit_unstable" in codes(result)


@pytest.mark.parametrize(
    ("levels", "warned"), [([0, 0, 0, 1, 2, 3, 3], True), ([1, 2, 2, 2, 2, 2, 2], True), ([0, 0, 1, 2, 3, 2, 1], False)]
)
def test_a_width_that_the_bands_do_not_span_is_called_extrapolated(levels, warned):
    # In the first two, the thresholds have not begun to fall by the last band.
    (result,) = probe_results(band_blocks(levels))
    assert (result.normalised.status, codes(result)) == ("ok", ["fit_extrapolated"] * 2 * warned)


def test_declining_to_answer_degraded_images_is_pointed_out():
    blocks = frequency_blocks(first(200), first(100), first(20))
    answers = blocks[-1].trials["pred_label"].where(first(50))
    blocks[-1] = replace(blocks[-1], trials=blocks[-1].trials.assign(pred_label=answers))
    (result,) = probe_results(blocks)
    assert (result.invalid, codes(result)) == (150, ["invalid_steps"])
    assert "75% at high-pass:0.5" in result.warnings[0].message


def relabelled(truth):
    """The observer knows every clean image, and calls every filtered one an ant."""
    return [
        replace(b, trials=b.trials.assign(**{"cue:object": truth}, pred_label="ant" if b.perturbation else truth))
        for b in frequency_blocks(first(0), first(0), first(0))
    ]


def test_a_common_class_does_not_lift_a_blind_observer_above_chance():
    (result,) = probe_results(relabelled(["ant"] * 130 + [*LABELS[1:]] * 10))
    assert (result.high_bias, result.class_weighted, codes(result)) == (pytest.approx(1 / 8), True, [])


def test_absent_classes_are_pointed_out():
    (result,) = probe_results(relabelled(["ant"] * 130 + ["bee"] * 70))
    assert (result.high_bias, codes(result)) == (pytest.approx(1 / 2), ["unbalanced"])


def test_a_guesser_gets_no_bias_no_shift_and_no_channel():
    guesses = frequency_blocks(first(26), first(25), first(24), prompt="outline")
    result = probe_results(frequency_blocks(first(160), first(80), first(40)) + guesses)[1]
    assert (result.low_bias, result.low_interval, result.high_bias, result.high_interval) == (None,) * 4
    assert {(step.accuracy, step.relative) for step in result.curves["low-pass"].steps} == {(0.125, None)}
    assert [change.value for change in result.shift.values()] == [pytest.approx(-0.67), None, None]
    assert codes(result) == ["at_chance", "no_bias"]

    (band,) = probe_results(band_blocks([0, 0, 1, 2, 3, 2, 0], clean=30, masked=5))
    assert [(fit.status, fit.thresholds) for fit in (band.raw, band.normalised)] == [("failed", None)] * 2


def test_copies_of_one_source_are_worth_one_image():
    def copied(each):
        trials = each.trials.loc[each.trials.index.repeat(5)].reset_index(drop=True)
        return replace(each, trials=trials.assign(**{"source:object": trials["id"]}, id=trials.index.astype(str)))

    blocks = frequency_blocks(first(36, 40), first(24, 40), first(8, 40))
    (single,), (fivefold,) = probe_results(blocks), probe_results(map(copied, blocks))
    assert (fivefold.n, fivefold.low_interval) == (200, pytest.approx(single.low_interval))
    assert fivefold.accuracy_interval == pytest.approx(tuple(binomtest(36, 40).proportion_ci(method="wilson")))


def test_a_shift_starts_from_neutral_with_the_same_orders():
    def rotated(blocks):
        return [replace(each, condition=f"{each.condition}+orders=4") for each in blocks]

    blocks = frequency_blocks(first(100), first(80), first(40))
    blocks += rotated(frequency_blocks(first(160), first(80), first(40)))
    blocks += rotated(frequency_blocks(first(160), first(120), first(40), prompt="outline"))
    plain, neutral, steered = probe_results(blocks)
    assert (plain.baseline, neutral.baseline, steered.baseline) == (None, None, "neutral+orders=4")
    assert steered.shift["low_bias"].value == pytest.approx((120 - 80) / 160)


def test_a_favourite_answer_that_outlasts_calibration_is_still_named():
    # Half of the images leave it with one answer, which no shift of the scores' means removes.
    blocks = []
    for each in frequency_blocks(first(200), first(200), first(200)):
        answers = each.trials["pred_label"].where(first(104), LABELS[0])
        scores = {LOGP + label: np.where(answers == label, -0.1, -5.0) for label in LABELS}
        blocks.append(replace(each, trials=each.trials.assign(pred_label=answers, **scores)))
    (result,) = probe_results(blocks, calibrate=True)
    assert codes(result) == ["lopsided"]
    assert f"{(96 + 104 / 8) / 200:.0%} of the answers are 'ant'" in result.warnings[0].message
