"""Parting a set into a half to search on and a half to hold out."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from vlmbias.errors import InputError
from vlmbias.files import content_key
from vlmbias.steering.record import Halves, SplitKind
from vlmbias.stimuli import Stimulus, StimulusSet

SMALLEST_HALF = 2  # calibration needs two stimuli

Source = tuple[str, str]


@dataclass(frozen=True)
class Split:
    kind: SplitKind
    search: tuple[Stimulus, ...]
    """In an order of which every beginning is a balanced sample."""
    held_out: tuple[Stimulus, ...]
    dropped: int

    @property
    def record(self) -> Halves:
        search, held_out = (tuple(stimulus.id for stimulus in half) for half in (self.search, self.held_out))
        return Halves(kind=self.kind, search=search, held_out=held_out, dropped=self.dropped)


def split_stimuli(stimuli: StimulusSet, kind: SplitKind = "sources", limit: int | None = None, seed: int = 0) -> Split:
    """Split the conflicts by source image, then sample half of `limit` from each side.

    The sides depend on neither the seed nor the limit, so that what one search held out, the next holds out too.
    """
    conflicts = [stimulus for stimulus in stimuli.stimuli if stimulus.is_conflict]
    side = _sides(conflicts, stimuli.cues)
    cues = stimuli.cues if kind == "strict" else stimuli.cues[:1]
    for cue in cues if kind == "strict" else ():
        if not all(stimulus.sources.get(cue) for stimulus in conflicts):
            raise InputError(
                f"--split strict needs every stimulus's source images, and {stimuli.name} lacks some for {cue}. "
                f"Add a {cue}_source column, or leave --split out."
            )
    halves = [tuple(s for s in conflicts if all(side[_source(s, cue)] == i for cue in cues)) for i in (0, 1)]
    if min(map(len, halves)) < SMALLEST_HALF:
        raise InputError(
            f"Split by source image, the conflict stimuli of {stimuli.name} make halves of {len(halves[0])} and "
            f"{len(halves[1])}, and each needs at least {SMALLEST_HALF}. Add stimuli from other source images."
        )
    sizes = [len(conflicts)] * 2 if limit is None else [limit // 2, limit - limit // 2]
    search, held_out = (replace(stimuli, stimuli=half).sample(n, seed) for half, n in zip(halves, sizes, strict=True))
    return Split(kind, search, held_out, dropped=len(conflicts) - sum(map(len, halves)))


def source_numbers(stimuli: Sequence[Stimulus], cues: Sequence[str]) -> np.ndarray:
    """The source images, numbered within each cue, as stimuli x cues."""
    numbers: list[dict[Source, int]] = [{} for _ in cues]
    pairs = list(zip(cues, numbers, strict=True))
    return np.array([[seen.setdefault(_source(s, cue), len(seen)) for cue, seen in pairs] for s in stimuli])


def _source(stimulus: Stimulus, cue: str) -> Source:
    """An image whose source is unknown is its own, and so copies of it stay together."""
    return stimulus.labels[cue], stimulus.sources.get(cue) or stimulus.digest


def _sides(stimuli: Sequence[Stimulus], cues: Sequence[str]) -> dict[Source, int]:
    """0 or 1 for each source, evenly within each label of each cue.

    One photo may be the source of different cues in different stimuli, so a name keeps its side across the cues.
    The cue with the fewest sources has the least room to even things out, and goes first.
    """
    side: dict[Source, int] = {}
    for sources in sorted(({_source(stimulus, cue) for stimulus in stimuli} for cue in cues), key=len):
        counts: dict[str, Counter[int]] = defaultdict(Counter)
        total: Counter[int] = Counter()
        for source in sorted(sources, key=lambda s: (s not in side, s[0], content_key(s[1]))):
            own = counts[source[0]]
            chosen = side.setdefault(source, int((own[1], total[1]) < (own[0], total[0])))
            own[chosen] += 1
            total[chosen] += 1
    return side
