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


def source_of(stimulus: Stimulus, cue: str) -> Source:
    """Where it is unknown, the stimulus's file is its own source."""
    return stimulus.labels[cue], stimulus.sources.get(cue) or stimulus.digest


def source_folds(stimuli: Sequence[Stimulus], cues: Sequence[str], seed: int) -> list[Fold]:
    """Every stimulus is tested in one fold.

    Each cue's sources are dealt into parts, and a fold tests one combination of parts. It learns from all stimuli that
    share nothing with those, whichever cue a source was used for.
    """
    counts = {cue: len({source_of(each, cue) for each in stimuli}) for cue in cues}
    shared = sorted((cue for cue in cues if counts[cue] < len(stimuli)), key=counts.__getitem__, reverse=True)
    sizes = dict.fromkeys(shared, _FEW_PARTS)
    if len(shared) <= 2:
        sizes[(shared or cues)[0]] = _MANY_PARTS
    parts = {cue: _dealt({source_of(each, cue) for each in stimuli}, size, seed, cue) for cue, size in sizes.items()}
    cells = defaultdict(list)
    for place, each in enumerate(stimuli):
        cells[tuple(own[source_of(each, cue)] for cue, own in parts.items())].append(place)
    marks = [{each.digest, *each.origins} for each in stimuli]
    folds = []
    for _, tested in sorted(cells.items()):
        banned = set[object]().union(*(marks[place] for place in tested))
        folds.append(Fold(np.flatnonzero([own.isdisjoint(banned) for own in marks]), np.array(tested)))
    return folds


def _dealt(sources: set[Source], most: int, seed: int, cue: str) -> dict[Source, int]:
    """In turn, label after label, and into no more parts than a usual label has sources.

    A part that lacked some labels would test only those that are rarer in what is learned from.
    """
    parts = max(min(most, statistics.median_low(Counter(label for label, _ in sources).values())), 2)
    ordered = sorted(sources, key=lambda source: (source[0], content_key(seed, cue, source)))
    return {source: place % parts for place, source in enumerate(ordered)}
