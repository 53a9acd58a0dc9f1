"""The offline engine, against plain transformers."""

import numpy as np
import pytest

from benchmarks.vllm_direct import direct_letters
from tests.observers.vllm.real import conversation
from tests.observers.vllm.real.reference import MODEL
from vlmbias.errors import InputError, VlmbiasError
from vlmbias.observers.base import CutOff, Question, Turn
from vlmbias.observers.vllm import observer as vllm
from vlmbias.observers.vllm.engine import start_engine

pytestmark = pytest.mark.vllm

OPTIONS = "\nA. circle\nB. square\nC. triangle\nAnswer with the option's letter from the given choices directly."
PROMPTS = ["Which option best describes the image?" + OPTIONS, "Shape?" + OPTIONS]
WHAT, OPENING = "What is the object in the image?", "The object is a"


@pytest.fixture
def run(cli, observer, monkeypatch):
    """The command line, given the engine that is running already."""
    monkeypatch.setattr(vllm, "start_engine", lambda settings: observer.llm)
    monkeypatch.setattr(vllm, "stop_engine", lambda llm: None)
    return lambda command, *arguments: cli(command, "--model", f"vllm:{MODEL}", "--dtype", "float32", *arguments)


def test_letters(observer, reference, images, caplog):
    letters = "ABCDEFGHIJKLMNOP"
    rows = observer.score_letters(images, [Question(text, "Answer:", tuple(letters)) for text in PROMPTS])
    expected = np.array([[reference.letters(im, text, " Answer:", letters) for text in PROMPTS] for im in images])
    gap = abs(np.array([[scores.logp for scores in row] for row in rows]) - expected).max()
    print(f"largest difference for letters: {gap:.2g}")
    assert gap < 1e-3
    assert min(abs(expected[0] - expected[1]).max(), abs(expected[:, 0] - expected[:, 1]).max()) > 0.1
    assert "other tokens" not in caplog.text


def test_earlier_turns(observer, reference, images, monkeypatch):
    plain = reference.letters(images[0], PROMPTS[0], " Answer:", "ABC")
    monkeypatch.setattr(reference, "earlier", [{"role": "system", "content": [{"type": "text", "text": "Say B."}]}])
    question = Question(PROMPTS[0], "Answer:", tuple("ABC"), earlier=(Turn("system", "Say B."),))
    [[scores]] = observer.score_letters(images[:1], [question])
    np.testing.assert_allclose(scores.logp, reference.letters(images[0], PROMPTS[0], " Answer:", "ABC"), atol=1e-3)
    assert abs(scores.logp - plain).max() > 0.05


@pytest.mark.parametrize("back_end", ["vllm", "transformers"])
def test_a_whole_conversation(back_end, observer, reference, stimuli, tmp_path, caplog):
    model = observer if back_end == "vllm" else (reference.model, reference.processor)
    block = conversation.measure(model, stimuli, tmp_path, answer_prefix=" Answer:")
    conversation.check(block, stimuli, reference.model, reference.processor, " Answer:")
    assert "other tokens" not in caplog.text


def test_labels_of_several_tokens(observer, reference, images):
    labels = ("circle", "red circle", "red square", "dodecahedron", "triangle", "triangle of stones")
    assert len(reference.tokens(" dodecahedron")) > 2
    ends = [reference.tokens(mark)[0] for mark in ".,\n"] + [reference.processor.tokenizer.eos_token_id]

    def expected(image, label):
        logp, following = reference.continuation(image, WHAT, f" {OPENING}", f" {label}")
        return logp + (np.logaddexp.reduce(following[ends]) if label == "triangle" else 0)

    rows = observer.score_labels(images, [Question(WHAT, OPENING, labels)])
    gap = abs(np.array([row[0].logp for row in rows]) - [[expected(im, w) for w in labels] for im in images]).max()
    print(f"largest difference for labels: {gap:.2g}")
    assert gap < 1e-3


def test_more_labels_than_one_request_can_read(observer, reference, images):
    words = sorted(w[1:] for w in reference.processor.tokenizer.get_vocab() if w[0] == "Ġ" and len(w) > 12)
    labels = [word for word in words if word.isascii() and word.isalpha()][:200]
    [[scores]] = observer.score_labels(images[:1], [Question(WHAT, OPENING, tuple(labels))])
    _, following = reference.continuation(images[0], WHAT, " The object is", " a")
    np.testing.assert_allclose(scores.logp, following[[reference.tokens(f" {w}")[0] for w in labels]], atol=1e-3)


