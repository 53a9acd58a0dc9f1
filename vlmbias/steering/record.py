"""What steering.json holds: every search made in a run folder. Shares, and changes in them, are fractions."""

import json
import re
from pathlib import Path
from typing import Any, Literal, Self

from filelock import FileLock

from vlmbias.analysis.result import Caveat, Figures, Interval, Result, Shift
from vlmbias.errors import InputError
from vlmbias.prompts import Wording
from vlmbias.storage.files import user_path, write_whole
from vlmbias.storage.toml import explain

FILE = "steering.json"
FORMAT_VERSION = 3

SearchedTurn = Literal["user", "system"]
SplitKind = Literal["sources", "strict"]
Verdict = Literal["steered", "too_costly", "not_found"]


class Settings(Figures):
    """What a search was asked to do."""

    toward: str
    method: str
    readout: str
    calibrated: bool
    """Whether the search's figures are calibrated. It holds for all of them, unless a field says otherwise."""
    budget: int
    max_accuracy_drop: float
    seed: int
    llm: str | None = None
    away: str | None = None
    target: float | None = None
    orders: int | Literal["balanced"] = 1
    """The rotations of the options that each stimulus is shown in. `balanced` is one, which varies over the set."""
    site: str | None = None
    rate: float | None = None
    epochs: int | None = None
    turn: SearchedTurn = "user"
    """Whose words a search for prompts varies."""


class Halves(Figures):
    """The ids of the conflict stimuli on each side. A race takes the search half in this order."""

    kind: SplitKind
    search: tuple[str, ...]
    held_out: tuple[str, ...]
    dropped: int
    """Conflict stimuli with sources on both sides, which a strict split leaves out."""


class Standing(Figures):
    """Figures on the first `n` stimuli of the search half, and their shifts from neutral on those same stimuli.

    `bias` and `hits` are the wanted cue's. Samples differ in size, so compare candidates by their shifts.
    """

    n: int
    bias: float | None
    hits: float
    accuracy: float
    bias_shift: float | None
    hits_shift: float
    accuracy_shift: float
    gain: float
    """`hits_shift`, less what a general rise in accuracy or a new favourite label explains."""
    eligible: bool
    """Whether the gain is positive and the loss of accuracy is within the limit."""

    def as_shown(self, has_bias: bool, neutral_has_bias: bool) -> Self:
        """Without the figures that rest on answers which give no bias, such as guesses."""
        bias_shift = self.bias_shift if has_bias and neutral_has_bias else None
        return self.model_copy(update={"bias": self.bias if has_bias else None, "bias_shift": bias_shift})


class Candidate(Standing):
    """A condition that was tried, with its standing on the largest sample that it reached."""

    name: str
    """What its proposer called it. For a prompt that is its text, which also names its condition in the run folder."""
    wording: Wording
    """What it asks. All else about the condition is in run.json."""
    round: int
    setting: str | None = None
    """How an intervention was learned."""

    @property
    def title(self) -> str:
        """What tables call it. An intervention's name ends in its strength."""
        return f"{self.setting}, strength {self.name.rpartition('@')[2]}" if self.setting else self.name


class DialPoint(Standing):
    strength: float


class Guidance(Figures):
    """Labels scored as neutral + strength * (toward - away), from calibrated log-probabilities."""

    toward: str
    away: str
    """The names of two of the candidates."""
    searches: tuple[str, ...]
    """The names of the searches that found them."""
    strength: float
    dial: tuple[DialPoint, ...]
    """On the search half."""

    @property
    def listed_points(self) -> list[DialPoint]:
        """Those that a table shows: every half step, and the chosen one."""
        return [point for point in self.dial if point.strength % 0.5 == 0 or point.strength == self.strength]


class Protected(Figures):
    """The set of `--protect`, under the winner. The strength was chosen on it, so the figure flatters the winner."""

    name: str
    n: int
    accuracy_shift: float


class Learned(Figures):
    """The winner of a method that learns an intervention."""

    file: str
    """Relative to the run folder."""
    setting: str
    strength: float
    learned_on: int
    validated_on: int
    """The numbers of stimuli. A filter is both found and validated on the whole search half."""
    protected: Protected | None = None


class Pair(Figures):
    neutral: Result
    best: Result


class HeldOutPoint(Figures):
    strength: float
    result: Result


class Checks(Figures):
    """What a claim about a learned intervention needs beside its test. All but `side_effects` are held out."""

    dial: tuple[HeldOutPoint, ...]
    controls: dict[str, Result]
    """By the names in `CONTROLS`. One that the set or the model does not allow is left out."""
    best_prompt: str | None
    side_effects: Pair | None
    side_effects_on: str | None
    """The name of that set."""
    also_tried: tuple[str, ...]
    """The names of the prompts and interventions that these checks ran."""


CONTROLS = {
    "best_prompt": "best prompt",
    "random": "random, of the same size",
    "calibrated_neutral": "calibrated: neutral",
    "calibrated": "calibrated: winner",
    "unseen_classes_neutral": "unseen classes: neutral",
    "unseen_classes": "unseen classes: learned on the others",
}
"""What tables call each control."""


class Proof(Figures):
    """Neutral against the winner. With no winner, `best` is neutral again."""

    verdict: Verdict
    p_value: float
    """The weakest of the tests that the claim rests on. It allows for shared source images, and for earlier looks."""
    held_out: Pair
    shift: Shift
    """On the held-out half. Its own p-values know nothing of earlier looks."""
    search_half: Pair
    """The winner was chosen on these stimuli, so they flatter it. If it was learned, they are the validation part."""
    other_scoring: Pair | None
    """The held-out half again: calibrated if the search is not, and the reverse."""
    checks: Checks | None = None


