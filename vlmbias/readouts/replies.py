"""Labelling replies to a list of options: by the parser, and where that finds none, by a judge."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from vlmbias.observers.protocols import CutOff, generated
from vlmbias.parsing import after_thinking, is_refusal, own_turn, parse_answer
from vlmbias.prompts import rotated
from vlmbias.readouts.base import Answer
from vlmbias.readouts.judges import ChoiceJudge, Shown

Reply = tuple[str, int]
"""A reply's text, and the places by which its options were rotated."""
Trial = Mapping[str, Any]


@dataclass(frozen=True)
class ReplyReader:
    labels: tuple[str, ...]
    synonyms: Mapping[str, Sequence[str]]
    judge: ChoiceJudge | None = None

    def read(self, replies: Sequence[Reply]) -> list[Answer | None]:
        """The answer in each reply, or None where the judge's request failed."""
        labels = [self._parse(reply) for reply in replies]
        if self.judge is None:
            return [Answer(label, response=text) for (text, _), label in zip(replies, labels, strict=True)]
        asked = [None if label else self._for_judge(reply) for reply, label in zip(replies, labels, strict=True)]
        verdicts = self.judge.choices(list(dict.fromkeys(filter(None, asked))))
        answers: list[Answer | None] = []
        for (text, _), label, shown in zip(replies, labels, asked, strict=True):
            if shown is None:
                answers.append(Answer(label, response=text, judged=False))
            else:
                answers.append(Answer(verdicts[shown], response=text, judged=True) if shown in verdicts else None)
        return answers

    def read_again(self, trials: Sequence[Trial]) -> list[dict[str, Any]]:
        """Stored trials with new labels, but for those on which the judge's request failed."""
        answers = self.read([_stored_reply(trial) for trial in trials])
        return [
            {**trial, "pred_label": answer.pred_label, "judged": answer.judged}
            for trial, answer in zip(trials, answers, strict=True)
            if answer is not None
        ]

    def is_outdated(self, trial: Trial) -> bool:
        """Whether the parser now makes something else of a stored trial's reply."""
        return self._parse(_stored_reply(trial)) != (None if trial["judged"] else trial["pred_label"])

    def _parse(self, reply: Reply) -> str | None:
        text, order = reply
        return parse_answer(text, rotated(self.labels, order), self.synonyms, cut_off=isinstance(text, CutOff))

    def _for_judge(self, reply: Reply) -> Shown | None:
        """Nothing where the model gave no answer, since a judge could only make one up."""
        text, order = reply
        said = own_turn(after_thinking(text))
        if isinstance(text, CutOff) or is_refusal(said) or not any(map(str.isalnum, said)):
            return None
        return said, rotated(self.labels, order)


def _stored_reply(trial: Trial) -> Reply:
    return generated(trial["response"], cut_off=bool(trial["cut_off"])), trial["order"]
