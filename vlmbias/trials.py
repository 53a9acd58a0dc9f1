"""The table of trials, of which every figure is a function."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd

# A prefix keeps users' names for cues, labels and columns apart from ours and from each other.
CUE = "cue:"
SOURCE = "source:"
COLUMN = "column:"
LOGP = "logp:"

FLAGS = ("cut_off", "judged")
"""The columns that say yes or no about a reply."""

LETTERED = ("letter", "text")
"""The readouts that list the labels as options."""

OptionOrder = Literal["fixed", "balanced", "rotated"]
"""One order for all stimuli, as was published; one rotation for each stimulus; or several rotations for each."""


@dataclass(frozen=True, eq=False)
class Block:
    """The trials of one observer under one condition.

    `trials` has a row for each answer, and these columns:

    - `id`: the stimulus's path within its set, and `image`, that file's stem
    - `order`: the places by which the options were rotated, and `repeat`; both count from 0
    - `response`: the generated text; `pred_label`, missing in an invalid trial; `pred_conf`
    - `cue:<cue>`: the stimulus's label for each cue
    - where known, `source:<cue>`, the source image of a cue, and `column:<name>`, a manifest's other columns
    - where the readout scores labels, `logp:<label>` for every label; NaN is unknown
    - for generated text, where known, `cut_off`: whether it ran into the token limit
    - for replies with a judge, `judged`: whether the judge read this one, since the parser could not
    - for captions, `mentions`: the list of labels that the judge found
    - for people, `subject`
    """

    source: str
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
    def option_order(self) -> OptionOrder | None:
        """How the options were ordered, or None if none were listed."""
        if self.trials["order"].nunique() > 1:
            return "rotated" if self.trials.groupby("id")["order"].nunique().max() > 1 else "balanced"
        if self.readout not in LETTERED or self.trials.empty:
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
            plain = _plain_name(name)
            clashes = plain != name and (plain in columns or plain in trials.columns)
            columns[name if clashes else plain] = trials[name]
        return pd.DataFrame(columns)


def _plain_name(name: str) -> str:
    for prefix, form in ((CUE, "{}"), (COLUMN, "{}"), (SOURCE, "{}_source"), (LOGP, "logp_{}")):
        if name.startswith(prefix):
            return form.format(name.removeprefix(prefix))
    return name
