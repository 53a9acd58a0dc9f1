"""The steps that every method of learning shares: learn, choose a strength, write the file, and test it."""

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, cast

from vlmbias.analysis import Caveat
from vlmbias.errors import InputError
from vlmbias.experiment import Experiment
from vlmbias.experiment.learned_stimuli import stimuli_used
from vlmbias.formats import percent, points
from vlmbias.provenance import Provenance
from vlmbias.steering.goal import target_caveats
from vlmbias.steering.learned.attempts import Attempt, Attempts
from vlmbias.steering.learned.controls import Examination
from vlmbias.steering.learned.lesson import Lesson
from vlmbias.steering.learned.other_set import OtherSet, SetSpec
from vlmbias.steering.learned.strength import nearest_to, sparing, strongest_allowed
from vlmbias.steering.learned.winner_file import provenance, write_winner
from vlmbias.steering.record import Learned, Protected, Search, save_search
from vlmbias.steering.result import Steering
from vlmbias.steering.session import Session
from vlmbias.steering.split import validation_split
from vlmbias.stimuli import Stimulus

if TYPE_CHECKING:
    from vlmbias.observers.in_torch import TorchObserver

log = logging.getLogger(__name__)

Learner = Callable[[Attempts, Lesson], None]
"""Learns the lesson in each way that it knows, and has each attempt scored."""


def steer_by_learning(
    session: Session,
    learn: Learner,
    target: float | None,
    side_effects: SetSpec,
    protect: SetSpec,
    *,
    needs_validation: bool = True,
) -> Steering:
    """A method that only chooses among fixed things `needs_validation` no more than a search for prompts does."""
    experiment, stimuli = session.experiment, session.split.search
    if target is not None and len(experiment.stimuli.cues) == 1:
        raise InputError("--target is a bias, and a set with one cue has none.")
    if target is not None and protect:
        raise InputError("--target and --protect would each set the strength. Give one of them.")
    if needs_validation:
        session, stimuli = _with_validation(session)
    made, protected, other_set = _other_sets(session, side_effects, protect)
    experiment.check_images(session.split.search + session.split.held_out)
    asked_for, session = session.settings.toward, _aimed(session, target)
    if needs_validation:
        if session.settings.toward != asked_for:  # the split depends on the cue
            session, stimuli = _with_validation(session)
        log.info(
            "Of the search half, %d are to learn on and %d to validate on.", len(stimuli), len(session.validation or ())
        )

    wording, toward = session.neutral.prompt.wording(session.settings.readout), session.settings.toward
    lesson = Lesson(experiment, wording, toward, stimuli, experiment.stimuli.labels)
    attempts = Attempts(session, made.model_dump(mode="json") | {"toward": toward})
    learn(attempts, lesson)
    if not len(attempts.race):
        reason = f"There was nothing to learn from: no label has both stimuli that went to {toward} and others."
        return session.prove(_record(attempts, None, [Caveat("nothing_to_learn", reason)], protected), [])
    if (target := session.settings.target) is not None:
        winner = nearest_to(target, attempts)
    else:
        winner = strongest_allowed(attempts) if needs_validation else attempts.leader
    warnings, spared = target_caveats(attempts.bias(winner), target), None
    if protected:
        winner, spared = sparing(protected, winner, attempts)
        warnings += _protection_caveats(spared, session)
    search = _record(attempts, winner, warnings, protected)

    notes = attempts.notes | {"setting": winner.setting}
    winner = replace(winner, intervention=replace(winner.intervention, notes=notes))
    learned = Learned(
        file=write_winner(winner.intervention, experiment.folder.path, search.name),
        setting=winner.setting,
        strength=winner.intervention.strength,
        learned_on=len(stimuli),
        validated_on=len(session.search_half.stimuli),
        protected=spared,
    )
    examination = Examination(session, lesson, winner)
    return session.conclude(*examination.run(search.model_copy(update={"learned": learned}), other_set))


