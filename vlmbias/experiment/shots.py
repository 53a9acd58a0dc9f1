"""Worked examples: choosing them from a reference set, and dealing them to the stimuli."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import PurePosixPath
from typing import Any

from PIL.Image import Image, Resampling

from vlmbias.errors import InputError, at_least, at_most, refuse_unknown
from vlmbias.formats import counted
from vlmbias.readouts.base import Example
from vlmbias.stimuli import Stimulus, StimulusSet
from vlmbias.stimuli.presentation import stored_size_of
from vlmbias.stimuli.randomness import seeded
from vlmbias.storage.files import content_key

log = logging.getLogger(__name__)

MAX_SHOTS = 64
_POOL = 2_000  # images of the reference set that are drawn from
_SIZED = 200  # stimuli, of which the largest sets how large an example may be

Group = tuple[Stimulus, ...]
"""The images of one list of examples."""


@dataclass(frozen=True)
class Shots:
    """A few lists of worked examples for one cue, and the list that each stimulus is shown after."""

    name: str
    """Its part of a condition's name."""
    count: int
    cue: str
    digest: str
    """Of every example's pixels and answer, and of who gets which list."""
    details: Mapping[str, Any] = field(compare=False)
    """For the run's record."""
    lists: Sequence[tuple[Example, ...]] = field(compare=False)
    dealt: Mapping[str, int] = field(compare=False)
    """For each stimulus's id, its place in `lists`."""

    @property
    def in_key(self) -> dict[str, Any]:
        return {"count": self.count, "cue": self.cue, "digest": self.digest}


def deal_shots(count: int, reference: StimulusSet, cues: Sequence[str], stimuli: StimulusSet, seed: int) -> list[Shots]:
    """Examples for each of these cues of the reference set. All cues have the same images, with other answers.

    Most stimuli share the first list, so that a model reads it once. One that shares a source with it gets another.
    """
    at_least(1, shots=count)
    at_most(MAX_SHOTS, shots=count)
    refuse_unknown(f"cue of {reference.name} for --shot-cue:", cues, reference.cues)
    spelled = {label.casefold(): label for label in stimuli.labels}
    groups, dealt, sharing = _deal(count, _pool(reference, spelled, stimuli.name, seed), stimuli, reference.name)
    if sharing:
        log.warning("%s is too small to give %s examples with other sources.", reference.name, _stimuli(sharing))
    side, size = max(max(stored_size_of(each)) for each in stimuli.sample(None)[:_SIZED]), len(stimuli.labels)
    places = seeded(seed, "letters of the examples").permutation(size).tolist()
    by_id = {each.id: each for group in groups for each in group}
    image_of = cache(lambda id: _no_larger(by_id[id].image(), side))

    def example(number: int, shown: Stimulus, cue: str) -> Example:
        label = spelled[shown.labels[cue].casefold()]
        order = (stimuli.labels.index(label) - places[number % size]) % size
        return Example(image_of(shown.id), label, order)

    ids = [[each.id for each in group] for group in groups]
    details = {"reference": reference.name, "seed": seed, "examples": ids, "sharing_sources": sharing}
    drawn = [reference.name] * (reference.digest != stimuli.digest) + [f"seed{seed}"] * (seed != 0)
    # By file, and without those that get the first list, so that most edits of the set leave the digest as it is.
    with_other_lists = sorted((each.digest, dealt[each.id]) for each in stimuli.stimuli if dealt[each.id])
    shots = []
    for cue in cues:
        lists = [tuple(example(number, each, cue) for number, each in enumerate(group)) for group in groups]
        digest = content_key([[each.identity for each in own] for own in lists], with_other_lists)[:16]
        name = ":".join([f"shots={count}", cue, *drawn]).replace("+", " ")
        shots.append(Shots(name, count, cue, digest, details, lists, dealt))
    return shots


def _stimuli(count: int) -> str:
    return counted(count, "stimulus", "stimuli")


def _pool(reference: StimulusSet, spelled: Mapping[str, str], stimuli_name: str, seed: int) -> list[Stimulus]:
    """Conflicts alone, since only they show which cue is meant, and only those whose labels can be answered."""
    if not any(each.is_conflict for each in reference.stimuli):
        raise InputError(f"No image of {reference.name} has cues that conflict, so none shows which cue is meant.")
    drawn = reference.sample(len(reference.stimuli), seed)
    pool = [each for each in drawn if all(label.casefold() in spelled for label in each.labels.values())]
    if not pool:
        raise InputError(
            f"The labels of {reference.name} ({', '.join(reference.labels[:3])}…) are not those of {stimuli_name}, "
            "so its images cannot be examples. Choose another --reference."
        )
    return pool[:_POOL]


def _deal(
    count: int, pool: Sequence[Stimulus], stimuli: StimulusSet, reference_name: str
) -> tuple[list[Group], dict[str, int], int]:
    """The groups, each stimulus's place among them, and how many stimuli share a source with their group.

    The whole set is dealt, so `--limit` changes nobody's examples.
    """
    marks = {each.id: _marks(each) for each in pool}
    groups: list[Group] = []
    used: list[set[object]] = []
    dealt, sharing = {}, 0

    def place_apart_from(banned: set[object]) -> int | None:
        if (found := next((place for place, own in enumerate(used) if own.isdisjoint(banned)), None)) is not None:
            return found
        if len(allowed := [each for each in pool if marks[each.id].isdisjoint(banned)]) < count:
            return None
        groups.append(_draw(count, allowed, marks, set().union(*used)))
        used.append(set().union(*(marks[each.id] for each in groups[-1])))
        return len(groups) - 1

    for stimulus in sorted(stimuli.stimuli, key=lambda each: each.id):
        if (place := place_apart_from(_marks(stimulus))) is None:
            place, sharing = place_apart_from({stimulus.digest}), sharing + 1
        if place is None:
            raise InputError(
                f"--shots {count} needs that many images besides the stimulus itself, and {reference_name} has "
                f"{len(pool)} in all that can be examples."
            )
        dealt[stimulus.id] = place
    return groups, dealt, sharing


def _draw(count: int, allowed: Sequence[Stimulus], marks: Mapping[str, set[object]], elsewhere: set[object]) -> Group:
    """Each cue's labels as evenly as can be. Among equals, sources that this group and the others have not used."""
    left, group, tally = list(allowed), list[Stimulus](), Counter[object]()

    def crowding(each: Stimulus) -> tuple[int, ...]:
        return (
            *(tally[pair] for pair in each.labels.items()),
            sum(tally[mark] for mark in marks[each.id]),
            sum(tally[label] for label in each.labels.values()),
            len(marks[each.id] & elsewhere),
        )

    for _ in range(count):
        group.append(left.pop(min(range(len(left)), key=lambda place: crowding(left[place]))))
        tally.update([*group[-1].labels.items(), *group[-1].labels.values(), *marks[group[-1].id]])
    return tuple(group)


def _marks(stimulus: Stimulus) -> set[object]:
    """Its file and its source images. Another set may name a source with a folder and a suffix, or without."""
    return {stimulus.digest, *(("source", label.casefold(), PurePosixPath(n).stem) for label, n in stimulus.origins)}


def _no_larger(image: Image, side: int) -> Image:
    """A large photo would take many times the tokens of a stimulus."""
    image = image.copy()
    image.thumbnail((side, side), Resampling.BICUBIC)
    return image
