"""Stored replies are read again, and not asked for again, when only the way of reading them has changed."""

import logging
from collections.abc import Collection, Sequence
from typing import Any

import pyarrow as pa

from vlmbias.experiment.progress import show_progress
from vlmbias.readouts.replies import ReplyReader
from vlmbias.runs.folder import RunFolder
from vlmbias.runs.records import ConditionRecord

log = logging.getLogger(__name__)


def update_labels(folder: RunFolder, reader: ReplyReader, keys: Collection[str]) -> None:
    """Give these conditions' replies today's labels, so that none are mixed with those of other synonyms or rules."""
    changed = 0

    def updated(trials: list[dict[str, Any]]) -> list[dict[str, Any]] | None:
        nonlocal changed
        is_outdated = [trial["condition"] in keys and reader.is_outdated(trial) for trial in trials]
        if not any(is_outdated):
            return None
        changed += sum(is_outdated)
        pairs = zip(trials, is_outdated, strict=True)
        return [new for trial, is_old in pairs for new in (reader.read_again([trial]) if is_old else [trial])]

    folder.revise(updated)
    if changed:
        log.warning("%d stored replies now read differently. Their old labels are in %s.", changed, folder.replaced)


def unjudged_keys(folder: RunFolder, records: Sequence[ConditionRecord]) -> dict[str, ConditionRecord]:
    """Those of the conditions that the folder holds without their judge, by the keys that they have there."""
    held = folder.record.conditions if folder.exists else []
    return {
        old.key: new
        for new in records
        for old in held
        if "judge" in new.settings and "judge" not in old.settings and _asked(old) == _asked(new)
    }


def judge_stored(
    folder: RunFolder,
    reader: ReplyReader,
    by_old_key: dict[str, ConditionRecord],
    ids: Collection[str],
    *,
    progress: bool,
) -> None:
    """Give conditions that have a judge the trials that they lack, from the replies that were stored without it."""
    done = folder.done()

    def lacking(part: pa.Table) -> list[dict[str, Any]]:
        return [
            trial | {"condition": new.key}
            for trial in part.to_pylist()
            if (new := by_old_key.get(trial["condition"]))
            and (trial["id"] in ids and trial["order"] in new.orders and trial["repeat"] < new.repeats)
            and (new.key, trial["id"], trial["order"], trial["repeat"]) not in done
        ]

    batches = list(filter(None, map(lacking, folder.parts())))
    with show_progress(sum(map(len, batches)), enabled=progress and bool(batches)) as advance:
        for batch in batches:
            folder.append(reader.read_again(batch))
            advance(len(batch))


def _asked(record: ConditionRecord) -> dict[str, Any]:
    """All that the model's replies depend on."""
    own = record.model_dump(include={"readout", "wording", "perturbation", "image_size", "seed", "balanced_orders"})
    return own | {name: value for name, value in record.settings.items() if name != "judge"}
