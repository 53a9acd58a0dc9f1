"""What a chapter shows, in what order, and under which captions. A section without data is left out."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from matplotlib.figure import Figure

from vlmbias.analysis import Caveat
from vlmbias.analysis.notes import headline_name, interval_note, published_order_note, rows_by_warning
from vlmbias.formats import listed, percent
from vlmbias.probes import ProbeResult
from vlmbias.report import result_tables
from vlmbias.report.gallery import Gallery
from vlmbias.report.methods import Methods, methods
from vlmbias.report.plots import answers as answer_figures
from vlmbias.report.plots import bias as bias_figures
from vlmbias.report.plots import dial
from vlmbias.report.plots import steering as steering_front
from vlmbias.report.plots.confusion import confusion_figure
from vlmbias.report.plots.perturbations import sweep_figure, sweeps
from vlmbias.report.plots.probes import probe_figures
from vlmbias.report.plots.style import MOST_LABELS, figure_batches, looks
from vlmbias.report.rows import Chapter, Row
from vlmbias.report.tables import Table
from vlmbias.scoring import Published, published
from vlmbias.steering import Search

_NAMED_ROWS = 6
_CAPTIONS = "A generic caption names no class, and a single-class caption exactly one."
_TRANSFER = (
    "on other models and sets, on stimuli that share no source with its search. Changes are in points, and p is "
    "corrected over the rows."
)
_THRESHOLDS = (
    "Thresholds in each band, by cycles an image. For a fit on a bound the figures say where it stopped, and the bound "
    "sets them as much as the data do."
)


@dataclass(eq=False)
class Exhibit:
    """A figure or a table, which is saved under `name`."""

    name: str
    caption: str
    draw: Callable[[], Figure] | None = None
    """Figures are large, so each is made only when it is saved."""
    table: Table | None = None
    choice: str | None = None
    """The exhibits of a section that have one are shown one at a time, from a menu."""
    folded: bool = False
    files: dict[str, bytes] = field(default_factory=dict)
    inches: float = 0


@dataclass(eq=False)
class Section:
    title: str
    exhibits: list[Exhibit] = field(default_factory=list)
    warnings: list[tuple[str, str]] = field(default_factory=list)
    """Whom each is about, and its message."""
    notes: list[str] = field(default_factory=list)
    gallery: Gallery | None = None
    methods: list[Methods] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.exhibits = [each for each in self.exhibits if each.table is None or each.table.columns]

    def __bool__(self) -> bool:
        return bool(self.exhibits or self.gallery or self.methods)


def sections(chapter: Chapter, gallery: Gallery | None, *, reference: bool) -> list[Section]:
    points = _published_for(chapter) if reference else None
    found = [
        _summary(chapter),
        _classes(chapter),
        _standing(chapter, points),
        _accuracy(chapter, points),
        _consistency(chapter),
        _confusion(chapter),
        _confidence(chapter),
        _perturbations(chapter),
        *probe_sections(chapter.probes),
        steering_section(chapter.searches),
        Section("Gallery", gallery=gallery, notes=gallery.notes if gallery else []),
        Section("Methods", methods=methods(chapter)),
    ]
    return [section for section in found if section]


def _published_for(chapter: Chapter) -> Published | None:
    points = published()
    fits = chapter.known == points.stimuli and set(chapter.cues) == set(points.cues)
    return points if fits and chapter.is_clean else None


def merged_warnings(rows: Iterable[tuple[str, Sequence[Caveat]]]) -> list[tuple[str, str]]:
    """Each warning once, with the rows that earned it."""
    return [(listed(names, _NAMED_ROWS), message) for message, names in rows_by_warning(rows).items()]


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
            f"{cue} bias the share of those answers that went to {cue}."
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
        ),
        Exhibit("captions", _CAPTIONS, table=result_tables.caption_table(rows)),
        Exhibit("sources", "Where each row comes from", table=result_tables.origin_table(rows), folded=True),
    ]
    return Section("Summary", exhibits, merged_warnings((row.name, row.result.warnings) for row in rows), notes)


def _classes(chapter: Chapter) -> Section | None:
    rows, marks, what = chapter.plotted, looks(chapter.plotted), headline_name(chapter.cues)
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
            exhibits.append(Exhibit(f"{kind}-by-class", caption, draw))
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
    return Section("Among published models", [Exhibit("among-published", caption, draw)])


def _accuracy(chapter: Chapter, points: Published | None) -> Section | None:
    rows = [row for row in chapter.plotted if row.result.bias[chapter.cues[0]] is not None]
    if not rows:
        return None
    caption = "Bars are 95% intervals. Near chance, a bias says little."
    caption += f" Grey marks are published models. {_about(points, rows)}" if points else ""
    draw = partial(bias_figures.accuracy_figure, rows, looks(chapter.plotted), points)
    return Section("Bias against accuracy", [Exhibit("bias-accuracy", caption, draw)])


def _consistency(chapter: Chapter) -> Section | None:
    rows = chapter.plotted
    if len(rows) < 2 or np.isnan(kappas := answer_figures.kappas(rows)).all():
        return None
    shared = "all the stimuli that a pair shares"
    if answer_figures.differ_in_non_conflicts(rows):
        shared = "the conflicts that a pair shares, since not every row saw the other stimuli"
    caption = (
        "Whether two observers are right and wrong on the same stimuli, beyond what their accuracies explain: 0 is "
        f"chance and 1 is always. Right means the {chapter.cues[0]} label, over {shared}. "
        "A blank cell is undefined."
    )
    tables = []
    if group := next((row for row in rows if row.is_people), None):
        caption += " For people it is the mean over them, and the diagonal compares them with each other."
        about = f"Error consistency with {group.name}, over {shared}."
        tables.append(Exhibit("consistency-with-people", about, table=result_tables.people_table(rows, group)))
    table = result_tables.kappa_table(rows, kappas)
    tables.append(Exhibit("error-consistency", "Error consistency of every pair", table=table, folded=True))
    draw = partial(answer_figures.consistency_figure, rows, kappas)
    return Section("Error consistency", [Exhibit("error-consistency", caption, draw), *tables])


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
        for batch in figure_batches(rows)
    ]
    table = result_tables.confidence_table(rows)
    return Section("Confidence", [*exhibits, Exhibit("confidence", "Means over valid trials.", table=table)])


def _perturbations(chapter: Chapter) -> Section:
    exhibits = []
    for kind, series in sweeps(chapter.rows).items():
        for batch in figure_batches(series):
            caption = "Bars are 95% intervals."
            if any(each.clean for each in batch):
                caption += " A dashed line is the figure without the perturbation, on the same stimuli."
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
        exhibits = [Exhibit(probe, f"{title}.", partial(_itself, figure)) for title, figure in probe_figures(results)]
        exhibits += [
            Exhibit(probe, caption, table=result_tables.probe_table(results)),
            Exhibit(f"{probe}-thresholds", _THRESHOLDS, table=result_tables.threshold_table(results)),
            Exhibit(f"{probe}-changes", "Changes on the same images.", table=result_tables.probe_shift_table(results)),
        ]
        warnings = merged_warnings((result_tables.probe_name(r, results), r.warnings) for r in results)
        found.append(Section(f"{probe.capitalize()} probe", exhibits, warnings))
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
