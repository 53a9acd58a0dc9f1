"""One rotation of the options for each stimulus, so that a single pass estimates the mean over all rotations."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Hashable
from functools import partial

import numpy as np
from cachetools import LRUCache, cached

from vlmbias.stimuli import StimulusSet, known_card, known_names
from vlmbias.stimuli.cards import known_copy
from vlmbias.storage.files import content_key


@cached(LRUCache(8), key=lambda stimuli: (stimuli.name, stimuli.digest))  # a study shows one set to many models
def balanced_rotations(stimuli: StimulusSet) -> dict[str, int]:
    """For each stimulus's id, the places by which its options are rotated.

    Neither `--seed` nor `--limit` plays a part, so every model and prompt meets it under the same rotation.
    """
    is_drawn = stimuli.name in known_names() and known_card(stimuli.name).generator
    is_known = is_drawn or known_copy({stimulus.id: stimulus.digest for stimulus in stimuli.stimuli})
    return _as_even_as_can_be(stimuli) if is_known else _steady_under_edits(stimuli)


def _as_even_as_can_be(stimuli: StimulusSet) -> dict[str, int]:
    """A stimulus takes the rotation that its labels, and the set as a whole, have had least often so far.

    One edit would change most of those that follow, so this suits only a set that never changes.
    """
    count = len(stimuli.labels)
    used: dict[tuple[str, str] | None, np.ndarray] = defaultdict(lambda: np.zeros(count, dtype=np.int64))
    rotations = {}
    for stimulus in stimuli.sample(None):
        tallies = [used[cue, stimulus.labels[cue]] for cue in stimuli.cues] + [used[None]]
        # The first cue's tally counts before all the others together.
        crowding = sum(tallies[1:], tallies[0] << 32).tolist()
        least = min(crowding)
        tied = [rotation for rotation in range(count) if crowding[rotation] == least]
        chosen = min(tied, key=partial(content_key, stimulus.id)) if len(tied) > 1 else tied[0]
        rotations[stimulus.id] = chosen
        for tally in tallies:
            tally[chosen] += 1
    return rotations


def _steady_under_edits(stimuli: StimulusSet) -> dict[str, int]:
    """Each file ranks the rotations by its checksum, and takes the first that still has room.

    The room is shared out evenly within each label of the first cue, and as far as that allows, within each combination
    of labels. So a new name changes nothing, and another edit moves only a few stimuli with the same first label.
    """
    count, rotations = len(stimuli.labels), {}
    groups = {s.id: ((s.is_conflict, s.labels[stimuli.cues[0]]), tuple(s.labels.values())) for s in stimuli.stimuli}
    sizes = Counter[Hashable](group for own in groups.values() for group in own)
    rooms = {group: _Room(size, count) for group, size in sizes.items()}
    for stimulus in sorted(stimuli.stimuli, key=lambda each: (each.digest, each.id)):
        of_label, of_combination = (rooms[group] for group in groups[stimulus.id])
        ranked = sorted(range(count), key=hashlib.sha256(stimulus.digest.encode()).digest().__getitem__)
        free = list(filter(of_label.has, ranked))
        rotations[stimulus.id] = chosen = next(filter(of_combination.has, free), free[0])
        of_label.take(chosen)
        of_combination.take(chosen)
    return rotations


class _Room:
    """How many more stimuli of one group each rotation can take, if none is to get two more than another."""

    def __init__(self, stimuli: int, rotations: int) -> None:
        self._each, self._spare = divmod(stimuli, rotations)
        self._taken = Counter[int]()

    def has(self, rotation: int) -> bool:
        return self._taken[rotation] < self._each + (self._spare > 0)

    def take(self, rotation: int) -> None:
        self._taken[rotation] += 1
        self._spare -= self._taken[rotation] > self._each
