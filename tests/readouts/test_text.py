import pytest

import vlmbias
from tests.simulated import LABELS, write_set


class Writer(vlmbias.Observer):
    """Writes the first cue's letter. It refuses cows, and its requests about does fail while `is_down`."""

    is_down = False

    def generate(self, images, questions):
        return [[self._reply(image, question) for question in questions] for image in images]

    def _reply(self, image, question):
        if question.temperature:
            return f"{question.seed_for(image)} {question.temperature} {question.max_tokens}"
        label = LABELS[image.getpixel((0, 0))[0] // 60]
        if label == "doe" and self.is_down:
            return None
        (line,) = (line for line in question.text.splitlines() if line.endswith(label))
        return "I cannot help with that." if label == "cow" else f"Answer: {line[0]}"


@pytest.fixture
def stimuli(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_set(tmp_path / "set", copies=1)


def test_orders_refusals_and_failed_requests(stimuli):
    writer = Writer()
    writer.is_down = True
    assert vlmbias.measure(writer, stimuli, orders=4).blocks[0].missing == 16
    writer.is_down = False
    (result,) = vlmbias.measure(writer, stimuli, orders=4)
    assert (result.readout, result.complete, result.invalid, result.accuracy) == ("text", True, 12, 0.75)
    assert result.bias[result.cues[0]] == 1


def test_each_sample_has_its_own_seed_whatever_the_batch(stimuli):
    def replies(out, **options):
        options = {"temperature": 0.5, "max_tokens": 9, "repeats": 2} | options
        return list(vlmbias.measure(Writer(), stimuli, out=out, **options).trials["response"])

    first = replies("a")
    assert len(set(first)) == 32
    assert all(reply.endswith(" 0.5 9") for reply in first)
    assert replies("b", batch_size=3) == first
    assert not set(replies("a", seed=1)) & set(first)
    assert all(reply.endswith(" 0.5 8") for reply in replies("a", max_tokens=8))


def test_a_flat_list_of_replies_is_refused(stimuli):
    writer = Writer()
    writer.generate = lambda images, questions: ["A" for _ in images]
    with pytest.raises(vlmbias.VlmbiasError, match="a list for each image"):
        vlmbias.measure(writer, stimuli)
