"""What a candidate prompt may be, and how it becomes a condition."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

from vlmbias.errors import InputError
from vlmbias.experiment import Condition, Experiment
from vlmbias.parsing.letters import UNSPACED
from vlmbias.prompts import NEUTRAL, OPENING_MARK, Prompt, Wording, named_prompts
from vlmbias.readout_kinds import READOUTS
from vlmbias.readouts import Ask
from vlmbias.steering.record import SearchedTurn
from vlmbias.stimuli import StimulusSet

LONGEST = 240  # characters
PLACEHOLDER = "{label}"

_UNSPACED = re.compile(f"[{UNSPACED}]")


def candidate_text(wording: Wording) -> str:
    """The candidate as `--prompt` or `--system` takes it."""
    if wording.system:
        return wording.system
    if wording.templates:
        return wording.templates[0]
    return f"{wording.instruction} {OPENING_MARK} {wording.opening}" if wording.opening else wording.instruction


def candidate_name(wording: Wording) -> str:
    """The same words in another turn are another candidate."""
    return f"system: {wording.system}" if wording.system else candidate_text(wording)


@dataclass(frozen=True)
class Form:
    """The candidates that suit a readout and a stimulus set."""

    stimuli: StimulusSet
    readout: str
    takes_opening: bool = True
    """Whether the observer lets its reply be opened."""
    check: Callable[[Wording], object] = lambda wording: None
    """Raises InputError for text that the observer would not take as text."""
    is_system: bool = False
    """Whether a candidate is a system prompt, which is followed by the neutral question."""

    @classmethod
    def of(cls, experiment: Experiment, turn: SearchedTurn = "user") -> "Form":
        readout, observer = experiment.readout, experiment.observer
        if not readout.kind.takes_prompt:
            raise InputError(
                f"{observer.record.model} takes no prompt, so it cannot be steered with one. Try --method vector."
            )
        if turn == "system" and not readout.kind.takes_turns:
            raise InputError(f"--turn system is for a chat model, and {observer.record.model} is none.")

        def check(wording: Wording) -> str:
            return readout.render(Ask(wording))

        form = cls(experiment.stimuli, readout.kind.name, observer.takes_opening, check, is_system=turn == "system")
        if form.is_system:  # or a model that takes none would seem to refuse every candidate for its words
            check(form.wording("Look closely."))
        return form

    @cached_property
    def neutral(self) -> Wording:
        return named_prompts({})[NEUTRAL].wording(self.readout)

    @property
    def is_template(self) -> bool:
        return bool(self.neutral.templates)

    @property
    def has_opening(self) -> bool:
        return self.takes_opening and not self.is_system and "opening" in READOUTS[self.readout].wording_parts

    def wording(self, text: str) -> Wording:
        """A template, or `instruction => opening` less what the readout has no use for."""
        text = " ".join(text.split())
        if self.is_template:
            return Wording(templates=(text,))
        instruction, _, opening = (part.strip() for part in text.partition(OPENING_MARK))
        if self.is_system:
            return self.neutral.model_copy(update={"system": instruction})
        opening = (opening or self.neutral.opening) if self.has_opening else ""
        return Wording(instruction=instruction, opening=opening, reasoning=self.neutral.reasoning)

    def conditions(self, wordings: Iterable[Wording]) -> dict[str, Condition]:
        """The wordings as a race takes them, each named by its text."""
        prompts = (Prompt(candidate_name(wording), {self.readout: wording}) for wording in wordings)
        return {prompt.name: Condition(prompt) for prompt in prompts}

    def fault(self, wording: Wording) -> str | None:
        """Why it cannot be a candidate, as the end of a sentence about it."""
        text = candidate_text(wording)
        if len(text) > LONGEST:
            return f"is longer than {LONGEST} characters"
        if self.is_template != (PLACEHOLDER in text):
            return f"{'lacks' if self.is_template else 'holds'} {PLACEHOLDER}"
        if not self.is_template and not re.search(r"\w", wording.system if self.is_system else wording.instruction):
            return "has no instruction"
        if OPENING_MARK in wording.opening:
            return f"has more than one {OPENING_MARK}"
        if named := self._names.search(_fold(text.replace(PLACEHOLDER, " "))):
            return f"names a label ({named[0]})"
        try:
            self.check(wording)
        except InputError:
            return "holds text that the model would take as a special token"
        return None

    @cached_property
    def _names(self) -> re.Pattern[str]:
        synonyms = (name for names in self.stimuli.synonyms.values() for name in names)
        return _any_of([*self.stimuli.labels, *synonyms])


def _fold(text: str) -> str:
    """Lower case, with no accents, and one space for whatever parts two words."""
    letters = (c for c in unicodedata.normalize("NFKD", text) if unicodedata.category(c) not in ("Mn", "Cf"))
    return re.sub(r"[\W_]+", " ", unicodedata.normalize("NFC", "".join(letters)).casefold()).strip()


def _any_of(names: Iterable[str]) -> re.Pattern[str]:
    """Matches the names as whole words, with their plurals and plain derivatives."""
    patterns = []
    for name in filter(None, map(_fold, names)):
        if _UNSPACED.search(name):
            patterns.append(re.escape(name))
            continue
        stems = {name, re.sub("y$", "ies", name), re.sub("fe?$", "ves", name)}
        words = "|".join(" ?".join(map(re.escape, stem.split())) for stem in sorted(stems))
        patterns.append(rf"\b(?:{words})(?:s|es|like|ish|shaped)?\b")
    return re.compile("|".join(patterns) or "(?!)")
