"""The test of a learned intervention, with a control for each way in which it could cheat."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace

from vlmbias.analysis import Caveat, Result, summarise
from vlmbias.experiment import Condition
from vlmbias.formats import points
from vlmbias.interventions import Intervention
from vlmbias.steering.halves import Half
from vlmbias.steering.learned.attempts import Attempt
from vlmbias.steering.learned.lesson import Lesson
from vlmbias.steering.learned.other_set import OtherSet
from vlmbias.steering.learned.rival_prompt import best_prompts
from vlmbias.steering.learned.sizes import random_like, sized_like
from vlmbias.steering.proof import judge
from vlmbias.steering.record import Checks, HeldOutPoint, Pair, Proof, Search, read_searches
from vlmbias.steering.session import Session
from vlmbias.steering.split import Split, class_split, source_numbers
from vlmbias.trials import Block

log = logging.getLogger(__name__)

_DIAL = (0, 0.5, 1, 1.5)  # times the chosen strength
_LEAST_ON_UNSEEN_CLASSES = 1 / 3  # of the gain on the whole held-out half


@dataclass(frozen=True)
class Examination:
    """All is settled on the search half, before the held-out half is shown."""

    session: Session
    lesson: Lesson
    winner: Attempt

    def run(self, search: Search, side_effects: OtherSet | None) -> tuple[Search, list[Block]]:
        """The search with its proof and checks, and the held-out trials of neutral and the winner."""
        session, chosen = self.session, self.winner.intervention
        prompts, classes = best_prompts(session), class_split(session.experiment.stimuli, session.split)
        on_half_the_classes = classes and self._learned_on_half_the_classes(classes)
        random = random_like(chosen, session.split.search, session.settings.seed)
        factors = [factor for factor in _DIAL if factor <= 1 or not chosen.acts_on_images]
        dial = [chosen.at(round(factor * chosen.strength, 9)) for factor in factors]

        search, held_out, tested = session.test(search, [self._under(chosen)])
        assert search.proof is not None
        log.info("Held-out half: the dial and the controls")
        rivals = {"random": self._under(random)}
        if prompts:
            rivals["best_prompt"] = next(iter(prompts.values()))
        blocks = dict(zip(rivals, held_out.blocks(list(rivals.values())), strict=True))
        on_dial = held_out.blocks(list(map(self._under, dial)))
        if classes and on_half_the_classes:
            unseen = replace(held_out, stimuli=classes.held_out).blocks(
                [session.neutral, self._under(on_half_the_classes)]
            )
            blocks["unseen_classes_neutral"], blocks["unseen_classes"] = unseen
        controls = {name: self._result(block) for name, block in blocks.items()}
        if pair := search.proof.held_out if session.settings.calibrated else search.proof.other_scoring:
            controls |= {"calibrated_neutral": pair.neutral, "calibrated": pair.best}

        other_set, on_other_set = self._side_effects(search, side_effects)
        checks = Checks(
            dial=tuple(
                HeldOutPoint(strength=at.strength, result=self._result(b)) for at, b in zip(dial, on_dial, strict=True)
            ),
            controls=controls,
            best_prompt=next(iter(prompts), None),
            side_effects=on_other_set,
            side_effects_on=other_set,
            also_tried=(*prompts, *(each.name for each in (*dial, random, on_half_the_classes) if each)),
        )
        proof = self._against_random(search, held_out, blocks["random"]).model_copy(update={"checks": checks})
        new = [block for name, block in blocks.items() if name != "unseen_classes_neutral"]
        new += [block for factor, block in zip(factors, on_dial, strict=True) if factor not in (0, 1)]
        update = {
            "proof": proof,
            "trials_used": search.trials_used + sum(len(block.trials) for block in new),
            "warnings": (*search.warnings, *self._caveats(search.proof, proof, controls)),
        }
        return search.model_copy(update=update), tested

    def _side_effects(self, search: Search, wanted: OtherSet | None) -> tuple[str | None, Pair | None]:
        """The other set's name and its results. If none is asked for, those of this search's last run are kept."""
        if wanted:
            return wanted.name, wanted.measure(self.session, self.winner.intervention)
        for held in read_searches(self.session.experiment.folder.path):
            if held.key == search.key and held.proof and held.proof.checks:
                return held.proof.checks.side_effects_on, held.proof.checks.side_effects
        return None, None

    def _learned_on_half_the_classes(self, classes: Split) -> Intervention | None:
        """Fewer stimuli mean fewer steps, so it is brought to the winner's size."""
        seen = {label for stimulus in classes.search for label in stimulus.labels.values()}
        log.info("Learning again on %d of the classes, to test on the others", len(seen))
        # The other labels are left out of the choice, or it would learn never to give them.
        lesson = replace(
            self.lesson, stimuli=classes.search, labels=[each for each in self.lesson.labels if each in seen]
        )
        learned, chosen = self.winner.learn_again(lesson), self.winner.intervention
        if learned is None:
            return None
        return learned.at(chosen.strength) if learned.acts_on_images else sized_like(chosen, learned.values)

    def _against_random(self, search: Search, held_out: Half, random: Block) -> Proof:
        """The winner has to pass the same test against the random intervention as against neutral."""
        assert search.proof is not None
        (winner,) = held_out.ask([self._under(self.winner.intervention)], len(held_out.stimuli))
        sources = source_numbers(held_out.stimuli, self.session.experiment.stimuli.cues)
        verdict, p_value = judge(self.session.goal, held_out.answers(random), winner, sources, search.look or 1)
        update = {"verdict": verdict} if verdict == "not_found" else {}
        return search.proof.model_copy(update=update | {"p_value": max(p_value, search.proof.p_value)})

    def _caveats(self, alone: Proof, proof: Proof, controls: dict[str, Result]) -> Iterator[Caveat]:
        """`alone` is the proof before the random intervention was taken into account."""
        cue = self.session.settings.toward

        def rise(before: Result, after: Result) -> float:
            return (after.hits[cue] - before.hits[cue]) / before.n

        gain = proof.shift.hits[cue]
        if alone.verdict != proof.verdict:
            by_chance = rise(proof.held_out.neutral, controls["random"])
            yield Caveat(
                "random_too",
                f"The {cue} hits change by {points(gain)} points, and by {points(by_chance)} under a random "
                "intervention of the same size. The winner does not reliably beat that, so this is no steering.",
            )
        if "unseen_classes" not in controls:
            yield Caveat(
                "unseen_classes_untested",
                "Half of the classes have too few stimuli among themselves to learn on or to test on, so the "
                "intervention may only have learned these labels by heart. Add classes or stimuli.",
            )
        elif proof.verdict != "not_found":
            on_unseen = rise(controls["unseen_classes_neutral"], controls["unseen_classes"])
            if on_unseen < _LEAST_ON_UNSEEN_CLASSES * gain:
                yield Caveat(
                    "fails_on_unseen_classes",
                    f"The gain vanishes on unseen classes, or most of it does: learned on half of the classes, it "
                    f"changes the others' {cue} hits by {points(on_unseen)} points, against {points(gain)} on the "
                    "classes that it knows. It may have learned these labels, and not the cue.",
                )

    def _under(self, intervention: Intervention) -> Condition:
        return replace(self.session.neutral, intervention=intervention)

    def _result(self, block: Block) -> Result:
        return summarise(block, calibrate=self.session.settings.calibrated)[0]
