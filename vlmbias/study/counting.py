"""What a dry run does differently from a real one, so that it answers at once."""

from collections.abc import Sequence
from functools import cached_property

from vlmbias.experiment import Experiment
from vlmbias.experiment.rotations import balanced_rotations
from vlmbias.observers.outline import CLASSIFIER, Outline, outline
from vlmbias.options import ModelOptions
from vlmbias.runs.folder import RunFolder
from vlmbias.stimuli import Stimulus, StimulusSet, load_stimuli
from vlmbias.study.design import Entry

_ROTATIONS: dict[str, dict[str, int]] = {}
"""By the digest of the set, which a study shows to many models."""


class Count(Experiment):
    """An experiment that is only asked what is pending."""

    def check_images(self, stimuli: Sequence[Stimulus]) -> None:
        """Decoding them takes seconds, and is left to the real run."""

    @cached_property
    def _rotations(self) -> dict[str, int]:
        if not self.readout.lists_options:
            return {}
        if self.stimuli.digest not in _ROTATIONS:
            _ROTATIONS[self.stimuli.digest] = balanced_rotations(self.stimuli)
        return _ROTATIONS[self.stimuli.digest]


def runs_others_code(entry: Entry) -> bool:
    """Such code may print or crash, so it keeps a process of its own."""
    return entry.model.startswith("python:") or bool(entry.options.get("trust_remote_code"))


def load_undecoded(spec: str, cues: tuple[str, ...] | None) -> StimulusSet:
    return load_stimuli(spec, cues, decode=False)


def stand_in(model: str, options: ModelOptions, folder: RunFolder, stimuli: StimulusSet) -> Outline | None:
    """The model's outline, if that gives the same counts as the model itself."""
    held = folder.record if folder.exists else None
    found = outline(model, options, held.observer if held else None)
    if found and found.abilities == CLASSIFIER:
        # The names of a head's own classes are part of its trials' key, and decide which sets it can label.
        is_named = options.head_labels or (held and any("named_head" in each.settings for each in held.conditions))
        if is_named or not stimuli.imagenet.keys() >= set(stimuli.labels):
            return None
    return found
