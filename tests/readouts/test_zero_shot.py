import numpy as np
import pytest

import vlmbias
from tests.simulated import LABELS, write_set
from vlmbias.experiment import Condition, Experiment
from vlmbias.readouts import zero_shot


class Colours(vlmbias.Observer):
    """Embeds an image as its first cue, and a text as the label in it; "other" moves that on by one."""

    logit_scale = 2.0
    seen = 0

    def embed_images(self, images):
        self.seen += len(images)
        return 7 * np.eye(4)[[image.getpixel((0, 0))[0] // 60 for image in images]]

    def embed_texts(self, texts):
        places = [(LABELS.index(text[-3:]) + ("other" in text)) % 4 for text in texts]
        return np.eye(4)[places] * np.array([len(text) for text in texts])[:, None]


@pytest.fixture
def stimuli(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_set(tmp_path / "set", copies=1)


def test_an_ensemble_weighs_its_templates_alike(stimuli):
    ensemble = vlmbias.Prompt("two", {"zero-shot": vlmbias.Wording(templates=("{label}", "some other {label}"))})
    single, both = vlmbias.measure(Colours(), stimuli, prompt=["neutral", ensemble]).blocks
    np.testing.assert_allclose(np.exp(single.logp[0]), np.array([np.e**2, 1, 1, 1]) / (np.e**2 + 3))
    weights = np.exp([2**0.5, 0, 0, 2**0.5])
    np.testing.assert_allclose(np.exp(both.logp[0]), weights / weights.sum())


@pytest.mark.parametrize(("room", "plain", "embedded"), [(1 << 20, False, 16), (64, False, 30), (1 << 20, True, 32)])
def test_images_are_embedded_once_while_there_is_room(room, plain, embedded, stimuli, monkeypatch):
    monkeypatch.setattr(zero_shot, "_CACHE_BYTES", room)
    observer = Colours()
    observer.plain = plain
    experiment = Experiment(observer, stimuli)
    for texts, accuracy in ((["{label}", "a {label}"], 1), (["other {label}"], 0)):
        blocks = experiment.run([Condition(p) for p in experiment.prompts(texts)], experiment.stimuli.stimuli)
        assert all((b.trials["pred_label"] == b.trials[f"cue:{b.cues[0]}"]).mean() == accuracy for b in blocks)
    assert observer.seen == embedded


def test_an_overflow_is_invalid_and_twin_labels_are_refused(stimuli):
    observer = Colours()
    observer.embed_images = lambda images: np.full((len(images), 4), np.inf)
    assert vlmbias.measure(observer, stimuli)[0].invalid == 12
    observer.embed_texts = lambda texts: np.ones((len(texts), 4))
    with pytest.raises(vlmbias.InputError, match="cannot tell the labels 'ant' and 'bee' apart"):
        vlmbias.measure(observer, stimuli, prompt="photo")
