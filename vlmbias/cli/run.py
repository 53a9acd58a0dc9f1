"""`vlmbias run`."""

import gc
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from vlmbias.cli.output import print_json, print_table, say

if TYPE_CHECKING:
    from vlmbias.study import Outcome


def run(
    study: Path, /, *, task: str | None = None, dry_run: bool = False, prefetch: bool = False, json: bool = False
) -> int:
    """Run what is missing of a study, and write its report.

    Parameters
    ----------
    study
        A TOML file that lists models, stimuli, prompts and readouts.
    task
        I/N: run the I-th of N parts, counted from 1, and write no report.
    dry_run
        Only count the trials.
    prefetch
        Only download the models and stimuli, for nodes with no network.
    json
        Print one JSON object.
    """
    with _uncollected():
        from vlmbias.study import run_study

    result = run_study(study, task=task, dry_run=dry_run, prefetch=prefetch)
    if json:
        print_json(result.model_dump(mode="json"))
    else:
        _print_results(result.models)
        print_table(
            ("model", "trials", "to do", "cannot serve"),
            [(o.name, o.trials, "failed" if o.errors else o.pending, ", ".join(o.skipped)) for o in result.models],
        )
        if result.report:
            say(f"Report: {result.report}")
    for outcome in result.models:
        for error in outcome.errors:
            say(f"error: {outcome.name}: {error}", style="red", stderr=True)
    return 1 if result.failed else 0


@contextmanager
def _uncollected() -> Iterator[None]:
    """Modules live until the end. Searching them for garbage, as they load and at exit, would slow a dry run."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _print_results(models: Sequence["Outcome"]) -> None:
    """A table for each set and readout, since figures compare only within one and a row's name shows neither."""
    from vlmbias.cli.results import print_results

    tables = defaultdict(list)
    for outcome in models:
        for row in outcome.results:
            tables[Path(row.source).name, row.readout].append(row.model_copy(update={"model": outcome.name}))
    for (stimuli, _), rows in tables.items():
        say(f"Stimuli: {stimuli}", style="bold")
        print_results(rows, as_json=False)
        say()
