"""`vlmbias correlate`."""

from typing import Annotated

from cyclopts import Parameter

from vlmbias.cli.output import p_text, print_json, print_table, print_warnings, print_wrapped


def correlate(
    sources: Annotated[list[str], Parameter(name="SOURCE")],
    /,
    *,
    bias: list[str] | None = None,
    benchmark: list[str] | None = None,
    group: str | None = None,
    name: str | None = None,
    prompt: str | None = None,
    seed: int = 0,
    json: bool = False,
) -> None:
    """Correlate each bias with each benchmark across models.

    Parameters
    ----------
    sources
        Run folders, logs, or CSV files with a row for each model. They are joined by the model's name.
    bias
        A column to use as a bias. Repeatable. The default is the probes' figures, and every column named as a bias.
    benchmark
        A column to use as a benchmark. Repeatable. The default is every other column of numbers.
    group
        Also correlate within each value of this column. The default is a column called group or family.
    name
        The column of a CSV that names the models. The default is model.
    prompt
        The prompt whose figures a run gives. The default is its only one, or neutral.
    seed
        For the permutations.
    json
        Print one JSON object, with the figures of each model.
    """
    from vlmbias import probes

    found = probes.correlate(
        *sources, bias=bias or (), benchmark=benchmark or (), group=group, name=name, prompt=prompt, seed=seed
    )
    if json:
        print_json(found.to_json())
        return
    rows = [
        [
            "all models" if r.group is None else r.group,
            r.bias,
            r.benchmark,
            r.n,
            "–" if r.rho is None else f"{round(r.rho, 2) + 0.0:+.2f}",
            p_text(r.p_value),
            p_text(r.p_holm),
        ]
        for r in found.results
    ]
    print_table(["group", "bias", "benchmark", "models", "rho", "p", "p (Holm)"], rows)
    print_wrapped("Spearman's rho, with two-sided permutation p-values. Holm corrects within a group.", style="dim")
    print_warnings(
        [(f"{row[0]}: {r.bias} and {r.benchmark}", r.warnings) for row, r in zip(rows, found.results, strict=True)]
    )
    for warning in found.warnings:
        print_wrapped(f"warning: {warning.message}", style="yellow")
