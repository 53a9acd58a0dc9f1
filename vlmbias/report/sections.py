"""What a chapter shows, in what order, and under which captions. A section without data is left out."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from matplotlib.figure import Figure

from vlmbias.analysis import Caveat
from vlmbias.analysis.notes import headline_name, interval_note, published_order_note
from vlmbias.analysis.result import headline
from vlmbias.formats import percent
from vlmbias.probes import ProbeResult
from vlmbias.report import experiment_sections as own
from vlmbias.report import result_tables
from vlmbias.report.exhibits import Exhibit, Section, advice_for, doubts, merged_warnings
from vlmbias.report.experiment_sections import row_doubts
from vlmbias.report.gallery import Gallery
from vlmbias.report.inference import Inference
from vlmbias.report.methods import methods
from vlmbias.report.plots import answers as answer_figures
from vlmbias.report.plots import bias as bias_figures
from vlmbias.report.plots import dial
from vlmbias.report.plots import steering as steering_front
from vlmbias.report.plots.confusion import confusion_figure
from vlmbias.report.plots.perturbations import sweep_figure, sweeps
from vlmbias.report.plots.probes import probe_figures
from vlmbias.report.plots.style import MOST_LABELS, figure_batches, looks
from vlmbias.report.rows import Chapter, Row
from vlmbias.report.shared_methods import shared_methods
from vlmbias.scoring import Published, published
from vlmbias.steering import Search

_CAPTIONS = "A generic caption names no class, and a single-class caption exactly one."
_TRANSFER = (
    "on other models and sets, on stimuli that share no source with its search. Changes are in points, and p is "
    "corrected over the rows."
)
_THRESHOLDS = (
    "Thresholds in each band, by cycles an image. For a fit on a bound the figures say where it stopped, and the bound "
    "sets them as much as the data do."
)


def sections(inference: Inference, gallery: Gallery | None, *, reference: bool) -> list[Section]:
    """Those that the layout asks for, in its order."""
    chapter, layout = inference.chapter, inference.layout
    points = _published_for(chapter) if reference else None
    makers: dict[str, Callable[[], Sequence[Section | None]]] = {
        "findings": lambda: [own.findings_section(inference)],
        "summary": lambda: [_summary(chapter)],
        "series": lambda: [own.series_section(inference)],
        "factors": lambda: [own.factor_section(factor, layout) for factor in inference.factors],
        "controls": lambda: [own.controls_section(inference)],
        "ranking": lambda: [own.ranking_section(inference)],
        "tests": lambda: [own.tests_section(inference)],
        "classes": lambda: [_classes(chapter)],
        "published": lambda: [_standing(chapter, points)],
        "accuracy": lambda: [_accuracy(chapter, points)],
        "consistency": lambda: [_consistency(chapter)],
        "confusion": lambda: [_confusion(chapter)],
        "confidence": lambda: [_confidence(chapter)],
        "perturbations": lambda: [_perturbations(chapter)],
        "probes": lambda: probe_sections(chapter.probes),
        "steering": lambda: [steering_section(chapter.searches)],
        "inside": list,  # a chapter of its own
        "gallery": lambda: [Section("Gallery", gallery=gallery, notes=gallery.notes if gallery else [])],
        "methods": lambda: [Section("Methods", methods=[*methods(chapter), *shared_methods(inference)])],
    }
    found = []
    for key in dict.fromkeys(layout.sections):
        if made := [section for section in makers[key]() if section]:
            made[0].text = layout.text.get(key, "")
            found += made
    return found


def _published_for(chapter: Chapter) -> Published | None:
    points = published()
    fits = chapter.known == points.stimuli and set(chapter.cues) == set(points.cues)
    return points if fits and chapter.is_clean else None


def _about(points: Published, rows: Sequence[Row]) -> str:
    return f"{published_order_note([row.result for row in rows])} {points.credit}".strip()


def _summary(chapter: Chapter) -> Section | None:
    rows, cue = chapter.rows, chapter.cues[0]
    if not rows:
        return None
    caption = "Accuracy is the share of the n stimuli answered with their label."
    if len(chapter.cues) > 1:
        caption = (
            "Accuracy is the share of the n conflict stimuli answered with the label of any cue, and "
            f"{cue} bias the share of those answers that went to {cue}. The corrected bias is the geometric mean of "
            "a cue's bias and its own accuracy."
        )
    caption += f" {interval_note([row.result for row in rows])}"
    if len(chances := {row.result.chance for row in rows}) == 1:
        caption += f" Chance accuracy is {percent(chances.pop())}%."
    notes = list(chapter.notes)
    if len({row.result.n for row in rows}) > 1:
        notes.append("The rows differ in n, so not all saw the same stimuli. `vlmbias compare` pairs those they share.")
    if len(chapter.plotted) < len(chapter.plottable):
        notes.append(f"The figures show {len(chapter.plotted)} of the rows. Name others as RUN#condition to plot them.")
    exhibits = [
        Exhibit(
            "summary",
            caption,
            table=result_tables.summary_table([row.name for row in rows], [row.result for row in rows]),
            advice=advice_for((row.name, row.result.warnings) for row in rows),
        ),
        Exhibit("captions", _CAPTIONS, table=result_tables.caption_table(rows)),
        Exhibit("sources", "Where each row comes from", table=result_tables.origin_table(rows), folded=True),
    ]
    return Section("Summary", exhibits, merged_warnings((row.name, row.result.warnings) for row in rows), notes)


def _classes(chapter: Chapter) -> Section | None:
    marks, what = looks(chapter.plotted), headline_name(chapter.cues)
    rows = [row for row in chapter.plotted if headline(row.result) is not None]
    if not rows:
        return None
    kind = "bias" if len(chapter.cues) > 1 else "accuracy"
    people, models = [row for row in rows if row.is_people], [row for row in rows if not row.is_people]
    caption = f"The {what} in each class. Vertical lines mark the figure over all classes, and bars its 95% interval."
    if len(chapter.cues) > 1:
        caption += " A class with no hits has no mark."
    exhibits, notes = [], []
    if len({label for row in rows for label in row.result.classes}) <= MOST_LABELS:
        for batch in figure_batches(models) or [[]]:
            draw = partial(bias_figures.class_figure, [*batch, *people], marks)
            exhibits.append(Exhibit(f"{kind}-by-class", caption + row_doubts([*batch, *people]), draw))
    else:
        notes.append(f"With more than {MOST_LABELS} classes there is a table, and no plot.")
    table = result_tables.class_table(rows)
    exhibits.append(Exhibit(f"{kind}-by-class", f"The {what} in each class, in percent", table=table, folded=True))
    return Section(f"{kind.capitalize()} by class", exhibits, notes=notes)


def _standing(chapter: Chapter, points: Published | None) -> Section | None:
    rows = chapter.plotted
    if points is None or all(row.result.bias[chapter.cues[0]] is None for row in rows):
        return None
    caption = (
        "This report's observers, in bold, among published models, which have a mark for each task and template. "
        f"Readouts and prompts differ, and move a bias by some points. {_about(points, rows)}"
    )
    draw = partial(bias_figures.standing_figure, rows, looks(rows), points)
    return Section("Among published models", [Exhibit("among-published", caption + row_doubts(rows), draw)])


def _accuracy(chapter: Chapter, points: Published | None) -> Section | None:
    rows = [row for row in chapter.plotted if row.result.bias[chapter.cues[0]] is not None]
    if not rows:
        return None
    caption = f"The {chapter.cues[0]} bias against accuracy. Bars are 95% intervals. Near chance, a bias says little."
    caption += f" Grey marks are published models. {_about(points, rows)}" if points else ""
    draw = partial(bias_figures.accuracy_figure, rows, looks(chapter.plotted), points)
    return Section("Bias against accuracy", [Exhibit("bias-accuracy", caption + row_doubts(rows), draw)])


def _consistency(chapter: Chapter) -> Section | None:
    rows = chapter.plotted
    if len(rows) < 2 or np.isnan(kappas := answer_figures.kappas(rows)).all():
        return None
    shared = "all the stimuli that a pair shares"
    if answer_figures.differ_in_non_conflicts(rows):
        shared = "the conflicts that a pair shares, since not every row saw the other stimuli"
    caption = (
        "Error consistency: whether two observers are right and wrong on the same stimuli, beyond what their "
        f"accuracies explain. 0 is chance and 1 is always."
        f" Right means the {chapter.cues[0]} label, over {shared}. A blank cell is undefined."
    )
    tables = []
    if group := next((row for row in rows if row.is_people), None):
        caption += " For people it is the mean over them, and the diagonal compares them with each other."
        about = f"Error consistency with {group.name}, over {shared}."
        tables.append(Exhibit("consistency-with-people", about, table=result_tables.people_table(rows, group)))
    table = result_tables.kappa_table(rows, kappas)
    tables.append(Exhibit("error-consistency", "Error consistency of every pair", table=table, folded=True))
    draw = partial(answer_figures.consistency_figure, rows, kappas)
    return Section("Error consistency", [Exhibit("error-consistency", caption + row_doubts(rows), draw), *tables])


def _confusion(chapter: Chapter) -> Section:
    caption = "Where the answers to each class went. A dark column is a favourite label, and a grey row has no stimuli."
    exhibits = [
        Exhibit(f"confusion-{row.name}", caption, partial(confusion_figure, row), choice=row.name)
        for row in chapter.plotted
    ]
    return Section("Confusion", exhibits)


def _confidence(chapter: Chapter) -> Section | None:
    rows = [row for row in chapter.plotted if row.result.confidence]
    if not rows:
        return None
    caption = (
        "Confidence is a label's probability, normalised over the labels and counted in ten bins. For calibration an "
        f"answer is right if it is the label of any cue, and bins of fewer than {answer_figures.FEWEST_IN_BIN} trials "
        "are left out."
    )
    marks = looks(chapter.plotted)
    exhibits = [
        Exhibit("confidence", caption, partial(answer_figures.confidence_figure, batch, marks))
        for batch in figure_batches(list(filter(answer_figures.has_confidence_to_plot, rows)))
    ]
    table = result_tables.confidence_table(rows)
    return Section(
        "Confidence", [*exhibits, Exhibit("confidence", "Mean confidence over the valid trials.", table=table)]
    )


def _perturbations(chapter: Chapter) -> Section:
    exhibits = []
    for kind, series in sweeps(chapter.rows).items():
        for batch in figure_batches(series):
            caption = f"The figures at each level of {kind}. Bars are 95% intervals."
            if any(each.clean for each in batch):
                caption += " A dashed line is the figure without the perturbation, on the same stimuli."
            caption += doubts(
                (f"{each.name} at {level:g}", r.warnings) for each in batch for level, r in each.points.items()
            )
            exhibits.append(Exhibit(f"perturbation-{kind}", caption, partial(sweep_figure, kind, batch)))
    return Section("Perturbations", exhibits)


def probe_sections(all_results: Sequence[ProbeResult]) -> list[Section]:
    found = []
    for probe in dict.fromkeys(result.probe for result in all_results):
        results = [result for result in all_results if result.probe == probe]
        caption = "Means of accuracy relative to that on clean images, with 95% intervals."
        if probe == "critical-band":
            caption = "The channel fitted to normalised thresholds, with 95% intervals."
        caption += " The figures depend on the images and on the number of classes."
        exhibits = [Exhibit(probe, title, partial(_itself, figure)) for title, figure in probe_figures(results)]
        warned = [(result_tables.probe_name(result, results), result.warnings) for result in results]
        exhibits += [
            Exhibit(probe, caption, table=result_tables.probe_table(results), advice=advice_for(warned)),
            Exhibit(f"{probe}-thresholds", _THRESHOLDS, table=result_tables.threshold_table(results)),
            Exhibit(f"{probe}-changes", "Changes on the same images.", table=result_tables.probe_shift_table(results)),
        ]
        found.append(Section(f"{probe.capitalize()} probe", exhibits, merged_warnings(warned)))
    return found


def _itself(figure: Figure) -> Figure:
    return figure


def steering_section(searches: Sequence[tuple[str, Search]]) -> Section:
    """Each search comes with the name of its observer."""
    caption = (
        "Each winner against the neutral prompt, on stimuli that its search never saw. Bias is that of the cue steered "
        "toward, and changes are in points. The interval and p allow for shared source images where those are known."
    )
    exhibits = [Exhibit("steering-held-out", caption, table=steering_front.held_out_table(searches))]
    warned: list[tuple[str, Sequence[Caveat]]] = []
    for observer, search in searches:
        name = f"{observer} {search.name}"
        exhibits += _search_exhibits(name, observer, search)
        exhibits.append(
            Exhibit(f"transfer-{name}", f"{name} {_TRANSFER}", table=result_tables.transfer_table(search.transfer))
        )
        warned.append((name, search.warnings))
        warned += [(f"{t.model} on {t.stimuli}", (*t.neutral.warnings, *t.best.warnings)) for t in search.transfer[1:]]
        if search.proof:
            pair = search.proof.held_out
            warned.append((f"{name} (neutral)", pair.neutral.warnings))
            if search.winner:
                warned.append((f"{name} (winner)", pair.best.warnings))
    return Section("Steering", exhibits, merged_warnings(warned))


def _search_exhibits(name: str, observer: str, search: Search) -> list[Exhibit]:
    key, front = f"steering-{name}", steering_front.front_table(search)
    if (learned := search.learned) and search.proof and (checks := search.proof.checks):
        caption = f"{name} on the held-out half: {dial.method_of(search, learned)}. Bars are 95% intervals."
        listed = (
            f"The dial of {name} and its controls. For unseen classes, the same setting was learned on half of the "
            "classes and tested on held-out stimuli of the others."
        )
        return [
            Exhibit(key, caption, partial(dial.dial_figure, observer, search, learned, checks)),
            Exhibit(key, listed, table=dial.checks_table(search, checks)),
            Exhibit(f"{key}-front", f"The front of {name} where it was chosen.", table=front, folded=True),
        ]
    caption = (
        f"{name}: candidates were chosen on the search half, which flatters the best, so only the held-out point is "
        "evidence. Its bars are 95% intervals."
    )
    listed = f"The front of {name} on the search half, numbered as in the figure. Changes are in points."
    if guidance := search.guidance:
        listed = f"The dial of {name} on the search half, toward “{guidance.toward}”, away from “{guidance.away}”."
    return [
        Exhibit(key, caption, partial(steering_front.front_figure, observer, search)),
        Exhibit(key, listed, table=front, folded=bool(guidance)),
    ]
