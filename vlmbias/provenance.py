"""What a learned intervention's file says of its model, and of the stimuli that it was learned on."""

from collections.abc import Collection
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from vlmbias.errors import InputError
from vlmbias.interventions import Intervention
from vlmbias.records import ObserverRecord
from vlmbias.storage.toml import explain


class StimuliUsed(BaseModel):
    """What a winner was learned or chosen on."""

    model_config = ConfigDict(frozen=True)

    stimuli: str
    stimuli_digest: str
    sources: dict[str, tuple[str, ...]]
    """For each label, the names of the source images."""
    images: tuple[str, ...]
    """The start of the SHA-256 of each image file."""


class Provenance(StimuliUsed):
    """An intervention's `notes`."""

    observer: ObserverRecord
    """With no private folders in its names, since the file is meant to be passed on."""
    revisions: tuple[str, ...]
    """Each commit or checksum by which that model's weights are known."""
    readout: str
    prompt: str
    wording: dict[str, Any]
    flags: dict[str, Any] = {}
    """Those that changed what was asked or how it was counted, such as `--orders`."""
    toward: str
    method: str
    setting: str = ""
    """How it was learned, such as `vision.3-11, rate 0.0005, epoch 3`."""

    @classmethod
    def of(cls, intervention: Intervention | None) -> Self | None:
        """None if `steer` did not make the intervention."""
        if intervention is None or not intervention.notes:
            return None
        try:
            return cls.model_validate(intervention.notes)
        except ValidationError as error:
            raise InputError(f"The intervention's record of its model is damaged: {explain(error)}") from error

    def is_of(self, model: str, revisions: Collection[str]) -> bool:
        """Whether it was learned on this model. Only a model that has no revision, as at an endpoint, goes by name."""
        if self.revisions or revisions:
            return not set(self.revisions).isdisjoint(revisions)
        return model == self.observer.model

    def refuse_other(self, model: str, revisions: Collection[str], advice: str) -> None:
        """`advice` says how users give their word that the weights are the same."""
        if not self.is_of(model, revisions):
            raise InputError(
                f"The intervention was learned on {_at(self.observer.model, self.revisions)}, and this is "
                f"{_at(model, revisions)}. Learn another with `vlmbias steer`. {advice}"
            )


def _at(model: str, revisions: Collection[str]) -> str:
    return f"{model} at revision {min(revisions)[:19]}" if revisions else model
