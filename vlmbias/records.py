"""What run.json and the Parquet parts hold. docs/reference/run-folder.md describes the format."""

import operator
import re
import statistics
from typing import Any, Self

import pyarrow as pa
from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from vlmbias.credentials import hide_credentials
from vlmbias.readout_kinds import readout_kind
from vlmbias.values import Values

FORMAT_VERSION = 3
"""The newest that can be read. An older folder gets it along with its first new condition or trial."""

ADAPTER_BASE = "adapter_base"
"""The entry of an observer's `preprocessing` that holds the `model` and `revision` under its adapter."""
QUANTIZED = "quantized"
"""The entry that says what --quantize was applied to: "language model" or "all"."""
WHOLE_IMAGE = "whole_image"
"""The entry that says that a classifier's centre crop was left out."""

# Version 0.1.0 gave OpenAI's preprocessing to every weights file of open_clip, and did not record it.
_UNRECORDED = {
    "mean": [0.48145466, 0.4578275, 0.40821073],
    "std": [0.26862954, 0.26130258, 0.27577711],
    "interpolation": "bicubic",
    "resize_mode": "shortest",
}
_MOST_ROUNDING = 0.5  # in mean log-probability, with 16-bit or quantized weights on other hardware

TRIAL_KEY = ["condition", "id", "order", "repeat"]
TRIAL_SCHEMA = pa.schema(
    [
        ("condition", pa.string()),
        ("id", pa.string()),
        ("order", pa.int32()),
        ("repeat", pa.int32()),
        ("response", pa.string()),
        ("pred_label", pa.string()),
        ("pred_conf", pa.float64()),
        ("logp", pa.list_(pa.float64())),
        ("mentions", pa.list_(pa.string())),
        ("cut_off", pa.bool_()),
        ("judged", pa.bool_()),
    ]
)


def is_commit(revision: str | None) -> bool:
    """Whether a revision is a commit on the Hub, and not a branch, a tag or the checksum of local files."""
    return re.fullmatch("[0-9a-f]{40}", revision or "") is not None


class ObserverRecord(BaseModel):
    """Everything about an observer that can change its answers."""

    model_config = ConfigDict(frozen=True)

    model: str
    backend: str
    revision: str | None = None
    """The Hub commit, or a digest of local weights."""
    dtype: str | None = None
    quantization: str | None = None
    preprocessing: dict[str, Any] = {}

    @field_validator("model", "revision", "preprocessing")
    @classmethod
    def _without_credentials(cls, value: Any) -> Any:
        """On reading too, so that a folder that holds one still fits, and loses it when it is next written."""
        return hide_credentials(value)

    @model_validator(mode="after")
    def _with_what_went_unrecorded(self) -> Self:
        """So that a run of version 0.1.0 resumes under the settings that it had, and is refused under others."""
        if self.backend == "transformers" and self.quantization in ("4bit", "8bit"):
            self.preprocessing.setdefault(QUANTIZED, "all")
        is_file = self.backend == "open_clip" and (self.revision or "").startswith("sha256:")
        if is_file and self.preprocessing.keys() == {"quick_gelu"}:
            self.preprocessing.update(_UNRECORDED)
        return self


class ServedModel(BaseModel):
    """What an endpoint showed of the model behind a name."""

    model: str | None = None
    """What its replies call it, which may be a dated version of the name."""
    weights: str | None = None
    """The Hub id or folder that the server loaded, if it tells."""
    logp: tuple[float, ...] = ()
    """The letters' exact log-probabilities on a fixed question, which show new weights in an old folder."""

    def other_weights(self, now: "ServedModel") -> str | None:
        """How the weights are seen to differ, if they are."""
        if self.weights and self.weights != now.weights:
            return f"had the weights {self.weights}, and now {f'has {now.weights}' if now.weights else 'names none'}"
        gaps = [abs(old - new) for old, new in zip(self.logp, now.logp, strict=False)]
        return "now gives other probabilities" if gaps and statistics.mean(gaps) > _MOST_ROUNDING else None


