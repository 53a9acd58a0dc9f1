"""benchmarks/gpu_check.py passes on a CPU, each of its checks fails on a planted fault, and its FLOPs are right."""

import json
import math
from dataclasses import replace
from functools import partial

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from benchmarks import device_checks, gpu_check, random_llava
from benchmarks.checklist import Checklist, Failed
from benchmarks.flops import count_flops
from tests.tiny_models import build, picture
from vlmbias.errors import is_out_of_memory
from vlmbias.observers.vlm.observer import VlmObserver

CPU = torch.device("cpu")


def run(folder, *patterns):
    """The exit status, the figures, and each check's outcome by its name."""
    file = folder / "figures.json"
    status = gpu_check.main(["--tiny", "--json", str(file), *(("--only", *patterns) if patterns else ())])
    figures = json.loads(file.read_text())
    return status, figures, {check["name"]: check for check in figures["checks"]}


@pytest.fixture(scope="module")
def tiny_run(tmp_path_factory):
    return run(tmp_path_factory.mktemp("tiny"))


def test_it_passes_and_names_what_needs_a_gpu(tiny_run):
    status, _, checks = tiny_run
    others = {name: check for name, check in checks.items() if check["status"] != "passed"}
    assert {name: check["status"] for name, check in others.items()} == dict.fromkeys(
        ("large/spread", "large/compiled"), "not run"
    ), others
    assert {"large/4bit", "large/out-of-memory", "llava/offloaded", "qwen3-vl/fast/bfloat16"} < checks.keys()
    assert status == 0


def test_it_reports_each_way_and_each_aim(tiny_run):
    _, figures, _ = tiny_run
    assert list(figures["timings"]) == ["1 prompt", "16 prompts", "64 prompts"]
    for name, aim in figures["aims"].items():
        plain, _, ours = figures["timings"][name]
        assert aim["met"] == (plain["seconds_per_trial"] / ours["seconds_per_trial"] >= aim["aim"])
    assert [aim["aim"] for aim in figures["aims"].values()] == [3, 15]


def test_checks_and_shared_work_earn_no_flops(tiny_run):
    _, figures, _ = tiny_run
    (plain, _, one), (_, _, sixteen), _ = ([row["flops_per_trial"] for row in t] for t in figures["timings"].values())
    assert plain / 3 < sixteen < one <= plain


def on_load(monkeypatch, plant, when):
    """Plants a fault in the model of each observer that `when` holds for, once it has loaded."""
    load = VlmObserver.load

    def faulty(observer):
        load(observer)
        if when(observer) and not hasattr(observer, "has_fault"):
            observer.has_fault = True
            plant(observer.model)

    monkeypatch.setattr(VlmObserver, "load", faulty)


def is_fast(observer):
    return not observer.options.plain


def shift_positions(monkeypatch, when=is_fast):
    """The observer's own plain path gets it too, so only a comparison from outside can tell."""

    def shift(_, given, named):
        positions = named.pop("position_ids") if "position_ids" in named else given[1]
        return (given[0], positions + (positions > 24)), named

    on_load(monkeypatch, lambda m: m.get_decoder().rotary_emb.register_forward_pre_hook(shift, with_kwargs=True), when)


def shift_positions_when_offloaded(monkeypatch):
    shift_positions(monkeypatch, lambda observer: any(weight.is_meta for weight in observer.model.parameters()))


def swap_images(monkeypatch):
    score = VlmObserver.score_letters

    def swapped(observer, images, questions):
        return score(observer, [*images[1:], images[0]] if is_fast(observer) else images, questions)

    monkeypatch.setattr(VlmObserver, "score_letters", swapped)


def break_fast_path(monkeypatch):
    """The first pass fails, so the plain path takes over and every answer is right."""

    def plant(model):
        def fail(*_):
            hook.remove()
            raise RuntimeError("planted")

        hook = model.get_decoder().layers[0].mlp.register_forward_pre_hook(fail)

    on_load(monkeypatch, plant, is_fast)


def change_quantizing(monkeypatch, **changes):
    def open_changed(model, options):
        return open_observer(model, replace(options, **changes) if options.quantize else options)

    open_observer = device_checks.open_observer
    monkeypatch.setattr(device_checks, "open_observer", open_changed)


def scale_quantized_layer(monkeypatch):
    def plant(model):
        model.get_decoder().layers[0].self_attn.o_proj.register_forward_hook(lambda _, __, output: output / 2)

    on_load(monkeypatch, plant, lambda observer: observer.options.quantize)


def ignore_new_weights(monkeypatch):
    monkeypatch.setattr("vlmbias.observers.compute.hooks.Hooks._with_weights", lambda _, __, work: work())


