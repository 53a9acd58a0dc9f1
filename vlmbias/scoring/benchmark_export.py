"""A benchmark's trials as the files that the model-vs-human toolbox keeps in its `raw-data` folder."""

import logging
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from vlmbias.analysis import calibrated
from vlmbias.errors import InputError
from vlmbias.prompts import NEUTRAL
from vlmbias.public_names import numbered_apart, public_name
from vlmbias.runs.benchmarks import MARK, marks, read_benchmark
from vlmbias.runs.logs import psychophysics
from vlmbias.runs.logs.sheets import csv_text
from vlmbias.scoring.inputs import load_inputs
from vlmbias.storage.files import write_whole
from vlmbias.storage.folders import refuse_file_in_the_way
from vlmbias.trials import Block
from vlmbias.values import spelled_out

log = logging.getLogger(__name__)

_LONGEST_NAME = 100


def export_benchmark(source: Path, out: Path, *, reparse: bool, calibrate: bool) -> list[Path]:
    """A file for each set, condition and session. The folder may hold others, and none of them is replaced."""
    rows, files = read_benchmark(source), {}
    for subject, row in zip(_subjects([next(iter(row.values())) for row in rows], calibrate), rows, strict=True):
        subject = MARK.join([subject, *marks(row)])
        for name, block in row.items():
            if not block.complete:
                log.warning("The run of %s on %s is unfinished, and is left out.", subject, name)
                continue
            (block,) = load_inputs(block, reparse=reparse)
            table = psychophysics.table(replace(calibrated(block) if calibrate else block, model=subject))
            for session, own in table.groupby("session"):
                files[out / name / f"{name}_{subject}_session-{session}.csv"] = csv_text(own)
    if not files:
        raise InputError(f"{source} has no finished set. Run the same `vlmbias benchmark` command again.")
    for file in files:
        refuse_file_in_the_way(file.parent)
        if os.path.lexists(file):
            raise InputError(f"{file} already exists. Remove it, or choose another --out.")
    for file, text in files.items():
        write_whole(file, text)
    return list(files)


def _subjects(blocks: Sequence[Block], is_calibrated: bool) -> list[str]:
    """A name for each, which is fit for a file. Underscores part the fields of the toolbox's file names."""
    has_readouts = len({block.readout for block in blocks}) > 1

    def name(block: Block) -> str:
        model, condition = public_name(block.model or "model").rpartition("/")[2], block.plain_condition
        parts = [model, spelled_out(block.values), "" if condition == NEUTRAL else condition]
        parts += [block.readout or ""] if has_readouts else []
        return " ".join([*parts, "calibrated" if is_calibrated else ""])

    def plain(text: str) -> str:
        return re.sub(r"(?:[^\w.]|_)+", "-", text).strip("-")

    return [plain(each) for each in numbered_apart(plain(name(block))[:_LONGEST_NAME] or "model" for block in blocks)]
