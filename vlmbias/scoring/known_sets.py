"""Which known stimulus set some trials were made on. A name alone doesn't prove it."""

import pandas as pd

from vlmbias.analysis.hits import is_conflict
from vlmbias.downloads import tree_digest
from vlmbias.runs.folder import RunFolder
from vlmbias.runs.psychophysics import STIMULUS_SET
from vlmbias.runs.published import published
from vlmbias.runs.records import StimuliRecord
from vlmbias.stimuli import known_card, known_names
from vlmbias.trials import Block


def known_set(block: Block) -> str | None:
    folder = RunFolder(block.source)
    if folder.exists and (record := folder.record).observer.backend != "log":
        return set_of_run(record.stimuli, folder.stimuli())
    return set_of_log(block)


def set_of_run(record: StimuliRecord, stimuli: pd.DataFrame) -> str | None:
    """The known set with exactly these files and labels."""
    files = tree_digest(dict(zip(stimuli["id"], stimuli["digest"], strict=True)))
    for name in known_names():
        card = known_card(name)
        if card.download and card.download.digest == files and set(card.labels) == set(record.labels):
            return name
    return None


def set_of_log(block: Block) -> str | None:
    """The known set that a log is of, going by its format. An export of a run doesn't say."""
    if (name := next(iter(block.trials.get(STIMULUS_SET, ())), None)) in known_names():
        return str(name)
    reference = published()
    card = known_card(reference.stimuli)
    is_export = (block.trials["id"] != block.trials["image"]).any()  # a run's ids are paths, and a log's are stems
    if is_export or (block.cues, block.labels) != (card.cues, card.labels):
        return None
    conflicts = block.trials["id"][is_conflict(block)].nunique()
    return reference.stimuli if conflicts == reference.table["n"].iloc[0] else None
