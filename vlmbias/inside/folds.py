"""Folds for cross-validation in which a tested stimulus shares no source image with any that is learned from."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vlmbias.stimuli import Stimulus
from vlmbias.storage.files import content_key

Source = tuple[str, str]
"""A source image's label and name."""

_MANY_PARTS, _FEW_PARTS = 10, 3


@dataclass(frozen=True)
class Fold:
    """Places in the list of stimuli."""

    train: np.ndarray
    test: np.ndarray


def source_columns(stimuli: Sequence[Stimulus], cues: Sequence[str]) -> list[list[Source]]:
    """For each cue, every stimulus's source. Columns follow for the sources of any cues that `--cues` left out.

    Where a source is unknown, the stimulus's file is its own.
    """
    rows = []
    for each in stimuli:
        own = [(each.labels[cue], each.sources.get(cue) or each.digest) for cue in cues]
        rows.append(own + sorted(each.origins_with_all_cues.difference(own)))
    places = range(max(map(len, rows)))
    # A row is short where one source served two cues.
    return [[row[min(place, len(row) - 1)] for row in rows] for place in places]


def source_folds(stimuli: Sequence[Stimulus], cues: Sequence[str], seed: int) -> list[Fold]:
    """Every stimulus is tested in one fold.

    Each cue's sources are dealt into parts, and a fold tests one combination of parts. It learns from all stimuli that
    share nothing with those, whichever cue a source was used for.
    """
    columns = source_columns(stimuli, cues)
    shared = sorted((own for own in columns if len(set(own)) < len(own)), key=lambda own: -len(set(own))) or columns[:1]
    sizes = [_MANY_PARTS if len(shared) <= 2 else _FEW_PARTS, *[_FEW_PARTS] * (len(shared) - 1)]
    parts = [_dealt(own, size, (seed, number)) for number, (own, size) in enumerate(zip(shared, sizes, strict=True))]
    cells = defaultdict(list)
    for place, cell in enumerate(zip(*parts, strict=True)):
        cells[cell].append(place)
    marks = [{each.digest, *each.origins} for each in stimuli]
    folds = []
    for _, tested in sorted(cells.items()):
        banned = set[object]().union(*(marks[place] for place in tested))
        folds.append(Fold(np.flatnonzero([own.isdisjoint(banned) for own in marks]), np.array(tested)))
    return folds


def _dealt(column: Sequence[Source], most: int, seed: object) -> list[int]:
    """Each stimulus's part. Sources are dealt label after label, into no more parts than a usual label has sources.

    A part that lacked some labels would test only those that are rarer in what is learned from.
    """
    ordered = sorted(set(column), key=lambda source: (source[0], content_key(seed, source)))
    count = max(min(most, statistics.median_low(Counter(label for label, _ in ordered).values())), 2)
    parts = {source: place % count for place, source in enumerate(ordered)}
    return [parts[source] for source in column]
