"""The steps that every method of steering shares: search on one half, test on the other, and save the record."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

from vlmbias.analysis import Caveat, calibrated, paired_shift, summarise
from vlmbias.analysis.guessing import has_bias
from vlmbias.experiment import Condition, Experiment
from vlmbias.prompts import NEUTRAL, named_prompts
from vlmbias.steering.goal import Goal
from vlmbias.steering.halves import Half
from vlmbias.steering.keys import search_key, trials_key
from vlmbias.steering.proof import judge, look_factor
from vlmbias.steering.racing import Proposer, Race
from vlmbias.steering.record import Candidate, Pair, Proof, Search, Settings, Standing, save_search
from vlmbias.steering.result import Steering
from vlmbias.steering.split import Split, source_numbers
from vlmbias.stimuli import Stimulus
from vlmbias.trials import Block

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Session:
    """What a method of steering works with."""

    experiment: Experiment
    split: Split
    settings: Settings
    neutral: Condition = field(default_factory=lambda: Condition(named_prompts({})[NEUTRAL]))
    """What candidates are compared with. A method that perturbs the images gives it `is_reference`."""
    validation: tuple[Stimulus, ...] | None = None
    """The part of the search half that candidates are scored on, if they are learned on the rest."""

    def __post_init__(self) -> None:
        if self.settings.calibrated:
            flag = "--method guidance" if self.settings.method == "guidance" else "--calibrate"
            self.experiment.readout.kind.require_scores(flag)

    def with_settings(self, **changes: object) -> Self:
        return replace(self, settings=self.settings.model_copy(update=changes))

    @property
    def goal(self) -> Goal:
        cue = self.experiment.stimuli.cues.index(self.settings.toward)
        return Goal(cue, self.settings.max_accuracy_drop, self.settings.calibrated)

    @property
    def search_half(self) -> Half:
        orders = None if self.settings.orders == "balanced" else self.settings.orders
        return Half(self.experiment, self.validation or self.split.search, orders)

    def race(self) -> Race:
        return Race(self.search_half.ask, len(self.search_half.stimuli), self.neutral, self.goal)

    @cached_property
    def trials_key(self) -> str:
        readout = self.experiment.readout
        # A reference set counts by what it holds, and not by where it lies.
        options = replace(readout.options, reference=readout.settings().get("reference_digest"))
        return trials_key(self.settings, options, self.split.record, self.experiment.edition)

    def key(self, *more: object) -> str:
        """`more` is whatever decides a search's course besides the settings, as JSON-like values."""
        return search_key(self.trials_key, self.settings, *more)

    def record(self, name: str, warnings: Sequence[Caveat], **fields: Any) -> Search:
        """The record of a search in this session, given the fields that say what it found."""
        return Search(
            name=name,
            trials_key=self.trials_key,
            settings=self.settings,
            halves=self.split.record,
            edition=self.experiment.edition,
            warnings=(*self.split.caveats(self.experiment.stimuli), *warnings),
            **fields,
        )

    def search(
        self, proposer: Proposer, key: str, conversation_file: str | None = None
    ) -> tuple[Search, list[Condition]]:
        """Race the proposer's candidates on the search half. Returns what `prove` takes: the record, and any winner."""
        self.experiment.check_images(self.split.search + self.split.held_out)
        race, budget = self.race(), self.settings.budget
        race.run(proposer, budget)
        winner, (neutral, candidates) = race.winner, self.standings(race)
        unspent = f"Only {len(race)} of {budget} candidates were tried: {proposer.why_no_more}"
        search = self.record(
            f"toward-{self.settings.toward}",
            key=key,
            neutral=neutral,
            candidates=candidates,
            front=race.front,
            winner=winner.name if winner else None,
            trials_used=race.trials,
            conversation_file=conversation_file,
            warnings=[Caveat("budget_unspent", unspent)] if len(race) < budget else [],
        )
        return save_search(self.experiment.folder.path, search), [winner.condition] if winner else []

    def prove(
        self, search: Search, conditions: Sequence[Condition], combine: Callable[..., Block] | None = None
    ) -> Steering:
        """Test a search's winner on the held-out half, and save the outcome.

        `conditions` holds the winner, or nothing if there is none. A winner may also be made of several conditions:
        then `combine` makes its trials from neutral's and theirs.
        """
        search, _, blocks = self.test(search, conditions, combine)
        return self.conclude(search, blocks)

    def test(
        self, search: Search, conditions: Sequence[Condition], combine: Callable[..., Block] | None = None
    ) -> tuple[Search, Half, list[Block]]:
        """The search with its proof, the held-out half, and neutral's and the winner's trials there.

        This is the one way to that half, and it is counted before anything is shown.
        """
        folder, goal, cues = self.experiment.folder.path, self.goal, self.experiment.stimuli.cues
        search = save_search(folder, search, looking=bool(conditions))
        held_out, asked = replace(self.search_half, stimuli=self.split.held_out), [self.neutral, *conditions]
        who = "neutral and the winner" if conditions else "neutral"
        log.info("Held-out half: %s on %d stimuli", who, len(held_out.stimuli))

        def neutral_and_winner(half: Half) -> list[Block]:
            blocks = half.blocks(asked)
            return [blocks[0], combine(*blocks) if combine and conditions else blocks[-1]]

        tested = neutral_and_winner(held_out)
        before, after = map(held_out.answers, tested)
        verdict, p_value = judge(goal, before, after, source_numbers(held_out.stimuli, cues), search.look or 1)
        neutral, best = map(self.as_counted, tested)
        # With one cue there is no bias to start from, so neutral may guess.
        if not has_bias(best) or (len(cues) > 1 and not has_bias(neutral)):
            verdict, p_value = "not_found", 1.0
        has_other_scoring = search.guidance is None and before.scores is not None and after.scores is not None
        proof = Proof(
            verdict=verdict,
            p_value=p_value,
            held_out=_pair(tested, calibrate=goal.calibrate),
            shift=paired_shift(neutral, best, cue=search.settings.toward),
            search_half=_pair(neutral_and_winner(self.search_half), calibrate=goal.calibrate),
            other_scoring=_pair(tested, calibrate=not goal.calibrate) if has_other_scoring else None,
        )
        update = {
            "proof": proof,
            "trials_used": search.trials_used + len(asked) * len(neutral.trials),
            "warnings": (*search.warnings, *_look_caveats(search.look)),
        }
        return search.model_copy(update=update), held_out, [neutral, best] if conditions else [neutral]

    def conclude(self, search: Search, blocks: list[Block]) -> Steering:
        assert search.proof is not None
        folder = self.experiment.folder.path
        return Steering.of(save_search(folder, search), search.proof, folder, blocks, self.experiment.computed)

    def standings(self, race: Race) -> tuple[Standing, list[Candidate]]:
        """Neutral's and the candidates'. As in any result, one under which the model only guesses has no bias."""
        neutral, ranking = race.neutral(len(self.search_half.stimuli)), race.ranking
        neutral_has_bias = has_bias(self.as_counted(self.search_half.blocks([self.neutral])[0]))
        blocks: dict[str, Block] = {}
        for n in {entry.standing.n for entry in ranking}:
            stopped = {entry.name: entry.condition for entry in ranking if entry.standing.n == n}
            blocks.update(zip(stopped, self.search_half.blocks(list(stopped.values()), n), strict=True))
        candidates = [
            Candidate(
                name=entry.name,
                wording=entry.condition.prompt.wording(self.settings.readout),
                round=entry.round,
                **vars(entry.standing.as_shown(has_bias(self.as_counted(blocks[entry.name])), neutral_has_bias)),
            )
            for entry in ranking
        ]
        return neutral.as_shown(neutral_has_bias, neutral_has_bias), candidates

    def as_counted(self, block: Block) -> Block:
        return calibrated(block) if self.settings.calibrated else block


def _pair(blocks: Sequence[Block], *, calibrate: bool) -> Pair:
    neutral, best = (summarise(block, calibrate=calibrate)[0] for block in blocks)
    return Pair(neutral=neutral, best=best)


def _look_caveats(look: int | None) -> Iterator[Caveat]:
    if look is not None and look > 1:
        yield Caveat(
            "held_out_seen",
            f"The held-out half has been seen before: this is winner number {look} to be tested on it in this "
            f"folder. Its p-value has been multiplied by {look_factor(look)}, and the verdict allows for that.",
        )
