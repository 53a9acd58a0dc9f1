"""Linear decoders of each cue's label, tested on held-out source images, with shuffled labels as a control."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.linear_model import Ridge
from sklearn.preprocessing import StandardScaler

from vlmbias.analysis.result import Interval
from vlmbias.analysis.shares import Share
from vlmbias.inside.folds import Fold, source_columns, source_folds
from vlmbias.inside.results import SHUFFLES
from vlmbias.stimuli import Stimulus
from vlmbias.stimuli.randomness import seeded

_NOT_TESTED = -1


@dataclass(frozen=True)
class Decoded:
    accuracy: float | None = None
    interval: Interval | None = None
    shuffled: float | None = None


class Decoders:
    """All that is the same at every layer: the folds, the labels and their shuffles."""

    def __init__(self, stimuli: Sequence[Stimulus], cues: Sequence[str], seed: int) -> None:
        self.folds = source_folds(stimuli, cues, seed)
        labels = _numbered([each.labels[cue] for cue in cues for each in stimuli])
        self._labels = dict(zip(cues, labels.reshape(len(cues), -1), strict=True))
        self._sources = np.column_stack([_numbered(column) for column in source_columns(stimuli, cues)])
        self._targets = {
            cue: _with_shuffles(self._labels[cue], self._sources[:, place], seeded(seed, "shuffled labels", cue))
            for place, cue in enumerate(cues)
        }
        self._tested = {cue: np.array([self._testable(row) for row in rows]) for cue, rows in self._targets.items()}

    def tested(self, cue: str) -> int:
        """How many stimuli count for this cue."""
        return int(self._tested[cue][0].sum())

    def chance(self, cue: str) -> float | None:
        labels = len(np.unique(self._labels[cue][self._tested[cue][0]]))
        return 1 / labels if labels > 1 else None

    def from_other_cues(self, cue: str) -> float | None:
        """What the other cues' labels give away. One that never agrees with this cue rules out a label."""
        others = [own for name, own in self._labels.items() if name != cue]
        if (chance := self.chance(cue)) is None or not others:
            return chance
        guessed = self.decode(np.hstack([np.eye(own.max() + 1)[own] for own in others]))[cue]
        is_clear = guessed.interval is not None and guessed.interval[0] > chance
        ruled_out = sum(not (own == self._labels[cue]).any() for own in others)
        return max(1 / max(round(1 / chance) - ruled_out, 1), guessed.accuracy if is_clear and guessed.accuracy else 0)

    def decode(self, features: np.ndarray) -> dict[str, Decoded]:
        """`features` has a row for each stimulus."""
        answers = {cue: np.full_like(rows, _NOT_TESTED) for cue, rows in self._targets.items()}
        for fold in self.folds:
            for cue, own in self._answers(features, fold).items():
                answers[cue][:, fold.test] = own
        return {cue: self._scored(cue, own) for cue, own in answers.items()}

    def _testable(self, labels: np.ndarray) -> np.ndarray:
        """For each stimulus, whether its fold has its label to learn from."""
        testable = np.zeros(len(labels), dtype=bool)
        for fold in self.folds:
            testable[fold.test] = np.isin(labels[fold.test], labels[fold.train])
        return testable & (labels != _NOT_TESTED)

    def _answers(self, features: np.ndarray, fold: Fold) -> dict[str, np.ndarray]:
        """One ridge regression serves every cue and shuffle, with a column for each of their labels."""
        if len(fold.train) < 2:
            return {}
        columns = {cue: [_columns(row, fold.train) for row in rows] for cue, rows in self._targets.items()}
        every = [each for own in columns.values() for each in own]
        scaler = StandardScaler()
        train = scaler.fit_transform(features[fold.train].astype(float))
        # A penalty of 1 for each channel holds wide and narrow layers back alike.
        ridge = Ridge(alpha=features.shape[1]).fit(train, np.hstack(every))
        outputs = ridge.predict(scaler.transform(features[fold.test].astype(float)))
        by_target = iter(np.split(outputs, np.cumsum([each.shape[1] for each in every])[:-1], axis=1))
        return {
            cue: np.array([np.where(each.any(0), next(by_target), -np.inf).argmax(1) for each in own])
            for cue, own in columns.items()
        }

    def _scored(self, cue: str, answers: np.ndarray) -> Decoded:
        if self.chance(cue) is None:
            return Decoded()
        rows = zip(answers, self._targets[cue], self._tested[cue], strict=True)
        true, *shuffled = (_accuracy(own[tested], labels[tested]) for own, labels, tested in rows if tested.any())
        control = float(np.mean([each.value for each in shuffled])) if shuffled else None
        return Decoded(true.value, true.interval(self._sources[self._tested[cue][0]]), control)


def _numbered(values: Sequence[object]) -> np.ndarray:
    return pd.factorize(pd.Series(values, dtype=object), sort=True)[0]


def _with_shuffles(labels: np.ndarray, sources: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """The labels, and then a row for each shuffle.

    A shuffle gives all stimuli of one source the same label, so a decoder that could recognise sources would beat
    chance. A label with a single source can never be tested, and is left out of every row.
    """
    of_source = np.zeros(sources.max() + 1, dtype=int)
    of_source[sources] = labels
    has_others = np.bincount(of_source)[of_source] > 1
    rows = np.full((1 + SHUFFLES, len(of_source)), _NOT_TESTED)
    rows[:, has_others] = [of_source[has_others], *(random.permutation(of_source[has_others]) for _ in range(SHUFFLES))]
    return rows[:, sources]


def _columns(labels: np.ndarray, train: np.ndarray) -> np.ndarray:
    """A standardised column for each label, so that features which tell nothing favour no label. An absent one is 0."""
    marked = labels[train, None] == np.arange(max(labels.max(), 0) + 1)
    return np.asarray((marked - marked.mean(0)) / np.maximum(marked.std(0), 1e-9))


def _accuracy(answers: np.ndarray, labels: np.ndarray) -> Share:
    """Every label counts equally, so any guess scores one in the number of labels."""
    counts = np.bincount(labels)[labels]
    weights = counts.min() / counts
    return Share(weights * (answers == labels), weights)
