"""Checks that a model's answers stay the same on the fast path, in 4 bits, short of memory, and on several devices.

Each returns what it found, or raises Failed or CannotRun.
"""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
import transformers

from benchmarks.checklist import CannotRun, Failed
from benchmarks.fallback import fast_path_only
from benchmarks.timing import answers_of, free_memory
from tests.tiny_models import picture
from vlmbias.experiment import Condition, Experiment
from vlmbias.inside.initialisers import Initialisers
from vlmbias.inside.resets import parts_to_reset
from vlmbias.interventions import Intervention, Site
from vlmbias.observers.base import Question
from vlmbias.observers.opening import open_observer
from vlmbias.options import ModelOptions
from vlmbias.prompts import Prompt
from vlmbias.stimuli import StimulusSet

FLOAT32_GAP = 1e-3
# These are shares of the gap between the answers to different images, so a wrong image comes out near 1.
ROUNDING_SHARES = {"float32": 0.01, "float16": 0.04, "bfloat16": 0.25}

# Two share a batch, and the last has other tiles in the families that tile.
_SIZES = ((64, 64), (64, 64), (96, 32))
# Two labels share their first token, and the questions share their first words.
_LABELS = ("bird", "bicycle", "cat", "airplane")
_OPTIONS = "\n".join(f"{letter}. {label}" for letter, label in zip("ABCD", _LABELS, strict=True))
_TEXTS = ("Identify the shape.", "Identify the texture of the object.")


def fast_against_plain(folder: Path, device: torch.device, dtype: str) -> str:
    with _loaded(folder, device=str(device), dtype=dtype, plain=True) as observer:
        expected = _scores(observer)
    del observer
    with _loaded(folder, device=str(device), dtype=dtype) as observer:
        found = _scores(observer)
        # Near ties would make texts differ. The observer compares the replies' log-probabilities itself.
        observer.generate(_images(), [Question(text, max_tokens=3) for text in _TEXTS])
    return require_same(found, expected, dtype)


def reset(folder: Path, device: torch.device, dtype: str) -> str:
    """A block that criticality draws afresh, against the same weights written into the model."""
    with _loaded(folder, device=str(device), dtype=dtype) as observer:
        (part,), _ = parts_to_reset(observer.layers, blocks=True, patterns=["language.1"], reads_image_alone=False)
        drawn = Initialisers(observer.model).draw(part.parameters, 0)
        found = _scores(observer.under(Intervention("weights", {Site(name): own for name, own in drawn.items()})))
    with _loaded(folder, device=str(device), dtype=dtype, plain=True) as observer:
        observer.model.load_state_dict(drawn, strict=False)
        return require_same(found, _scores(observer), dtype)


def four_bit(folder: Path, device: torch.device, dtype: str) -> str:
    """The answers must be as near the unquantized ones as rounding the weights allows.

    In a random model that rounding moves an answer as far as another image does. So the reference is the unquantized
    model, with the same weights rounded in place.
    """
    if not find_spec("bitsandbytes"):
        raise CannotRun("bitsandbytes is not installed")
    from bitsandbytes.functional import dequantize_4bit, quantize_4bit

    with _loaded(folder, device=str(device), dtype=dtype, quantize="4bit") as observer:
        linear = {name: m for name, m in observer.model.named_modules() if isinstance(m, torch.nn.Linear)}
        language = {name for name in linear if "language_model" in name or "text_model" in name}
        quantized = {name for name, module in linear.items() if type(module).__name__ == "Linear4bit"}
        if others := quantized - language:
            raise Failed(f"{min(others)} is quantized, and is no part of the language model")
        # Transformers keeps the head as it is, and in T5 one layer of each block.
        if len(quantized) <= len(language) / 2:
            raise Failed(f"only {len(quantized)} of the language model's {len(language)} linear layers are quantized")
        found = _letters(observer)
    del observer, linear
    with _loaded(folder, device=str(device), dtype=dtype, plain=True) as observer:
        unquantized = _letters(observer)
        for name in quantized:
            weight = observer.model.get_submodule(name).weight.data
            weight.copy_(dequantize_4bit(*quantize_4bit(weight, blocksize=64, quant_type="nf4")))
        rounded = _letters(observer)
    # Some of bitsandbytes' kernels multiply in bfloat16, whatever the dtype.
    near = require_near(found, rounded, ROUNDING_SHARES["bfloat16"])
    return f"{len(quantized)} layers; {np.abs(found - unquantized).mean():.2g} from unquantized; to rounded, {near}"


def spread(folder: Path, device: torch.device, dtype: str) -> str:
    if device.type != "cuda" or torch.cuda.device_count() < 2:
        raise CannotRun("it needs two GPUs")
    return against_one_device(folder, folder, device, dtype, device_map="balanced")


def offloaded(folder: Path, device: torch.device, dtype: str) -> str:
    """A LLaVA with its last layer on disk. accelerate then moves tensors as it does between GPUs, so one will do."""
    last = transformers.AutoConfig.from_pretrained(folder).text_config.num_hidden_layers - 1
    decoder = ["embed_tokens", "rotary_emb", "norm", *(f"layers.{index}" for index in range(last))]
    modules = ["lm_head", "model.vision_tower", "model.multi_modal_projector"]
    modules += [f"model.language_model.{name}" for name in decoder]
    places = dict.fromkeys(modules, device.index if device.type == "cuda" else device.type)
    with tempfile.TemporaryDirectory() as disk:
        model = transformers.AutoModelForImageTextToText.from_pretrained(
            folder,
            dtype=getattr(torch, dtype),
            device_map=places | {f"model.language_model.layers.{last}": "disk"},
            offload_folder=disk,
        )
        return against_one_device((model, transformers.AutoProcessor.from_pretrained(folder)), folder, device, dtype)


