"""The methods that learn by gradient descent: `vector`, `soft-prompt` and `visual-prompt`."""

import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from vlmbias.errors import InputError
from vlmbias.experiment import Condition
from vlmbias.interventions import Intervention, Kind
from vlmbias.prompts import named_prompts
from vlmbias.steering.learned.attempts import LEAST_PROGRESS, Attempt, Attempts
from vlmbias.steering.learned.learning import local_observer, steer_by_learning
from vlmbias.steering.learned.lesson import Lesson
from vlmbias.steering.learned.other_set import SetSpec
from vlmbias.steering.learned.sites import named_sites, sites_to_learn
from vlmbias.steering.result import Steering
from vlmbias.steering.session import Session

if TYPE_CHECKING:
    from vlmbias.steering.learned.training import Training

log = logging.getLogger(__name__)

DEFAULT_EPOCHS = 4
_RATES: dict[Kind, tuple[float, float]] = {"vector": (5e-4, 2e-4), "soft-prompt": (3e-3, 1e-2), "border": (0.1, 0.03)}
_SLOWER_IN_TEXT = 10  # at the tower's rate, a language model's answers collapse within an epoch
_PATIENCE = 2  # epochs without a new best
_IMAGES_FOR_UNITS = 4


@dataclass(frozen=True)
class _Setting:
    kind: Kind
    site: str | None
    rate: float
    epochs: int

    def begin(self, lesson: Lesson) -> "Training":
        from vlmbias.steering.learned.training import Training

        observer = local_observer(lesson.experiment)
        sites = named_sites(self.site, observer.sites) if self.site else ()
        images = [stimulus.image() for stimulus in lesson.stimuli[:_IMAGES_FOR_UNITS]]
        units = observer.units(self.kind, images, lesson.question(), sites, labels=lesson.experiment.stimuli.labels)
        for site in sites:
            if not site.module.startswith(("vision", "connector")):
                units[site] /= _SLOWER_IN_TEXT
        return Training(lesson, self.kind, units, self.rate, self.epochs)

    def learn(self, epoch: int, lesson: Lesson) -> Intervention:
        return self.begin(lesson).after(epoch)

    def __str__(self) -> str:
        return f"{self.site or self.kind}, rate {self.rate:g}"


def steer_by_vector(
    session: Session,
    site: str | None,
    rate: float | None,
    epochs: int | None,
    target: float | None,
    side_effects: SetSpec,
    protect: SetSpec,
) -> Steering:
    return _steer(session.with_settings(site=site, rate=rate, epochs=epochs), "vector", target, side_effects, protect)


def steer_by_soft_prompt(
    session: Session,
    rate: float | None,
    epochs: int | None,
    target: float | None,
    side_effects: SetSpec,
    protect: SetSpec,
) -> Steering:
    readout = session.experiment.readout.kind
    if not readout.takes_prompt:
        raise InputError(f"{session.experiment.observer.record.model} takes no prompt. Try --method vector.")
    if readout.uses_templates:  # the neutral template is the bare label, and so has no word to learn
        session = replace(session, neutral=Condition(named_prompts({})["photo"]))
    return _steer(session.with_settings(rate=rate, epochs=epochs), "soft-prompt", target, side_effects, protect)


def steer_by_border(
    session: Session,
    rate: float | None,
    epochs: int | None,
    target: float | None,
    side_effects: SetSpec,
    protect: SetSpec,
) -> Steering:
    return _steer(session.with_settings(rate=rate, epochs=epochs), "border", target, side_effects, protect)


def _steer(session: Session, kind: Kind, target: float | None, side_effects: SetSpec, protect: SetSpec) -> Steering:
    local_observer(session.experiment)
    session.experiment.readout.kind.require_scores(f"--method {session.settings.method}")
    if session.experiment.readout.kind.reasons:
        raise InputError("No gradient passes through a model's reasoning. Learn under --readout letter or label.")
    return steer_by_learning(session, partial(_learn, kind), target, side_effects, protect)


def _learn(kind: Kind, attempts: Attempts, lesson: Lesson) -> None:
    """Give each setting one epoch. The best goes on until the validation part sees no more gain."""
    runs = [_epochs(setting, attempts, lesson) for setting in _settings(kind, attempts.session)]
    promises = [next(run, -math.inf) for run in runs]
    best, since_best = max(promises), 0
    for promise in runs[promises.index(best)]:
        best, since_best = (promise, 0) if promise >= best + LEAST_PROGRESS else (best, since_best + 1)
        if since_best == _PATIENCE:
            return


def _settings(kind: Kind, session: Session) -> list[_Setting]:
    """Each choice of sites at the first rate, and the first choice at the other rate."""
    given = session.settings
    sites: Sequence[str | None] = [given.site]
    if kind == "vector" and given.site is None:
        sites = sites_to_learn(local_observer(session.experiment).sites)
    first, *others = [given.rate] if given.rate else _RATES[kind]
    pairs = [*((site, first) for site in sites), *((sites[0], rate) for rate in others)]
    return [_Setting(kind, site, rate, given.epochs or DEFAULT_EPOCHS) for site, rate in pairs]


def _epochs(setting: _Setting, attempts: Attempts, lesson: Lesson) -> Iterator[float]:
    """Trains one more epoch each time that it is asked, and gives the promise on the validation part."""
    training = None
    for epoch in range(1, setting.epochs + 1):
        if not attempts.has_room:
            return
        log.info("%s: epoch %d of at most %d", setting, epoch, setting.epochs)
        training = training or setting.begin(lesson)
        attempt = Attempt(training.after(epoch), f"{setting}, epoch {epoch}", partial(setting.learn, epoch))
        yield attempts.score(attempt).promise
