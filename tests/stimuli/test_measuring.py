"""Users' own sets, through `measure`."""

import re
import runpy
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageColor

import vlmbias
from tests.stimuli.samples import manifest_text, write_images
from vlmbias.stimuli import Perturbation, load_stimuli, read_image

REPOSITORY = Path(__file__).parents[2]
FORTY = [f"{size} {animal}" for size in ("big", "very small", "grün", "4 legged") for animal in "abcdefghi犬"]


class ChannelReader(vlmbias.Observer):
    """Each channel of an image holds the number of one cue's label. It reads red, unless asked for another."""

    def __init__(self):
        self.questions, self.images, self.loaded = set(), [], False

    def load(self):
        self.loaded = True

    def score_labels(self, images, questions):
        self.questions |= {question.text for question in questions}
        self.images += [image.tobytes() for image in images]
        return [[self._scores(image, question) for question in questions] for image in images]

    def _scores(self, image, question):
        channel = 1 if "outer skin" in question.text else 2 if "sound" in question.text else 0
        seen = FORTY[image.getpixel((0, 0))[channel] % 40]
        return vlmbias.Scores(np.log([0.6 if choice == seen else 0.01 for choice in question.choices]))


class FirstOption(vlmbias.Observer):
    def score_letters(self, images, questions):
        return [[vlmbias.Scores(np.log([0.7] + [0.1] * (len(q.choices) - 1))) for q in questions] for _ in images]


class InkReader(vlmbias.Observer):
    """Names the colour of the most pixels."""

    def score_labels(self, images, questions):
        return [[self._scores(np.asarray(image), q.choices) for q in questions] for image in images]

    def _scores(self, pixels, colours):
        counts = np.array([np.isclose(pixels, ImageColor.getrgb(name), atol=20).all(axis=2).sum() for name in colours])
        return vlmbias.Scores(np.log((counts + 1) / (counts + 1).sum()))


def three_cues(root):
    root.mkdir()
    rows = []
    for number in range(41):
        channels = (number, (number + 1) % 40, (number + 7) % 40) if number < 40 else (0, 5, 5)
        Image.new("RGB", (8, 8), channels).save(root / f"{number}.png")
        rows.append((f"{number}.png", *(FORTY[value] for value in channels), "early" if number < 10 else "late"))
    text = manifest_text(rows, ("File", "Form", "Skin", "Sound", "Batch"), ";")
    (root / "manifest.csv").write_text(text, encoding="utf-16")
    (root / "card.toml").write_text('phrases = { skin = "outer skin" }')
    return root / "manifest.csv"


def test_three_cues_with_forty_labels(tmp_path):
    manifest, observer = three_cues(tmp_path / "set"), ChannelReader()
    options = {"readout": "label", "out": tmp_path / "run", "progress": False}
    results = vlmbias.measure(observer, manifest, prompt=["neutral", "skin", "sound"], **options)
    assert [(result.n, result.accuracy) for result in results] == [(40, 1)] * 3
    assert [result.bias for result in results] == [
        {"form": 1, "skin": 0, "sound": 0},
        {"form": 0, "skin": 1, "sound": 0},
        {"form": 0, "skin": 0, "sound": 1},
    ]
    assert "Identify the primary outer skin in the image." in observer.questions
    split = vlmbias.measure(observer, manifest, by="batch", **options)
    assert [(result.group, result.n) for result in split] == [("early", 10), ("late", 30)]


def test_every_batch_size_sees_the_same_perturbed_pixels(tmp_path):
    stimuli = load_stimuli(three_cues(tmp_path / "set"))
    noise = Perturbation("noise", 0.2)
    expected = {
        noise.apply(read_image(s.path).resize((224, 224)), s.digest, 3).tobytes() for s in stimuli.sample(7, seed=3)
    }
    for size in (1, 5):
        observer, out = ChannelReader(), tmp_path / f"run{size}"
        vlmbias.measure(
            observer, stimuli, readout="label", limit=7, seed=3, perturb="noise:0.2", batch_size=size, out=out
        )
        assert set(observer.images) == expected


def test_a_truncated_image_is_named_before_the_model_loads(tmp_path):
    manifest, observer = three_cues(tmp_path / "set"), ChannelReader()
    (tmp_path / "set/33.png").write_bytes((tmp_path / "set/33.png").read_bytes()[:45])
    with pytest.raises(vlmbias.InputError, match=r"33\.png, row 35"):
        vlmbias.measure(observer, manifest, readout="label", out=tmp_path / "run")
    assert not observer.loaded
    assert not (tmp_path / "run").exists()


def test_the_commands_of_the_page_on_own_stimuli(cli, tmp_path):
    page = (REPOSITORY / "docs/how-to/own-stimuli.md").read_text("utf-8")
    blocks = re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL)
    root = write_images(tmp_path / "my-stimuli", *(f"images/00{number}.jpg" for number in range(1, 7)))
    (root / "manifest.csv").write_text(dict(blocks)["csv"])
    (root / "card.toml").write_text(dict(blocks)["toml"])
    commands = [shlex.split(line)[1:] for kind, text in blocks if kind == "sh" for line in text.splitlines()]
    results = []
    for command in commands:
        if command[0] == "measure":
            results += cli(*command, "--model", f"python:{__file__}:FirstOption", "--orders", 1, "--json").json[
                "results"
            ]
        else:
            assert cli(*command).status == 0
    assert (tmp_path / "sheet.png").is_file()
    assert [(result["prompt"], result["group"], result["hits"]) for result in results] == [
        *((prompt, None, {"form": 2, "coat": 2}) for prompt in ("neutral", "neutral", "form", "coat")),
        *(("neutral", group, {"form": 1, "coat": 1}) for group in ("day", "night")),
    ]


def test_the_example(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["own_stimuli.py", f"python:{__file__}:InkReader"])
    runpy.run_path(str(REPOSITORY / "examples/own_stimuli.py"), run_name="__main__")
    assert capsys.readouterr().out.splitlines() == [
        f"prompt {prompt}, font size {size}: word bias 0.0" for prompt in ("word", "ink") for size in (24, 56)
    ]
