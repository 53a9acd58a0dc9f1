"""What is decided before vLLM starts. tests/observers/vllm/real runs the engine itself."""

import json
import sys
from dataclasses import replace

import pytest

from vlmbias.errors import InputError
from vlmbias.experiment.resuming import as_begun
from vlmbias.observers.checkpoints.finding import Checkpoint
from vlmbias.observers.opening import open_observer
from vlmbias.observers.vllm.engine import engine_settings, recorded_options
from vlmbias.observers.vllm.precision import vision_precision
from vlmbias.options import ModelOptions
from vlmbias.runs.folder import RunFolder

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


def test_the_users_own_overrides_join_those_of_the_head():
    checkpoint = replace(CHECKPOINT, config={"llm_config": {}, "vision_config": {}})
    options = ModelOptions(engine_option=['hf_overrides={"head_dtype": "model", "llm_config": {"rope_theta": 5}}'])
    expected = {"head_dtype": "model", "llm_config": {"head_dtype": "model", "rope_theta": 5}}
    assert engine_settings(checkpoint, options, "float16")["hf_overrides"] == expected


def test_a_method_that_cannot_spare_the_vision_tower_says_so_unless_that_was_asked_for():
    assert "cannot be kept from the vision tower" in vision_precision({}, ModelOptions(quantize="4bit")).caveat
    assert vision_precision({}, ModelOptions(quantize="4bit", quantize_vision=True)).caveat is None


def test_a_checkpoint_that_is_quantized_already_is_left_as_it_was_saved():
    precision = vision_precision({"quantization_config": {"quant_method": "fp8"}}, ModelOptions(quantize="fp8"))
    assert (precision.arguments, precision.recorded) == ({}, {})


@pytest.mark.parametrize(("recorded", "expected"), [({}, True), ({"quantized": "language model"}, False)])
def test_a_quantized_run_under_transformers_resumes_as_it_began(tmp_path, recorded, expected):
    observer = {"model": "a/b", "backend": "transformers", "quantization": "4bit", "preprocessing": recorded}
    stimuli = {"name": "set", "digest": "0", "cues": ["shape"], "labels": ["ant"], "count": 1}
    record = {"format_version": 1, "observer": observer, "stimuli": stimuli, "conditions": []}
    (tmp_path / "run.json").write_text(json.dumps(record))
    assert as_begun(RunFolder(tmp_path), "a/b", ModelOptions(quantize="4bit")).quantize_vision == expected
    assert not as_begun(RunFolder(tmp_path), "a/b", ModelOptions()).quantize_vision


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


def test_gemma_3_is_refused_on_a_cpu_before_vllm_is_imported(monkeypatch, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "gemma3", "vision_config": {}}))
    (tmp_path / "model.safetensors").touch()
    monkeypatch.setattr("vlmbias.observers.vllm.observer.find_spec", lambda name: name)
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    with pytest.raises(InputError, match="Give it without vllm:"):
        open_observer(f"vllm:{tmp_path}", ModelOptions())
