"""The table of trials, of which every figure is a function."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from vlmbias.interventions import INTERVENTION_NAME, NOT_HELD_OUT
from vlmbias.readout_kinds import ReadoutKind, readout_kind
from vlmbias.records import ConditionRecord, RunRecord
from vlmbias.storage.files import content_key
from vlmbias.values import Values

# A prefix keeps users' names for cues, labels and columns apart from ours and from each other.
CUE = "cue:"
SOURCE = "source:"
COLUMN = "column:"
LOGP = "logp:"
LEVEL_COLUMN = "level"
LEVEL = COLUMN + LEVEL_COLUMN
"""The column of a stimulus's level, such as how far it is distorted."""
DISPLAY = "display"
"""In a folder's table of stimuli: how a file became pixels, where a card says so."""
ABSENT = "(none)"
"""In place of a label, for a cue that the stimulus does not show."""

FLAGS = ("cut_off", "judged")
"""The columns that say yes or no about a reply."""

OptionOrder = Literal["fixed", "balanced", "rotated"]
"""One order for all stimuli, as was published; one rotation for each stimulus; or several rotations for each."""

BOOKKEEPING = frozenset({"name", "key", "rendered", "planned", "has_learned_sources"})
"""The fields of a `ConditionRecord` that follow from the others, or say only how much of it was run."""

_IN_NAMES = {"intervention": INTERVENTION_NAME, "wording": re.compile("system=.*"), "shots": re.compile("shots=.*")}
"""The fields of a `ConditionRecord` that show in its name, and how."""


@dataclass(frozen=True, eq=False)
class Origin:
    """The run folder that a block was read from, and what it recorded at that time."""

    folder: Path
    run: RunRecord
    stimuli: pd.DataFrame
    """A row for each stimulus of the whole set, with its file's `digest`."""
    condition: ConditionRecord


