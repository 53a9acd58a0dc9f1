"""`vlmbias run`."""

from pathlib import Path

from vlmbias.cli.output import print_json, print_table, say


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
    from vlmbias.cli.results import print_results
    from vlmbias.study import run_study

    result = run_study(study, task=task, dry_run=dry_run, prefetch=prefetch)
    if json:
        print_json(result.model_dump(mode="json"))
    else:
        if results := [row for outcome in result.models for row in outcome.results]:
            print_results(results, as_json=False)
            say()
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