def against_one_device(model: Any, folder: Path, device: torch.device, dtype: str, **options: Any) -> str:
    """`model` with these options must lie on several devices, and answer as the one in `folder` does on one."""
    with _loaded(model, dtype=dtype, **options) as observer:
        places = sorted({str(weight.device) for weight in observer.model.parameters()})
        if len(places) < 2:
            raise Failed(f"all the weights are on {places[0]}")
        found = _scores(observer)
        observer.generate(_images(), [Question(_TEXTS[0], max_tokens=3)])
    del observer
    with _loaded(folder, device=str(device), dtype=dtype, plain=True) as observer:
        return f"on {', '.join(places)}; {require_same(found, _scores(observer), dtype)}"


def out_of_memory(
    folder: Path, device: torch.device, dtype: str, stimuli: StimulusSet, prompts: Sequence[Prompt]
) -> str:
    """Memory is taken away once a batch has begun, as another process might, so no planning can avoid the error."""
    conditions, count = [Condition(prompt, orders=1) for prompt in prompts], len(stimuli.stimuli)

    def run(images: int) -> np.ndarray:
        free_memory()
        if device.type == "cuda":
            torch.cuda.reset_peak_memory_stats(device)
        with tempfile.TemporaryDirectory() as out:
            experiment = Experiment(observer, stimuli, out=out, batch_size=count, answer_prefix="", progress=False)
            answers = answers_of(experiment.run(conditions, stimuli.stimuli[:images]))
        return np.array([[answers[s.id, prompt.name] for prompt in prompts] for s in stimuli.stimuli[:images]])

    with _loaded(folder, device=str(device), dtype=dtype) as observer:
        layer, sizes = observer.model.get_decoder().layers[0].mlp, []
        with layer.register_forward_pre_hook(lambda _, given: sizes.append(given[0].numel())):
            run(1)
        for_one = torch.cuda.max_memory_reserved(device) if device.type == "cuda" else 0
        expected = run(count)
        shortage = _real_shortage(device, for_one) if device.type == "cuda" else _injected_shortage()
        with shortage as (squeeze, errors):

            def squeeze_large_batches(_: Any, given: tuple[torch.Tensor]) -> None:
                if given[0].numel() > 2 * max(sizes):
                    squeeze()

            with layer.register_forward_pre_hook(squeeze_large_batches):
                found = run(count)
            if not errors():
                raise CannotRun("memory did not run out")
            kind = "real" if device.type == "cuda" else "injected"
            return f"{kind} errors: {errors()}; {require_same(found, expected, dtype)}"


def require_same(found: np.ndarray, expected: np.ndarray, dtype: str) -> str:
    """Log-probabilities with a row for each image, which may differ by the dtype's rounding alone."""
    near = require_near(found, expected, ROUNDING_SHARES[dtype])
    if dtype == "float32" and (largest := np.abs(found - expected).max()) > FLOAT32_GAP:
        raise Failed(f"a log-probability is off by {largest:.2g}, and {FLOAT32_GAP} is allowed")
    return near


def require_near(found: np.ndarray, expected: np.ndarray, share: float) -> str:
    gap, between = np.abs(found - expected).mean(), np.abs(expected - np.roll(expected, 1, axis=0)).mean()
    finding = f"mean gap {gap:.2g}, against {between:.2g} between images"
    if not gap < share * between:  # also if either is NaN, or the model is blind
        raise Failed(f"{finding}, of which {share:.0%} is allowed")
    return finding


@contextmanager
def _loaded(model: Any, **options: Any) -> Iterator[Any]:
    """An observer that keeps no features on disk, so that the vision tower runs in every check."""
    free_memory()
    with mock.patch.dict(os.environ, VLMBIAS_CACHE_GB="0"), fast_path_only():
        name = str(model) if isinstance(model, Path) else model
        with closing(open_observer(name, ModelOptions(**options))) as observer:
            observer.load()
            yield observer


@contextmanager
def _real_shortage(device: torch.device, for_one: int) -> Iterator[tuple[Any, Any]]:
    """Two functions: one caps the GPU's memory between one image's needs and the last run's, and one counts errors."""
    for_all, before = torch.cuda.max_memory_allocated(device), torch.cuda.memory_stats(device)["num_ooms"]
    if for_all <= for_one:
        raise CannotRun("a batch takes no more memory than one image")
    share = (for_one + (for_all - for_one) / 4) / torch.cuda.get_device_properties(device).total_memory
    try:
        yield (
            lambda: torch.cuda.set_per_process_memory_fraction(share, device),
            lambda: torch.cuda.memory_stats(device)["num_ooms"] - before,
        )
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0, device)


@contextmanager
def _injected_shortage() -> Iterator[tuple[Any, Any]]:
    errors = []

    def squeeze() -> None:
        errors.append(None)
        raise torch.OutOfMemoryError("CUDA out of memory. This error is injected.")

    yield squeeze, lambda: len(errors)


def _images() -> list[Any]:
    return [picture(seed, size) for seed, size in enumerate(_SIZES)]


def _letters(observer: Any) -> np.ndarray:
    questions = [Question(f"{text}\n{_OPTIONS}", "Answer:", tuple("ABCD")) for text in _TEXTS]
    return np.array([[scores.logp for scores in row] for row in observer.score_letters(_images(), questions)])


def _scores(observer: Any) -> np.ndarray:
    """Letters for questions that branch, and labels that branch in the reply."""
    labels = observer.score_labels(_images(), [Question(_TEXTS[0], "The object is a", _LABELS)])
    return np.concatenate([_letters(observer), [[scores.logp for scores in row] for row in labels]], axis=1)
