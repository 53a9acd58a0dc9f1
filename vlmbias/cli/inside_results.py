"""What `vlmbias inspect` and `vlmbias competence` print."""

from pathlib import Path
from typing import Any

import vlmbias
from vlmbias.cli.flags import comma_list
from vlmbias.cli.output import print_json, print_table, print_wrapped, say
from vlmbias.cli.plot_files import check_plot_file, save_plots


def run_and_show(function: str, keywords: dict[str, Any], plot: Path | None, *, as_json: bool) -> None:
    """Call the function of the Python API that has this name. Print its result, and then save its plot."""
    check_plot_file(plot)
    if "cues" in keywords:
        keywords["cues"] = comma_list(keywords["cues"])
    found = getattr(vlmbias, function)(**keywords)
    from vlmbias.report.inside_sections import inside_section

    section = inside_section(found, found.model)
    figure = section.exhibits[0]
    if as_json:
        print_json(found.to_json())
    else:
        print_wrapped(section.title, style="bold")
        for caption, table in ((each.caption, each.table) for each in section.exhibits if each.table):
            rows = [[cell.replace("−", "-") for cell in row] for row in table.rows]
            print_table([column.title for column in table.columns], rows)
            print_wrapped(caption, style="dim")
            say()
        for note in section.notes:
            print_wrapped(note)
        for _, message in section.warnings:
            print_wrapped(f"warning: {message}", style="yellow")
    if plot and (draw := figure.draw):
        save_plots(lambda: [(figure.caption, draw())], plot)
