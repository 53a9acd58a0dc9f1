"""From questions to the next-token probabilities that they need, and from those back to each choice's score."""

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from vlmbias.observers.chat import ChatFormat
from vlmbias.observers.protocols import Question, Scores

Tokens = tuple[int, ...]
Reads = Mapping[str, Mapping[Tokens, Sequence[int]]]
"""For each question's text, and each start of a reply to it, the next tokens whose probabilities are wanted."""
Found = dict[tuple[str, Tokens], np.ndarray]
"""Their log-probabilities, as images x tokens."""


class Spellings:
    """Each choice of some questions as the token sequences whose probabilities add up to its own."""

    def __init__(self, chat: ChatFormat, questions: Sequence[Question], *, letters: bool) -> None:
        self._spelled = [
            (
                question.text,
                chat.opening_tokens(question),
                [[(token,) for token in chat.letter_tokens(letter)] for letter in question.choices]
                if letters
                else chat.label_paths(question),
            )
            for question in questions
        ]
        wanted: dict[str, dict[Tokens, set[int]]] = defaultdict(lambda: defaultdict(set))
        for text, opening, choices in self._spelled:
            for path in itertools.chain.from_iterable(choices):
                for index, token in enumerate(path):
                    wanted[text][opening + path[:index]].add(token)
        self.reads: Reads = {text: {s: sorted(t) for s, t in starts.items()} for text, starts in wanted.items()}

    def add_up(self, found: Found) -> list[list[Scores | None]]:
        """`result[image][question]`."""
        logp = {
            (text, (*start, token)): values
            for (text, start), columns in found.items()
            for token, values in zip(self.reads[text][start], columns.T, strict=True)
        }
        tables = []
        for text, opening, choices in self._spelled:
            sums = [
                [sum(logp[text, opening + path[: i + 1]] for i in range(len(path))) for path in paths]
                for paths in choices
            ]
            tables.append(np.stack([np.logaddexp.reduce(np.array(each), axis=0) for each in sums], axis=1))
        return [[Scores(logp) for logp in row] for row in zip(*tables, strict=True)]
