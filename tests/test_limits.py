"""Past a stated limit a call is refused before any work. benchmarks/limits.py has the time and memory below them."""

import pytest

import vlmbias
from tests.simulated import PixelReader, write_set
from tests.tiny_models import build
from vlmbias import InputError


class Sampler(vlmbias.Observer):
    def generate(self, images, questions):
        self.most = max(getattr(self, "most", 0), len(questions))
        return [["A"] * len(questions) for _ in images]


@pytest.fixture
def stimuli(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_set(tmp_path / "set")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"repeats": 1_000_000}, "--repeats is 1,000,000, and the limit is 1,000"),
        ({"concurrency": 1_000_000}, "--concurrency is 1,000,000"),
        ({"workers": 1_000_000}, "--workers is 1,000,000"),
        ({"prompt": "What is it? " * 100_000}, r"^.{0,100} has 1,200,000 characters, and the limit is 50,000\.$"),
        ({"repeats": 1000, "orders": 4, "prompt": [f"Try {n}." for n in range(60)]}, "7,680,000 trials"),
    ],
)
def test_measure_refuses(stimuli, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        vlmbias.measure(Sampler(), stimuli, temperature=1, **options)
    assert not (tmp_path / "runs").exists()


def test_steer_refuses(stimuli):
    with pytest.raises(InputError, match="--budget is 1,000,000, and the limit is 1,000"):
        vlmbias.steer(PixelReader(), stimuli, toward="texture", budget=1_000_000)


def test_many_repeats_are_saved_a_few_at_a_time(stimuli):
    sampler = Sampler()
    (result,) = vlmbias.measure(sampler, stimuli, temperature=1, repeats=20, limit=4)
    assert (result.trials, result.repeats, sampler.most) == (80, 20, 8)


def test_a_long_prompt_gets_a_short_name_and_reaches_the_model_whole(stimuli):
    texts = ["Look closely. " * 500 + end for end in ("What is it?", "What is the texture?")]
    first, second = vlmbias.measure(PixelReader(), stimuli, prompt=texts, baseline=texts[0])
    assert first.condition != second.condition and len(first.condition) < 80
    assert (first.bias["shape"], second.bias["shape"], second.baseline) == (1, 0, first.condition)


def test_a_prompt_that_is_past_the_models_context(stimuli, tmp_path):
    with pytest.raises(InputError, match="tokens, and the model reads"):
        vlmbias.measure(build("llava", tmp_path / "model"), stimuli, readout="label", prompt="a b " * 12_000, limit=1)
