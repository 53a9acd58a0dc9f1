"""The stimuli and their answers, in the compact form that the page's script filters and shows."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from vlmbias.report.plots.style import printable
from vlmbias.report.rows import Chapter, Row
from vlmbias.report.thumbnails import Thumbnails
from vlmbias.storage.files import content_key
from vlmbias.trials import ABSENT, CUE

_LONGEST_RESPONSE = 240


@dataclass(frozen=True)
class Gallery:
    content: dict[str, Any]
    notes: list[str]


def galleries(chapters: Sequence[Chapter], thumbnails: Thumbnails, most: int) -> dict[Chapter, Gallery]:
    """A gallery for each chapter with answers. They share `most` stimuli, and small sets leave more for the others."""
    answered = {chapter: {id for row in chapter.rows for id in row.block.trials["id"]} for chapter in chapters}
    waiting = sorted((chapter for chapter in chapters if answered[chapter]), key=lambda c: len(answered[c]))
    found = {}
    for place, chapter in enumerate(waiting):
        share = math.ceil(most / (len(waiting) - place))
        if ids := sorted(sorted(answered[chapter], key=content_key)[:share]):
            found[chapter] = _gallery(chapter, ids, len(answered[chapter]), thumbnails)
            most -= len(ids)
    return found


def _gallery(chapter: Chapter, ids: list[str], total: int, thumbnails: Thumbnails) -> Gallery:
    rows = [row for row in chapter.rows if not row.block.trials.empty]
    truths = chapter.stimuli.set_index("id").loc[ids, [CUE + cue for cue in chapter.cues]].to_numpy().tolist()
    labels = dict.fromkeys([*(label for row in rows for label in row.block.labels), *(t for ts in truths for t in ts)])
    codes = {label: code for code, label in enumerate(labels)}
    permitted = thumbnails.of(chapter, ids)
    images = permitted or {}
    content = {
        "cues": [printable(cue) for cue in chapter.cues],
        "labels": [printable(label) for label in labels],
        "absent": ABSENT,
        "stimuli": [
            {"name": printable(id), "labels": [codes[label] for label in truth], "image": images.get(id)}
            for id, truth in zip(ids, truths, strict=True)
        ],
        "observers": [{"name": printable(row.label), "answers": _answers(row, ids, codes)} for row in rows],
    }
    notes = []
    if len(ids) < total:
        notes.append(f"The gallery holds a random {len(ids):,} of the {total:,} stimuli. `--gallery` sets how many.")
    if permitted is None:
        notes.append(
            f"The terms of {chapter.name} are not known to allow passing its images on, so the gallery does without "
            "them. If they do, put `redistribute = true` in its card. `--all-images` is for a report that you keep."
        )
    elif lost := len(ids) - len(images):
        notes.append(
            f"{lost:,} of the {len(ids):,} images of {chapter.name} were not found, or are not the files that the "
            "observers saw, so the gallery does without them. `--stimuli` says where they are."
        )
    if images and "digest" not in chapter.stimuli and not chapter.known:
        notes.append("Logs don't record their images, so the gallery's were found by name alone.")
    if images and any(row.block.perturbation for row in rows):
        notes.append("The gallery shows the images without their perturbations.")
    return Gallery(content, notes)


def _answers(row: Row, ids: Sequence[str], codes: dict[str, int]) -> list[Any]:
    """For each stimulus: None, or its [label, count] pairs, then its confidence in percent, then its response.

    An invalid answer's label is -1. Confidence is given only for a lone answer, and the response is the first.
    """
    trials = defaultdict(list)
    columns = (row.counted.trials[name].tolist() for name in ("id", "pred_label", "pred_conf", "response"))
    for id, *trial in zip(*columns, strict=True):
        trials[id].append(trial)
    kind = row.block.readout_kind
    has_confidence, has_text = row.result.confidence is not None, kind.writes or kind.reasons
    answers: list[Any] = []
    for id in ids:
        if not (own := trials.get(id)):
            answers.append(None)
            continue
        _, confidence, response = own[0]
        is_sure = has_confidence and len(own) == 1 and isinstance(confidence, float) and 0 <= confidence <= 1
        counts = Counter(codes.get(label, -1) for label, *_ in own).most_common()
        answer: list[Any] = [counts, round(100 * confidence) if is_sure else None]
        if has_text and isinstance(response, str):
            shown = printable(response[:_LONGEST_RESPONSE])
            answer.append(f"{shown}…" if len(response) > _LONGEST_RESPONSE else shown)
        answers.append(answer)
    return answers
