"""The file of a learned intervention: what it records of its making, and where it goes."""

import itertools
from pathlib import Path
from typing import Any

from vlmbias.errors import InputError
from vlmbias.experiment.intervening import flags_of
from vlmbias.experiment.learned_stimuli import stimuli_used
from vlmbias.interventions import Intervention
from vlmbias.provenance import Provenance
from vlmbias.public_names import public_name, public_setting
from vlmbias.steering.session import Session


def provenance(session: Session) -> Provenance:
    """That of anything which is learned in this session."""
    observer, settings = session.experiment.observer, session.settings
    public: dict[str, Any] = {
        "model": public_name(observer.record.model),
        "preprocessing": public_setting({k: v for k, v in observer.record.preprocessing.items() if k != "address"}),
    }
    return Provenance(
        observer=observer.record.model_copy(update=public),
        revisions=observer.revisions,
        readout=settings.readout,
        prompt=session.neutral.prompt.name,
        wording=session.neutral.prompt.wording(settings.readout).model_dump(mode="json", exclude_defaults=True),
        flags=flags_of(session.experiment.readout, session.search_half.orders, calibrate=settings.calibrated),
        toward=settings.toward,
        method=settings.method,
        **vars(stimuli_used(session.experiment.stimuli, session.split.search)),
    )


def write_winner(winner: Intervention, folder: Path, name: str) -> str:
    """Write it under this name, with a number if another intervention has that. Returns its path within the folder."""
    names = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
    files = (f"winners/{each}.safetensors" for each in names)
    file = next(file for file in files if not _holds_another(folder / file, winner))
    winner.write(folder / file)
    return file


def _holds_another(file: Path, winner: Intervention) -> bool:
    try:
        return Intervention.read(file) != winner
    except InputError:  # it is missing or damaged
        return False
