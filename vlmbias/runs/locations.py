"""From a location that a user names to blocks of trials."""

import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from vlmbias.errors import InputError, unknown
from vlmbias.runs.benchmarks import is_benchmark_run
from vlmbias.runs.folder import RunFolder
from vlmbias.runs.logs import exported, psychophysics, study_logs
from vlmbias.runs.logs.humans import GROUPS, fetch_humans
from vlmbias.runs.logs.sheets import Sheet, header_key, read_sheet
from vlmbias.storage.files import is_clutter, user_path
from vlmbias.trials import Block

logger = logging.getLogger(__name__)

_WORKBOOKS = (".xlsx", ".xls", ".ods")
_DEEPEST, _HINTS = 4, 5


def read_location(spec: str | Path, *, reparse: bool = False) -> list[Block]:
    """The blocks of a run folder, a CSV, a folder of CSVs or a group of people. `PATH#condition` picks one."""
    if isinstance(spec, str) and spec in GROUPS:
        if Path(spec).exists():
            logger.info("%s means the published group. Write ./%s for the one in this folder.", spec, spec)
        return [replace(block, location=spec, model=spec) for block in _read_files(fetch_humans(spec), reparse)]
    path, condition = _locate(str(spec))
    if (run := RunFolder(path)).exists:
        if blocks := run.blocks(condition):
            return blocks
        raise InputError(f"{path} has no conditions yet. Run `vlmbias measure` on it.")
    blocks = _read_files(path, reparse)
    chosen = [block for block in blocks if condition in (None, block.condition)]
    if not chosen:
        raise unknown(f"condition in {path}:", str(condition), dict.fromkeys(block.condition for block in blocks))
    return chosen


def names_a_run(spec: str) -> bool:
    """Whether it is a run folder, or one with a `#condition`."""
    ends = [len(spec), *(place for place, sign in enumerate(spec) if sign == "#")]
    return any(end and os.path.isfile(user_path(spec[:end]) / "run.json") for end in ends)  # noqa: PTH113


def _locate(spec: str) -> tuple[Path, str | None]:
    """Paths and conditions may both hold a #, so the longest path that exists wins."""
    for end in [len(spec), *reversed([place for place, sign in enumerate(spec) if sign == "#"])]:
        path = user_path(spec[:end])
        if end and os.path.exists(path):  # noqa: PTH110 (Path.exists raises on a long name)
            return path, spec[end + 1 :] or None
    if spec.casefold().startswith(psychophysics.HUMAN) and not {"/", "."} & set(spec):
        raise unknown("group of people", spec, GROUPS)
    raise InputError(f"{spec!r} does not exist. A source is a run folder, RUN#condition, a CSV log, or `human`.")


def _read_files(path: Path, reparse: bool) -> list[Block]:
    blocks, pooled = [], []
    for file in _logs_in(path) if path.is_dir() else [path]:
        sheet = _read_log(file, path)
        columns = {header_key(name) for name in sheet.cells.columns}
        if exported.fits(columns):
            blocks += exported.read(sheet, reparse=reparse)
        elif psychophysics.fits(columns):
            pooled.append(sheet)
        else:
            blocks.append(study_logs.read(sheet, reparse=reparse))
    return blocks + (psychophysics.read(pooled, str(path)) if pooled else [])


def _logs_in(folder: Path) -> Sequence[Path]:
    entries = sorted(path for path in folder.iterdir() if not is_clutter(path.name))
    if files := [path for path in entries if path.suffix.lower() in (".csv", ".tsv") and path.is_file()]:
        stems = {file.stem for file in files}
        for book in (path for path in entries if path.suffix.lower() in _WORKBOOKS and path.stem not in stems):
            logger.warning("%s is not read. If it holds trials, save it as CSV.", book)
        return files
    if is_benchmark_run(folder):
        raise InputError(f"{folder} is a benchmark. Score it with `benchmark --logs`, or name one set's folder.")
    raise InputError(f"{folder} has no run.json and no CSV logs.{_folders_below(folder)}")


def _folders_below(folder: Path) -> str:
    """A hint at the nearest folders that hold a run or logs."""
    for depth in range(1, _DEEPEST + 1):
        files = (file for name in ("run.json", "*.[cCtT][sS][vV]") for file in folder.glob("*/" * depth + name))
        visible = (file for file in files if not any(map(is_clutter, file.relative_to(folder).parts)))
        if found := sorted({str(file.parent) for file in visible}):
            more = f", or one of {len(found) - _HINTS} more" if len(found) > _HINTS else ""
            return f" Did you mean {' or '.join(found[:_HINTS])}{more}?"
    return ""


def _read_log(file: Path, named: Path) -> Sheet:
    """`named` is what the user gave: the file or its folder."""
    if file.name == "run.json":
        raise InputError(f"{file} is part of a run. Give its folder, {file.parent}.")
    sheet = read_sheet(file, lambda columns: any(kind.fits(columns) for kind in (exported, psychophysics, study_logs)))
    if sheet is None:
        raise InputError(
            f"{file} is not a log of trials. It needs the columns image and pred_label; or subj, object_response, "
            f"category and imagename; or those of `vlmbias export`.{_folders_below(named) if named.is_dir() else ''}"
        )
    return sheet
