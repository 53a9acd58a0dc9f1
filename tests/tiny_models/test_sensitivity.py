"""A test on these models is worth something only if a wrong image or a wrong position would fail it."""

import string

import pytest
import torch
from transformers import AutoModelForImageTextToText, AutoProcessor

from tests.tiny_models import FAMILIES, build, picture, reference

QUESTION = "Which option best describes the image?\nA. airplane\nB. bear\nAnswer with the option's letter."
NOTICEABLE = 0.15


@pytest.fixture(scope="module", params=FAMILIES)
def loaded(request, tmp_path_factory):
    folder = build(request.param, tmp_path_factory.mktemp("model"))
    return AutoModelForImageTextToText.from_pretrained(folder), AutoProcessor.from_pretrained(folder)


def largest_letter_change(processor, first, second):
    letters = processor.tokenizer.convert_tokens_to_ids(list(string.ascii_uppercase[:16]))
    return (first.logprobs[0] - second.logprobs[0])[letters].abs().max()


def shift_positions_from(model, start, monkeypatch):
    """Moves every prompt token from `start` on by one position, and changes nothing else."""
    if model.config.text_config.is_encoder_decoder:
        attention = model.language_model.encoder.block[0].layer[0].SelfAttention
        bucket = attention._relative_position_bucket

        def shifted_bucket(distances, **options):
            moved = (torch.arange(len(distances)) >= start).long()
            return bucket(distances + moved[None, :] - moved[:, None], **options)

        monkeypatch.setattr(attention, "_relative_position_bucket", shifted_bucket)
        return
    rotary = model.get_decoder().rotary_emb
    rotate = rotary.forward

    def shifted_rotation(states, position_ids, *rest, **options):
        return rotate(states, position_ids + (torch.arange(position_ids.shape[-1]) >= start), *rest, **options)

    monkeypatch.setattr(rotary, "forward", shifted_rotation)


def test_another_image_changes_the_letters_and_the_reply(loaded):
    model, processor = loaded
    first, second = (reference(model, processor, picture(seed), QUESTION, 8) for seed in (0, 1))
    assert largest_letter_change(processor, first, second) > NOTICEABLE
    assert first.reply != second.reply
    assert model.config.image_token_id not in first.tokens + second.tokens


def test_text_one_position_late_changes_the_letters(loaded, monkeypatch):
    model, processor = loaded
    right = reference(model, processor, picture(0), QUESTION, 1)
    last_of_image = (right.inputs["input_ids"][0] == model.config.image_token_id).nonzero().max()
    shift_positions_from(model, last_of_image + 1, monkeypatch)
    late = reference(model, processor, picture(0), QUESTION, 1)
    assert largest_letter_change(processor, right, late) > NOTICEABLE