def after_shortage(monkeypatch, *, fails):
    """Once memory has run out, the observer fails for good, or else gives its rows in the wrong order."""
    score, errors = VlmObserver.score_letters, []

    def faulty(observer, images, questions):
        if errors and fails:
            raise RuntimeError("planted")
        try:
            return score(observer, images, questions)[:: -1 if errors else 1]
        except Exception as error:
            errors.extend([error] * is_out_of_memory(error))
            raise

    monkeypatch.setattr(VlmObserver, "score_letters", faulty)


@pytest.mark.parametrize(
    ("name", "plant", "finding"),
    [
        ("large/fast/float32", shift_positions, "is allowed"),
        ("large/fast/float32", break_fast_path, "The fast path is off"),
        ("llava/fast/bfloat16", swap_images, "is allowed"),
        ("large/timing/1", swap_images, "is allowed"),
        ("large/timing/1", break_fast_path, "The fast path is off"),
        ("large/4bit", partial(change_quantizing, quantize_vision=True), "no part of the language model"),
        ("large/4bit", partial(change_quantizing, quantize=None), "only 0 of"),
        ("large/4bit", scale_quantized_layer, "is allowed"),
        ("large/out-of-memory", partial(after_shortage, fails=True), "planted"),
        ("large/out-of-memory", partial(after_shortage, fails=False), "is allowed"),
        ("llava/reset", ignore_new_weights, "mean gap"),
        ("llava/offloaded", shift_positions_when_offloaded, "is allowed"),
    ],
)
@pytest.mark.falls_back
def test_a_planted_fault_fails_its_check(tmp_path, monkeypatch, name, plant, finding):
    plant(monkeypatch)
    status, figures, checks = run(tmp_path, name)
    assert (status, checks[name]["status"]) == (1, "FAILED")
    assert finding in checks[name]["detail"]
    assert "timings" not in figures


def test_a_model_that_was_not_spread_fails(tmp_path):
    folder = build("llava", tmp_path)
    with pytest.raises(Failed, match="all the weights are on"):
        device_checks.against_one_device(folder, folder, CPU, "float32")


def test_a_failed_build_leaves_its_checks_unrun(tmp_path, monkeypatch):
    monkeypatch.setattr(random_llava, "build", lambda *_: torch.empty(-1))
    status, _, checks = run(tmp_path, "large/4bit")
    assert (status, [check["status"] for check in checks.values()]) == (1, ["FAILED", "not run"])


def test_a_check_without_time_does_not_pass(capsys):
    checklist = Checklist(seconds=0)
    checklist.run("late", math.inf, lambda: "fine")
    assert checklist.finish() == 1
    assert "0 passed, 0 failed, 1 not run" in capsys.readouterr().out


def test_the_large_model_has_the_size_and_the_prompts_of_llava():
    model, processor = random_llava.build(random_llava.SEVEN_B, torch.device("meta"))
    assert sum(weight.numel() for weight in model.parameters()) == pytest.approx(7.06e9, rel=1e-3)
    texts = {prompt.wording("letter").with_options(random_llava.LABELS) for prompt in random_llava.prompts(64)}
    prompts = [f"USER: <image>\n{text} ASSISTANT:" for text in texts]
    assert len(prompts) == 64
    assert all(110 <= len(processor.tokenizer.encode(prompt)) <= 130 for prompt in prompts)
    assert processor(text=prompts[0], images=picture(0))["input_ids"][0].count(model.config.image_token_id) == 576


def test_flops_are_torchs_count_less_the_masked_pairs():
    model, processor = random_llava.build(random_llava.TINY, CPU)
    inputs = processor(text="USER: <image>\nDescribe the image. ASSISTANT:", images=picture(0), return_tensors="pt")
    forward = partial(model.float().requires_grad_(False), **inputs)
    # torch sees attention on a CPU only when it is written out as products.
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        forward()
    tokens, decoder = inputs["input_ids"].shape[1], random_llava.TINY.decoder
    masked = 4 * decoder.hidden_size * decoder.num_hidden_layers * tokens * (tokens - 1) // 2
    assert count_flops(forward) == counter.get_total_flops() - masked


def test_flops_count_packed_weights_and_leave_out_a_masks_pairs():
    x, sees = torch.randn(2, 3, 5, 8), torch.eye(5, dtype=torch.bool)
    attend = partial(torch.nn.functional.scaled_dot_product_attention, x, x, x)
    added = torch.zeros(5, 5).masked_fill(~sees, torch.finfo(torch.float32).min)
    assert count_flops(partial(attend, sees)) == count_flops(partial(attend, added)) == 4 * x.numel()
    if not torch.backends.mkldnn.is_available():
        pytest.skip("this torch has no oneDNN")
    packed = torch.ops.mkldnn._reorder_linear_weight(torch.randn(7, 8), 30)
    assert count_flops(lambda: torch.ops.mkldnn._linear_pointwise(x, packed, None, "none", [], "")) == 2 * x.numel() * 7
