"""What an intervention costs on another set, such as ordinary photos."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from vlmbias.analysis import summarise
from vlmbias.errors import InputError
from vlmbias.experiment import Experiment
from vlmbias.experiment.learned_stimuli import met_before
from vlmbias.formats import counted
from vlmbias.interventions import Intervention
from vlmbias.provenance import StimuliUsed
from vlmbias.steering.halves import Half
from vlmbias.steering.record import Pair
from vlmbias.steering.session import Session
from vlmbias.stimuli import Stimulus, StimulusSet, load_stimuli

log = logging.getLogger(__name__)

SetSpec = str | Path | StimulusSet | None


@dataclass(frozen=True)
class OtherSet:
    experiment: Experiment
    """The search's observer and readout on the other set, with a run folder inside the search's."""
    stimuli: tuple[Stimulus, ...]

    @classmethod
    def on(
        cls, flag: str, spec: str | Path | StimulusSet, searched: Experiment, apart: StimuliUsed, whose: str
    ) -> Self:
        """The set that `flag` names, without the images and sources in `apart`, which are those of `whose`.

        It checks the set, so that a fault shows before the training and not after.
        """
        stimuli = load_stimuli(spec)
        met = met_before(apart, stimuli, stimuli.stimuli)
        if not (left := tuple(each for each in stimuli.stimuli if each.is_conflict and each.id not in met)):
            raise InputError(f"--{flag} needs other images: all of {stimuli.name} shares its sources with {whose}.")
        if met:
            log.warning(
                "Left out of %s, since they share an image, or a source's name and label, with %s: %s of %s.",
                stimuli.name,
                whose,
                f"{len(met):,}",
                counted(len(stimuli.stimuli), "stimulus", "stimuli"),
            )
        experiment = searched.on(stimuli, searched.folder.path / flag / stimuli.digest[:12])
        experiment.check_images(left)
        return cls(experiment, left)

    @property
    def name(self) -> str:
        return self.experiment.stimuli.name

    def measure(self, session: Session, intervention: Intervention) -> Pair:
        log.info("Strength %g, on %d stimuli of %s", intervention.strength, len(self.stimuli), self.name)
        half = Half(self.experiment, self.stimuli, session.search_half.orders)
        blocks = half.blocks([session.neutral, replace(session.neutral, intervention=intervention)])
        neutral, best = (summarise(block, calibrate=session.settings.calibrated)[0] for block in blocks)
        return Pair(neutral=neutral, best=best)
