"""What the inspections share: one condition, the plain model's answers to it, and the question behind activations."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from vlmbias.analysis import summarise
from vlmbias.errors import InputError, VlmbiasError
from vlmbias.experiment import Condition, Experiment
from vlmbias.interventions import Site
from vlmbias.observers.base import Observer, Question
from vlmbias.observers.in_torch import TorchObserver
from vlmbias.options import several
from vlmbias.prompts import Prompt, Wording
from vlmbias.readouts import Ask
from vlmbias.stimuli import Stimulus
from vlmbias.storage.files import content_key
from vlmbias.trials import Block


def in_torch(observer: Observer, command: str) -> TorchObserver:
    if not isinstance(observer, TorchObserver):
        raise InputError(
            f"`{command}` reads the layers of a model that runs in torch in this process, which "
            f"{observer.record.model} does not. Give a Hub id, a folder, timm:, open_clip: or torchvision:, "
            "without --workers."
        )
    return observer


def one_condition(experiment: Experiment, prompt: str | Prompt | Sequence[str | Prompt] | None) -> Condition:
    first, *more = experiment.prompts(several(prompt))
    if more:
        raise InputError("Give one --prompt at a time. The folder keeps the result of each.")
    return Condition(first)


@dataclass(frozen=True)
class Answered:
    """The plain model's trials, which are those of `measure` and are shared with it."""

    experiment: Experiment
    block: Block

    @classmethod
    def of(cls, experiment: Experiment, condition: Condition, stimuli: Sequence[Stimulus]) -> "Answered":
        (block,) = experiment.run([condition], stimuli)
        if block.missing:
            raise VlmbiasError(f"{block.missing} requests failed. The same command asks them again.")
        return cls(experiment, block)

    @property
    def key(self) -> str:
        """Of the model and the condition."""
        assert self.block.origin is not None
        return content_key(self.block.origin.run.observer.model_dump(), self.block.origin.condition.key)

    def ask(self, order: int = 0) -> Ask:
        assert self.block.origin is not None
        return Ask(Wording.model_validate(self.block.origin.condition.wording), order)

    @property
    def question(self) -> Question:
        """The same for every stimulus, so that the order of the options adds nothing to the activations."""
        readout = self.experiment.readout
        return readout.question(self.ask()) if readout.kind.takes_turns else Question("")

    @property
    def question_key(self) -> tuple[object, ...]:
        """All of it that activations depend on."""
        question = self.question
        return question.opening, question.thinks, [(turn.role, turn.text) for turn in question.conversation]

    def sites(self, observer: TorchObserver) -> list[Site]:
        """Each layer's image tokens, and in a language model also the opening of the reply, or else the prompt."""
        text = "reply" if self.question.opening else "prompt"
        sites = []
        for name, layer in observer.layers.named.items():
            if not name.startswith("text."):  # a CLIP-like model's text tower never sees the image
                has_both = {"prompt", "reply"} <= set(layer.roles)
                sites += [Site(name, role) for role in layer.roles if not has_both or role in ("image", text)]
        return sites

    @property
    def fields(self) -> dict[str, Any]:
        """Those of `OnStimuli`, but for the warnings."""
        return {
            "source": self.block.location,
            "model": self.block.model,
            "stimuli": self.experiment.stimuli.name,
            "stimuli_digest": self.experiment.stimuli.digest,
            "seed": self.experiment.seed,
            "result": summarise(self.block)[0],
        }
