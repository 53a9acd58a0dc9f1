"""Learning, choosing and testing an intervention, on a model whose use of the cues is known."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors import safe_open

import vlmbias
from tests.report.pages import Page, chapters_of
from tests.steering.learned.mixer import LABELS, QUICK, Mixer, as_tensor, steer
from vlmbias import InputError
from vlmbias.cli.steering_results import print_steering
from vlmbias.interventions import Intervention
from vlmbias.steering import read_searches
from vlmbias.steering.learned.mean_difference import trial_weights
from vlmbias.steering.learned.sizes import random_like


def stimuli_of(folder, ids):
    return [stimulus for stimulus in vlmbias.load_stimuli(folder).stimuli if stimulus.id in ids]


def hits_by_hand(file, strength, stimuli):
    """Each cue's hits, with the file's vectors added by plain hooks."""
    model = Mixer()
    with safe_open(file, "pt") as vectors:
        for name in vectors.keys():  # noqa: SIM118
            block, shift = model.blocks[int(name.split(":")[0].split(".")[1])], strength * vectors.get_tensor(name)
            block.register_forward_hook(lambda _module, _input, output, shift=shift: output + shift)
    answers = model(torch.stack([as_tensor(stimulus.image()) for stimulus in stimuli])).argmax(1)
    pairs = list(zip(answers, stimuli, strict=True))
    return {cue: sum(LABELS[answer] == s.labels[cue] for answer, s in pairs) for cue in ("shape", "texture")}


def codes(found):
    return [warning.code for warning in found.warnings]


def test_a_vector_steers_and_its_dial_is_what_plain_hooks_give(learned, conflicts):
    assert (learned.verdict, learned.split.kind, learned.look, codes(learned)) == ("steered", "strict", 1, [])
    assert learned.neutral.bias["texture"] < 0.6 and learned.best.bias["texture"] > 0.95
    held_out = stimuli_of(conflicts, learned.search.halves.held_out)
    assert [point.strength / learned.strength for point in learned.dial] == [0, 0.5, 1, 1.5]
    for point in learned.dial:
        assert point.result.hits == hits_by_hand(learned.intervention_file, point.strength, held_out)
    assert (learned.dial[0].result, learned.dial[2].result) == (learned.neutral, learned.best)


def test_the_controls_and_the_side_effects_are_in_the_json(learned):
    shown = json.loads(json.dumps(learned.to_json()))
    controls = shown["controls"]
    assert controls.keys() == {"random", "unseen_classes", "unseen_classes_neutral", "calibrated", "calibrated_neutral"}
    assert controls["calibrated"]["calibrated"] and not controls["random"]["calibrated"]
    # Four unseen labels make 12 pairs, each with two held-out stimuli.
    assert controls["unseen_classes"]["n"] == controls["unseen_classes_neutral"]["n"] == 24
    assert controls["unseen_classes"]["bias"]["texture"] > 0.9
    assert [(result["n"], result["accuracy"]) for result in shown["side_effects"].values()] == [(24, 1), (24, 1)]
    assert shown["intervention_file"].endswith("winners/vector-toward-texture.safetensors")
    assert shown["dial"][0].keys() == {"strength", "result"}
    assert read_searches(learned.folder) == (learned.search,)


def test_the_file_records_its_model_and_every_source_that_chose_it(learned, conflicts):
    with safe_open(learned.intervention_file, "numpy") as file:
        header = json.loads(file.metadata()["vlmbias"])
    notes, searched = header["notes"], learned.search.halves.search
    assert (notes["observer"]["model"], notes["readout"], notes["toward"]) == ("Mixer", "classifier", "texture")
    assert notes["observer"]["preprocessing"] and header["sites"] == [f"vision.{n}:image" for n in range(3)]
    named = {source for id in searched for source in id.removesuffix(".png").split("-")}
    assert {name for names in notes["sources"].values() for name in names} == named
    assert str(conflicts.parent) not in json.dumps(header)


def test_no_held_out_image_is_shown_before_the_file_is_written(conflicts, tmp_path):
    model, before = Mixer(), set()

    def note(_module, arguments):
        if not (tmp_path / "winners").exists():
            before.update(map(tuple, arguments[0][:, :, 7, 7].long().tolist()))

    model.register_forward_pre_hook(note)
    found = steer(model, conflicts, tmp_path, budget=3, limit=128)
    searched = {stimulus.image().getpixel((0, 0)) for stimulus in stimuli_of(conflicts, found.search.halves.search)}
    assert before == searched
    assert found.candidates == 3
    assert all((weight == 1).all() and weight.grad is None for weight in model.parameters())


def test_a_killed_run_goes_on_to_the_same_vector(conflicts, tmp_path, monkeypatch):
    monkeypatch.setattr("vlmbias.steering.learned.training._SECONDS_BETWEEN_SAVES", 0)
    whole, killed, resumed = Mixer(), Mixer(), Mixer()
    flags = {"site": "vision.2-3", "rate": 0.001, "epochs": 2, "budget": 2, "assume_unchanged": True}
    expected = steer(whole, conflicts, tmp_path / "whole", **flags)
    killed.stop_after = 56 + 56 + 56 + 45  # neutral, an epoch, its validation, and part of the second epoch
    with pytest.raises(KeyboardInterrupt):
        steer(killed, conflicts, tmp_path / "killed", **flags)
    found = steer(resumed, conflicts, tmp_path / "killed", **flags)
    assert found.setting == "vision.2-3, rate 0.001, epoch 2"
    assert Intervention.read(found.intervention_file) == Intervention.read(expected.intervention_file)
    assert resumed.images_seen < whole.images_seen - 3 * 56
    again = steer(Mixer(), conflicts, tmp_path / "killed", **flags)
    assert (again.trials_computed, again.search) == (0, found.search)


@pytest.mark.parametrize(("target", "learns"), [(0.8, "texture"), (0.25, "shape")])
def test_a_target_is_met_from_either_side(conflicts, tmp_path, target, learns):
    found = steer(Mixer(), conflicts, tmp_path, target=target, site="vision.3", rate=0.004, epochs=1)
    assert found.toward == learns
    assert found.search_half.best.bias["texture"] == pytest.approx(target, abs=0.02)
    assert found.best.bias["texture"] == pytest.approx(target, abs=0.12)
    assert "target_missed" not in codes(found)


def test_the_last_points_of_gain_are_given_up_only_while_accuracy_is_near_its_limit(conflicts, tmp_path):
    flags = {"site": "vision.3", "rate": 0.004, "epochs": 1}
    careful = steer(Mixer(), conflicts, tmp_path / "careful", **flags)
    free = steer(Mixer(), conflicts, tmp_path / "free", max_accuracy_drop=50, **flags)
    assert free.winner == free.ranking[0].name
    assert careful.strength < free.strength
    kept, most = (found.search_half.best.hits["texture"] for found in (careful, free))
    assert 0 < most - kept <= 0.5 * free.search_half.best.n**0.5


def test_a_gain_that_any_push_gives_is_no_steering(conflicts, tmp_path):
    found = steer(Mixer("any"), conflicts, tmp_path, site="vision.3", rate=0.004, epochs=1)
    assert found.shift.bias["texture"] > 0.4 and found.shift.p_value < 0.001
    assert (found.verdict, found.steered, codes(found)) == ("not_found", False, ["random_too"])
    assert found.p_value > 0.05


def test_a_gain_on_the_learned_labels_alone_is_said_in_words(conflicts, tmp_path, capsys):
    found = steer(Mixer("each"), conflicts, tmp_path, site="vision.3", rate=0.004, epochs=2)
    assert (found.verdict, codes(found)) == ("steered", ["fails_on_unseen_classes"])
    print_steering(found)
    assert "The gain vanishes on unseen classes" in capsys.readouterr().out


@pytest.mark.parametrize("method", ["mean-difference", "visual-prompt"])
def test_the_other_methods_steer_a_classifier(conflicts, tmp_path, method):
    found = steer(Mixer(), conflicts, tmp_path, method=method, toward="shape", budget=8)
    assert found.verdict == "steered" and found.best.bias["shape"] > found.neutral.bias["shape"] + 0.3


def test_the_mean_difference_is_balanced_over_the_labels():
    labels, hits = np.array(list("aaaabbcc")), np.array([1, 1, 1, 0, 1, 0, 1, 1.0])
    activations = np.array([1, 2, 3, 10, 7, 5, 100, 200])
    assert trial_weights(labels, hits) @ activations == pytest.approx(((2 - 10) + (7 - 5)) / 2)


def test_a_random_intervention_has_the_winners_size_and_another_direction(learned):
    winner = Intervention.read(learned.intervention_file)
    random = random_like(winner, [], seed=0)
    assert (random.sites, random.strength) == (winner.sites, winner.strength)
    for site in winner.sites:
        assert np.linalg.norm(random.values[site]) == pytest.approx(np.linalg.norm(winner.values[site]))
    assert all(values.all() for values in random.values.values())
    assert random not in (winner, random_like(winner, [], seed=1))


def test_a_split_by_the_first_cue_alone_is_not_called_held_out(tmp_path, conflicts):
    stimuli = vlmbias.load_stimuli(conflicts)
    shared = tuple(replace(s, sources=s.sources | {"texture": s.labels["texture"]}) for s in stimuli.stimuli)
    flags = {"method": "mean-difference", "site": "vision.3", "budget": 1}
    loose = steer(Mixer(), replace(stimuli, stimuli=shared), tmp_path / "loose", split="sources", **flags)
    assert "shared_sources" in codes(loose)
    assert loose.best.condition.endswith("+not-held-out")
    # One texture for each label is too few for a prompt's default to be strict.
    assert steer(Mixer(), replace(stimuli, stimuli=shared), tmp_path / "strict", **flags).split.kind == "strict"


def test_a_copy_of_a_searched_image_is_not_held_out_under_other_source_names(learned, conflicts, tmp_path):
    halves, copied = learned.search.halves, shutil.copytree(conflicts, tmp_path / "beasts")
    for original, copy in zip(halves.search[:10], halves.held_out, strict=False):
        shutil.copy(copied / original, copied / copy)
    found = steer(Mixer(), copied, tmp_path / "run", **QUICK)
    assert set(found.search.halves.held_out) == set(halves.held_out[10:])


def test_too_few_stimuli_of_unseen_classes_are_no_control(conflicts, tmp_path):
    found = steer(Mixer(), conflicts, tmp_path, limit=100, **QUICK)
    assert "unseen_classes" not in found.controls and "unseen_classes_untested" in codes(found)


def test_a_strength_that_costs_accuracy_is_turned_down(conflicts, tmp_path):
    class Fragile(Mixer):
        """Once its stream is pushed far, it answers with the first label."""

        def forward(self, pixels):
            with self.blocks[3].register_forward_hook(lambda _module, _input, output: streams.append(output)):
                streams = []
                scores = super().forward(pixels)
            return scores + 99 * (streams[0][:, :1] > 1.2) * (torch.arange(8) == 0)

    found = steer(Fragile(), conflicts, tmp_path, site="vision.2", rate=0.01, epochs=1)
    assert min(candidate.accuracy for candidate in found.ranking) < 0.5
    assert found.strength < 1 and found.verdict == "steered" and found.best.accuracy > 0.95


def test_training_stops_after_two_epochs_with_no_gain(conflicts, tmp_path):
    found = steer(Mixer(), conflicts, tmp_path, site="vision.3", rate=0.05, epochs=9)
    assert {candidate.setting[-1] for candidate in found.ranking} == {"1", "2", "3"}


def test_a_step_that_does_not_fit_the_memory_is_taken_in_parts(conflicts, tmp_path):
    class Cramped(Mixer):
        def forward(self, pixels):
            if torch.is_grad_enabled() and len(pixels) > 2:
                raise torch.OutOfMemoryError("CUDA out of memory.")
            return super().forward(pixels)

    found = (steer(kind(), conflicts, tmp_path / kind.__name__, limit=64, **QUICK) for kind in (Mixer, Cramped))
    whole, in_parts = (Intervention.read(each.intervention_file).values for each in found)
    assert all(in_parts[site] == pytest.approx(whole[site], abs=1e-5) for site in whole)


def test_a_mean_difference_of_answers_that_are_all_right_has_nothing_to_learn(photos, tmp_path):
    cue = vlmbias.load_stimuli(photos).cues[0]
    found = steer(Mixer(), photos, tmp_path, method="mean-difference", toward=cue)
    assert (found.verdict, found.intervention_file) == ("not_found", None) and "nothing_to_learn" in codes(found)


def test_the_verdict_and_the_report_show_the_dial_and_the_controls(learned, tmp_path, capsys):
    print_steering(learned)
    printed = " ".join(capsys.readouterr().out.split())
    for words in "Steered toward texture.", "strength 0 (neutral)", "Random, of the same size", "On unseen classes":
        assert words in printed
    assert "Side effects, on 24 stimuli of photos: accuracy 100.0 to 100.0." in printed

    vlmbias.write_report(learned, tmp_path / "r.html", gallery=0)
    page = Page(tmp_path / "r.html")
    (name,) = [name for name in page.figures if "vector-toward-texture" in name]
    assert {"strength", "texture bias (%)", "random, of the same size"} <= set(page.texts(name))
    rows = {row["condition"]: row for row in page.table(name)}
    assert float(rows["random, of the same size"]["texture bias (%)"]) == pytest.approx(
        100 * learned.controls["random"].bias["texture"], abs=0.06
    )
    assert {"unseen classes: learned on the others", "calibrated: winner", "photos: winner"} <= rows.keys()
    assert [row.block.condition for row in chapters_of(learned)[0].rows] == ["neutral", learned.best.condition]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"site": "vision.9"}, r"not in this model, which has vision\.0-3"),
        ({"site": "vison.1"}, "vision"),
        ({"site": "vision.1;2"}, "needs a form such as"),
        ({"rate": 0}, "--rate must be a number above 0"),
        ({"rate": float("nan")}, "--rate must be a number above 0"),
        ({"rate": 1e40}, "and at most 10"),
        ({"epochs": 0}, "--epochs"),
        ({"method": "soft-prompt"}, "takes no prompt"),
        ({"method": "filter", "site": "vision"}, "goes with --method vector or mean-difference"),
        ({"method": "evolve"}, "Try --method vector"),
        ({"side_effects": "no-such-folder"}, "no-such-folder"),
        ({"limit": 4}, "Raise --limit"),
    ],
)
def test_bad_flags_are_refused_before_any_training(conflicts, tmp_path, flags, message):
    with pytest.raises(InputError, match=message):
        steer(Mixer(), conflicts, tmp_path, **flags)
    assert not (tmp_path / "training").exists()
