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
from vlmbias.stimuli.images import AS_STORED, Display, read_image
from vlmbias.storage.files import content_key
from vlmbias.trials import ABSENT, COLUMN, CUE, SOURCE


@dataclass(frozen=True)
class Stimulus:
    """An image file with one label for each cue."""

    id: str
    """Its path within the set, with forward slashes."""
    path: Path
    digest: str
    """The SHA-256 of the file."""
    labels: Mapping[str, str]
    """`ABSENT` for a cue that it does not show."""
    sources: Mapping[str, str] = field(default_factory=dict)
    """The image that each cue was taken from, where that is known."""
    columns: Mapping[str, str] = field(default_factory=dict)
    """The other cells of its row in a manifest."""
    display: Display = AS_STORED
    row: int | None = field(default=None, compare=False)
    """Its row in a manifest."""
    origins_with_all_cues: frozenset[tuple[str, str]] = field(default=frozenset(), compare=False)
    """Its `origins` from before `--cues` left some cues out."""

    @property
    def origins(self) -> frozenset[tuple[str, str]]:
        """The label and name of each image that it was made from. If any is unknown, it is a source of its own."""
        known = {(label, name) for cue, label in self.labels.items() if (name := self.sources.get(cue))}
        if len(known) < len(self.labels):
            known.add(("/".join(sorted(self.labels.values())), self.id))
        return self.origins_with_all_cues | known

    def image(self) -> Image:
        """Its pixels, before any resizing or perturbation."""
        return read_image(self.path, self.display)

    @property
    def is_conflict(self) -> bool:
        """Whether each cue has a different label. In a set with one cue, every stimulus counts as a conflict."""
        return len(set(self.labels.values()) - {ABSENT}) == len(self.labels)


@dataclass(frozen=True)
class StimulusSet:
    """Stimuli with the same cues. `labels` are the possible answers, in the order in which they are offered."""

    name: str
    cues: tuple[str, ...]
    labels: tuple[str, ...]
    stimuli: tuple[Stimulus, ...]
    phrases: Mapping[str, str] = field(default_factory=dict)
    """The words for a cue in prompts. A cue with no entry goes by its name."""
    synonyms: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    imagenet: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    """The ImageNet classes that make up each label, for classifiers."""
    levels: tuple[str, ...] = ()
    """The values of the column `level` in their order, if the card lists them."""
    source: str | None = None
    """The credit, under its key in a card."""
    licence: str | None = None
    citation: str | None = None
    redistribute: bool | None = None
    """Whether a report may hold the images. If it is None, the licence decides."""
    location: str | None = field(default=None, compare=False)
    """Where it was read from, so that a report can find the images."""

    def phrase(self, cue: str) -> str:
        return self.phrases.get(cue, cue)

    @cached_property
    def digest(self) -> str:
        """A checksum of the set's content, which ties a run folder to it. Moving the set doesn't change it.

        It covers the cues and labels, and each stimulus's id, file, labels, source images and display.
        """
        rows = sorted((s.id, s.digest, sorted(s.labels.items()), sorted(s.sources.items())) for s in self.stimuli)
        displays = {s.id: astuple(s.display) for s in self.stimuli if s.display != AS_STORED}
        if not displays:  # stored runs hold the digest of these three parts alone
            return content_key(self.cues, self.labels, rows)
        return content_key(self.cues, self.labels, rows, displays)

    def sample(self, limit: int | None, seed: int = 0) -> tuple[Stimulus, ...]:
        """Draw `limit` conflicts at random, taking each label of the first cue in turn.

        So a sample is balanced, and lies within any larger one of the same seed. With no limit, all the conflicts come
        in that order, and the other stimuli follow.
        """
        at_least(1, limit=limit)
        by_label = defaultdict(list)
        for stimulus in sorted(self.stimuli, key=lambda s: content_key(seed, s.id)):
            if stimulus.is_conflict:
                by_label[stimulus.labels[self.cues[0]]].append(stimulus)
        if not by_label and limit is not None:
            raise InputError(f"{self.name} has no stimulus whose cues conflict, so --limit has nothing to draw from.")
        labels = sorted(by_label, key=lambda label: content_key(seed, label))
        rounds = itertools.zip_longest(*(by_label[label] for label in labels))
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
