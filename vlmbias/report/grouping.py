"""Telling which rows saw the same stimuli, when a run knows them by content and a log only by name."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from vlmbias.public_names import numbered_apart
from vlmbias.report.rows import Chapter, Row
from vlmbias.runs.logs.image_sets import ImageSet, logged_set
from vlmbias.scoring.known_sets import image_set, known_set
from vlmbias.scoring.matching import paired_ids
from vlmbias.stimuli import known_card, known_names
from vlmbias.trials import Block, Origin


def group_by_stimuli(rows: Sequence[Row]) -> list[Chapter]:
    """The rows in chapters, both in the order given."""
    chapters: list[Chapter] = []
    by_content: dict[tuple[str, tuple[str, ...]], Chapter] = {}
    for row in rows:
        if origin := row.block.measured:
            if (content := (origin.run.stimuli.digest, row.block.cues)) not in by_content:
                by_content[content] = _chapter_of_run(origin, known_set(row.block), chapters)
            by_content[content].rows.append(row)
    logs = [(row, known_set(row.block)) for row in rows if not row.block.measured]
    # A partial log can only be placed within a fuller one, so those come first.
    logs.sort(key=lambda log: (log[1] is None, -log[0].block.trials["id"].nunique(), logged_set(log[0].block) is None))
    said = {row: image_set(row.block) for row in rows}
    for row, claimed in logs:
        _place_log(row, claimed, chapters, said)
    places = {row: place for place, row in enumerate(rows)}
    for chapter in chapters:
        chapter.rows.sort(key=places.__getitem__)
    chapters.sort(key=lambda chapter: places[chapter.rows[0]])
    for chapter, name in zip(chapters, numbered_apart([chapter.name for chapter in chapters]), strict=True):
        chapter.name = name
    return chapters


def join(chapter: Chapter, row: Row) -> None:
    """Add a log's row under the chapter's cues and ids. Stimuli that the chapter lacks are added to it."""
    block = row.block.with_cues(chapter.cues)
    ids, listed = _ids_in(chapter, block), block.stimuli
    if not (new := listed[~listed["id"].isin(ids.keys())]).empty:
        chapter.stimuli = pd.concat([chapter.stimuli, new], ignore_index=True)
    row.block = replace(block, trials=block.trials.assign(id=[ids.get(id, id) for id in block.trials["id"]]))
    chapter.rows.append(row)


def _chapter_of_run(origin: Origin, known: str | None, chapters: list[Chapter]) -> Chapter:
    record = origin.run.stimuli
    # The same files under the same labels are one set, whatever order the options had or the lone cue was called.
    for chapter in chapters:
        if known and (chapter.known, chapter.cues) == (known, record.cues):
            return chapter
    chapter = Chapter(known or record.name, record.cues, origin.stimuli, known)
    if known is None and record.name in known_names() and known_card(record.name).has_checksum:
        chapter.notes.append(
            f"These are not exactly the files and labels of the known set {record.name}, so they stand on their own."
        )
    if record.location and any(
        row.run and row.run.stimuli.location == record.location and each.cues == record.cues
        for each in chapters
        for row in each.rows
    ):
        chapter.notes.append(
            f"These runs saw {record.name} in another state than those above. Run the older ones' commands again, "
            "which asks only what is new."
        )
    chapters.append(chapter)
    return chapter


def _place_log(row: Row, claimed: str | None, chapters: list[Chapter], said: Mapping[Row, ImageSet | None]) -> None:
    block, images = row.block, said[row]
    fitting = [c for c in chapters if block.has_cues(c.cues)]
    if images:
        fitting = [c for c in fitting if not any(images.differs_from(said[other]) for other in c.rows)]
    if claimed:
        homes = [chapter for chapter in fitting if chapter.known == claimed][:1]
    else:
        count = block.trials["id"].nunique()
        homes = [chapter for chapter in fitting if len(_ids_in(chapter, block)) == count]
    if len(homes) == 1:
        join(homes[0], row)
        note = f"{block.location} does not record its images. It is placed here by their names and labels."
        if not claimed and note not in homes[0].notes:
            homes[0].notes.append(note)
        return
    name = claimed or f"stimuli of {images if images and images.kind == 'experiment' else Path(block.location).name}"
    chapters.append(Chapter(name, block.cues, block.stimuli, known=claimed, rows=[row]))
    if homes:
        chapters[-1].notes.append(f"The names in {block.location} fit several of the sets, so it stands on its own.")


def _ids_in(chapter: Chapter, block: Block) -> dict[str, str]:
    """The chapter's id for each of the block's that has the same labels, and the same id or unambiguous name."""
    return paired_ids(chapter.stimuli, block.stimuli, [["id"], ["image"]])
