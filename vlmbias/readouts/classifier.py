"""The classifier readout: the mean probability of the classes of the model's head that make up each label."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from PIL.Image import Image

from vlmbias.errors import InputError, VlmbiasError
from vlmbias.observers.base import LastLayer, Observer, Scores
from vlmbias.observers.encoders.heads import NAME_THE_HEAD
from vlmbias.options import ReadoutOptions
from vlmbias.readout_kinds import READOUTS
from vlmbias.readouts.arrays import as_floats, library_of, log_softmax, logsumexp
from vlmbias.readouts.base import Ask
from vlmbias.readouts.scored import OnFeatures
from vlmbias.stimuli.cards import Card
from vlmbias.stimuli.imagenet import CLASSES
from vlmbias.stimuli.reading.codes import name_codes
from vlmbias.stimuli.reading.listing import spelling_key
from vlmbias.stimuli.sets import StimulusSet
from vlmbias.storage.files import content_key


class Classifier(OnFeatures):
    kind = READOUTS["classifier"]

    def __init__(self, observer: Observer, stimuli: StimulusSet, options: ReadoutOptions) -> None:
        super().__init__(observer, stimuli, options)
        names = observer.head_labels
        self._outputs = len(names) if names else CLASSES
        self._classes = _by_name(names, stimuli, observer.record.model) if names else _of_imagenet(stimuli)

    def settings(self) -> dict[str, Any]:
        return {"named_head" if self.observer.head_labels else "imagenet": content_key(self._classes)[:12]}

    def render(self, ask: Ask) -> str:
        return ""

    def scores(self, images: Sequence[Image], asks: Sequence[Ask]) -> list[list[Scores | None]]:
        return [[Scores(logp)] * len(asks) for logp in self.by_label(self.logits(images))]

    def features(self, images: Sequence[Image]) -> Any:
        return self.observer.image_features(images)

    def last_layer(self, ask: Ask) -> LastLayer | None:
        find = getattr(self.observer, "last_layer", None)
        return find(self.stimuli.sample(None)[0].image()) if find else None

    def logits(self, images: Sequence[Image]) -> Any:
        """Of every class of the head."""
        (logits,) = as_floats(self.observer.classify(images))
        if (shape := tuple(logits.shape)) != (wanted := (len(images), self._outputs)):
            raise VlmbiasError(f"The observer gave logits of shape {shape}, not {wanted}. {NAME_THE_HEAD}")
        return logits

    def by_label(self, logits: Any) -> Any:
        """The labels' log-probabilities, as images x labels."""
        # The softmax's denominator is the same for every label, so it cancels when they are normalised.
        means = [logsumexp(logits[:, own]) - math.log(len(own)) for own in self._classes]
        return log_softmax(library_of(logits).stack(means, 1))


def _of_imagenet(stimuli: StimulusSet) -> list[list[int]]:
    classes = [sorted(set(stimuli.imagenet.get(label, ()))) for label in stimuli.labels]
    for label, own in zip(stimuli.labels, classes, strict=True):
        if not own or not 0 <= own[0] <= own[-1] < CLASSES:
            raise InputError(
                f"{stimuli.name} gives no ImageNet classes (0 to {CLASSES - 1}) for the label {label!r}, so a "
                "classifier cannot name it. List them under [imagenet] in the set's card, or use a CLIP-like model. "
                "If the head is not ImageNet's, name its outputs with --head-labels."
            )
    return classes


def _by_name(names: Sequence[str], stimuli: StimulusSet, model: str) -> list[list[int]]:
    """A synonym is no match, since a card lists kinds of a label among them: a head's `tabby` is not all cats."""
    # A head that was trained on the set's folders has their names, such as n02123045, which the set has spelt out.
    places, spelt_out = defaultdict(list), name_codes(names, Card()).names
    for index, name in enumerate(names):
        for key in {spelling_key(name), spelling_key(spelt_out.get(name, name))}:
            places[key].append(index)
    if absent := [label for label in stimuli.labels if spelling_key(label) not in places]:
        shown = ", ".join(map(repr, names[:5])) + (", …" if len(names) > 5 else "")
        raise InputError(
            f"{model} has a head of {len(names)} classes ({shown}). They are not those of ImageNet-1k in their usual "
            f"order, and lack {len(absent)} of the labels of {stimuli.name}, such as {absent[0]!r}. If they only go by "
            "other names, give each output its label, in the head's order, with --head-labels."
        )
    return [places[spelling_key(label)] for label in stimuli.labels]
