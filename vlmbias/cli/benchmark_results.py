"""What `vlmbias benchmark` prints."""

import itertools
import textwrap
from collections.abc import Sequence

from vlmbias.cli.output import print_table, print_warnings, print_wrapped, say
from vlmbias.cli.results import print_bias_table
from vlmbias.formats import benchmark_text, kappa_text
from vlmbias.model_vs_human import Benchmark
from vlmbias.model_vs_human.figures import FIGURES
from vlmbias.model_vs_human.results import Estimated, FourFigures
from vlmbias.model_vs_human.tables import INTERVALS, PEOPLE, biases, groups

_NAMES = 24  # letters, beside four columns of intervals
_HEADER = ["", "accuracy diff.", "observed cons.", "error cons.", "OOD accuracy"]


def print_benchmark(found: Benchmark, *, by_set: bool) -> None:
    for name, result in [*zip(found.names, found, strict=True), (PEOPLE, found.people)] if by_set else ():
        if result.sets:
            _print_figures(f"By set: {name}", list(result.sets.items()))
            say()
    if conflicts := biases(found):
        say("On cue-conflict, in percent", style="bold")
        print_bias_table(conflicts, conflicts[0][1].cues[:1])
        say()
    for group in groups(found):
        _print_figures(group.title, [(f"{rank}. {name}" if rank else name, own) for name, rank, own in group.rows])
        print_wrapped(group.note, style="dim")
        say()
    print_wrapped(f"People's rows compare them with each other. {INTERVALS}", style="dim")
    print_warnings([(name, result.warnings) for name, result in zip(found.names, found, strict=True)])


def _print_figures(title: str, rows: Sequence[tuple[str, FourFigures]]) -> None:
    """A row's intervals stand below its figures. A published row has none, and one place fewer."""
    lines = []
    for name, own in rows:
        write = benchmark_text if isinstance(own, Estimated) else kappa_text
        cells = [[write(own.figure(key)) for key in FIGURES]]
        if isinstance(own, Estimated):
            cells.append([write(own.interval[key]) for key in FIGURES])
        for part, figures in itertools.zip_longest(textwrap.wrap(name, _NAMES), cells):
            lines.append([part or "", *(figures or ())])
    print_wrapped(title, style="bold")
    print_table(_HEADER, lines)
