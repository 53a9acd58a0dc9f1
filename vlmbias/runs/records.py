"""What run.json and the Parquet parts hold. docs/run-folder.md describes the format."""

import operator
from typing import Any

import pyarrow as pa
from pydantic import BaseModel, ConfigDict, Field

from vlmbias.trials import LETTERED

FORMAT_VERSION = 2
"""The newest that can be read. A folder has the oldest that can hold its content."""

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
    ]
)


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


class StimuliRecord(BaseModel):
    name: str
    digest: str
    cues: tuple[str, ...]
    labels: tuple[str, ...]
    count: int
    location: str | None = None
    """What `--stimuli` was given last, so that a report can find the images."""
    source: str | None = None
    licence: str | None = None
    citation: str | None = None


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
    def format_version(self) -> int:
        """The oldest format whose readers understand this condition."""
        return 2 if self.balanced_orders or self.image_size else 1

    @property
    def single_order(self) -> str | None:
        """`balanced` or `1`, where options are listed and each stimulus sees them in one order."""
        if self.balanced_orders:
            return "balanced"
        return "1" if self.readout in LETTERED and len(self.orders) == 1 else None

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


class RunRecord(BaseModel):
    format_version: int = 1
    observer: ObserverRecord
    stimuli: StimuliRecord
    seed: int = 0
    """The seed of the first call. A condition that depends on a seed holds its own."""
    answer_prefix: str | None = None
    """The lead-in that was found for the letter readout."""
    versions: dict[str, str] = {}
    conditions: list[ConditionRecord] = []
