"""What an intervention is to learn."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from pathlib import Path

from vlmbias.experiment import Experiment
from vlmbias.observers.base import Question
from vlmbias.prompts import Wording
from vlmbias.readouts import Ask
from vlmbias.stimuli import Stimulus
from vlmbias.storage.files import content_key


@dataclass(frozen=True)
class Lesson:
    """To answer these stimuli with the label that they have for the cue."""

    experiment: Experiment
    wording: Wording
    cue: str
    stimuli: tuple[Stimulus, ...]
    labels: Sequence[str]
    """Those that the answer is chosen among."""

    def question(self) -> Question:
        """As an observer takes it. For a CLIP-like model it holds the template, and for a classifier nothing."""
        readout = self.experiment.ready_readout()
        if "instruction" in readout.kind.wording_parts:
            return readout.question(Ask(self.wording))
        return Question("\n".join(self.wording.templates))

    def file_for(self, *setting: object) -> Path:
        """Where the run folder keeps what this setting has learned, less the suffix."""
        readout = self.experiment.ready_readout()
        shown = [(each.digest, astuple(each.display), each.labels[self.cue]) for each in self.stimuli]
        asked = readout.kind.name, readout.settings(), self.wording.model_dump(), self.cue, self.labels, readout.labels
        return self.experiment.folder.path / "training" / content_key(asked, shown, self.experiment.seed, *setting)[:16]
