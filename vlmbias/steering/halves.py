"""The experiment, seen through one half of the stimuli."""

from collections.abc import Sequence
from dataclasses import dataclass

from vlmbias.errors import VlmbiasError
from vlmbias.experiment import Condition, Experiment
from vlmbias.prompts import NEUTRAL, Prompt, Wording
from vlmbias.readouts import Ask
from vlmbias.steering.answers import Answers
from vlmbias.steering.candidates import Form, candidate_text
from vlmbias.stimuli import Stimulus
from vlmbias.trials import Block


def form_of(experiment: Experiment) -> Form:
    readout = experiment.readout
    return Form(experiment.stimuli, readout.name, experiment.observer.takes_opening, lambda w: readout.render(Ask(w)))


@dataclass(frozen=True)
class Half:
    """A search is given only its own half, so it has no way to the other."""

    experiment: Experiment
    stimuli: Sequence[Stimulus]
    orders: int | None = None

    def blocks(self, wordings: Sequence[Wording], count: int | None = None) -> list[Block]:
        """Each wording's trials on the first `count` stimuli, or on all."""
        readout, neutral = self.experiment.readout.name, form_of(self.experiment).neutral
        prompts = (Prompt(NEUTRAL if w == neutral else candidate_text(w), {readout: w}) for w in wordings)
        conditions = [Condition(prompt, orders=self.orders) for prompt in prompts]
        blocks = self.experiment.run(conditions, self.stimuli[:count])
        # Candidates must be compared on the same stimuli, and a replay must see what the first run saw.
        if missing := sum(block.missing for block in blocks):
            raise VlmbiasError(f"{missing} requests failed. The same command asks them again, and goes on from there.")
        return blocks

    def answers(self, block: Block, count: int | None = None) -> Answers:
        return Answers.of(block, [stimulus.id for stimulus in self.stimuli[:count]])

    def ask(self, wordings: Sequence[Wording], count: int) -> list[Answers]:
        return [self.answers(block, count) for block in self.blocks(wordings, count)]