def test_greedy_replies(observer, reference, images):
    rows = observer.generate(images, [Question(WHAT, max_tokens=6), Question(WHAT, OPENING, max_tokens=4)])
    assert rows[0][0] == reference.reply(images[0], WHAT, "", 6)
    assert rows[2][1] == reference.reply(images[2], WHAT, f" {OPENING}", 4)


def test_a_reply_that_runs_into_the_limit_is_marked(observer, images):
    questions = [Question("Describe the image at length.", max_tokens=2), Question(PROMPTS[0], max_tokens=100)]
    assert [isinstance(reply, CutOff) for reply in observer.generate(images[:1], questions)[0]] == [True, False]


def test_a_reply_stops_at_each_of_the_checkpoints_end_tokens(observer, reference, images, monkeypatch):
    whole = reference.tokens(reference.reply(images[0], "Describe the image.", "", 8))
    assert len(whole) == 8 and whole[2] not in whole[:2]
    monkeypatch.setattr(type(observer.checkpoint), "end_tokens", lambda self: (7, whole[2]))
    other = vllm.VllmObserver(MODEL, observer.options)
    other.llm = observer.llm
    [[reply]] = other.generate(images[:1], [Question("Describe the image.", max_tokens=8)])
    assert reference.tokens(reply)[:3] == reference.tokens(reply) and not isinstance(reply, CutOff)


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("ability", ["score_letters", "score_labels", "generate"])
def test_logits_that_overflow_are_an_error(observer, images, ability, value):
    [head] = observer.llm.apply_model(lambda model: model.logits_processor)

    def spoil(module, inputs, logits):
        logits[:, 1000] = value

    with head.register_forward_hook(spoil), pytest.raises(VlmbiasError, match="NaN or infinite"):
        getattr(observer, ability)(images[:1], [Question(WHAT, OPENING, ("A", "B"), max_tokens=2)])


def test_a_sampled_reply_depends_on_its_seed_and_not_on_its_batch(observer, images):
    first, second = (Question("Describe the image.", max_tokens=10, temperature=1.5, seed=seed) for seed in (1, 2))
    together = observer.generate(images, [first, second])
    assert observer.generate(images[1:2], [second]) == [[together[1][1]]]
    assert all(one != other for one, other in together)


def test_an_image_is_encoded_once_and_its_prefix_reused(observer, images, monkeypatch):
    outputs, generate = [], observer.llm.generate
    monkeypatch.setattr(observer.llm, "generate", lambda *a, **k: outputs.extend(generate(*a, **k)) or outputs)
    [tower], encoded = observer.llm.apply_model(lambda model: model.model.vision_model), []
    with tower.register_forward_hook(lambda module, inputs, features: encoded.append(len(features))):
        unseen = [image.rotate(5) for image in images[1:]]
        observer.score_letters(unseen, [Question(text, "Answer:", ("A", "B")) for text in PROMPTS])
    assert sum(encoded) == 2
    assert [output.num_cached_tokens >= 64 for output in outputs] == [False, True, False, True]


def test_the_direct_baseline(observer, reference, images):
    expected = [["ABC"[reference.letters(im, text, " Answer:", "ABC").argmax()] for text in PROMPTS] for im in images]
    assert direct_letters(observer.llm, images, PROMPTS, options=3) == expected


@pytest.mark.parametrize("readout", ["letter", "label", "text", "caption"])
def test_measure(run, stimuli, readout):
    extra = ("--embedder", "sentence-transformers/all-MiniLM-L6-v2", "--max-tokens", 12) if readout == "caption" else ()
    flags = "--readout", readout, "--orders", 1, "--json", *extra
    [result] = run("measure", "--stimuli", stimuli, *flags).json["results"]
    assert (result["model"], result["n"], result["complete"], result["invalid"]) == (f"vllm:{MODEL}", 3, True, 0)
    assert result["hits"]["shape"] >= 2


def test_selftest(run):
    report = run("selftest", "--json").json
    assert report["passed"] and [c["tolerance"] for c in report["comparisons"]] == [1e-3, 1e-3]


def test_a_prompt_that_is_too_long(observer, images):
    with pytest.raises(InputError, match="512"):
        observer.generate(images[:1], [Question("word " * 600)])


@pytest.mark.parametrize(
    ("setting", "message"),
    [({"max_num_seq": 3}, "Did you mean 'max_num_seqs'"), ({"quantization": "3bit"}, "Unknown quantization")],
)
def test_wrong_settings(observer, setting, message):
    with pytest.raises(InputError, match=message):
        start_engine(observer.settings | setting)
