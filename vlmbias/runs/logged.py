"""What other tools' logs have in common: a stimulus is known by its file's name, and an answer is a word."""

import logging
import re
from collections.abc import Sequence

import pandas as pd

from vlmbias.stimuli.file_names import split_name
from vlmbias.stimuli.listing import spelling_key
from vlmbias.trials import CUE, SOURCE

logger = logging.getLogger(__name__)

NO_ANSWER = ("", "none", "na", "nan", "n/a", "null")


def stem(name: str) -> str:
    """A file's name without its folders and its image extension."""
    return re.sub(r"\.(png|jpe?g|webp|tiff?|bmp|gif)$", "", re.split(r"[/\\]", name)[-1], flags=re.IGNORECASE)


def named_cues(stems: pd.Series, cues: Sequence[str], labels: Sequence[str]) -> pd.DataFrame:
    """The label and source columns that names such as `cat1-dog2` give. They are missing for any other name."""
    spelled = {spelling_key(label): label for label in labels}
    columns = [prefix + cue for cue in cues for prefix in (CUE, SOURCE)]
    rows = {}
    for name in stems.unique():
        parts = [(spelled.get(spelling_key(label)), source) for label, source in split_name(name, spelled)]
        fits = len(parts) == len(cues) and all(label for label, _ in parts)
        rows[name] = [value for part in parts for value in part] if fits else [None] * len(columns)
    return pd.DataFrame([rows[name] for name in stems], index=stems.index, columns=columns)


def stored_labels(cells: pd.Series, labels: Sequence[str], source: str) -> pd.Series:
    """The labels in a log's column of answers. Anything else is an invalid trial, and a strange word is pointed out."""
    spelled = {spelling_key(label): label for label in labels}
    found = {cell: cell if cell in labels else spelled.get(spelling_key(cell)) for cell in cells.unique()}
    if strange := [cell for cell, label in found.items() if label is None and cell.casefold() not in NO_ANSWER]:
        count = cells.isin(strange).sum()
        logger.warning("%s: %d answers, such as %r, are no label and count as invalid.", source, count, strange[0][:40])
    return cells.map(found)


def numbered(trials: pd.DataFrame) -> pd.DataFrame:
    """The trials in order of stimulus, with the answers to each counted off in `repeat`."""
    trials = trials.sort_values(
        [name for name in ("id", "subject") if name in trials], ignore_index=True, kind="stable"
    )
    return trials.assign(order=0, repeat=trials.groupby("id").cumcount())
