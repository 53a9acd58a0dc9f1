"""The sections that answer an experiment's own question: its findings, series, factors, controls and tests."""

from collections.abc import Sequence
from functools import partial

from vlmbias.analysis import Result
from vlmbias.analysis.groups import MOST_GROUPS
from vlmbias.analysis.notes import headline_name, interval_note
from vlmbias.analysis.result import headline
from vlmbias.formats import p_text, percent, points, whole
from vlmbias.public_names import numbered_apart
from vlmbias.report import result_tables
from vlmbias.report.exhibits import Exhibit, Section, advice_for, doubts, merged_warnings
from vlmbias.report.findings import findings
from vlmbias.report.inference import MOST_PAIRED, Factor, Inference
from vlmbias.report.layout import Layout
from vlmbias.report.plots.lines import lines_figure
from vlmbias.report.plots.overview import overview_figure
from vlmbias.report.plots.style import figure_batches
from vlmbias.report.rows import Row
from vlmbias.report.tables import Table
from vlmbias.trials import LEVEL_COLUMN
from vlmbias.values import Value, in_order

_BARS = "Bars are 95% intervals, and the dotted line is chance."
_HOLM = "p is two-sided, and corrected over the table by Holm's method."


def row_doubts(rows: Sequence[Row]) -> str:
    return doubts((row.name, row.result.warnings) for row in rows)


def findings_section(inference: Inference) -> Section:
    rows, exhibits = inference.chapter.plotted, []
    if rows:
        caption = f"{_shown(rows)} of each observer. {_BARS}{row_doubts(rows)}"
        draw = partial(overview_figure, [row.label for row in rows], [row.result for row in rows])
        exhibits.append(Exhibit("overview", caption, draw))
    return Section("Findings", exhibits, findings=findings(inference))


def series_section(inference: Inference) -> Section | None:
    if not (series := inference.series):
        return None
    value, exhibits = inference.layout.called(series.against), []
    for batch in figure_batches(list(series.lines.items())):
        rows = [row for _, line in batch for row in line.values()]
        lines = {name: {level: row.result for level, row in line.items()} for name, line in batch}
        caption = f"{_shown(rows)}{_of(list(lines))} against {value}. {_BARS}"
        caption += " They allow for other stimuli, and not for another training run."
        exhibits.append(
            Exhibit(
                f"series-{series.against}",
                caption + row_doubts(rows),
                partial(lines_figure, value, series.levels, lines),
            )
        )
    named = [
        (name if row.block.model and name.startswith(row.block.model) else row.label, level, row.result)
        for name, line in series.lines.items()
        for level, row in line.items()
    ]
    table = Table.of_records(
        [
            [("observer", name), (value, str(level)), *result_tables.figure_cells(result)]
            for name, level, result in named
        ]
    )
    caption = f"{_shown(inference.rows)} at each {value}. {interval_note([result for *_, result in named])}"
    notes = []
    if series.is_unclear:
        notes.append(f"Some runs have the same {value}, so they are not joined. Give those of each line one `--name`.")
    if apart := [row.name for row in inference.rows if series.against not in row.block.values and not row.is_people]:
        notes.append(f"These have no {value}, and are not shown here: {', '.join(apart)}.")
    return Section(
        f"Against {value}", [*exhibits, Exhibit(f"series-{series.against}", caption, table=table)], notes=notes
    )


def factor_section(factor: Factor, layout: Layout) -> Section:
    by, exhibits = layout.called(factor.by), []

    named = [(row, result) for row, results in factor.results.items() for result in results]
    found = list(dict.fromkeys(result.group for _, result in named))
    group = dict(zip(found, numbered_apart(layout.called(name or "blank") for name in found), strict=True)).__getitem__
    levels: dict[str | None, Value] = {result.group: group(result.group) for _, result in named}
    warned = [(f"{row.name} [{group(result.group)}]", result.warnings) for row, result in named]
    is_ordered = factor.by.casefold() == LEVEL_COLUMN and any(row.block.level_order for row in factor.results)
    for rows in (
        figure_batches([row for row, own in factor.results.items() if own]) if len(levels) <= MOST_GROUPS else ()
    ):
        lines = {row.label: {levels[result.group]: result for result in factor.results[row]} for row in rows}
        caption = f"{_shown(rows)}{_of(list(lines))} by {by}. {_BARS}"
        caption += doubts(own for own, (row, _) in zip(warned, named, strict=True) if row in rows)
        across = list(levels.values()) if is_ordered else in_order(levels.values())
        draw = partial(lines_figure, by, across, lines, is_ordered=is_ordered)
        exhibits.append(Exhibit(f"by-{factor.by}", caption, draw))
    table = Table.of_records(
        [[("observer", row.label), (by, group(r.group)), *result_tables.figure_cells(r)] for row, r in named]
    )
    caption = f"{_shown(list(factor.results))} by {by}. {interval_note([result for _, result in named])}"
    exhibits.append(Exhibit(f"by-{factor.by}", caption, table=table, advice=advice_for(warned)))
    effects = [effect.model_copy(update={"groups": tuple(map(group, effect.groups))}) for _, effect in factor.effects]
    tests = result_tables.effect_table([row.label for row, _ in factor.effects], effects, by)
    sources = "The test takes the stimuli as independent."
    if any(effect.knows_sources for effect in effects):
        sources = "The test allows for shared source images."
    caption = f"Changes from one {by} to another, in points. {sources} {_HOLM}"
    exhibits.append(Exhibit(f"by-{factor.by}-tests", caption, table=tests))
    notes = [f"With more than {MOST_GROUPS} groups there is no plot and no test."] if len(levels) > MOST_GROUPS else []
    return Section(f"By {by}", exhibits, merged_warnings(warned), notes)


