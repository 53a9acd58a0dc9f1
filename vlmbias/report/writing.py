"""`report`: one HTML file, and its figures and tables as files of their own."""

import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from vlmbias.analysis.groups import group_columns
from vlmbias.errors import InputError, at_least, refuse_unknown
from vlmbias.inside.results import Inspection
from vlmbias.model_vs_human import Benchmark
from vlmbias.probes import ProbeResults
from vlmbias.report.benchmark_sections import benchmark_chapter
from vlmbias.report.benchmarks import gather_benchmarks, is_benchmark
from vlmbias.report.exhibits import Exhibit, Section
from vlmbias.report.gallery import galleries
from vlmbias.report.gathering import gather, named_inputs
from vlmbias.report.inference import Inference
from vlmbias.report.inside_sections import inside_chapter, is_only_inspection
from vlmbias.report.layout import read_layout
from vlmbias.report.page import SIGNATURE, page
from vlmbias.report.plots.style import FIGURE_FORMATS, paper_style, rendered
from vlmbias.report.rows import Chapter
from vlmbias.report.sections import sections
from vlmbias.report.tables import TABLE_FORMATS, captioned_figure, captioned_table
from vlmbias.report.thumbnails import Thumbnails
from vlmbias.scoring import Results
from vlmbias.scoring.baselines import Baseline, baseline_run
from vlmbias.scoring.inputs import Input
from vlmbias.steering import Steering
from vlmbias.storage.files import user_path, write_whole
from vlmbias.storage.folders import refuse_file_in_the_way
from vlmbias.storage.own_files import save_own

log = logging.getLogger(__name__)

FORMATS = (*FIGURE_FORMATS, *TABLE_FORMATS)

Reportable = Input | ProbeResults | Steering | Benchmark | Inspection


@dataclass(frozen=True)
class Report:
    """What was written."""

    path: Path
    files: tuple[Path, ...]
    """The figures, tables and methods paragraphs, if a folder was given for them."""
    sections: tuple[tuple[str, str], ...]
    """The stimulus set and the title of each section."""
    warnings: tuple[str, ...]
    notes: tuple[str, ...]

    def to_json(self) -> dict[str, Any]:
        """What `--json` prints."""
        return {
            "report": str(self.path),
            "files": [str(file) for file in self.files],
            "sections": [{"stimuli": stimuli, "title": title} for stimuli, title in self.sections],
            "warnings": list(self.warnings),
            "notes": list(self.notes),
        }


def write_report(
    sources: Reportable | Iterable[Reportable],
    out: str | Path,
    *,
    figures: str | Path | None = None,
    formats: Sequence[str] | None = None,
    names: Sequence[str] = (),
    title: str | None = None,
    layout: str | Path | Mapping[str, Any] | None = None,
    by: str | Sequence[str] = (),
    against: str | None = None,
    baseline: Baseline | None = None,
    stimuli: str | Path | Sequence[str | Path] = (),
    gallery: int = 2000,
    all_images: bool = False,
    reference: bool = True,
    reparse: bool = False,
    calibrate: bool = False,
) -> Report:
    """Write a self-contained HTML report on stored trials. The arguments are the flags of `vlmbias report`.

    `layout` may also be a dict with the keys of a layout file.
    """
    path, folder = user_path(out), None if figures is None else user_path(figures)
    _check_places(path, folder)
    kinds = _formats(formats, folder)
    at_least(0, gallery=gallery)
    thumbnails = Thumbnails([stimuli] if isinstance(stimuli, str | Path) else stimuli, all_images=all_images)
    names = [names] if isinstance(names, str) else names
    inputs = given = named_inputs(sources, names)
    benchmarks = [each for each in inputs if is_benchmark(each[0])]
    inputs = [each for each in inputs if not any(each is other for other in benchmarks)]
    inputs = [each for each in inputs if not is_only_inspection(each[0])]
    plan = read_layout(layout, title=title, by=by, against=against, baseline=isinstance(baseline, str) and baseline)
    split = (effect.by for each, _ in inputs if isinstance(each, Results) for effect in each.factors)
    plan = plan.model_copy(update={"by": plan.by or tuple(dict.fromkeys(split))})
    with paper_style(plan):
        run = baseline_run(baseline or plan.baseline)
        chapters, known = gather(inputs, plan, reparse=reparse, calibrate=calibrate, reference=reference)
        parts = []
        if benchmarks:
            found, also_known = gather_benchmarks(
                benchmarks, plan, calibrate=calibrate, reparse=reparse, reference=reference
            )
            parts, known = [benchmark_chapter(found, plan)], known | also_known
        inside, models = inside_chapter(given, plan)
        plan.warn_of_unused(known | models)
        inferences = [Inference(chapter, plan, run) for chapter in chapters]
        _refuse_what_fits_nothing(inferences or [Inference(Chapter("", (), pd.DataFrame()), plan, run)])
        shown = galleries(chapters, thumbnails, gallery if "gallery" in plan.sections else 0)
        parts += [(each.chapter, sections(each, shown.get(each.chapter), reference=reference)) for each in inferences]
        parts += [inside] if inside else []
        exhibits = _named_exhibits(parts)
        for exhibit in exhibits:
            _make_files(exhibit, kinds)

    everything = [section for _, own in parts for section in own]
    files = {
        f"{e.name}.{kind}": content for e in exhibits for kind, content in e.files.items() if _is_wanted(kind, kinds)
    }
    if paragraphs := dict.fromkeys(each.paragraph for section in everything for each in section.methods):
        files["methods.txt"] = ("\n\n".join(paragraphs) + "\n").encode(errors="replace")
    if folder:
        save_own(folder, files)
    write_whole(path, page(plan, parts, thumbnails.addresses))
    report = Report(
        path=path,
        files=tuple(folder / name for name in files) if folder else (),
        sections=tuple((chapter.name, section.title) for chapter, own in parts for section in own),
        warnings=tuple(f"{who}: {message}" for section in everything for who, message in section.warnings),
        notes=tuple(note for section in everything for note in section.notes),
    )
    if len(chapters) > 1:
        log.info("The sources are on %d stimulus sets, which are shown apart.", len(chapters))
    for note in report.notes:
        log.info("%s", note)
    if report.warnings:
        log.warning("Some figures are doubtful. The report says why, in %d warning(s).", len(report.warnings))
    return report


