"""Parting a set into a half to search on and a half to hold out."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from vlmbias.analysis import Caveat
from vlmbias.errors import InputError
from vlmbias.steering.record import Halves, SplitKind
from vlmbias.stimuli import Stimulus, StimulusSet
from vlmbias.stimuli.known import is_drawn
from vlmbias.storage.files import content_key

SMALLEST_HALF = 2  # calibration needs two stimuli
FEWEST_SOURCES = 6
"""For a test. Fewer all lean one way by chance more than one time in twenty."""
_FEWEST_TO_VALIDATE = 16
_FEWEST_OF_UNSEEN_CLASSES = 20  # with fewer, a gain that vanishes cannot be told from chance

Source = tuple[str, str]
Sides = dict[Source, int]
"""0 for a source to search on, and 1 for one that is held out."""
TwoHalves = list[tuple[Stimulus, ...]]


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

    def caveats(self, stimuli: StimulusSet) -> Iterator[Caveat]:
        """What a test on this split of the set cannot show."""
        for cue in stimuli.cues:
            if (count := len(_sources(self.held_out, cue))) < FEWEST_SOURCES:
                yield Caveat(
                    "few_sources",
                    f"The held-out half has {count} source images of {cue}, and a test needs "
                    f"{FEWEST_SOURCES}. Nothing can pass it, however far the bias moves. Add source images.",
                )
        if shared := [cue for cue in stimuli.cues if _sources(self.search, cue) & _sources(self.held_out, cue)]:
            yield Caveat(
                "shared_sources",
                f"The source images of {' and '.join(shared)} are on both sides of the split, so the verdict "
                "holds only for those images. A strict split keeps them apart. For prompts it is the default where "
                f"it leaves {FEWEST_SOURCES} held-out sources of every cue.",
            )
        # Images with one cue, and drawn ones, are made from no other images.
        if len(stimuli.cues) == 1 or is_drawn(stimuli.name):
            return
        if not all(stimulus.sources.get(stimuli.cues[0]) for stimulus in self.search + self.held_out):
            yield Caveat(
                "unknown_sources",
                "Some stimuli's source images are unknown, so the split and the p-value take them as "
                f"independent. If several were made from one image, add a {stimuli.cues[0]}_source column.",
            )


def split_stimuli(
    stimuli: StimulusSet,
    kind: SplitKind | None = None,
    limit: int | None = None,
    seed: int = 0,
    earlier: Sequence[Halves] = (),
    *,
    is_learned_on: bool = False,
) -> Split:
    """Split the conflicts by source image, then sample half of `limit` from each side.

    With no `kind` it is strict, if that matters and leaves enough sources for a test. If it `is_learned_on`, it is
    strict however few that leaves. The sides depend on neither the seed nor the limit, so that what one search held
    out, the next holds out too. `earlier` are the folder's splits.
    """
    conflicts = tuple(stimulus for stimulus in stimuli.stimuli if stimulus.is_conflict)
    if kind is None and is_learned_on and all(s.sources.get(cue) for s in conflicts for cue in stimuli.cues):
        kind = "strict"
    for cue in stimuli.cues if kind == "strict" else ():
        if not all(stimulus.sources.get(cue) for stimulus in conflicts):
            raise InputError(
                f"--split strict needs every stimulus's source images, and {stimuli.name} lacks some for {cue}. "
                f"Add a {cue}_source column, or leave --split out."
            )
    side, shared = _sides(conflicts, stimuli.cues), _cues_with_shared_sources(conflicts, stimuli.cues)
    halves = _halves(conflicts, side, stimuli.cues[:1])
    if kind == "strict" or (kind is None and set(shared) - {stimuli.cues[0]}):
        cues = shared or stimuli.cues[:1]
        strict = _halves(conflicts, _keeping_more(side, conflicts, cues), cues)
        # A strict split of format 1 had the sides as they were dealt, and its folder keeps them.
        dealt = _halves(conflicts, side, stimuli.cues)
        if any(old.kind == "strict" and _lies_in(old, dealt) and not _lies_in(old, strict) for old in earlier):
            strict = dealt
        if kind or is_learned_on or _allows_test(strict, stimuli.cues):
            kind, halves = "strict", strict
    return _sampled(kind or "sources", replace(stimuli, stimuli=conflicts), halves, limit, seed)


def validation_split(stimuli: StimulusSet, split: Split, toward: str, seed: int = 0) -> Split:
    """Split the search half again: `search` is to learn on, and `held_out` is the validation part.

    The validation part gets about a third of each cue's sources. Where that leaves it too few stimuli, only the sources
    of the cue `toward`, whose labels are learned, are kept apart.
    """
    cues = _cues_with_shared_sources(split.search, stimuli.cues) or stimuli.cues[:1]
    side = _keeping_more(_sides(split.search, stimuli.cues, ratio=2), split.search, cues)
    kind: SplitKind = "strict"
    if len((parts := _halves(split.search, side, cues))[1]) < _FEWEST_TO_VALIDATE:
        kind, parts = "sources", _halves(split.search, _sides(split.search, [toward], ratio=2), [toward])
    if min(map(len, parts)) < SMALLEST_HALF:
        raise InputError(
            f"The search half of {stimuli.name} has {len(parts[0])} stimuli to learn on and {len(parts[1])} to "
            f"validate on, and each needs {SMALLEST_HALF}. Raise --limit, or add stimuli from other source images."
        )
    return _sampled(kind, replace(stimuli, stimuli=split.search), parts, None, seed)


def class_split(stimuli: StimulusSet, split: Split) -> Split | None:
    """The search half's stimuli within half of the labels, and the held-out ones whose labels are all among the rest.

    None if there are too few of either.
    """
    side: dict[str, int] = {}
    for cue in stimuli.cues:
        labels = {stimulus.labels[cue] for stimulus in stimuli.stimuli if stimulus.is_conflict} - side.keys()
        side |= {label: place % 2 for place, label in enumerate(sorted(labels, key=content_key))}
    seen, unseen = (
        tuple(stimulus for stimulus in half if all(side[stimulus.labels[cue]] == own for cue in stimuli.cues))
        for own, half in enumerate((split.search, split.held_out))
    )
    dropped = split.dropped + len(split.search) + len(split.held_out) - len(seen) - len(unseen)
    has_enough = len(seen) >= SMALLEST_HALF and len(unseen) >= _FEWEST_OF_UNSEEN_CLASSES
    return Split("strict", seen, unseen, dropped) if has_enough else None


def _sampled(kind: SplitKind, conflicts: StimulusSet, halves: TwoHalves, limit: int | None, seed: int) -> Split:
    """The split of the `conflicts` that has half of `limit` from each of the halves.

    A copy of an image that is searched on is not held out, whatever its name says of its sources.
    """
    searched = {stimulus.digest for stimulus in halves[0]}
    halves = [halves[0], tuple(stimulus for stimulus in halves[1] if stimulus.digest not in searched)]
    if min(map(len, halves)) < SMALLEST_HALF:
        raise InputError(
            f"Split by source image and without copies, the conflict stimuli of {conflicts.name} make halves of "
            f"{len(halves[0])} and {len(halves[1])}, and each needs at least {SMALLEST_HALF}. Add stimuli from other "
            "source images."
        )
    sizes = (None, None) if limit is None else (limit // 2, limit - limit // 2)
    search, held_out = (replace(conflicts, stimuli=half).sample(n, seed) for half, n in zip(halves, sizes, strict=True))
    return Split(kind, search, held_out, dropped=len(conflicts.stimuli) - sum(map(len, halves)))


def source_numbers(stimuli: Sequence[Stimulus], cues: Sequence[str]) -> np.ndarray:
    """The source images, numbered within each cue, as stimuli x cues."""
    numbers: list[dict[Source, int]] = [{} for _ in cues]
    pairs = list(zip(cues, numbers, strict=True))
    return np.array([[seen.setdefault(_source(s, cue), len(seen)) for cue, seen in pairs] for s in stimuli])


def _source(stimulus: Stimulus, cue: str) -> Source:
    """An image whose source is unknown is its own, and so copies of it stay together."""
    return stimulus.labels[cue], stimulus.sources.get(cue) or stimulus.digest


def _sources(stimuli: Sequence[Stimulus], cue: str) -> set[Source]:
    return {_source(stimulus, cue) for stimulus in stimuli}


def _cues_with_shared_sources(stimuli: Sequence[Stimulus], cues: Sequence[str]) -> list[str]:
    uses = Counter(_source(stimulus, cue) for stimulus in stimuli for cue in cues)
    return [cue for cue in cues if any(s.sources.get(cue) and uses[_source(s, cue)] > 1 for s in stimuli)]


def _halves(stimuli: Sequence[Stimulus], side: Sides, cues: Sequence[str]) -> TwoHalves:
    return [tuple(s for s in stimuli if all(side[_source(s, cue)] == half for cue in cues)) for half in (0, 1)]


def _lies_in(old: Halves, halves: TwoHalves) -> bool:
    return all(set(ids) <= {s.id for s in half} for ids, half in zip((old.search, old.held_out), halves, strict=True))


def _allows_test(halves: TwoHalves, cues: Sequence[str]) -> bool:
    fewest = min(len(_sources(halves[1], cue)) for cue in cues)
    return len(halves[0]) >= SMALLEST_HALF and fewest >= FEWEST_SOURCES


def _sides(stimuli: Sequence[Stimulus], cues: Sequence[str], ratio: int = 1) -> Sides:
    """Deal out the sources within each label of each cue, `ratio` to search on for each one that is held out.

    One photo may be the source of different cues in different stimuli, so a name keeps its side across the cues.
    The cue with the fewest sources has the least room to even things out, and goes first.
    """
    side: Sides = {}
    for sources in sorted((_sources(stimuli, cue) for cue in cues), key=len):
        counts: dict[str, Counter[int]] = defaultdict(Counter)
        total: Counter[int] = Counter()
        for source in sorted(sources, key=lambda s: (s not in side, s[0], content_key(s[1]))):
            own = counts[source[0]]
            chosen = side.setdefault(source, int((ratio * own[1], ratio * total[1]) < (own[0], total[0])))
            own[chosen] += 1
            total[chosen] += 1
    return side


def _keeping_more(dealt: Sides, stimuli: Sequence[Stimulus], cues: Sequence[str]) -> Sides:
    """Let sources of one label change places, for as long as that leaves more stimuli with all theirs on one side.

    It sees no answer, so it cannot favour a candidate. Each side keeps its number of sources of every label and cue.
    """
    side, made_from, roles = dict(dealt), defaultdict(list), defaultdict(set)
    for stimulus in stimuli:
        sources = [_source(stimulus, cue) for cue in cues]
        for cue, source in zip(cues, sources, strict=True):
            made_from[source].append(sources)
            roles[source].add(cue)
    peers = defaultdict(list)
    for source in sorted(made_from):
        peers[source[0], frozenset(roles[source])].append(source)

    def gain(source: Source) -> int:
        others = ({side[other] for other in sources if other != source} for sources in made_from[source])
        return sum((sides == {1 - side[source]}) - (sides == {side[source]}) for sides in others)

    has_moved = True
    while has_moved:
        has_moved = False
        for group in peers.values():
            # No stimulus has two sources of one label, so one swap leaves the gains of the group's others as they are.
            ranked = (sorted((s for s in group if side[s] == half), key=gain, reverse=True) for half in (0, 1))
            for first, second in list(zip(*ranked, strict=False)):
                if gain(first) + gain(second) > 0:
                    side[first], side[second], has_moved = 1, 0, True
    return side
