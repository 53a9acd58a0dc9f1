"""`vlmbias benchmark`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from vlmbias.cli.flags import (
    Calibrate,
    IncludeLearned,
    Intervene,
    Json,
    ModelFlags,
    ModelName,
    Orders,
    PromptFiles,
    Prompts,
    ReadoutFlags,
    ReadoutName,
    Repeats,
    RunValues,
    Systems,
    about,
    as_keywords,
)
from vlmbias.cli.output import exit_status, print_json


@dataclass(frozen=True, kw_only=True)
class BenchmarkOptions:
    model: str | None = None
    """The model to run, as for `measure`."""
    logs: list[str] = field(default_factory=list)
    """Score a folder of model-vs-human's CSV files instead, or one that this command wrote. Repeatable."""
    local: Annotated[Path | None, Parameter(name="--from")] = None
    """A folder with the sets, each as a folder or an archive of its name. No images are then downloaded."""
    people: Path | None = None
    """A folder with people's trials. By default they are taken from beside the logs or the sets, or downloaded."""
    sets: str | None = None
    """Some of the sets, with commas between them, such as edge,sketch. That gives a partial benchmark."""
    prompt: Prompts = field(default_factory=list)
    prompts: PromptFiles = field(default_factory=list)
    system: Systems = field(default_factory=list)
    readout: ReadoutName = None
    orders: Orders = None
    repeats: Repeats = 1
    intervene: Intervene = field(default_factory=list)
    include_learned: IncludeLearned = False
    calibrate: Calibrate = False
    seed: int = 0
    """The seed for sampled replies."""
    name: ModelName = None
    values: RunValues = field(default_factory=list)
    out: Path | None = None
    """The folder that gets a run folder for each set. The default is runs/<model>/benchmark."""


def benchmark(
    *,
    flags: Annotated[BenchmarkOptions | None, Parameter(name="*")] = None,
    by_set: Annotated[bool, about("Show each set's figures for every result. A lone result always has them.")] = False,
    json: Json = False,
    model_flags: ModelFlags = None,
    readout_flags: ReadoutFlags = None,
) -> int:
    """Compare a model with people, on the 17 sets of model-vs-human. The same command again resumes."""
    from vlmbias import model_vs_human
    from vlmbias.cli.benchmark_results import print_benchmark

    found = model_vs_human.benchmark(**as_keywords(flags, model_flags, readout_flags))
    if json:
        print_json(found.to_json())
    else:
        print_benchmark(found, by_set=by_set or len(found) <= 1)
    return 0 if flags and flags.logs else exit_status(sum(block.missing for block in found.blocks))
