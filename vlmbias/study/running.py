"""`run`: each model of a study in turn, and then the report."""

import logging
import subprocess
import sys
import tempfile
from pathlib import Path

from pydantic import BaseModel

from vlmbias.errors import InputError
from vlmbias.files import user_path
from vlmbias.study.design import read_study
from vlmbias.study.worker import Mode, Order, Outcome

log = logging.getLogger(__name__)

_SECONDS_TO_STOP = 20
_STANDARD_ERROR = 2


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
    result = StudyResult(models=[])
    for place, entry in enumerate(entries, 1):
        log.info("Model %d of %d: %s", place, len(entries), entry.name)
        order = Order(entry=entry, out=(design.folder / user_path(design.out)).resolve(), mode=mode)
        result.models.append(_in_own_process(order, design.folder))
    rows = [f"{row.source}#{row.condition}" for outcome in result.models for row in outcome.results]
    if rows and task is None:
        from vlmbias.report import write_report

        result.report = design.folder / user_path(design.report)
        write_report(rows, result.report)
    return result


def _in_own_process(order: Order, folder: Path) -> Outcome:
    with tempfile.TemporaryDirectory() as scratch:
        order_file, outcome_file = Path(scratch, "order.json"), Path(scratch, "outcome.json")
        order_file.write_text(order.model_dump_json(), encoding="utf-8")
        # -P keeps the study's folder off the import path, where a user's file could shadow a library.
        command = [sys.executable, "-P", "-m", "vlmbias.study", str(order_file), str(outcome_file)]
        process = subprocess.Popen(command, cwd=folder, stdout=_STANDARD_ERROR)
        try:
            status = process.wait()
        except KeyboardInterrupt:
            process.terminate()
            try:
                process.wait(_SECONDS_TO_STOP)
            except subprocess.TimeoutExpired:
                process.kill()
            raise
        outcome = Outcome(name=order.entry.name)
        if outcome_file.exists():
            outcome = Outcome.model_validate_json(outcome_file.read_bytes())
    if status:
        outcome.errors.append(f"Its process ended with status {status}. Its finished trials are saved.")
    return outcome
