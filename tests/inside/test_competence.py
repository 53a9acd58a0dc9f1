import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import vlmbias
from tests.inside import worlds
from tests.inside.worlds import LABELS, dropping
from tests.simulated import PixelReader
from tests.tiny_models import encoders
from vlmbias import InputError

ON_FEATURES = ["knn", "mahalanobis", "gmm", "pca"]
NINE = [*ON_FEATURES, "vim", "energy", "energy-react", "max-logit", "max-probability"]


def competence(model, stimuli, reference, **keywords):
    return vlmbias.competence(model, stimuli, reference=reference, head_labels=LABELS, **{"out": "run"} | keywords)


def test_other_photos_are_covered_95_times_in_100(tmp_path):
    reference, others = worlds.write_photos(tmp_path / "a", 200), worlds.write_photos(tmp_path / "b", 100, start=500)
    found = competence(dropping(None), others, reference, batch_size=200)
    assert {own.name: own.coverage for own in found.scores} == pytest.approx(dict.fromkeys(NINE, 0.95), abs=0.04)
    assert (found.fitted_on, found.threshold_on, found.unavailable, found.warnings) == (400, 400, {}, [])


def test_the_figures_follow_from_the_scores_and_the_answers(conflicts, photos):
    network, transform = dropping(None)
    network.fc.weight.data[:, 8:16] = 0.9 * network.fc.weight.data[:, :8] + torch.randn(4, 8)
    found = competence((network, transform), conflicts, photos)
    trials = found.trials[found.trials["shape"] != found.trials["texture"]]
    shape, texture = (trials["pred_label"] == trials[cue] for cue in ("shape", "texture"))
    with torch.no_grad():
        logits = network(torch.stack([transform(Image.open(conflicts / id)) for id in trials["id"]]))
    assert trials["score_energy"].tolist() == pytest.approx((-logits.logsumexp(1)).tolist(), abs=1e-5)
    assert any(0 < own.coverage < 1 for own in found.scores)
    for own in found.scores:
        inside = trials[f"score_{own.name}"] <= own.threshold
        assert own.coverage == pytest.approx(inside.mean())
        for result, rows in (own.inside, inside), (own.outside, ~inside):
            assert (result.n, result.hits) == (rows.sum(), {"shape": shape[rows].sum(), "texture": texture[rows].sum()})
        accuracy = (shape | texture)[inside].mean()
        gains = [accuracy - (shape | texture).mean(), accuracy - found.on_reference.accuracy]
        assert [own.ood_gain, own.id_gain] == (pytest.approx(gains) if inside.any() else [None, None])
    assert found.scores[0].coverage == 0  # no photo has channels that disagree
    assert found.on_reference.n == 48


def test_a_fitted_readout_never_sees_the_images_that_it_is_judged_on(conflicts, photos):
    found = competence(dropping(None), conflicts, photos, readout="nearest")
    assert (found.fitted_on, found.on_reference.n, len(found.scores)) == (24, 24, 9)
    assert vlmbias.score(found.result.source).blocks[0].origin.condition.settings["reference_images"] == 24
    assert [chapter for chapter, _ in vlmbias.write_report("run", "r.html").sections] == ["Looking inside"] * 2
    vlmbias.measure(dropping(None), conflicts, reference=photos, readout="nearest", head_labels=LABELS, out="run")
    assert [result.condition for result in vlmbias.score("run")] == ["neutral"]


def test_a_clip_gives_all_nine_and_its_probability_is_that_of_its_trials(conflicts, photos):
    found = vlmbias.competence(encoders.clip_like("clip"), conflicts, reference=photos, limit=12, out="run")
    assert [own.name for own in found.scores] == NINE
    assert (-found.trials["score_max-probability"]).tolist() == pytest.approx(found.trials["pred_conf"].tolist())


def test_scores_that_a_back_end_cannot_give_are_named(tiny, conflicts, photos, cli):
    arguments = ["competence", "--model", tiny("llava"), "--stimuli", conflicts, "--limit", 8, "--readout", "label"]
    found = cli(*arguments, "--reference", photos, "--json").json
    assert [own["name"] for own in found["scores"]] == [*ON_FEATURES, "max-probability"]
    assert list(found["unavailable"]) == ["vim", "energy", "energy-react", "max-logit"]
    assert "no logits: vim, energy" in " ".join(cli(*arguments, "--reference", photos).out.split())
    refused = cli(*arguments, "--reference", photos, "--score", "vim")
    assert (refused.status, "cannot give the score vim" in refused.err) == (2, True)
    assert "needs --reference" in cli(*arguments).err
    own = vlmbias.competence(PixelReader(), conflicts, reference=photos, out="own")
    assert ([each.name for each in own.scores], len(own.unavailable)) == (["max-probability"], 8)


def test_a_head_that_is_not_linear_gives_no_vim(conflicts, photos):
    network, transform = dropping()
    network.register_forward_hook(lambda _, __, logits: logits.square())
    found = competence((network, transform), conflicts, photos)
    assert list(found.unavailable) == ["vim", "energy-react"]
    with torch.no_grad():
        logits = network(torch.stack([transform(Image.open(conflicts / id)) for id in found.trials["id"]]))
    assert found.trials["score_max-logit"].to_numpy() == pytest.approx(-np.max(logits.numpy(), 1), rel=1e-5)


def test_a_reference_that_will_not_do_is_refused(conflicts, photos, tmp_path):
    shutil.copytree(photos, tmp_path / "partial", ignore=shutil.ignore_patterns("doe"))
    for stimuli, reference, message in [
        (conflicts, conflicts, "one label for each image"),
        (conflicts, tmp_path / "partial", "has no image of doe"),
        (photos, photos, "besides the stimuli themselves"),
        (conflicts, worlds.write_photos(tmp_path / "small", 6), "a 95th percentile needs 19"),
    ]:
        with pytest.raises(InputError, match=message):
            competence(dropping(), stimuli, reference)
    with pytest.raises(InputError, match="Did you mean 'knn'"):
        competence(dropping(), conflicts, photos, score="knnn")
    assert not Path("run").exists()
