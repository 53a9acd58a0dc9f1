"""How a stimulus set differs from the one that a run folder recorded."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import astuple, replace
from pathlib import Path

import pandas as pd

from vlmbias.formats import counted, listed
from vlmbias.runs.folder import RunFolder
from vlmbias.stimuli import Stimulus, StimulusSet
from vlmbias.stimuli.images import AS_STORED, Display
from vlmbias.trials import COLUMN, CUE, DISPLAY, SOURCE

_EXAMPLES = 2


def table_to_store(stimuli: StimulusSet) -> pd.DataFrame:
    table = stimuli.table().assign(digest=[each.digest for each in stimuli.stimuli])
    if any(each.display != AS_STORED for each in stimuli.stimuli):
        table[DISPLAY] = [json.dumps(astuple(each.display)) for each in stimuli.stimuli]
    return table


def stored_set(folder: RunFolder) -> StimulusSet:
    """The set as the folder recorded it, in the order of its rows. Its images cannot be opened."""
    record = folder.record.stimuli

    def stimulus(row: dict[str, str]) -> Stimulus:
        labels, sources, columns = (
            {name.removeprefix(kind): cell for name, cell in row.items() if name.startswith(kind) and pd.notna(cell)}
            for kind in (CUE, SOURCE, COLUMN)
        )
        display = Display(*json.loads(row[DISPLAY])) if DISPLAY in row else AS_STORED
        return Stimulus(row["id"], Path(), row["digest"], labels, sources, columns, display)

    rows = folder.stimuli().to_dict("records")
    found = StimulusSet(record.name, record.cues, record.labels, tuple(map(stimulus, rows)))
    if found.digest == record.digest:
        return found
    # The table does not say how its images were shown, so none may pass for one of today's.
    return replace(found, stimuli=tuple(replace(each, digest=f"unknown {each.digest}") for each in found.stimuli))


def same_images(old: StimulusSet, new: StimulusSet) -> dict[str, Stimulus]:
    """For each new stimulus's id, the old one with the same file and display. Among copies, that with the same id."""
    copies: dict[object, dict[str, Stimulus]] = defaultdict(dict)
    for each in old.stimuli:
        copies[each.digest, each.display][each.id] = each
    found = ((each.id, copies.get((each.digest, each.display))) for each in new.stimuli)
    return {id: own.get(id) or next(iter(own.values())) for id, own in found if own}


def differences(old: StimulusSet, new: StimulusSet) -> list[str]:
    """In words for the user, such as `1 image was dropped (cat3.png)`."""
    same, old_ids, new_ids = same_images(old, new), {s.id for s in old.stimuli}, {s.id for s in new.stimuli}
    before = {id: each for id, each in same.items() if each.id == id or each.id not in new_ids}
    pairs = [(before[each.id], each) for each in new.stimuli if each.id in before]
    fresh = [each.id for each in new.stimuli if each.id not in before]

    def changed(part: Callable[[Stimulus], object]) -> list[str]:
        return [now.id for then, now in pairs if part(then) != part(now)]

    found = {
        "dropped": sorted(old_ids - new_ids - {each.id for each in before.values()}),
        "added": [id for id in fresh if id not in old_ids],
        "with a changed file": [id for id in fresh if id in old_ids],
        "renamed": [f"{then.id} to {now.id}" for then, now in pairs if then.id != now.id],
        "with other labels": changed(lambda each: dict(each.labels)) if set(old.cues) == set(new.cues) else [],
        "with other source images": changed(lambda each: dict(each.sources)),
        "with other values in the manifest's columns": changed(lambda each: dict(each.columns)),
    }
    images = [f"{counted(len(ids), 'image')} {what} ({listed(ids, _EXAMPLES)})" for what, ids in found.items() if ids]
    return [*images, *_of_the_whole(old, new)]


def _of_the_whole(old: StimulusSet, new: StimulusSet) -> Iterator[str]:
    if old.cues != new.cues:
        yield f"the cues are {listed(new.cues)}, and were {listed(old.cues)}"
    if old.labels != new.labels:
        parts = [_lacking("gained", new.labels, old.labels), _lacking("lost", old.labels, new.labels)]
        change = " and ".join(filter(None, parts)) or "another order"
        yield f"the list of labels has {change}, which changes every question that offers it"


def _lacking(verb: str, labels: Sequence[str], others: Sequence[str]) -> str:
    only = [repr(label) for label in labels if label not in others]
    return f"{verb} {listed(only)}" if only else ""
