"""Stored replies are read again, and not asked for again, when only the way of reading them has changed."""

import logging
from collections.abc import Collection, Sequence
from typing import Any

from vlmbias.experiment.progress import show_progress
from vlmbias.readouts.replies import ReplyReader
from vlmbias.records import ConditionRecord
from vlmbias.runs.folder import RunFolder
from vlmbias.storage.files import content_key
from vlmbias.trials import BOOKKEEPING

log = logging.getLogger(__name__)


def update_labels(folder: RunFolder, reader: ReplyReader, keys: Collection[str]) -> None:
    """Give these conditions' replies today's labels, so that none are mixed with those of other synonyms or rules."""
    changed = 0

    def updated(trials: list[dict[str, Any]]) -> list[dict[str, Any]] | None:
        nonlocal changed
        is_outdated = [trial["condition"] in keys and bool(reader.changes(trial)) for trial in trials]
        if not any(is_outdated):
            return None
        changed += sum(is_outdated)
        pairs = zip(trials, is_outdated, strict=True)
        return [new for trial, is_old in pairs for new in (reader.read_again([trial]) if is_old else [trial])]

    folder.revise(updated)
    if changed:
        log.warning("%d stored replies now read differently. Their old labels are in %s.", changed, folder.replaced)


def twins(folder: RunFolder, records: Sequence[ConditionRecord]) -> dict[str, ConditionRecord]:
    """For each stored condition that differs from one of `records` only in its judge: its key, and that record."""
    held = folder.record.conditions if folder.exists else []
    by_question = {question_key(new): new for new in records}
    return {old.key: new for old in held if (new := by_question.get(question_key(old))) and new.key != old.key}


def borrow_replies(
    folder: RunFolder,
    reader: ReplyReader,
    by_old_key: dict[str, ConditionRecord],
    ids: Collection[str],
    *,
    progress: bool,
) -> None:
    """Give conditions the trials that they lack, from the replies that their twins hold."""
    done = folder.done()
    batches = []
    for part in folder.parts():
        batch = []
        for trial in part.to_pylist():
            new = by_old_key.get(trial["condition"])
            if new and trial["id"] in ids and trial["order"] in new.orders and trial["repeat"] < new.repeats:
                identity = (new.key, trial["id"], trial["order"], trial["repeat"])
                if identity not in done:
                    done.add(identity)
                    batch.append(trial | {"condition": new.key})
        if batch:
            batches.append(batch)
    with show_progress(sum(map(len, batches)), enabled=progress and bool(batches)) as advance:
        for batch in batches:
            folder.append(reader.read_again(batch))
            advance(len(batch))


def question_key(record: ConditionRecord) -> str:
    """A digest of all that a single reply depends on."""
    own = record.model_dump(mode="json", exclude={*BOOKKEEPING, "prompt", "orders", "repeats", "settings"})
    return content_key(own, record.settings | {"judge": None})
