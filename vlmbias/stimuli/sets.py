"""A stimulus, and a set of them."""

import itertools
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import astuple, dataclass, field
from functools import cached_property
from pathlib import Path, PurePosixPath

import pandas as pd
from PIL.Image import Image

from vlmbias.errors import InputError, at_least
from vlmbias.files import content_key
from vlmbias.stimuli.images import AS_STORED, Display, read_image
from vlmbias.trials import COLUMN, CUE, SOURCE


@dataclass(frozen=True)
class Stimulus:
    """An image file with one label for each cue."""

    id: str
    """Its path within the set, with forward slashes."""
    path: Path
    digest: str
    """The SHA-256 of the file."""
    labels: Mapping[str, str]
    sources: Mapping[str, str] = field(default_factory=dict)
    """The source image of each cue, where it is known."""
    columns: Mapping[str, str] = field(default_factory=dict)
    display: Display = AS_STORED
    row: int | None = field(default=None, compare=False)
    """Its row in a manifest."""

    def image(self) -> Image:
        """Its pixels, before any resizing or perturbation."""
        return read_image(self.path, self.display)

    @property
    def is_conflict(self) -> bool:
        """Whether its labels all differ, which is always so with one cue."""
        return len(set(self.labels.values())) == len(self.labels)


@dataclass(frozen=True)
class StimulusSet:
    """Stimuli that share their cues and one list of labels, which is in option order."""

    name: str
    cues: tuple[str, ...]
    labels: tuple[str, ...]
    stimuli: tuple[Stimulus, ...]
    phrases: Mapping[str, str] = field(default_factory=dict)
    """What prompts call a cue, if not by its name."""
    synonyms: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    imagenet: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    """The ImageNet classes that make up each label, for classifiers."""
    source: str | None = None
    licence: str | None = None
    citation: str | None = None
    redistribute: bool | None = None
    """Whether the images may be passed on, if the card says so outright."""

    def phrase(self, cue: str) -> str:
        return self.phrases.get(cue, cue)

    @cached_property
    def digest(self) -> str:
        """Changes with any image or its display, id, cue, label or source, and not with where the set lies."""
        rows = sorted((s.id, s.digest, sorted(s.labels.items()), sorted(s.sources.items())) for s in self.stimuli)
        # Stored runs lie under the digest of the first three. Displays join it only where there are any.
        displays = {s.id: astuple(s.display) for s in self.stimuli if s.display != AS_STORED}
        return content_key(self.cues, self.labels, rows, *filter(None, [displays]))

    def sample(self, limit: int | None, seed: int = 0) -> tuple[Stimulus, ...]:
        """`limit` conflicts, in an order of which every beginning is balanced over the first cue's labels.

        With no limit it is all the conflicts in that order, and then the other stimuli.
        """
        at_least(1, limit=limit)
        by_label = defaultdict(list)
        for stimulus in sorted(self.stimuli, key=lambda s: content_key(seed, s.id)):
            if stimulus.is_conflict:
                by_label[stimulus.labels[self.cues[0]]].append(stimulus)
        if not by_label and limit is not None:
            raise InputError(f"{self.name} has no stimulus whose cues conflict, so --limit has nothing to draw from.")
        rounds = itertools.zip_longest(*(by_label[k] for k in sorted(by_label, key=lambda k: content_key(seed, k))))
        conflicts = tuple(stimulus for turn in rounds for stimulus in turn if stimulus is not None)
        if limit is not None:
            return conflicts[:limit]
        return conflicts + tuple(stimulus for stimulus in self.stimuli if not stimulus.is_conflict)

    def table(self) -> pd.DataFrame:
        """A row for each stimulus, under the column names of `vlmbias.trials.Block`."""
        return pd.DataFrame(
            {
                "id": s.id,
                "image": PurePosixPath(s.id).stem,
                **{CUE + cue: s.labels[cue] for cue in self.cues},
                **{SOURCE + cue: source for cue, source in s.sources.items()},
                **{COLUMN + name: value for name, value in s.columns.items()},
            }
            for s in self.stimuli
        )
