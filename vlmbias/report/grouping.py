"""Telling which rows saw the same stimuli, when a run knows them by content and a log only by name."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from vlmbias.report.rows import Chapter, Row
from vlmbias.runs.folder import RunFolder
from vlmbias.runs.image_sets import ImageSet, logged_set
from vlmbias.scoring.known_sets import image_set, set_of_log, set_of_run
from vlmbias.stimuli import known_card, known_names
from vlmbias.trials import CUE, SOURCE, Block


def group_by_stimuli(rows: Sequence[Row]) -> list[Chapter]:
    """The rows in chapters, both in the order given."""
    chapters: list[Chapter] = []
    for row in rows:
        if row.run is not None:
            digest = row.run.stimuli.digest
            home = next((c for c in chapters if (c.digest, c.cues) == (digest, row.block.cues)), None)
            (home or _chapter_of_run(row, chapters)).rows.append(row)
    logs = [(row, set_of_log(row.block)) for row in rows if row.run is None]
    # A partial log can only be placed within a fuller one, so those come first.
    logs.sort(key=lambda log: (log[1] is None, -log[0].block.trials["id"].nunique(), logged_set(log[0].block) is None))
    said = {row: image_set(row.block) for row in rows}
    for row, claimed in logs:
        _place_log(row, claimed, chapters, said)
    places = {row: place for place, row in enumerate(rows)}
    for chapter in chapters:
        chapter.rows.sort(key=places.__getitem__)
    chapters.sort(key=lambda chapter: places[chapter.rows[0]])
    seen: Counter[str] = Counter()
    for chapter in chapters:
        seen[name := chapter.name] += 1
        chapter.name = name if seen[name] == 1 else f"{name} ({seen[name]})"
    return chapters


def join(chapter: Chapter, row: Row) -> None:
    """Add a log's row under the chapter's cues and ids. Stimuli that the chapter lacks are added to it."""
    block = _with_cues(row.block, chapter.cues)
    ids = _ids_in(chapter, block)
    listed = _stimuli(block)
    if not (new := listed[~listed["id"].isin(ids.keys())]).empty:
        chapter.stimuli = pd.concat([chapter.stimuli, new], ignore_index=True)
    row.block = replace(block, trials=block.trials.assign(id=[ids.get(id, id) for id in block.trials["id"]]))
    chapter.rows.append(row)


def _chapter_of_run(row: Row, chapters: list[Chapter]) -> Chapter:
    assert row.run is not None
    record, stimuli = row.run.stimuli, RunFolder(row.block.source).stimuli()
    known = set_of_run(record, stimuli)
    # The same files under the same labels are one set, whatever order the options had or the lone cue was called.
    for chapter in chapters:
        if known and (chapter.known, chapter.cues) == (known, record.cues):
            return chapter
    chapter = Chapter(known or record.name, record.cues, stimuli, record.digest, known)
    if known is None and record.name in known_names() and known_card(record.name).download:
        chapter.notes.append(
            f"These are not exactly the files and labels of the known set {record.name}, so they stand on their own."
        )
    chapters.append(chapter)
    return chapter


def _place_log(row: Row, claimed: str | None, chapters: list[Chapter], said: Mapping[Row, ImageSet | None]) -> None:
    block, images = row.block, said[row]
    fitting = [c for c in chapters if len(c.cues) == len(block.cues) == 1 or set(c.cues) == set(block.cues)]
    if images:
        fitting = [c for c in fitting if not any(images.differs_from(said[other]) for other in c.rows)]
    if claimed:
        homes = [chapter for chapter in fitting if chapter.known == claimed][:1]
    else:
        count = block.trials["id"].nunique()
        homes = [chapter for chapter in fitting if len(_ids_in(chapter, _with_cues(block, chapter.cues))) == count]
    if len(homes) == 1:
        join(homes[0], row)
        note = f"{block.source} does not record its images. It is placed here by their names and labels."
        if not claimed and note not in homes[0].notes:
            homes[0].notes.append(note)
        return
    name = claimed or f"stimuli of {images if images and images.kind == 'experiment' else Path(block.source).name}"
    chapters.append(Chapter(name, block.cues, _stimuli(block), known=claimed, rows=[row]))
    if homes:
        chapters[-1].notes.append(f"The names in {block.source} fit several of the sets, so it stands on its own.")


def _with_cues(block: Block, cues: tuple[str, ...]) -> Block:
    """The block with its cues in this order, or its lone cue under this name."""
    renamed = {prefix + block.cues[0]: prefix + cues[0] for prefix in (CUE, SOURCE)} if len(cues) == 1 else {}
    return replace(block, cues=cues, trials=block.trials.rename(columns=renamed))


def _stimuli(block: Block) -> pd.DataFrame:
    return block.trials.drop_duplicates("id")[["id", "image", *(CUE + cue for cue in block.cues)]]


def _ids_in(chapter: Chapter, block: Block) -> dict[str, str]:
    """The chapter's id for each of the block's that has the same labels, and the same id or unambiguous name."""
    ids: dict[str, str] = {}
    for column in ("image", "id"):
        key = [column, *(CUE + cue for cue in chapter.cues)]
        ours, theirs = (side.drop_duplicates(key, keep=False) for side in (chapter.stimuli, _stimuli(block)))
        known = dict(zip(ours[key].itertuples(index=False, name=None), ours["id"], strict=True))
        pairs = zip(theirs["id"], theirs[key].itertuples(index=False, name=None), strict=True)
        ids |= {id: known[named] for id, named in pairs if named in known}
    return ids