def controls_section(inference: Inference) -> Section:
    rows = inference.chapter.plottable
    caption = (
        "Stimuli whose cues agree, or that show one cue alone. A cue's interference is their accuracy, less the share "
        "of conflicts that were answered with that cue, in points. p is two-sided and not corrected."
    )
    table = result_tables.control_table([row.label for row in rows], [row.result for row in rows])
    return Section("Controls", [Exhibit("controls", caption, table=table)])


def ranking_section(inference: Inference) -> Section:
    layout, what = inference.layout, headline_name(inference.chapter.cues)
    records = []
    for row, result in inference.ranking:
        shift, has_cues = result.shift, len(result.cues) > 1
        records.append(
            [
                ("rank", result.rank, whole),
                ("observer", row.label),
                ("baseline", layout.called(result.baseline or "") if shift else "itself"),
                ("n", shift.n if shift else result.n, whole),
                (f"{what} (%)", headline(result), percent),
                ("change", shift and headline(shift), points),
                ("95% interval", shift and shift.headline_interval, points),
                ("p (Holm)", shift and shift.p_holm, p_text),
                ("change in accuracy", shift.accuracy if shift and has_cues else None, points),
            ]
        )
    kind, name = ("Runs", "ranked-runs") if inference.baseline_run else ("Prompts", "ranked-prompts")
    caption = f"{kind} ranked by their change in {what} from the baseline, in points, on n shared stimuli. {_HOLM}"
    return Section(f"Ranked {kind.lower()}", [Exhibit(name, caption, table=Table.of_records(records))])


def tests_section(inference: Inference) -> Section:
    what, has_cues = headline_name(inference.chapter.cues), len(inference.chapter.cues) > 1
    records = [
        [
            ("first", first.label),
            ("second", second.label),
            ("n", shift.n, whole),
            (f"difference in {what}", headline(shift), points),
            ("95% interval", shift.headline_interval, points),
            ("p (Holm)", shift.p_holm, p_text),
            ("difference in accuracy", shift.accuracy if has_cues else None, points),
            ("its p (Holm)", shift.accuracy_p_holm if has_cues else None, p_text),
        ]
        for first, second, shift in inference.pairs
    ]
    shifts = [shift for *_, shift in inference.pairs]
    caption = (
        f"Paired tests: second minus first, in points, on the n stimuli that both saw. {interval_note(shifts)} {_HOLM}"
    )
    notes = []
    if len(inference.rows) > MOST_PAIRED:
        notes.append(
            f"With more than {MOST_PAIRED} rows each is tested against the first. `vlmbias compare` tests all pairs."
        )
    orders = {row.result.option_order for row in inference.rows} - {None}
    if "fixed" in orders and len(orders) > 1:
        caption += " Some rows had their options in one fixed order and others not, which can move a bias by itself."
    return Section("Paired tests", [Exhibit("paired-tests", caption, table=Table.of_records(records))], notes=notes)


def _of(lines: Sequence[str]) -> str:
    """A figure with one line has no legend to name it."""
    return f" of {lines[0]}" if len(lines) == 1 else ""


def _shown(rows: Sequence[Row]) -> str:
    results: list[Result] = [row.result for row in rows]
    cue = results[0].cues[0]
    return (
        f"The {cue} bias and the accuracy"
        if any(result.bias[cue] is not None for result in results)
        else "The accuracy"
    )
