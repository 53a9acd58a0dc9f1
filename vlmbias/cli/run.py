"""`vlmbias run`."""

import gc
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from vlmbias.cli.flags import Json, about
from vlmbias.cli.output import print_json, print_table, say

if TYPE_CHECKING:
    from vlmbias.study import Outcome


def run(
    study: Annotated[Path, about("A TOML file that lists models, stimuli, prompts, readouts, searches and probes.")],
    /,
    *,
    task: Annotated[str | None, about("I/N: run the I-th of N parts, counted from 1, and write no report.")] = None,
    dry_run: Annotated[bool, about("Only count the trials.")] = False,
    prefetch: Annotated[bool, about("Only download the models and stimuli, for nodes with no network.")] = False,
    json: Json = False,
) -> int:
    """Run what is missing of a study, and write its report."""
    with _uncollected():
        from vlmbias.study import run_study

    result = run_study(study, task=task, dry_run=dry_run, prefetch=prefetch)
    if json:
        print_json(result.model_dump(mode="json"))
    else:
        _print_results(result.models)
        print_table(
            ("model", "trials", "to do", "cannot serve"),
            [(m.name, m.trials, "failed" if m.errors else m.pending, ", ".join(m.skipped)) for m in result.models],
        )
        for outcome in result.models:
            _print_follow_ups(outcome)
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


def _print_follow_ups(outcome: "Outcome") -> None:
    if outcome.uncounted:
        say(f"{outcome.name}, not counted: {', '.join(outcome.uncounted)}")
    for search in outcome.searches:
        say(f"{outcome.name}, {search['method']} toward {search['toward']}: {search['verdict']}, in {search['folder']}")
    for probe in outcome.probes:
        say(f"{outcome.name}, {probe['probe']} probe: in {probe['results'][0]['source']}")


def _print_results(models: Sequence["Outcome"]) -> None:
    """A table for each set and readout, since figures compare only within one and a row's name shows neither."""
    from vlmbias.cli.results import print_results

    tables = defaultdict(list)
    for outcome in models:
        for row in outcome.results:
            tables[Path(row.location).name, row.readout].append(row.model_copy(update={"model": outcome.name}))
    for (stimuli, _), rows in tables.items():
        say(f"Stimuli: {stimuli}", style="bold")
        print_results(rows, as_json=False)
        say()
