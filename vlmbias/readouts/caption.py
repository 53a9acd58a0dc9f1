"""The caption readout: the model describes the image, and the label nearest to its words is the answer."""

import copy
from collections.abc import Sequence
from typing import Any, Self

from PIL.Image import Image

from vlmbias.observers.base import Observer
from vlmbias.options import ReadoutOptions
from vlmbias.parsing import after_thinking, is_refusal
from vlmbias.readout_kinds import READOUTS
from vlmbias.readouts.base import Answer, Ask
from vlmbias.readouts.embedder import Embedder
from vlmbias.readouts.judges import Judge, open_judge
from vlmbias.readouts.text import Generated
from vlmbias.records import ServedModel
from vlmbias.stimuli.sets import StimulusSet


class Caption(Generated):
    kind = READOUTS["caption"]
    usual_max_tokens = 128

    def __init__(self, observer: Observer, stimuli: StimulusSet, options: ReadoutOptions) -> None:
        super().__init__(observer, stimuli, options)
        device = str(getattr(observer, "device", "auto"))
        self._judge = open_judge(options.judge, options.judge_base_url, self.labels, stimuli.synonyms, device)
        self._embedder = Embedder(options.embedder, self.labels, device)
        self.local_models = (self._embedder.settings["embedder"]["model"], *self._judge.local_models)
        self._readers: tuple[Embedder | None, Judge | None] = self._embedder, self._judge

    def settings(self) -> dict[str, Any]:
        return super().settings() | self._embedder.settings | self._judge.settings

    def load(self) -> None:
        self._embedder.load()
        self._judge.load()

    def unread(self) -> Self:
        other = copy.copy(self)
        other._readers = None, None
        return other

    def served_models(self) -> dict[str, ServedModel]:
        return self._judge.served_models()

    def read(self, images: Sequence[Image], asks: Sequence[Ask]) -> list[list[Answer | None]]:
        rows = self.replies(images, asks)
        answers = read_captions([r for row in rows for r in row if r is not None], *self._readers)
        return [[None if reply is None else answers.get(reply) for reply in row] for row in rows]

    def read_again(self, trials: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
        return read_captions_again(trials, self._embedder, self._judge)


def read_captions_again(
    trials: Sequence[dict[str, Any]], embedder: Embedder | None, judge: Judge | None
) -> list[dict[str, Any]]:
    """Stored trials with the embedder's labels and the judge's mentions. What is None leaves its part as it was."""
    answers = read_captions([trial["response"] for trial in trials], embedder, judge)
    return [
        trial
        | ({"pred_label": answer.pred_label, "pred_conf": answer.pred_conf} if embedder else {})
        | ({"mentions": answer.mentions} if judge else {})
        for trial in trials
        if (answer := answers.get(trial["response"]))
    ]


def read_captions(replies: Sequence[str], embedder: Embedder | None, judge: Judge | None) -> dict[str, Answer]:
    """The answer for each reply, but for those on which the judge's request failed.

    An empty reply or a refusal is invalid and mentions nothing, since an embedder would find a label even for that.
    """
    said = {reply: after_thinking(reply) for reply in replies}
    captions = [text for text in dict.fromkeys(said.values()) if any(map(str.isalnum, text)) and not is_refusal(text)]
    labels = dict(zip(captions, embedder.nearest(captions), strict=True)) if embedder else {}
    mentions = judge.mentions(captions) if judge else dict.fromkeys(captions)
    failed = set(captions) - mentions.keys()
    return {
        reply: Answer(labels.get(text), response=reply, mentions=mentions.get(text, []))
        for reply, text in said.items()
        if text not in failed
    }
