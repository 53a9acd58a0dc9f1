"""The check of the fast path catches planted faults, and passes what is sound, in every precision."""

import numpy as np
import pytest
import torch

from tests.observers.checkpoints.test_adapters import tuned, vlm
from tests.observers.vlm.asking import IMAGES, QUESTIONS, letters, opened
from tests.tiny_models import FAMILIES
from vlmbias.observers.base import Question
from vlmbias.observers.compute.feature_cache import FeatureCache
from vlmbias.observers.vlm import prefix
from vlmbias.observers.vlm.network import Network
from vlmbias.observers.vlm.tower import Tower

LABELS = [Question("What?", "It is a", ("elephant seal", "keyboard", "bicycle"))]
PRECISIONS = {
    "bfloat16": {"dtype": "bfloat16"},
    "float16": {"dtype": "float16"},
    "4bit": {"dtype": "bfloat16", "quantize": "4bit"},
    "8bit": {"quantize": "8bit"},
}


@pytest.fixture(params=["shifted positions", "an exception"])
def broken_fast_path(request, monkeypatch):
    real = prefix.State

    def state(cache, length, position, rows):
        if request.param == "an exception":
            raise TypeError("unexpected keyword")
        return real(cache, length, position + 1, rows)

    monkeypatch.setattr(prefix, "State", state)


@pytest.mark.parametrize("method", ["score_letters", "generate"])
@pytest.mark.falls_back
def test_a_faulty_fast_path_gives_way_to_the_plain_one(llava, broken_fast_path, caplog, method):
    found, expected = (getattr(opened(llava, plain=plain), method)(IMAGES, QUESTIONS) for plain in (False, True))
    assert repr(found) == repr(expected)
    assert caplog.text.count("fast path is off") == 1


def test_selftest_passes(llava, cli):
    report = cli("selftest", "--model", llava, "--dtype", "float32", "--json").json
    assert [comparison["difference"] < 1e-3 for comparison in report["comparisons"]] == [True] * 3


def test_selftest_fails_on_a_faulty_fast_path(llava, cli, broken_fast_path):
    outcome = cli("selftest", "--model", llava, "--dtype", "float32")
    assert outcome.status == 1
    assert "--plain" in outcome.err


@pytest.mark.falls_back
def test_several_questions_are_checked_though_one_was(llava, monkeypatch, caplog):
    observer = opened(llava)
    letters(observer, questions=[Question("Which?", opening, tuple("AB")) for opening in ("", "Answer:")])
    shift_positions(monkeypatch)
    letters(observer)
    assert "fast path is off" in caplog.text


@pytest.mark.falls_back
def test_a_mask_that_leaks_between_labels_is_caught(llava, monkeypatch, caplog):
    observer = opened(llava)
    forward = Network.forward

    def causal(self, inputs, wanted):
        is_tree = "attention_mask" in inputs and inputs["attention_mask"].ndim == 4
        return forward(self, {k: v for k, v in inputs.items() if not (is_tree and k == "attention_mask")}, wanted)

    monkeypatch.setattr(Network, "forward", causal)
    observer.score_labels(IMAGES, LABELS)
    assert "from the plain path's" in caplog.text


def shift_positions(monkeypatch):
    real = prefix.State
    monkeypatch.setattr(prefix, "State", lambda cache, length, position, rows: real(cache, length, position + 1, rows))


def hide_one_token(monkeypatch):
    forward = Network.forward

    def hiding(self, inputs, wanted):
        if (mask := inputs.get("attention_mask")) is not None and mask.ndim == 4:
            inputs = inputs | {"attention_mask": mask.index_fill(3, torch.tensor(6), mask.min())}
        return forward(self, inputs, wanted)

    monkeypatch.setattr(Network, "forward", hiding)


def swap_images(monkeypatch):
    encode = Tower.encode
    monkeypatch.setattr(Tower, "encode", lambda self, inputs: encode(self, inputs)[::-1])