def _refuse_what_fits_nothing(inferences: Sequence[Inference]) -> None:
    """A column, a value or a baseline needs only one chapter that has it."""
    layout, rows = inferences[0].layout, [row for each in inferences for row in each.chapter.rows]
    for by in layout.by:
        if not any(factor.by == by for each in inferences for factor in each.factors):
            group_columns(list({column: None for row in rows for column in row.block.trials}), by)
            raise InputError(f"No row with answers to conflicts can be split by {by}.")
    if layout.against and not any(each.series for each in inferences):
        if not (known := {name: None for row in rows for name in row.block.values}):
            raise InputError(
                f"No run has any value to plot against. Give each one, as in --value {layout.against}=100."
            )
        refuse_unknown("value for --against:", [layout.against], known)
        raise InputError(f"--against needs two runs on one set that differ in {layout.against}.")
    if (layout.baseline or inferences[0].baseline_run) and not any(each.ranking for each in inferences):
        raise InputError(
            "No row can be tested against that baseline. It is a prompt of the runs, or a run with their conditions "
            "and stimuli. Pick one condition of it as RUN#condition."
        )


def _is_wanted(ending: str, kinds: Sequence[str]) -> bool:
    """LaTeX for a figure is of use only beside its PDF."""
    return ending.rpartition(".")[2] in kinds and (ending != "figure.tex" or "pdf" in kinds)


def _check_places(path: Path, folder: Path | None) -> None:
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise InputError(f"--out needs the name of a file that ends in .html, not {path}.")
    if path.is_file():
        with path.open("rb") as file:
            start = file.read(1024)
        if start and SIGNATURE not in start:
            raise InputError(f"{path} exists and is not a report of vlmbias. Remove it, or choose another --out.")
    refuse_file_in_the_way(path.parent)
    if folder is not None:
        if folder.absolute().is_relative_to(path.absolute()):
            raise InputError(f"{path} is a file, the report, so the figures cannot be saved inside it.")
        refuse_file_in_the_way(folder)


def _formats(formats: Sequence[str] | None, folder: Path | None) -> Sequence[str]:
    if folder is None and formats is not None:
        raise InputError("--formats chooses the files for --figures, so give that folder too.")
    if formats is None:
        return FORMATS if folder else ()
    kinds = [kind.strip(" .").lower() for kind in (formats.split(",") if isinstance(formats, str) else formats)]
    refuse_unknown("format", kinds, FORMATS)
    return kinds


def _named_exhibits(parts: Sequence[tuple[Chapter, Sequence[Section]]]) -> list[Exhibit]:
    """Every exhibit, under a name that is safe in any file system and in LaTeX, and is its own."""
    exhibits, taken = [], set()
    for chapter, own in parts:
        for exhibit in (exhibit for section in own for exhibit in section.exhibits):
            words = f"{chapter.name[:40]}-{exhibit.name}" if len(parts) > 1 else exhibit.name
            name = stem = re.sub(r"[^a-z0-9]+", "-", words.lower())[:100].strip("-")
            number = 1
            while (name, exhibit.table is None) in taken:
                number += 1
                name = f"{stem}-{number}"
            taken.add((name, exhibit.table is None))
            exhibit.name = name
            exhibits.append(exhibit)
    return exhibits


def _make_files(exhibit: Exhibit, kinds: Sequence[str]) -> None:
    if exhibit.table is not None:
        texts = exhibit.table.files() | {"table.tex": captioned_table(exhibit.table, exhibit.name, exhibit.caption)}
        exhibit.files = {kind: text.encode(errors="replace") for kind, text in texts.items()}
    if exhibit.draw is not None:
        figure = exhibit.draw()
        # The page makes a PNG from the SVG when asked. A PDF is slow to make, and a menu has a figure for every row.
        in_page = ("svg",) if exhibit.choice else ("svg", "pdf")
        exhibit.files = rendered(figure, [kind for kind in FIGURE_FORMATS if kind in (*in_page, *kinds)])
        exhibit.inches = figure.get_figwidth()
        latex = captioned_figure(exhibit.name, exhibit.caption, exhibit.inches)
        exhibit.files["figure.tex"] = latex.encode(errors="replace")
