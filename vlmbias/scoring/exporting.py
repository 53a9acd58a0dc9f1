"""`export`: stored trials as CSV."""

from dataclasses import replace
from pathlib import Path
from typing import Literal, get_args

from vlmbias.analysis import calibrated
from vlmbias.errors import InputError, refuse_unknown
from vlmbias.public_names import public_names
from vlmbias.runs.benchmarks import is_benchmark_run
from vlmbias.runs.logs import exported, psychophysics
from vlmbias.runs.logs.image_sets import IMAGE_SET
from vlmbias.runs.logs.sheets import csv_text
from vlmbias.scoring.benchmark_export import export_benchmark
from vlmbias.scoring.inputs import Input, load_inputs
from vlmbias.scoring.known_sets import image_set
from vlmbias.storage.files import user_path, write_whole
from vlmbias.trials import Block

Layout = Literal["vlmbias", "model-vs-human"]


def export(
    source: Input,
    *,
    layout: Layout | None = None,
    reparse: bool = False,
    calibrate: bool = False,
    out: str | Path | None = None,
) -> str:
    """The trials as CSV text, which `score` reads back. With `out`, it is also saved in that new file.

    A benchmark's folder becomes model-vs-human's files in the folder `out`, and the text is their paths.
    """
    refuse_unknown("layout", [layout or "vlmbias"], get_args(Layout))
    if isinstance(source, str | Path) and is_benchmark_run(user_path(source)):
        if out is None or layout == "vlmbias":
            raise InputError(
                f"{source} is a benchmark, which is exported as model-vs-human's files, one for each set. Give --out "
                "a folder for them. For the other layout, name one set's folder."
            )
        files = export_benchmark(user_path(source), user_path(out), reparse=reparse, calibrate=calibrate)
        return "".join(f"{file}\n" for file in files)
    if calibrate and layout != "model-vs-human":
        raise InputError(
            "--calibrate is for --layout model-vs-human. This layout has the scores, for `score --calibrate`."
        )
    if out is not None and user_path(out).exists():
        raise InputError(f"{out} already exists. Remove it, or choose another --out.")
    blocks = load_inputs(source, reparse=reparse)
    names = public_names(block.model for block in blocks if block.model)
    blocks = [replace(block, model=names.get(block.model or "")) for block in blocks]
    first = blocks[0]
    example = f"'{first.location}#{first.condition}'"
    if layout == "model-vs-human":
        if len(blocks) > 1:
            raise InputError(f"That layout holds one condition. Pick one, such as {example}.")
        text = csv_text(psychophysics.table(calibrated(first) if calibrate else first))
    elif len({(block.location, block.cues) for block in blocks}) > 1:
        raise InputError(f"export takes one run or log at a time, such as {example}.")
    else:
        text = csv_text(exported.table([_with_image_set(block) for block in blocks]))
    if out is not None:
        write_whole(user_path(out), text)
    return text


def _with_image_set(block: Block) -> Block:
    """An export knows its images only by name, so it says which set they were."""
    images = image_set(block)
    return replace(block, trials=block.trials.assign(**{IMAGE_SET: str(images)})) if images else block
