"""What is decided before vLLM starts. tests/vllm runs the engine itself."""

import sys

import pytest

from vlmbias.errors import InputError
from vlmbias.observers.checkpoints import Checkpoint
from vlmbias.observers.opening import open_observer
from vlmbias.observers.vllm_engine import engine_settings, recorded_options
from vlmbias.options import ModelOptions

CHECKPOINT = Checkpoint("a/b", "c" * 40, {}, "config.json", is_local=False)


def test_flags_become_engine_arguments():
    options = ModelOptions(quantize="4bit", tensor_parallel=2, plain=True, engine_option=["max-model-len=2048"])
    expected = {
        "revision": "c" * 40,
        "quantization": "bitsandbytes",
        "tensor_parallel_size": 2,
        "enable_prefix_caching": False,
        "max_model_len": 2048,
        "hf_overrides": {"head_dtype": "float32"},
    }
    assert engine_settings(CHECKPOINT, options, "float16").items() >= expected.items()


def test_only_options_that_can_change_an_answer_are_recorded():
    options = ModelOptions(engine_option=["gpu_memory_utilization=0.5", "kv_cache_dtype=fp8"])
    assert recorded_options(options) == {"kv_cache_dtype": "fp8"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"quantize": "8bit"}, "fp8"),
        ({"device": "cuda:1"}, "CUDA_VISIBLE_DEVICES"),
        ({"engine_option": ["dtype=float16"]}, "cannot set dtype"),
        ({"engine_option": ["logprobs_mode=raw_logits"]}, "cannot set logprobs_mode"),
    ],
)
def test_wrong_calls(options, message):
    with pytest.raises(InputError, match=message):
        engine_settings(CHECKPOINT, ModelOptions(**options), "float32")


@pytest.mark.parametrize(("extra", "options"), [("vllm", {}), ("ray", {"workers": 2})])
def test_a_missing_extra_is_named(monkeypatch, extra, options):
    monkeypatch.setitem(sys.modules, extra, None)
    with pytest.raises(InputError, match=f"pip install {extra}"):
        open_observer("vllm:a/b", ModelOptions(**options))