def insensitive(observer):
    """Like a trained model, it moves by far less than 0.5 under a small fault."""
    observer.model.lm_head.weight.data *= 0.15
    return observer


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("plant", [shift_positions, hide_one_token, swap_images])
@pytest.mark.falls_back
def test_a_small_fault_is_caught_with_few_bits(llava, cache, monkeypatch, caplog, precision, plant):
    options = PRECISIONS[precision]
    expected = letters(insensitive(opened(llava, plain=True, **options)))
    plant(monkeypatch)
    np.testing.assert_array_equal(letters(insensitive(opened(llava, **options))), expected)
    assert "from the plain path's" in caplog.text


@pytest.mark.falls_back
def test_shifted_positions_in_a_reply_are_caught_in_bfloat16(llava, monkeypatch, caplog):
    shift_positions(monkeypatch)
    insensitive(opened(llava, dtype="bfloat16")).generate(IMAGES, [Question("Describe it.", max_tokens=6)])
    assert "from the plain path's" in caplog.text


@pytest.mark.falls_back
def test_swapped_images_are_caught_though_a_single_image_passed(llava, cache, monkeypatch, caplog):
    swap_images(monkeypatch)
    observer = opened(llava)
    letters(observer, IMAGES[1:2])
    assert "fast path is off" not in caplog.text
    letters(observer)
    assert "from the plain path's" in caplog.text


@pytest.mark.falls_back
def test_features_that_were_stored_for_another_image_are_caught_in_bfloat16(llava, cache, monkeypatch, caplog):
    stored = {}
    with monkeypatch.context() as patch:
        patch.setattr(FeatureCache, "put", lambda _, key, features: stored.update({key: features}))
        letters(opened(llava, dtype="bfloat16"), IMAGES[:2])
    for key, features in zip(stored, reversed(stored.values()), strict=True):
        FeatureCache().put(key, features)
    letters(insensitive(opened(llava, dtype="bfloat16")), IMAGES[:2])
    assert "from the plain path's" in caplog.text


@pytest.mark.parametrize(
    ("family", "precision"), [*((family, "bfloat16") for family in FAMILIES), *(("llava", each) for each in PRECISIONS)]
)
def test_a_sound_fast_path_passes_the_close_check(tiny, family, precision):
    observer = opened(tiny(family), **PRECISIONS[precision])

    def dtypes():
        """Not those of the state dict, whose 4-bit scales bitsandbytes converts on a CPU with bfloat16."""
        return {
            name: each.dtype for name, each in (*observer.model.named_parameters(), *observer.model.named_buffers())
        }

    before = dtypes()
    replies = [Question("Describe it.", max_tokens=3)]
    comparisons = observer.selftest(
        IMAGES[:2], {"score_letters": QUESTIONS[:2], "score_labels": LABELS, "generate": replies}
    )
    close = [comparison for comparison in comparisons if "in float32" in comparison.name]
    assert len(close) == len(comparisons) / 2
    assert max(comparison.difference for comparison in close) < 1e-3
    assert dtypes() == before


@pytest.mark.parametrize("bits", ["4bit", "8bit"])
def test_an_adapter_on_a_quantized_base_takes_part_in_the_close_check(llava, tmp_path, caplog, bits):
    tuned(vlm(llava), tmp_path / "lora")
    observer, dtypes = opened(tmp_path / "lora", dtype="bfloat16", quantize=bits), set()
    adapter = observer.model.get_decoder().layers[0].self_attn.q_proj
    adapter.register_forward_hook(lambda _, __, output: dtypes.add(output.dtype))
    calls = []
    adapter.lora_A["default"].register_forward_hook(lambda *_: calls.append("adapter"))
    adapter.register_forward_hook(lambda *_: calls.append("layer"))
    letters(observer)
    assert "fast path" not in caplog.text
    assert torch.float32 in dtypes
    assert calls.count("adapter") == calls.count("layer")