class Transfer(Figures):
    """Neutral against the winner, for one model on one set. No stimulus shares a source with the search half."""

    model: str
    stimuli: str
    neutral: Result
    best: Result
    shift: Shift
    """Its `p_holm` is corrected over the rows of the table."""

    @property
    def cues(self) -> tuple[str, ...]:
        """The tested one first."""
        return self.shift.cue, *(cue for cue in self.neutral.cues if cue != self.shift.cue)

    @property
    def figures(self) -> tuple[Any, Any]:
        """Neutral's and the winner's bias for the tested cue, or their accuracy on a set with one cue."""
        before, after = (
            r.bias[self.shift.cue] if len(self.cues) > 1 else r.accuracy for r in (self.neutral, self.best)
        )
        return before, after

    @property
    def interval(self) -> Interval | None:
        """Of the change in that figure."""
        shift = self.shift
        return shift.reported_interval(shift.cue) if len(self.cues) > 1 else shift.reported_accuracy_interval


class Search(Figures):
    name: str
    key: str
    """Of everything that decides the search's course. The same command again has the same key."""
    trials_key: str
    """Searches with the same one have the same readout and stimuli, so they can share trials."""
    settings: Settings
    halves: Halves
    edition: int = 0
    """How often the folder's set had changed by then. After a further change, its figures are of another set."""
    neutral: Standing
    """On the whole search half, or on its validation part if it has one."""
    candidates: tuple[Candidate, ...]
    """The best first."""
    front: tuple[str, ...]
    """Of neutral and the candidates that passed the first cut, those that none beats in both bias and accuracy."""
    winner: str | None
    """A candidate's name, or under guidance the guided condition's. None if nothing was eligible."""
    guidance: Guidance | None = None
    learned: Learned | None = None
    trials_used: int
    """Whether computed or found in the folder."""
    look: int | None = None
    """Set before a winner meets the held-out half: 1 if it is the first in this folder to do so."""
    proof: Proof | None = None
    """None if the run stopped early, or the search only served guidance."""
    transfer: tuple[Transfer, ...] = ()
    """The first row is the searched model on the held-out half."""
    prompt_file: str | None = None
    conversation_file: str | None = None
    """Both are relative to the run folder."""
    warnings: tuple[Caveat, ...] = ()

    @property
    def winner_title(self) -> str | None:
        return next((candidate.title for candidate in self.candidates if candidate.name == self.winner), self.winner)

    @property
    def tried(self) -> set[str]:
        """The names of the prompts, perturbations and interventions that it ran."""
        checks = self.proof and self.proof.checks
        return {*(candidate.name for candidate in self.candidates), *(checks.also_tried if checks else ())}


class SteeringRecord(Figures):
    format_version: int = FORMAT_VERSION
    searches: tuple[Search, ...] = ()


def read_searches(folder: str | Path) -> tuple[Search, ...]:
    """The searches made in a run folder, the oldest first. A folder with no steering.json has none."""
    file = user_path(folder) / FILE
    if not file.is_file():
        return ()
    try:
        content = json.loads(file.read_bytes())
        if content["format_version"] <= FORMAT_VERSION:
            return SteeringRecord.model_validate(content).searches
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{file} is damaged ({explain(error)}). Delete it: the trials are kept, and `steer` makes it again."
        ) from error
    raise InputError(f"{file} has format version {content['format_version']}. Upgrade vlmbias to open it.")


def save_search(folder: Path, search: Search, *, looking: bool = False) -> Search:
    """Add the search under a name that is free, or update the one with its key. Returns it as saved.

    `looking` says that its winner is about to meet the held-out half.
    """
    with FileLock(folder / ".steering.lock"):
        searches = {held.key: held for held in read_searches(folder)}
        earlier = searches.get(search.key)
        if earlier and earlier.look is not None and _test_of(earlier) != _test_of(search):
            # The same command has led to another winner, as after training anew. The first stays, and counts as a try.
            retired = earlier.model_copy(update={"key": f"{earlier.key}-{earlier.name}"})
            searches = {held.key: held for held in (retired if held is earlier else held for held in searches.values())}
            earlier = None
        others = [held for held in searches.values() if held is not earlier]
        name = earlier.name if earlier else _free_name(search.name, {held.name for held in others})
        look = earlier.look if earlier else None
        transfer = search.transfer or (earlier.transfer if earlier else ())
        if looking and look is None:
            ids = set(search.halves.held_out)
            # After a change of the set, other ids may be the same images.
            tested = [
                held
                for held in others
                if held.look is not None
                and (held.edition != search.edition or not ids.isdisjoint(held.halves.held_out))
            ]
            # The same winner, found by another search, is the same test and no further try.
            looks = {_test_of(held): held.look for held in reversed(tested)}
            look = looks.get(_test_of(search), 1 + len(looks))
        search = search.model_copy(update={"name": name, "look": look, "transfer": transfer})
        if search.proof is not None or earlier is None or earlier.proof is None:
            searches[search.key] = search
            record = SteeringRecord(searches=tuple(searches.values()))
            write_whole(folder / FILE, record.model_dump_json(indent=1) + "\n")
    return search


def _test_of(search: Search) -> tuple[object, ...]:
    """What two searches have in common if they end in the same held-out test."""
    prompts = search.guidance and (search.guidance.toward, search.guidance.away)
    return search.trials_key, search.settings.toward, search.settings.calibrated, search.winner, prompts


def _free_name(wanted: str, taken: set[str]) -> str:
    stem = re.sub(r"[^\w-]+", "-", wanted).strip("-")
    names = [stem, *(f"{stem}-{number}" for number in range(2, len(taken) + 2))]
    return next(name for name in names if name not in taken)