def local_observer(experiment: Experiment) -> "TorchObserver":
    """The observer, if its model runs in torch in this process."""
    if not _is_local(experiment):
        raise InputError(
            f"This method works on the model's insides, and the {experiment.observer.record.backend} back end does "
            "not show them. Learn on a local model without vllm: or --workers, and use those in `measure --intervene`. "
            "--method filter works on every back end."
        )
    return cast("TorchObserver", experiment.observer)


def method_to_try(experiment: Experiment) -> str:
    """For when no prompt steers."""
    if not _is_local(experiment):
        return "Try --method filter, which changes the images. On a local model, --method vector goes much further."
    readout = "" if experiment.readout.kind.has_scores else " --readout label"
    return f"Try --method vector{readout}. It acts on the image's encoding, and so goes further than words can."


def _is_local(experiment: Experiment) -> bool:
    return hasattr(type(experiment.observer), "sites")


def _other_sets(
    session: Session, side_effects: SetSpec, protect: SetSpec
) -> tuple[Provenance, OtherSet | None, OtherSet | None]:
    """The winner's provenance, the set that limits its strength, and the one that its side effects are measured on."""
    experiment, made = session.experiment, provenance(session)
    protected, chosen_on = None, "the search half"
    if protect:
        held_out = stimuli_used(experiment.stimuli, session.split.held_out)
        protected = OtherSet.on("protect", protect, experiment, held_out, "the held-out half")
        chosen = stimuli_used(experiment.stimuli, [*session.split.search, *protected.stimuli])
        made = made.model_copy(update=vars(chosen))
        chosen_on += " or the set of --protect"
    if not side_effects:
        return made, protected, None
    return made, protected, OtherSet.on("side-effects", side_effects, experiment, made, chosen_on)


def _protection_caveats(spared: Protected, session: Session) -> list[Caveat]:
    if session.goal.allows(spared.accuracy_shift):
        return []
    message = (
        f"Even the lowest strength changes the accuracy on {spared.name} by {points(spared.accuracy_shift)} points, "
        "which is more than --max-accuracy-drop allows. Try another --method or --site."
    )
    return [Caveat("not_protected", message)]


def _with_validation(session: Session) -> tuple[Session, tuple[Stimulus, ...]]:
    """The session with its validation part, and the stimuli that are left to learn on."""
    settings = session.settings
    parts = validation_split(session.experiment.stimuli, session.split, settings.toward, settings.seed)
    return replace(session, validation=parts.held_out), parts.search


def _aimed(session: Session, target: float | None) -> Session:
    """With the target. One below neutral's bias is reached by learning the other cue."""
    cues, toward = session.experiment.stimuli.cues, session.settings.toward
    # Also with no target, since the first trials make the run folder and check it against the model.
    bias = session.race().neutral(len(session.search_half.stimuli)).bias
    if target is None or bias is None or target >= bias:
        return session.with_settings(target=target)
    below = f"The {toward} bias is {percent(bias)}% already, which is above the target"
    if len(cues) > 2:
        raise InputError(f"{below}. Steer --toward the cue that should rise.")
    (other,) = set(cues) - {toward}
    log.warning("%s. So this learns toward %s, with a target of %g for that.", below, other, 1 - target)
    return session.with_settings(toward=other, target=round(1 - target, 9))


def _record(attempts: Attempts, winner: Attempt | None, warnings: list[Caveat], protected: OtherSet | None) -> Search:
    session, race = attempts.session, attempts.race
    neutral, candidates = session.standings(race)
    search = session.record(
        f"{session.settings.method}-toward-{session.settings.toward}",
        key=session.key(protected.experiment.stimuli.digest) if protected else session.key(),
        neutral=neutral,
        candidates=[each.model_copy(update={"setting": attempts.by_name[each.name].setting}) for each in candidates],
        front=race.front,
        winner=winner and winner.intervention.name,
        trials_used=race.trials,
        warnings=warnings,
    )
    return save_search(session.experiment.folder.path, search)
