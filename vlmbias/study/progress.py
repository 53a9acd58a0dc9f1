"""What one model of a study is asked to do, and what has become of it."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field

from vlmbias.analysis import Result
from vlmbias.errors import VlmbiasError
from vlmbias.experiment.places import default_folder
from vlmbias.study.design import Entry
from vlmbias.trials import Block

Mode = Literal["run", "count", "prefetch"]


class Order(BaseModel):
    """What one model is asked to do, and where its run folders go."""

    entry: Entry
    out: Path
    mode: Mode

    def folder_for(self, stimuli_name: str) -> Path:
        return self.out / self.entry.name / default_folder(self.entry.model, stimuli_name).name


class Outcome(BaseModel):
    """What became of one model."""

    name: str
    trials: int = 0
    """All that the study asks of it, but for its searches and probes."""
    pending: int = 0
    """Those of them that its folders still lack."""
    results: list[Result] = []
    searches: list[dict[str, Any]] = []
    probes: list[dict[str, Any]] = []
    """What `steer --json` and `probe --json` print."""
    uncounted: list[str] = []
    """In a dry run, its searches and probes."""
    skipped: list[str] = []
    """Readouts, prompts and options of the study that don't apply to it."""
    errors: list[str] = []


class Progress(Outcome):
    """An outcome as it is gathered, with what the report needs besides."""

    shown: dict[str, dict[str, list[str]]] = Field(default={}, repr=False)
    """By folder and condition, the stimuli behind the results. A folder may hold others from an earlier `limit`."""

    def show(self, blocks: Iterable[Block], ids: Sequence[str] = ()) -> None:
        """`ids` are those that were asked for, which may be more than were answered."""
        for block in blocks:
            own = self.shown.setdefault(block.location, {})
            own[block.condition] = sorted({*own.get(block.condition, ()), *ids, *block.trials["id"]})

    def skip(self, notes: Sequence[str]) -> None:
        self.skipped = list(dict.fromkeys([*self.skipped, *notes]))

    @contextmanager
    def noting_failure(self, prefix: str = "") -> Iterator[None]:
        """A known failure ends the block and is listed among the errors."""
        try:
            yield
        except (VlmbiasError, OSError) as error:
            self.errors.append(f"{prefix}{error}")
