"""Results as tables and plots in a notebook."""

import base64
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from matplotlib.figure import Figure

from vlmbias.analysis import Result
from vlmbias.analysis.notes import interval_note
from vlmbias.analysis.result import FactorEffect
from vlmbias.errors import InputError, refuse_unknown
from vlmbias.inside.results import Inspection
from vlmbias.model_vs_human import Benchmark
from vlmbias.probes import ProbeResults
from vlmbias.public_names import public_name
from vlmbias.report import result_tables
from vlmbias.report.benchmark_sections import benchmark_sections
from vlmbias.report.benchmarks import gather_benchmarks
from vlmbias.report.exhibits import Exhibit, Section, merged_warnings
from vlmbias.report.inside_sections import inside_section
from vlmbias.report.layout import Layout
from vlmbias.report.page import environment
from vlmbias.report.plots.overview import overview_figure
from vlmbias.report.plots.style import FIGURE_FORMATS, paper_style, rendered
from vlmbias.report.rows import MOST_PLOTTED
from vlmbias.report.sections import probe_sections, steering_section
from vlmbias.scoring import Results, row_names
from vlmbias.scoring.comparisons import Comparisons
from vlmbias.steering import Steering
from vlmbias.storage.files import user_path
from vlmbias.storage.own_files import save_own

_WIDTHS = (2, 30)  # inches

Shown = Results | Comparisons | ProbeResults | Steering | Benchmark | Inspection


def as_html(found: Shown) -> str:
    with paper_style():
        sections = _sections(found)
        for exhibit in (each for section in sections for each in section.exhibits):
            if exhibit.draw:
                figure = exhibit.draw()
                exhibit.files, exhibit.inches = rendered(figure, ["png"]), figure.get_figwidth()
    pages = environment()
    pages.filters["base64"] = lambda content: base64.b64encode(content).decode()
    return pages.get_template("notebook.html").render(sections=sections)


def main_figure(found: Shown, file: str | Path | None, width: float | None) -> Figure:
    kind = user_path(file).suffix.lower().removeprefix(".") if file is not None else "png"
    refuse_unknown("kind of figure file", [kind], FIGURE_FORMATS)
    if width is not None and not _WIDTHS[0] <= width <= _WIDTHS[1]:
        raise InputError(f"The width is in inches, from {_WIDTHS[0]} to {_WIDTHS[1]}, not {width:g}.")
    with paper_style(Layout().model_copy(update={"width": width} if width else {})):
        drawn = [each.draw for section in _sections(found) for each in section.exhibits if each.draw]
        if not drawn:
            raise InputError(f"There is nothing to plot. It takes from 1 to {MOST_PLOTTED} rows.")
        if len(drawn) > 1 and isinstance(found, Results):
            raise InputError("These results have different cues, so they cannot share a figure. Score each set apart.")
        figure = drawn[0]()
        figure.set_figwidth(width or figure.get_figwidth())
        files = rendered(figure, [kind])
    if file is not None:
        save_own(user_path(file).parent, {user_path(file).name: files[kind]})
    # Without pyplot, a notebook does not know how to show a figure.
    vars(figure)["_repr_png_"] = partial(_png, figure)
    return figure


def _png(figure: Figure) -> tuple[bytes, dict[str, int]]:
    with paper_style():
        return rendered(figure, ["png"])["png"], {"width": round(100 * figure.get_figwidth())}


def _sections(found: Shown) -> list[Section]:
    if isinstance(found, Inspection):
        return [inside_section(found, public_name(found.model))]
    if isinstance(found, Steering):
        return [steering_section([(public_name(found.neutral.model or ""), found.search)])]
    if isinstance(found, Benchmark):
        return benchmark_sections(
            gather_benchmarks([(found, "")], Layout(), calibrate=False, reparse=False, reference=True)[0]
        )
    if isinstance(found, ProbeResults):
        return probe_sections(found.results)
    if isinstance(found, Results):
        return [*_of_results(row_names(found.results), found.results), *_of_effects(found.factors)]
    caption = "Second minus first, in points, on the stimuli that both saw. p is corrected over all pairs."
    pairs = Exhibit("pairs", caption, table=result_tables.pair_table([*found.rows, *found.groups]))
    warned = [(f"{pair.first} and {pair.second}", pair.warnings) for pair in found] + [("pairs", found.warnings)]
    own = [Section(each.title, each.exhibits) for each in _of_results(found.names, found.results.results)]
    return [*own, Section("Comparisons", [pairs], merged_warnings(warned)), *_of_effects(found.factors)]


def _of_effects(effects: Sequence[FactorEffect]) -> list[Section]:
    if not effects:
        return []
    table = result_tables.effect_table([f"{each.model} {each.condition}" for each in effects], effects, effects[0].by)
    caption = "Changes from one group to another, in points. p is corrected over all rows."
    return [Section("Groups", [Exhibit("groups", caption, table=table)])]


def _of_results(names: Sequence[str], results: Sequence[Result]) -> list[Section]:
    by_cues = defaultdict(list)
    for name, result in zip(names, results, strict=True):
        by_cues[result.cues].append((name, result))
    sections = []
    for named in by_cues.values():
        own_names, own = zip(*named, strict=True)
        shifts = "Changes from the baseline, in points. p is corrected over all rows."
        exhibits = [
            Exhibit("summary", interval_note(own), table=result_tables.summary_table(own_names, own)),
            Exhibit("shifts", shifts, table=result_tables.shift_table(own_names, own)),
            Exhibit("controls", "Stimuli that are no conflict.", table=result_tables.control_table(own_names, own)),
        ]
        if len(own) <= MOST_PLOTTED:
            caption = "Bars are 95% intervals. The dotted line is chance."
            exhibits.append(Exhibit("overview", caption, partial(overview_figure, own_names, own)))
        sections.append(Section("Summary", exhibits, merged_warnings((name, r.warnings) for name, r in named)))
    return sections