@dataclass(frozen=True, eq=False)
class Block:
    """The trials of one observer under one condition.

    `trials` has a row for each answer, and these columns:

    - `id`: the stimulus's path within its set, and `image`, that file's stem
    - `order`: the places by which the options were rotated, and `repeat`; both count from 0
    - `response`: the generated text; `pred_label`, missing in an invalid trial; `pred_conf`
    - `cue:<cue>`: the stimulus's label for each cue, or `ABSENT`
    - where known, `source:<cue>`, the source image of a cue, and `column:<name>`, a manifest's other columns
    - where the readout scores labels, `logp:<label>` for every label; NaN is unknown
    - for generated text, where known, `cut_off`: whether it ran into the token limit
    - for replies with a judge, `judged`: whether the judge read this one, since the parser could not
    - for captions, `mentions`: the list of labels that the judge found
    - for people, `subject`
    """

    location: str
    """Where it was read from, as the user named it. Results call it `source`."""
    model: str | None
    readout: str | None
    condition: str
    prompt: str | None
    cues: tuple[str, ...]
    labels: tuple[str, ...]
    trials: pd.DataFrame
    perturbation: str | None = None
    missing: int = 0
    """Trials that were planned and are not there."""
    values: Values = field(default_factory=dict)
    """The user's own, such as a training step."""
    level_order: tuple[str, ...] = ()
    """The levels as the set's card lists them, if it does."""
    origin: Origin | None = field(default=None, repr=False)
    """None for a log or an export."""

    @property
    def title(self) -> str:
        """What a message calls it."""
        return f"{self.location} ({self.condition})"

    @property
    def measured(self) -> Origin | None:
        """The origin, unless it is a folder that `rescore` made of a log, which knows no more than the log did."""
        return self.origin if self.origin and self.origin.run.observer.backend != "log" else None

    @property
    def qualifiers(self) -> list[str]:
        """What the condition's name says besides its prompt and perturbation, such as `orders=4`."""
        _, *parts = self.condition.removeprefix(self.prompt or "").split("+")
        return [part for part in parts if part != self.perturbation]

    @property
    def plain_condition(self) -> str:
        """Its name, less what a folder adds only if it already has that name under another readout or order."""
        added = {self.readout, "orders=1", "orders=balanced"}.intersection(self.qualifiers)
        return "+".join(part for place, part in enumerate(self.condition.split("+")) if not place or part not in added)

    @property
    def image_size(self) -> int | None:
        """The short side that the images were brought to. It is read from the name, which an export has too."""
        sizes = (part.removeprefix("size=") for part in self.qualifiers if part.startswith("size="))
        return next((int(size) for size in sizes if size.isdecimal()), None)

    def key_without(self, *fields: str) -> str:
        """A key that two blocks share if model and condition are alike but for these fields of `ConditionRecord`.

        Where no run recorded the condition, its name stands in for what is not known.
        """
        facts: dict[str, object] = {name: getattr(self, name) for name in ("readout", "prompt", "perturbation")}
        if self.origin:
            facts |= self.origin.condition.model_dump(mode="json", exclude=set(BOOKKEEPING))
        if not self.measured:
            named = {name: list(filter(form.fullmatch, self.qualifiers)) for name, form in _IN_NAMES.items()}
            known = {NOT_HELD_OUT, *(part for own in named.values() for part in own)}
            facts |= {name: [facts.get(name), *own] for name, own in named.items()}
            facts["qualifiers"] = [part for part in self.qualifiers if part not in known]
        return content_key(self.model, {name: value for name, value in facts.items() if name not in fields})

    @property
    def additions(self) -> int:
        """How many of an intervention, --system and --shots it has, by its name, which an export has too."""
        return sum(any(map(form.fullmatch, self.qualifiers)) for form in _IN_NAMES.values())

    @property
    def added_turns(self) -> list[str]:
        """The parts of its name that stand for --system and --shots."""
        return [part for part in self.qualifiers if part.startswith(("system=", "shots="))]

    @property
    def is_people(self) -> bool:
        return "subject" in self.trials

    @property
    def stimuli(self) -> pd.DataFrame:
        """A row for each stimulus that has a trial: `id`, `image` and each cue's label."""
        return self.trials.drop_duplicates("id")[["id", "image", *(CUE + cue for cue in self.cues)]]

    @property
    def readout_kind(self) -> ReadoutKind:
        return readout_kind(self.readout)

    @property
    def complete(self) -> bool:
        return self.missing == 0

    @property
    def is_valid(self) -> np.ndarray:
        """For each trial, whether its answer names a label."""
        return self.trials["pred_label"].isin(self.labels).to_numpy()

    @property
    def invalid(self) -> int:
        """How many answers name no label."""
        return int((~self.is_valid).sum())

    def flagged(self, flag: str) -> np.ndarray:
        """For each trial, whether one of `FLAGS` is known to hold."""
        if flag not in self.trials:
            return np.zeros(len(self.trials), dtype=bool)
        return self.trials[flag].to_numpy(dtype=bool, na_value=False)

    @property
    def mention_counts(self) -> np.ndarray:
        """How many classes each trial's caption names, or -1 where no judge has said."""
        found = self.trials.get("mentions", [None] * len(self.trials))
        return np.array([len(set(m)) if isinstance(m, list | tuple | np.ndarray) else -1 for m in found], dtype=int)

    @property
    def option_order(self) -> OptionOrder | None:
        """How the options were ordered, or None if none were listed."""
        if self.trials["order"].nunique() > 1:
            return "rotated" if self.trials.groupby("id")["order"].nunique().max() > 1 else "balanced"
        if not self.readout_kind.lists_options or self.trials.empty:
            return None
        return "balanced" if self.trials["order"].any() else "fixed"

    @property
    def logp(self) -> np.ndarray | None:
        """Log-probabilities as trials x labels, or None if the readout gives none."""
        columns = [LOGP + label for label in self.labels]
        if not set(columns) <= set(self.trials.columns):
            return None
        return self.trials[columns].to_numpy(dtype=float)

    def only(self, ids: Iterable[str]) -> "Block":
        """The trials of these stimuli."""
        return replace(self, trials=self.trials[self.trials["id"].isin(set(ids))].reset_index(drop=True))

    def has_cues(self, cues: tuple[str, ...]) -> bool:
        """Whether these are its cues, in any order. A lone cue is the same whatever it is called."""
        return len(cues) == len(self.cues) == 1 or set(cues) == set(self.cues)

    def with_cues(self, cues: tuple[str, ...]) -> "Block":
        """The block with its cues in this order, or its lone cue under this name."""
        renamed = {prefix + self.cues[0]: prefix + cues[0] for prefix in (CUE, SOURCE)} if len(cues) == 1 else {}
        return replace(self, cues=cues, trials=self.trials.rename(columns=renamed))

    def table(self) -> pd.DataFrame:
        """The trials under the column names that `export` writes. A name that would clash keeps its prefix."""
        trials = self.trials
        columns = {
            "id": trials["id"],
            "image": trials["image"],
            "condition": self.condition,
            "prompt": self.prompt,
            "order": trials["order"],
            "repeat": trials["repeat"],
            "perturbation": self.perturbation,
        }
        names = [CUE + cue for cue in self.cues] + ["response", "pred_label", "pred_conf"]
        names += [name for name in trials.columns if name not in names and name not in columns]
        for name in names:
            plain = plain_name(name)
            clashes = plain != name and (plain in columns or plain in trials.columns)
            columns[name if clashes else plain] = trials[name]
        return pd.DataFrame(columns)


def by_seed(blocks: Sequence[Block]) -> dict[int | None, list[Block]]:
    """The blocks that were drawn with each seed. Those that need no seed go with every one."""
    seeds = {block: block.origin.condition.seed if block.origin else None for block in blocks}
    used: list[int | None] = [*dict.fromkeys(seed for seed in seeds.values() if seed is not None)]
    return {seed: [block for block in blocks if seeds[block] in (None, seed)] for seed in used or [None]}


def plain_name(name: str) -> str:
    """What a user calls a column of the trials."""
    for prefix, form in ((CUE, "{}"), (COLUMN, "{}"), (SOURCE, "{}_source"), (LOGP, "logp_{}")):
        if name.startswith(prefix):
            return form.format(name.removeprefix(prefix))
    return name
