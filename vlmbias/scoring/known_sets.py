"""Which stimulus set some trials were made on. A name alone doesn't prove it."""

import pandas as pd

from vlmbias.analysis.hits import is_conflict
from vlmbias.downloads import tree_digest
from vlmbias.runs.folder import RunFolder
from vlmbias.runs.image_sets import ImageSet, logged_set, set_of_experiment
from vlmbias.runs.published import published
from vlmbias.runs.records import StimuliRecord
from vlmbias.stimuli import known_card, known_names
from vlmbias.stimuli.file_names import read_names
from vlmbias.trials import SOURCE, Block

_DIGEST_SHOWN = 12


def known_set(block: Block) -> str | None:
    folder = RunFolder(block.source)
    if folder.exists and (record := folder.record).observer.backend != "log":
        return set_of_run(record.stimuli, folder.stimuli())
    return set_of_log(block)


def image_set(block: Block) -> ImageSet | None:
    """What a run or log says of its images, if anything."""
    folder = RunFolder(block.source)
    if not folder.exists or (record := folder.record).observer.backend == "log":
        return logged_set(block)
    stimuli = folder.stimuli()
    if known := set_of_run(record.stimuli, stimuli):
        return ImageSet("known", known)
    names = read_names(stimuli["image"].tolist(), where=block.source, labels=block.labels, cue_count=1).names
    if len(codes := {name.experiment for name in names}) == 1 and all(codes):
        return set_of_experiment(codes.pop())
    return ImageSet("digest", record.stimuli.digest[:_DIGEST_SHOWN])


def set_of_run(record: StimuliRecord, stimuli: pd.DataFrame) -> str | None:
    """The known set with exactly these files and labels."""
    files = tree_digest(dict(zip(stimuli["id"], stimuli["digest"], strict=True)))
    for name in known_names():
        card = known_card(name)
        if card.download and card.download.digest == files and set(card.labels) == set(record.labels):
            return name
    return None


def set_of_log(block: Block) -> str | None:
    """The known set that a log is of. For the published models' set it takes all the conflicts, by their names."""
    reference, said = published(), logged_set(block)
    if said and said.known != reference.stimuli:
        return said.known
    is_export = (block.trials["id"] != block.trials["image"]).any()  # a run's ids are paths, and a log's are stems
    if (is_export and not said) or not _has_standard_names(block):
        return None
    conflicts = block.trials["id"][is_conflict(block)].nunique()
    return reference.stimuli if conflicts == reference.table["n"].iloc[0] else None


def name_of_log_set(block: Block) -> str:
    """A name that logs share only if they may have seen the same images."""
    said = logged_set(block)
    if said and said.kind != "digest":
        return said.name
    if _has_standard_names(block):
        return published().stimuli
    return f"log-{said.name}" if said else "log"


def _has_standard_names(block: Block) -> bool:
    """Whether the cues, labels and names are those of the published models' set: `cat1-dog2`, not `cat1-dog2-108`."""
    card, trials = known_card(published().stimuli), block.trials
    sources = [SOURCE + cue for cue in card.cues]
    if (block.cues, block.labels) != (card.cues, card.labels) or not set(sources) <= set(trials.columns):
        return False
    return bool((trials["image"] == trials[sources[0]] + "-" + trials[sources[1]]).all())
