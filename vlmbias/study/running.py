"""`run`: each model of a study in turn, and then the report."""

import contextlib
import functools
import itertools
import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pydantic import BaseModel

from vlmbias.errors import InputError
from vlmbias.runs.folder import RunFolder
from vlmbias.stimuli import load_stimuli
from vlmbias.storage.files import user_path
from vlmbias.study.design import read_study
from vlmbias.study.process import in_own_process
from vlmbias.study.progress import Mode, Order, Outcome, Progress
from vlmbias.study.worker import carry_out
from vlmbias.trials import Block

log = logging.getLogger(__name__)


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
    layout, figures = (each and design.folder / user_path(each) for each in (design.layout, design.figures))
    if layout:  # now, so that a fault in it shows before the models have run
        from vlmbias.report.layout import read_layout

        read_layout(layout)
    mode: Mode = "count" if dry_run else "prefetch" if prefetch else "run"
    entries = design.share(task)
    if not entries:
        log.info("Task %s has nothing to do, since there are more tasks than pairs of a model and a set.", task)
    models, load_once = [], functools.cache(load_stimuli)
    for place, entry in enumerate(entries, 1):
        log.info("Model %d of %d: %s", place, len(entries), entry.name)
        order = Order(entry=entry, out=(design.folder / user_path(design.out)).resolve(), mode=mode)
        runs_others_code = entry.model.startswith("python:") or entry.options.get("trust_remote_code")
        # Such code may print or crash, so it keeps a process of its own even in a dry run.
        if dry_run and not runs_others_code:
            with contextlib.chdir(design.folder):
                models.append(carry_out(order, load_once))
        else:
            models.append(in_own_process(order, design.folder))
    result = StudyResult(models=list(models))
    if task is None and any(model.results for model in models):
        from vlmbias.report import write_report

        result.report = design.folder / user_path(design.report)
        failed = ", ".join(model.name for model in models if model.errors)
        searched = dict.fromkeys(search["folder"] for model in models for search in model.searches)
        title = f"Unfinished study: {failed} failed" if failed else None
        write_report([*_blocks(models), *searched], result.report, title=title, layout=layout, figures=figures)
    return result


def _blocks(models: Sequence[Progress]) -> list[Block]:
    """The trials behind the results. A model that is listed twice, as with two dtypes, goes by its names."""
    names = defaultdict(set)
    for model in models:
        for row in model.results:
            names[row.model, *row.values.items()].add(model.name)
    blocks = []
    for model in models:
        for location, shown in model.shown.items():
            folder = RunFolder(location)
            held = {condition.name: condition for condition in folder.record.conditions}
            for ids, own in itertools.groupby(shown, shown.__getitem__):
                for block in folder.blocks_of([held[name] for name in own], ids):
                    is_twice = len(names[block.model, *block.values.items()]) > 1
                    blocks.append(replace(block, model=model.name) if is_twice else block)
    return blocks
