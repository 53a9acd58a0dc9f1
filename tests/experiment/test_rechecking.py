"""Models that can change without their record changing."""

import random
import sys
import zlib

import pytest
import torch
from transformers import AutoModelForImageTextToText, AutoProcessor

import vlmbias
from tests.processes import parts
from tests.simulated import LABELS, write_set
from tests.tiny_models import build
from vlmbias import InputError, VlmbiasError
from vlmbias.observers.opening import open_observer
from vlmbias.observers.vlm import memory
from vlmbias.options import ModelOptions


class Mine(vlmbias.Observer):
    """Names the shape of this share of the images, and the texture of the rest."""

    def __init__(self, bias):
        self.bias, self.asked = bias, 0

    def seen(self, image):
        pixel = image.getpixel((0, 0))
        self.asked += 1
        return LABELS[round(pixel[zlib.crc32(bytes(pixel)) % 100 >= 100 * self.bias] / 60) % 4]

    def generate(self, images, questions):
        return [[self.seen(image)] * len(questions) for image in images]

    def score_labels(self, images, questions):
        rows = ([0.0 if label == seen else -5.0 for label in LABELS] for seen in map(self.seen, images))
        return [[vlmbias.Scores(row)] * len(questions) for row in rows]


@pytest.fixture
def stimuli(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_set(tmp_path / "set", copies=12)


@pytest.mark.parametrize("readout", ["label", "text"])
@pytest.mark.parametrize("then", [{}, {"prompt": "texture"}, {"readout": "text"}], ids=["same", "prompt", "readout"])
def test_another_instance_never_gets_or_joins_the_firsts_trials(stimuli, tmp_path, readout, then):
    vlmbias.measure(Mine(1.0), stimuli, readout=readout)
    before = parts(tmp_path / "runs" / "Mine" / "set")
    with pytest.raises(InputError, match=r"another model's run.*Choose another --out"):
        vlmbias.measure(Mine(0.7), stimuli, **{"readout": readout} | then)
    assert parts(tmp_path / "runs" / "Mine" / "set") == before
    assert vlmbias.measure(Mine(0.0), stimuli, readout=readout, out="other")[0].bias["shape"] == 0


@pytest.mark.parametrize("flags", [{}, {"perturb": "noise:0.1", "seed": 2}, {"readout": "text", "orders": 2}])
def test_the_same_model_is_asked_only_a_few_trials_again(stimuli, tmp_path, flags):
    first, again = vlmbias.measure(Mine(0.7), stimuli, out="run", **flags), Mine(0.7)
    before = parts(tmp_path / "run")
    assert vlmbias.measure(again, stimuli, out="run", **flags).results == first.results
    assert 16 <= again.asked <= 32 and parts(tmp_path / "run") == before


class DiffersUnderOnePrompt(Mine):
    def __init__(self, word):
        self.word = word

    def score_labels(self, images, questions):
        return [[self.scores(image, question.text) for question in questions] for image in images]

    def scores(self, image, text):
        seen = LABELS[round(image.getpixel((0, 0))[self.word in text] / 60) % 4]
        return vlmbias.Scores([0.0 if label == seen else -5.0 for label in LABELS])


@pytest.mark.parametrize("word", ["one", "two", "three", "four", "five"])
def test_every_condition_that_is_reused_is_checked(stimuli, word):
    prompts = [f"Name it, {each}. => It is a" for each in ("one", "two", "three", "four", "five")]
    for prompt in prompts:
        vlmbias.measure(DiffersUnderOnePrompt("never"), stimuli, readout="label", prompt=prompt)
    with pytest.raises(InputError, match="another model's run"):
        vlmbias.measure(DiffersUnderOnePrompt(word), stimuli, readout="label", prompt=prompts)


def test_a_search_checks_the_candidates_that_it_meets_late(stimuli):
    flags = {"toward": "texture", "readout": "label", "budget": 12, "limit": 64}
    found = vlmbias.steer(DiffersUnderOnePrompt("never"), stimuli, **flags)
    late = max(found.search.candidates, key=lambda candidate: (candidate.round, -candidate.n, len(candidate.name)))
    other = DiffersUnderOnePrompt(late.wording.instruction)
    with pytest.raises(InputError, match="another model's run"):
        vlmbias.steer(other, stimuli, **flags)


def test_a_model_that_answers_by_chance_resumes_only_on_the_users_word(stimuli):
    class Dice(Mine):
        def seen(self, image):
            return self.bias.choice(LABELS)

    first = vlmbias.measure(Dice(random.Random(0)), stimuli)
    with pytest.raises(InputError, match="--assume-unchanged"):
        vlmbias.measure(Dice(random.Random(1)), stimuli)
    assert vlmbias.measure(Dice(None), stimuli, assume_unchanged=True).results == first.results


def test_a_model_that_answers_by_chance_gets_through_a_new_search(stimuli):
    class Dice(vlmbias.Observer):
        def score_letters(self, images, questions):
            return [[vlmbias.Scores([-1.4 - random.random() for _ in LABELS]) for _ in questions] for _ in images]

    assert vlmbias.steer(Dice(), stimuli, toward="texture", budget=6, limit=64).search.candidates


def test_trials_that_could_not_be_checked_are_not_reused(stimuli):
    vlmbias.measure(Mine(0.7), stimuli)
    down = Mine(0.1)
    down.score_labels = lambda images, questions: [[None] * len(questions) for _ in images]
    with pytest.raises(VlmbiasError, match="could not be checked"):
        vlmbias.measure(down, stimuli)


def test_a_python_model_whose_weights_file_changed_is_refused(cli, stimuli, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    source = "from tests.experiment.test_rechecking import Mine\ndef load(): return Mine(float(open('weights').read()))"
    (tmp_path / "model.py").write_text(source)
    outcomes = []
    for weights in ("1", "1", "0"):
        (tmp_path / "weights").write_text(weights)
        outcomes.append(cli("measure", "--model", "python:model.py:load", "--stimuli", stimuli))
    assert [outcome.status for outcome in outcomes] == [0, 0, 2]
    assert "another model's run" in outcomes[2].err


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_hook_on_a_loaded_model_spoils_neither_a_folder_nor_later_runs(tmp_path, cache, dtype):
    from transformers import AutoModelForImageTextToText, AutoProcessor

    folder, images = build("llava", tmp_path / "model"), write_set(tmp_path / "set", copies=1)
    model = AutoModelForImageTextToText.from_pretrained(folder, dtype=dtype)
    pair = model, AutoProcessor.from_pretrained(folder)

    def scores(out, **flags):
        asked = {"readout": "label", "prompt": ["neutral", "texture"], "out": tmp_path / out} | flags
        return vlmbias.measure(pair, images, **asked).blocks[0].logp

    plain = scores("before")
    with model.model.multi_modal_projector.register_forward_hook(lambda module, inputs, output: -output):
        assert abs(scores("hooked") - plain).max() > 0.1
        with pytest.raises(InputError, match="another model's run"):
            scores("before")
    assert (scores("after") == plain).all() and (scores("before", batch_size=3) == plain).all()
    with pytest.raises(InputError, match="another model's run"):
        scores("hooked")
    assert not list(cache.rglob("features/*/*"))


@pytest.fixture
def rounds_by_batch(tmp_path):
    """A loaded model in bfloat16 whose tower, as on a GPU, rounds differently in a batch of another size."""
    folder = build("llava", tmp_path / "model")
    model = AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.bfloat16)
    model.model.multi_modal_projector.register_forward_hook(lambda _, __, output: output * (1 + len(output) / 256))
    return model, AutoProcessor.from_pretrained(folder)


@pytest.mark.parametrize("readout", ["letter", "text"])
def test_a_loaded_model_in_16_bits_is_recognised_whatever_memory_is_free(
    stimuli, rounds_by_batch, monkeypatch, readout
):
    asked = {"readout": readout, "orders": 1, "limit": 8}
    first = vlmbias.measure(rounds_by_batch, stimuli, **asked)
    monkeypatch.setattr(memory, "free_memory", lambda _: 1)
    assert vlmbias.measure(rounds_by_batch, stimuli, **asked).results == first.results
    factor = 1.1 if readout == "letter" else -1  # it takes more to change a reply
    rounds_by_batch[0].model.multi_modal_projector.register_forward_hook(lambda _, __, output: output * factor)
    with pytest.raises(InputError, match="another model's run"):
        vlmbias.measure(rounds_by_batch, stimuli, **asked)


def test_so_are_its_trials_from_when_each_image_was_encoded_alone(stimuli, rounds_by_batch):
    earlier, asked = open_observer(rounds_by_batch, ModelOptions()), {"orders": 1, "limit": 8, "out": "run"}
    earlier.load()
    with earlier.rounding_as_first_released():
        first = vlmbias.measure(earlier, stimuli, **asked)
    fresh = vlmbias.measure(rounds_by_batch, stimuli, **asked | {"out": "fresh"})
    assert abs(fresh.blocks[0].logp - first.blocks[0].logp).max() > 0.02
    assert vlmbias.measure(rounds_by_batch, stimuli, **asked).results == first.results
