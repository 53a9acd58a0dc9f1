import json

import numpy as np
import pytest

import vlmbias
from tests.simulated import PixelReader, write_set


class Talker(PixelReader):
    """Says its lead-in and then its letter. Anywhere else the letters hold a thousandth of the probability."""

    def __init__(self, reply, lead_in):
        super().__init__()
        self.reply, self.lead_in, self.replies = reply, lead_in, 0

    def generate(self, images, questions):
        self.replies += len(images)
        return [[self.reply] for _ in images]

    def score_letters(self, images, questions):
        stray = vlmbias.Scores(np.log([4e-4, 2e-4, 2e-4, 2e-4]))
        rows = super().score_letters(images, questions)
        return [
            [s if q.opening == self.lead_in else stray for s, q in zip(row, questions, strict=True)] for row in rows
        ]


@pytest.mark.parametrize(
    ("reply", "lead_in"),
    [
        ("B", ""),
        (" Answer: B", " Answer:"),
        (" B", " "),
        ("B", " "),
        ("Answer: B", "Answer: "),
        ("The best option is **B**.", "The best option is **"),
        ("A good choice is (C)", "A good choice is ("),
        ("It shows an insect.", "Answer:"),
    ],
)
def test_the_lead_in_is_found_once(tmp_path, reply, lead_in):
    stimuli, observer = write_set(tmp_path / "set"), Talker(reply, lead_in)
    for prompt in ("neutral", "shape"):
        (result,) = vlmbias.measure(observer, stimuli, prompt=prompt, out=tmp_path / "run")
        assert (result.hits["shape"], result.answer_mass) == (24, pytest.approx(0.97))
    assert observer.replies == 3


def test_a_wrong_answer_prefix_is_obeyed_and_flagged(tmp_path):
    stimuli, observer = write_set(tmp_path / "set"), Talker(" Answer: B", " Answer:")
    vlmbias.measure(observer, stimuli, out=tmp_path / "run")
    (result,) = vlmbias.measure(observer, stimuli, answer_prefix="", out=tmp_path / "run")
    assert result.answer_mass == pytest.approx(1e-3)
    assert any("mass" in warning.code for warning in result.warnings)


def test_a_lead_in_that_names_a_label_is_not_taken(tmp_path):
    vlmbias.measure(Talker("It is a bee (B)", "It is a bee ("), write_set(tmp_path / "set"), out=tmp_path / "run")
    assert "bee" not in json.loads((tmp_path / "run" / "run.json").read_text())["answer_prefix"]


@pytest.mark.parametrize("room", [0, 1])
def test_the_lead_in_is_sought_within_the_memory(tmp_path, room):
    class Small(Talker):
        def score_letters(self, images, questions):
            if len(images) > room:
                raise MemoryError
            return super().score_letters(images, questions)

    call = Small(" Answer: B", " Answer:"), write_set(tmp_path / "set")
    if room:
        assert vlmbias.measure(*call, out=tmp_path / "run")[0].hits["shape"] == 24
    else:
        with pytest.raises(vlmbias.VlmbiasError, match="single image"):
            vlmbias.measure(*call, out=tmp_path / "run")
