"""Options for models and readouts. Each field is a flag of the command line and a keyword of the Python API."""

from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from typing import Any, Literal, get_args

from vlmbias.errors import InputError, at_least, at_most, refuse_unknown

DEFAULT_MODEL = "HuggingFaceTB/SmolVLM-500M-Instruct"
DEFAULT_STIMULI = "cue-conflict"
MAX_AT_ONCE = 1_024

Dtype = Literal["auto", "float32", "bfloat16", "float16"]

FOR_ANY_MODEL = (
    "batch_size",
    "plain",
    "whole_image",
    "assume_unchanged",
    "trust_remote_code",
    "workers",
    "ray_address",
)
"""The model options that every back end takes."""
FOR_WEIGHTS_FILES = ("preprocess", "weights_entry")
FOR_ENCODERS = ("head_labels", *FOR_WEIGHTS_FILES)

_MEANT_FOR = {
    "base_model": "It is for a LoRA adapter.",
    "head_labels": "It is for a classifier.",
    "revision": "That model does not come from the Hub.",
    **dict.fromkeys(FOR_WEIGHTS_FILES, "It is for a weights file, as in timm:resnet50/my.pth."),
    **dict.fromkeys(("device_map", "quantize", "quantize_vision", "tiling"), "It is for a local VLM."),
}


@dataclass(frozen=True, kw_only=True)
class ModelOptions:
    """How a model is loaded and run."""

    revision: str | None = None
    """A branch, tag or commit on the Hub. A resumed run keeps the one it began with."""
    dtype: Dtype = "auto"
    """The precision of the weights. auto takes the fastest that is safe. A resumed run keeps the one it began with."""
    device: str = "auto"
    """cpu, mps, cuda or cuda:N. auto takes the best there is, and spreads a VLM that is too large for one GPU."""
    device_map: str | None = None
    """An accelerate device map for a large VLM: auto, balanced, balanced_low_0 or sequential."""
    quantize: str | None = None
    """4bit or 8bit, with bitsandbytes. With vllm:, also any of its own methods, such as fp8."""
    quantize_vision: bool = False
    """Quantize the vision tower and the connector too. By default only the language model is quantized."""
    base_model: str | None = None
    """The base of a LoRA adapter, as a folder, a Hub id or ID@REVISION. By default the adapter's config names it."""
    preprocess: list[str] = field(default_factory=list)
    """KEY=VALUE for a weights file of open_clip, timm or torchvision, such as mean=0.5,0.5,0.5. Repeatable."""
    weights_entry: str | None = None
    """Which set of weights to take from a file that holds several, such as state_dict or state_dict_ema."""
    head_labels: list[str] = field(default_factory=list)
    """The names of a classifier's outputs in their order: with commas between, or in a text or JSON file."""
    batch_size: int | None = None
    """The most images at a time. Fewer are taken where free memory is short, and half as many if it runs out."""
    tiling: bool = False
    """Let the processor enlarge an image that fits one tile and cut it into many, as some do by default."""
    whole_image: bool = False
    """Show a classifier all of an image of 224 x 224, without its centre crop. `benchmark` always does."""
    plain: bool = False
    """Run the whole model for every image and prompt. It is slower, and serves to check the fast way."""
    assume_unchanged: bool = False
    """Reuse stored trials without checking that your own model, or a server's weights, are still the same."""
    trust_remote_code: bool = False
    """Run the code that comes with the model."""
    base_url: str | None = None
    """The address of the server for an openai: model, such as http://localhost:8000/v1."""
    concurrency: int = 8
    """How many requests an openai: model gets at once."""
    tensor_parallel: int = 1
    """How many GPUs a vllm: model is spread over."""
    engine_option: list[str] = field(default_factory=list)
    """KEY=VALUE for the vllm: engine or an endpoint's requests, the value in JSON or plain text. Repeatable."""
    workers: int = 1
    """How many copies of the model share the stimuli, as one for each GPU. It needs Ray."""
    ray_address: str | None = None
    """A running Ray cluster to put the workers on."""

    def __post_init__(self) -> None:
        at_least(
            1,
            batch_size=self.batch_size,
            concurrency=self.concurrency,
            tensor_parallel=self.tensor_parallel,
            workers=self.workers,
        )
        at_most(MAX_AT_ONCE, concurrency=self.concurrency, workers=self.workers)
        refuse_unknown("dtype", [self.dtype], get_args(Dtype))
        if self.quantize_vision and not self.quantize:
            raise InputError("--quantize-vision needs --quantize.")

    @property
    def given(self) -> dict[str, Any]:
        """The options that differ from their defaults."""
        usual = vars(ModelOptions())
        return {name: value for name, value in vars(self).items() if value != usual[name]}

    def refuse(self, names: Iterable[str], model: str) -> None:
        """Refuse the first of these options that is set, since the model would ignore it."""
        if ignored := self.given.keys() & set(names):
            name = min(ignored)
            raise InputError(f"--{name.replace('_', '-')} has no effect on {model}. {_MEANT_FOR.get(name, '')}".strip())


@dataclass(frozen=True, kw_only=True)
class ReadoutOptions:
    """How a model's output becomes a label."""

    answer_prefix: str | None = None
    """letter, reasoned: the words before the letter, such as "Answer:". By default the model's own are found."""
    temperature: float | None = None
    """text, caption, reasoned: sample at this temperature. The default is greedy decoding."""
    max_tokens: int | None = None
    """text, caption, reasoned: the longest reply, which is 64, 128 and 256 tokens by default."""
    embedder: str | None = None
    """caption: the sentence-transformers model that finds the nearest label. The default is llmrails/ember-v1."""
    judge: str | None = None
    """A chat model, local or openai:NAME, that reads wordy replies (text) or lists the classes named (caption)."""
    judge_base_url: str | None = None
    """text, caption: the address of an openai: judge."""
    reference: str | None = None
    """Labelled images. nearest, linear and `competence` are fitted to them, and --shots takes its examples there."""

    def __post_init__(self) -> None:
        at_least(0, temperature=self.temperature)
        at_least(1, max_tokens=self.max_tokens)


def split_options(options: dict[str, Any]) -> tuple[ModelOptions, ReadoutOptions]:
    """Sort keyword arguments into the two kinds."""
    for_model, for_readout = ([f.name for f in fields(kind)] for kind in (ModelOptions, ReadoutOptions))
    refuse_unknown("option", options, for_model + for_readout)
    return (
        ModelOptions(**{name: options[name] for name in for_model if name in options}),
        ReadoutOptions(**{name: options[name] for name in for_readout if name in options}),
    )


def several(value: object) -> list[Any]:
    """A keyword's one value or many, as a list."""
    if value is None:
        return []
    return list(value) if isinstance(value, list | tuple) else [value]
