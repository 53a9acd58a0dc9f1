"""`run`: each model of a study in turn, and then the report."""

import contextlib
import functools
import logging
import signal
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pydantic import BaseModel

from vlmbias.errors import InputError
from vlmbias.files import user_path
from vlmbias.runs.folder import RunFolder
from vlmbias.study.counting import load_undecoded, runs_others_code
from vlmbias.study.design import read_study
from vlmbias.study.worker import Mode, Order, Outcome, Progress, count
from vlmbias.trials import Block

log = logging.getLogger(__name__)

_SECONDS_TO_STOP = 20
_STANDARD_ERROR = 2
# A terminal's Ctrl-C reaches the model's process too, perhaps amid its imports. It waits to hear from the study.
_WORKER = "import signal as s; s.signal(s.SIGINT, s.SIG_IGN); from vlmbias.study.worker import main; main()"


class StudyResult(BaseModel):
    models: list[Outcome]
    report: Path | None = None

    @property
    def failed(self) -> bool:
        return any(outcome.errors for outcome in self.models)


def run_study(
    study: str | Path, *, task: str | None = None, dry_run: bool = False, prefetch: bool = False
) -> StudyResult:
    """Compute what a study file's folders lack, going on past a model that fails, and write its report.

    `task="I/N"` runs one of N parts, and leaves the report to a later call without it. `dry_run` only counts the
    trials, and `prefetch` only downloads models and stimuli.
    """
    if dry_run and prefetch:
        raise InputError("Give --dry-run or --prefetch, not both.")
    design = read_study(study)
    mode: Mode = "count" if dry_run else "prefetch" if prefetch else "run"
    entries = design.share(task)
    if not entries:
        log.info("Task %s has nothing to do, since there are more tasks than pairs of a model and a set.", task)
    models, load_once = [], functools.cache(load_undecoded)
    for place, entry in enumerate(entries, 1):
        log.info("Model %d of %d: %s", place, len(entries), entry.name)
        order = Order(entry=entry, out=(design.folder / user_path(design.out)).resolve(), mode=mode)
        if dry_run and not runs_others_code(entry):
            with contextlib.chdir(design.folder):
                models.append(count(order, load_once))
        else:
            models.append(_in_own_process(order, design.folder))
    result = StudyResult(models=list(models))
    if task is None and any(model.results for model in models):
        from vlmbias.report import write_report

        result.report = design.folder / user_path(design.report)
        failed = ", ".join(model.name for model in models if model.errors)
        write_report(_blocks(models), result.report, title=f"Unfinished study: {failed} failed" if failed else None)
    return result


def _blocks(models: Sequence[Progress]) -> list[Block]:
    """The trials behind the results. A model that is listed twice, as with two dtypes, goes by its names."""
    names = defaultdict(set)
    for model in models:
        for row in model.results:
            names[row.model].add(model.name)
    blocks = []
    for model in models:
        for source, ids in model.ids.items():
            folder = RunFolder(source)
            held = {condition.name: condition for condition in folder.record.conditions}
            for block in folder.blocks_of([held[row.condition] for row in model.results if row.source == source], ids):
                blocks.append(replace(block, model=model.name) if len(names[block.model]) > 1 else block)
    return blocks


def _in_own_process(order: Order, folder: Path) -> Progress:
    with tempfile.TemporaryDirectory() as scratch:
        order_file, progress_file = Path(scratch, "order.json"), Path(scratch, "progress.json")
        order_file.write_text(order.model_dump_json(), encoding="utf-8")
        # -P keeps the study's folder off the import path, where a user's file could shadow a library.
        command = [sys.executable, "-P", "-c", _WORKER, str(order_file), str(progress_file)]
        process = subprocess.Popen(command, cwd=folder, stdout=_STANDARD_ERROR)
        try:
            status = process.wait()
        except KeyboardInterrupt:
            process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_SECONDS_TO_STOP)
            raise
        finally:
            process.kill()
            process.wait()
        progress = Progress(name=order.entry.name)
        if progress_file.exists():
            progress = Progress.model_validate_json(progress_file.read_bytes())
    if status:
        progress.errors.append(f"Its process {_ending(status)}. Its finished trials are saved.")
    return progress


def _ending(status: int) -> str:
    if status > 0:
        return f"ended with status {status}"
    if status == -signal.SIGKILL:
        return "was killed, as happens when memory runs out"
    return f"ended on a signal ({signal.strsignal(-status)})"
