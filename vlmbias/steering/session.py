"""The steps of a `steer` call: search on one half, then test on the other, saving the record of each."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from vlmbias.analysis import Caveat, calibrated, paired_shift, summarise
from vlmbias.analysis.guessing import has_bias
from vlmbias.errors import InputError
from vlmbias.experiment import Experiment
from vlmbias.files import write_whole
from vlmbias.prompts import Prompt, Wording
from vlmbias.steering.goal import Goal
from vlmbias.steering.guidance import choose_strength, guided, turn_dial
from vlmbias.steering.halves import Half, form_of
from vlmbias.steering.keys import search_key, trials_key
from vlmbias.steering.phrases import Phrases
from vlmbias.steering.proof import judge, look_factor
from vlmbias.steering.racing import Race
from vlmbias.steering.record import (
    Candidate,
    Guidance,
    Pair,
    Proof,
    Search,
    Settings,
    Standing,
    read_searches,
    save_search,
)
from vlmbias.steering.result import Steering
from vlmbias.steering.search import Proposer, run_search
from vlmbias.steering.split import FEWEST_SOURCES, Split, source_numbers
from vlmbias.steering.winners import portable, prompt_file_text
from vlmbias.stimuli import known_card, known_names
from vlmbias.trials import Block

log = logging.getLogger(__name__)

_NEAR_TARGET = 0.02


class Session:
    def __init__(self, experiment: Experiment, split: Split, settings: Settings) -> None:
        """Of the `settings`, it takes those that all of a call's searches share."""
        self.experiment = experiment
        self.split = split
        experiment.check_images(split.search + split.held_out)
        self.form = form_of(experiment)
        self.folder = experiment.folder.path
        orders = None if settings.orders == "balanced" else settings.orders
        self._search_half = Half(experiment, split.search, orders)
        self._held_out = Half(experiment, split.held_out, orders)
        self._trials_per_stimulus = orders or 1
        self._trials_key = trials_key(settings, experiment.readout.options, split.record)

    def key(self, settings: Settings, *more: Phrases | str | None) -> str:
        """`more` is whatever else decides a search's course."""
        return search_key(self._trials_key, settings, *more)

    def search(self, settings: Settings, proposer: Proposer, key: str, conversation_file: str | None = None) -> Search:
        """Race the proposer's candidates on the search half."""
        size, caveats = len(self.split.search), tuple(self._split_caveats())
        for caveat in caveats:
            if caveat.code == "few_sources":  # before the wait, and not only with the result
                log.warning(caveat.message)
        race = Race(self._search_half.ask, size, self.form.neutral, self._goal(settings))
        run_search(proposer, race, settings.budget)
        winner = race.winner
        neutral, candidates = self._without_guessers_biases(race.neutral(size), race.ranking, settings.calibrated)
        search = Search(
            name=f"toward-{settings.toward}",
            key=key,
            trials_key=self._trials_key,
            settings=settings,
            halves=self.split.record,
            neutral=neutral,
            candidates=candidates,
            front=tuple(race.front),
            winner=winner.name if winner else None,
            trials_used=race.trials,
            conversation_file=conversation_file,
            warnings=(*caveats, *_budget_caveats(len(race), settings)),
        )
        return save_search(self.folder, search)

    def earlier_search(self, cue: str) -> Search | None:
        """Of the folder's searches toward this cue on the same trials, the one that did best on the search half."""
        fitting = [
            search
            for search in read_searches(self.folder)
            if (search.trials_key, search.settings.toward) == (self._trials_key, cue)
            and search.candidates
            and search.guidance is None
        ]
        return max(fitting, key=lambda s: (s.winner is not None, s.candidates[0].gain), default=None)

    def prove(self, search: Search) -> Steering:
        """Test a search's winner."""
        wordings = [search.candidates[0].wording] if search.winner else []
        prompts = [portable(search.name, wording, self.form) for wording in wordings]
        goal = self._goal(search.settings)
        return self._test(search, goal, wordings, lambda blocks: blocks[-1], prompts, len(search.candidates))

    def guide(self, settings: Settings, toward: Search, away: Search) -> Steering:
        """Set the dial between two searches' best prompts on the search half, and test that one setting."""
        if not toward.candidates or not away.candidates:
            raise InputError("Guidance needs a candidate in each direction, and no phrase gave one. Add --phrases.")
        leaders = toward.candidates[0], away.candidates[0]
        wordings = [leader.wording for leader in leaders]
        blocks = self._search_half.blocks([self.form.neutral, *wordings])
        counted = [calibrated(block) for block in blocks]
        answers = [self._search_half.answers(block) for block in counted]
        goal = self._goal(settings)
        neutral_has_bias, *others_have_bias = map(has_bias, counted)
        dial = [
            point.as_shown(has_bias(guided(blocks[0], blocks[1], blocks[2], point.strength)), neutral_has_bias)
            for point in turn_dial(goal, *answers)
        ]
        point = choose_strength(dial, settings.target)
        warnings = list(self._split_caveats())
        if settings.target is not None and (point.bias is None or abs(point.bias - settings.target) > _NEAR_TARGET):
            message = f"No strength brings the search half's bias to {settings.target:.1%}, so the nearest was taken."
            warnings.append(Caveat(code="target_missed", message=message))
        shown = sum(c.n for s in (toward, away) for c in s.candidates) + len(self.split.search)
        search = Search(
            name=f"guidance-toward-{settings.toward}",
            key=self.key(settings, toward.key, away.key),
            trials_key=self._trials_key,
            settings=settings,
            halves=self.split.record,
            neutral=goal.standing(answers[0], answers[0]).as_shown(neutral_has_bias, neutral_has_bias),
            candidates=tuple(
                leader.model_copy(update=vars(goal.standing(answers[0], own))).as_shown(has_own, neutral_has_bias)
                for leader, own, has_own in zip(leaders, answers[1:], others_have_bias, strict=True)
            ),
            front=(),
            winner=f"guidance={point.strength:g}" if point.strength else None,
            guidance=Guidance(
                toward=leaders[0].name,
                away=leaders[1].name,
                searches=(toward.name, away.name),
                strength=point.strength,
                dial=tuple(dial),
            ),
            trials_used=shown * self._trials_per_stimulus,
            warnings=tuple(warnings),
        )
        if point.strength < 0:  # a target below neutral's bias
            goal = replace(goal, cue=self.experiment.stimuli.cues.index(away.settings.toward))

        def combine(blocks: list[Block]) -> Block:
            return guided(blocks[0], blocks[1], blocks[2], point.strength) if point.strength else blocks[0]

        wordings = wordings if point.strength else []
        prompts = [portable(name, w, self.form) for name, w in zip(("toward", "away"), wordings, strict=False)]
        return self._test(search, goal, wordings, combine, prompts, len(toward.candidates) + len(away.candidates))

    def _test(
        self,
        search: Search,
        goal: Goal,
        wordings: Sequence[Wording],
        combine: Callable[[list[Block]], Block],
        prompts: Sequence[Prompt],
        candidates: int,
    ) -> Steering:
        """The one place where the held-out half is shown. `combine` makes the winner's trials from those asked."""
        search = save_search(self.folder, search, looking=bool(wordings))
        log.info("Held-out half: neutral%s on %d stimuli", " and the winner" * bool(wordings), len(self.split.held_out))
        held_out, asked = self._held_out, [self.form.neutral, *wordings]
        (neutral, best), seen = ((b[0], combine(b)) for b in (held_out.blocks(asked), self._search_half.blocks(asked)))
        cues = self.experiment.stimuli.cues
        answers = held_out.answers(neutral), held_out.answers(best)
        verdict, p_value = judge(goal, *answers, source_numbers(held_out.stimuli, cues), search.look or 1)
        counted = [calibrated(block) if goal.calibrate else block for block in (neutral, best)]
        if not all(map(has_bias, counted if len(cues) > 1 else counted[1:])):
            verdict, p_value = "not_found", 1.0
        has_other = search.guidance is None and all(each.scores is not None for each in answers)
        proof = Proof(
            verdict=verdict,
            p_value=p_value,
            held_out=_pair(neutral, best, calibrate=goal.calibrate),
            shift=paired_shift(*counted, cue=search.settings.toward),
            search_half=_pair(*seen, calibrate=goal.calibrate),
            other_scoring=_pair(neutral, best, calibrate=not goal.calibrate) if has_other else None,
        )
        file = f"winners/{search.name}.toml" if prompts else None
        if file:
            write_whole(self.folder / file, prompt_file_text(prompts, search, proof))
        update = {
            "proof": proof,
            "prompt_file": file,
            "trials_used": search.trials_used + len(asked) * len(neutral.trials),
            "warnings": (*search.warnings, *_look_caveats(search.look)),
        }
        search = save_search(self.folder, search.model_copy(update=update))
        blocks = tuple(counted if wordings else counted[:1])
        return Steering(search, proof, tuple(prompts), self.folder, candidates, self.experiment.computed, blocks)

    def _without_guessers_biases(
        self, neutral: Standing, candidates: Sequence[Candidate], calibrate: bool
    ) -> tuple[Standing, tuple[Candidate, ...]]:
        """As in any result, a prompt under which the model guesses, or gives one answer, has no bias."""
        blocks = {self.form.neutral: self._search_half.blocks([self.form.neutral])[0]}
        for n in {candidate.n for candidate in candidates}:
            wordings = [candidate.wording for candidate in candidates if candidate.n == n]
            blocks.update(zip(wordings, self._search_half.blocks(wordings, n), strict=True))
        has = {wording: has_bias(calibrated(block) if calibrate else block) for wording, block in blocks.items()}
        base = has[self.form.neutral]
        return neutral.as_shown(base, base), tuple(each.as_shown(has[each.wording], base) for each in candidates)

    def _goal(self, settings: Settings) -> Goal:
        cue = self.experiment.stimuli.cues.index(settings.toward)
        return Goal(cue, settings.max_accuracy_drop, settings.calibrated)

    def _split_caveats(self) -> Iterator[Caveat]:
        stimuli, cue = self.experiment.stimuli, self.experiment.stimuli.cues[0]
        for name, codes in zip(stimuli.cues, source_numbers(self.split.held_out, stimuli.cues).T, strict=True):
            if (count := len(set(codes))) < FEWEST_SOURCES:
                yield Caveat(
                    code="few_sources",
                    message=f"The held-out half has {count} source images of {name}, and a test needs "
                    f"{FEWEST_SOURCES}. No prompt can pass it, however far the bias moves. Add source images.",
                )
        if shared := [name for name in stimuli.cues if self.split.has_on_both_sides(name)]:
            yield Caveat(
                code="shared_sources",
                message=f"The source images of {' and '.join(shared)} are on both sides of the split, so the verdict "
                "holds only for those images. A strict split keeps them apart, and is the default where it leaves "
                f"{FEWEST_SOURCES} held-out sources of every cue.",
            )
        # Images with one cue, and drawn ones, are made from no other images.
        if len(stimuli.cues) == 1 or (stimuli.name in known_names() and known_card(stimuli.name).generator):
            return
        if not all(stimulus.sources.get(cue) for stimulus in self.split.search + self.split.held_out):
            yield Caveat(
                code="unknown_sources",
                message=f"Some stimuli's source images are unknown, so the split and the p-value take them as "
                f"independent. If several were made from one image, add a {cue}_source column.",
            )


def _pair(neutral: Block, best: Block, *, calibrate: bool) -> Pair:
    return Pair(neutral=summarise(neutral, calibrate=calibrate)[0], best=summarise(best, calibrate=calibrate)[0])


def _budget_caveats(tried: int, settings: Settings) -> Iterator[Caveat]:
    if tried < settings.budget:
        cause = (
            "the LLM stopped giving new ones that could be used. Read the conversation, or try a stronger --llm"
            if settings.method == "llm"
            else "the phrases gave no more. Add some with --phrases"
        )
        yield Caveat(
            code="budget_unspent", message=f"Only {tried} of {settings.budget} candidates were tried: {cause}."
        )


def _look_caveats(look: int | None) -> Iterator[Caveat]:
    if look is not None and look > 1:
        yield Caveat(
            code="held_out_seen",
            message=f"The held-out half has been seen before: this is winner number {look} to be tested on it in this "
            f"folder. Its p-value has been multiplied by {look_factor(look)}, and the verdict allows for that.",
        )