class StimuliRecord(BaseModel):
    name: str
    digest: str
    cues: tuple[str, ...]
    labels: tuple[str, ...]
    count: int
    synonyms: dict[str, tuple[str, ...]] = Field(default={}, exclude_if=operator.not_)
    levels: tuple[str, ...] = Field(default=(), exclude_if=operator.not_)
    """In their order, if the card lists them."""
    location: str | None = None
    """What `--stimuli` was given last, so that a report can find the images."""
    source: str | None = None
    licence: str | None = None
    citation: str | None = None
    redistribute: bool | None = Field(default=None, exclude_if=lambda value: value is None)
    """Whether the images may be passed on, if the card says so outright."""


class ConditionRecord(BaseModel):
    """One row of results. Conditions with the same `key` share their trials."""

    name: str
    key: str
    prompt: str
    readout: str
    wording: dict[str, Any]
    settings: dict[str, Any] = {}
    """What else the readout's answers depend on, such as the answer prefix or the embedder."""
    perturbation: str | None = None
    image_size: int | None = Field(default=None, exclude_if=operator.not_)
    """The short side, in pixels, that the images were brought to for the perturbation. None is as they are stored."""
    intervention: dict[str, Any] | None = Field(default=None, exclude_if=operator.not_)
    """The kind, sites, strength and digest of what was done to the model."""
    shots: dict[str, Any] | None = Field(default=None, exclude_if=operator.not_)
    """The worked examples: their count, cue, digest, reference set and seed, and the ids in each list of them."""
    has_learned_sources: bool = Field(default=False, exclude_if=operator.not_)
    """Whether some of its stimuli share a source image with those that the intervention was learned on."""
    seed: int | None = None
    """Set if the images or the answers are random."""
    orders: tuple[int, ...] = (0,)
    balanced_orders: bool = Field(default=False, exclude_if=operator.not_)
    """Whether each stimulus is shown in only one of the `orders`."""
    repeats: int = 1
    rendered: tuple[str, ...] = ()
    """The exact text that the model got, for each order."""
    planned: str = ""
    """The rows of stimuli.parquet that were asked for, as ranges such as `0-15,40`."""

    @property
    def single_order(self) -> str | None:
        """`balanced` or `1`, where options are listed and each stimulus sees them in one order."""
        if self.balanced_orders:
            return "balanced"
        return "1" if readout_kind(self.readout).lists_options and len(self.orders) == 1 else None

    @property
    def trials_per_stimulus(self) -> int:
        return self.repeats * (1 if self.balanced_orders else len(self.orders))

    @property
    def planned_rows(self) -> set[int]:
        spans = (span.split("-") for span in self.planned.split(",") if span)
        return {row for span in spans for row in range(int(span[0]), int(span[-1]) + 1)}

    def plan(self, rows: set[int]) -> None:
        rows = rows | self.planned_rows
        starts = sorted(row for row in rows if row - 1 not in rows)
        ends = sorted(row for row in rows if row + 1 not in rows)
        self.planned = ",".join(str(a) if a == b else f"{a}-{b}" for a, b in zip(starts, ends, strict=True))


class CallRecord(BaseModel):
    """A call of `measure`, `steer`, `probe` or another command that asks the model."""

    command: str | None
    """None if it was given something that cannot be typed, such as a loaded model."""
    function: str
    arguments: dict[str, Any]
    files: dict[str, str]
    """The text of each prompt file and phrase file."""
    working_folder: str
    version: str
    commit: str | None


class RunRecord(BaseModel):
    format_version: int = FORMAT_VERSION
    observer: ObserverRecord
    stimuli: StimuliRecord
    seed: int = 0
    """The seed of the first call. A condition that depends on a seed holds its own."""
    answer_prefix: str | None = None
    """The lead-in that was found for the letter readout."""
    versions: dict[str, str] = {}
    served: dict[str, ServedModel] = Field(default={}, exclude_if=operator.not_)
    """The model and the judges that are at endpoints, each under `NAME at ADDRESS`."""
    name: str | None = Field(default=None, exclude_if=operator.not_)
    """What results call the model, if the user has named it."""
    values: Values = Field(default={}, exclude_if=operator.not_)
    calls: list[CallRecord] = Field(default=[], exclude_if=operator.not_)
    edition: int = Field(default=0, exclude_if=operator.not_)
    """How often the set has changed. The run as it was before each change is in `earlier/1`, `earlier/2` and so on."""
    is_changing: bool = Field(default=False, exclude_if=operator.not_)
    """Whether the last of those changes was begun and not finished."""
    conditions: list[ConditionRecord] = []

    @property
    def model(self) -> str:
        return self.name or self.observer.model
