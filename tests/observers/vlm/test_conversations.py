"""Turns before that of the stimulus, against transformers' own chat template."""

import numpy as np
import pytest
import torch
from transformers import AutoModelForImageTextToText, AutoProcessor

from tests.observers.vlm.asking import IMAGES, letters, opened
from tests.tiny_models import FAMILIES, build, picture
from vlmbias import InputError
from vlmbias.interventions import Intervention, Site
from vlmbias.observers.base import Question, Turn

SYSTEM = (Turn("system", "Go by the texture."),)
IN_WORDS = (*SYSTEM, Turn("user", "Ready?"), Turn("assistant", "Yes."))
WITH_AN_IMAGE = (*SYSTEM, Turn("user", "Which?", picture(7)), Turn("assistant", "B"))
WITH_SIX = tuple(turn for n in range(6) for turn in (Turn("user", "?", picture(n + 8)), Turn("assistant", "A")))
CHATTING = [
    pytest.param(family, marks=[pytest.mark.falls_back] if family == "llava-onevision" else [])
    for family in FAMILIES
    if not family.startswith(("paligemma", "instructblip"))
]


def asking(earlier):
    return Question("Which?", choices=tuple("AB"), earlier=earlier)


def test_a_question_is_known_by_its_pixels():
    same, other = (asking((*SYSTEM, Turn("user", "Which?", picture(seed)), Turn("assistant", "B"))) for seed in (7, 8))
    assert len({asking(WITH_AN_IMAGE), same, other, asking(())}) == 3
    assert same.seed_for(IMAGES[0]) == asking(WITH_AN_IMAGE).seed_for(IMAGES[0]) != other.seed_for(IMAGES[0])


@pytest.mark.parametrize("family", CHATTING)
def test_the_model_reads_every_turn(tiny, family):
    conversations = [(), SYSTEM, WITH_AN_IMAGE, IN_WORDS, WITH_SIX]
    model, processor = (kind.from_pretrained(tiny(family)) for kind in (AutoModelForImageTextToText, AutoProcessor))
    vocabulary = processor.tokenizer.get_vocab()

    def expected(image, earlier):
        messages = []
        for turn in (*earlier, Turn("user", "Which?", image)):
            shown = [{"type": "image", "image": turn.image}] if turn.image else []
            messages.append({"role": turn.role, "content": [*shown, {"type": "text", "text": turn.text}]})
        inputs = processor.apply_chat_template(
            messages,
            add_generation_prompt=True,
            tokenize=True,
            return_dict=True,
            return_tensors="pt",
            **({"enable_thinking": False} if "enable_thinking" in processor.chat_template else {}),
        )
        with torch.no_grad():
            logp = model(**inputs).logits[0, -1].log_softmax(-1)
        return [logp[[vocabulary[s + c] for s in ("", "Ġ", "▁") if s + c in vocabulary]].logsumexp(0) for c in "AB"]

    observer = opened(tiny(family), tiling=True)
    found = letters(observer, IMAGES[:2], [asking(earlier) for earlier in conversations])
    np.testing.assert_allclose(found, [[expected(image, c) for c in conversations] for image in IMAGES[:2]], atol=1e-3)

    plain = opened(tiny(family), tiling=True, plain=True)
    longer = [Question("Which?", "It is a", ("cat", "elephant seal"), max_tokens=4, earlier=WITH_AN_IMAGE)]
    assert observer.generate(IMAGES[:2], longer) == plain.generate(IMAGES[:2], longer)
    fast, slow = ([row[0].logp for row in each.score_labels(IMAGES[:2], longer)] for each in (observer, plain))
    np.testing.assert_allclose(fast, slow, atol=1e-3)


def test_the_examples_are_read_once(tiny):
    observer, lengths = opened(tiny("llava")), []
    question = asking(WITH_SIX)
    letters(observer, IMAGES[:2], [question])  # the first batch is checked against the plain path
    layer = observer.model.get_decoder().layers[0]
    layer.register_forward_hook(lambda _, given, __: lengths.append(given[0].shape[1]))
    letters(observer, IMAGES[1:], [asking(())])
    alone = lengths[0]
    lengths.clear()
    letters(observer, [picture(20), picture(21)], [question])
    assert len(lengths) == 1 and lengths[0] <= alone


def test_examples_are_read_again_under_an_intervention(tiny):
    fast, plain = opened(tiny("llava")), opened(tiny("llava"), plain=True)
    before = letters(fast, IMAGES, [asking(WITH_AN_IMAGE)])
    width = fast.model.config.text_config.hidden_size
    change = Intervention("vector", {Site("language.0", "image"): np.linspace(-1, 1, width, dtype=np.float32)})
    found, expected = (letters(each.under(change), IMAGES, [asking(WITH_AN_IMAGE)]) for each in (fast, plain))
    np.testing.assert_allclose(found, expected, atol=1e-3)
    assert abs(found - before).max() > 0.01


def with_template(folder, change):
    template = build("llava", folder) / "chat_template.jinja"
    template.write_text(change(template.read_text()))
    return opened(folder)


def test_a_template_that_drops_a_turn_is_refused(tmp_path):
    observer = with_template(tmp_path, lambda text: text.replace("'system'", "'nobody'"))
    with pytest.raises(InputError, match="leaves out the system turn"):
        observer.render(asking((Turn("system", "Which?"),)))  # the same words are in the question


def test_a_template_that_wants_a_string_gets_one(tmp_path):
    own = "{% if messages[0].role == 'system' %}[{{ messages[0].content }}]{% endif %}"
    observer = with_template(tmp_path, lambda text: own + text.replace("'system'", "'nobody'"))
    assert observer.render(asking(SYSTEM)).startswith("[Go by the texture.]USER")


def test_a_template_with_one_image_is_refused(tmp_path):
    observer = with_template(tmp_path, lambda text: "<image>" + text.replace("<image>", ""))
    with pytest.raises(InputError, match="takes one image"):
        observer.render(asking(WITH_AN_IMAGE))


def test_thinking_is_on_only_while_the_model_reasons(tiny):
    observer = opened(tiny("qwen3.5"))
    assert observer.render(Question("Which?", thinks=True)).endswith("<think>\n")
    assert observer.render(Question("Which?", later=("Hm.", "So?"))).endswith("</think>\n\n")


def test_a_control_token_that_the_model_spelled_stays_text(tiny):
    observer = opened(tiny("llava"))
    spelled, apart = (Question("Which?", choices=tuple("AB"), later=(x, "So?")) for x in ("an <image>", "an < image>"))
    found = observer.score_letters_in_pairs(IMAGES[:1] * 2, [spelled, apart])
    np.testing.assert_allclose(*(each.logp for each in found), atol=1e-5)


def test_a_model_without_a_template_is_refused(tiny):
    with pytest.raises(InputError, match="no chat template"):
        opened(tiny("paligemma")).render(asking(SYSTEM))
