"""An observer under an intervention."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from vlmbias.errors import InputError
from vlmbias.interventions import Intervention
from vlmbias.observers.base import ABILITIES, Observer
from vlmbias.records import ObserverRecord

IN_PAIRS = "score_letters_in_pairs"
RUNS_THE_MODEL = {*ABILITIES, IN_PAIRS, "embed_texts", "activations", "units", "selftest"}
_OWN = {"observer", "intervention", "call", "record", "under", "_under", "learning", "close"}


@dataclass(frozen=True)
class View(Observer):
    """It shares the observer's weights and all its attributes, but sends the intervention along with every call.

    No state is switched between calls, so the observer and its views may be used in any order.
    """

    observer: Observer
    intervention: Intervention
    call: Callable[..., Any]
    """`call(intervention, method_name, *arguments)` runs one of the observer's methods under the intervention."""

    def __getattribute__(self, name: str) -> Any:
        if name in _OWN or name.startswith("__"):
            return super().__getattribute__(name)
        attribute = getattr(self.observer, name)
        return partial(self.call, self.intervention, name) if name in RUNS_THE_MODEL else attribute

    @property
    def record(self) -> ObserverRecord:
        """Another than the plain model's, so that a run folder never takes the one for the other."""
        plain = self.observer.record
        marked = plain.preprocessing | {"intervention": self.intervention.record}
        return plain.model_copy(update={"preprocessing": marked})

    def close(self) -> None:
        """The observer stays open, for itself and its other views."""

    def _under(self, intervention: Intervention) -> Observer:
        raise InputError(f"{self.record.model} is under an intervention already, and can take only one at a time.")
