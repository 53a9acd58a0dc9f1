"""A condition, and the key under which its trials are kept."""

from dataclasses import dataclass

from vlmbias.errors import InputError, at_least, at_most
from vlmbias.experiment.shots import Shots
from vlmbias.interventions import NOT_HELD_OUT, Intervention, in_effect
from vlmbias.observers.outline import Outline
from vlmbias.prompts import MAX_CHARACTERS, Prompt, Wording
from vlmbias.readouts import Ask, Readout
from vlmbias.records import ConditionRecord
from vlmbias.stimuli import Perturbation
from vlmbias.stimuli.presentation import size_for
from vlmbias.storage.files import content_key

MAX_REPEATS = 1_000
_LONGEST_SYSTEM_NAME = 40


@dataclass(frozen=True)
class Condition:
    """How the stimuli are shown and asked about. It gives one row of results."""

    prompt: Prompt
    perturbation: Perturbation | None = None
    orders: int | None = None
    """The rotations of the options that every stimulus is shown in. None gives each stimulus one of all there are."""
    repeats: int = 1
    stored_size: bool = False
    """Perturb the images at their own size, and not at the one that the levels are meant for."""
    is_reference: bool = False
    """Whether it is the clean reference of perturbed conditions, and so must have their size."""
    intervention: Intervention | None = None
    """What is done to the model. One at strength 0 is dropped, so that its trials are those of the plain model."""
    system: str = ""
    """A system prompt, for a prompt that has none of its own."""
    shots: Shots | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "intervention", in_effect(self.intervention))

    def describe(self, readout: Readout, seed: int, *, has_learned_sources: bool = False) -> ConditionRecord:
        """Check it against the readout, and key it by all that its trials depend on.

        On stimuli whose sources its intervention was learned on, it has the same trials under another name.
        """
        self._check(readout)
        wording = self._wording(readout)
        is_balanced = self.orders is None and readout.kind.lists_options
        count = len(readout.labels) if is_balanced else self.orders or 1
        orders = tuple(i * len(readout.labels) // count for i in range(count))
        spec = self.perturbation.spec if self.perturbation else None
        is_random = readout.samples or (self.perturbation is not None and self.perturbation.random)
        content: dict[str, object] = {
            "readout": readout.kind.name,
            "wording": wording.model_dump(mode="json", exclude_defaults=True),
            "settings": readout.settings(),
            "perturbation": spec,
            "seed": seed if is_random else None,
        }
        # Users' stored trials lie under the key of those five entries. Any other joins it only when it is set.
        if is_balanced:
            content["balanced_orders"] = True
        is_filtered = self.intervention is not None and self.intervention.acts_on_images
        is_resized = not self.stored_size and (self.perturbation is not None or self.is_reference or is_filtered)
        if size := size_for(readout.stimuli, self.perturbation) if is_resized else None:
            content["image_size"] = size
        if self.intervention:
            content["intervention"] = self.intervention.record
        if self.shots:
            content["shots"] = self.shots.in_key
        examples = self.shots.lists[0] if self.shots else ()
        asked = [self.prompt.name, self.system and _system_name(self.system), self.shots.name if self.shots else ""]
        change = self.intervention.name if self.intervention else None
        counts = [f"{name}={n}" for name, n in (("orders", self.orders or 1), ("repeats", self.repeats)) if n > 1]
        heat = f"temperature={readout.options.temperature:g}" if readout.samples else None
        knows_text = not isinstance(readout.observer, Outline)
        marks = [f"size={size}" if size else None, NOT_HELD_OUT if has_learned_sources else None]
        return ConditionRecord.model_validate(
            {
                "name": "+".join(filter(None, [*asked, spec, change, heat, *counts, *marks])),
                "has_learned_sources": has_learned_sources,
                "key": content_key(content)[:16],
                "prompt": self.prompt.name,
                "orders": orders,
                "repeats": self.repeats,
                "rendered": [readout.render(Ask(wording, order, examples=examples)) for order in orders if knows_text],
                **content,
                "shots": {**self.shots.in_key, **self.shots.details} if self.shots else None,
            }
        )

    def _wording(self, readout: Readout) -> Wording:
        wording = self.prompt.wording(readout.kind.name)
        if self.system and wording.system:
            raise InputError(f"The prompt {self.prompt.name!r} has a system prompt of its own, so leave out --system.")
        return wording.model_copy(update={"system": self.system}) if self.system else wording

    def _check(self, readout: Readout) -> None:
        if (self.system or self.shots) and not readout.kind.takes_turns:
            flag = "--system" if self.system else "--shots"
            raise InputError(f"{flag} is for a chat model, and the {readout.kind.name} readout holds no conversation.")
        if len(self.system) > MAX_CHARACTERS:
            raise InputError(f"--system has {len(self.system):,} characters, and the limit is {MAX_CHARACTERS:,}.")
        at_least(1, orders=self.orders, repeats=self.repeats)
        at_most(MAX_REPEATS, repeats=self.repeats)
        if self.intervention and not self.intervention.acts_on_images:
            readout.observer.under(self.intervention)  # a back end that cannot apply it refuses here
        if (self.orders or 1) > 1 and not readout.kind.lists_options:
            raise InputError(f"The {readout.kind.name} readout lists no options, so --orders has nothing to rotate.")
        if (self.orders or 1) > len(readout.labels):
            raise InputError(f"--orders is {self.orders}, but {len(readout.labels)} options have no more rotations.")
        if self.repeats > 1 and not readout.samples:
            raise InputError("--repeats would give the same answer each time. Use it with a --temperature above 0.")


def _system_name(text: str) -> str:
    """A + parts a condition's name, and a # comes before it. Where the text is not shown whole, a digest ends it."""
    shown = " ".join(text.replace("+", " ").replace("#", " ").split())[:_LONGEST_SYSTEM_NAME].rstrip()
    return f"system={shown}" if shown == text else f"system={shown}… {content_key(text)[:6]}"
