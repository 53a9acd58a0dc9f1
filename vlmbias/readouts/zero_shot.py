"""The zero-shot readout: the cosine between an image's embedding and each label's."""

from collections.abc import Callable, Hashable, Sequence
from functools import cache
from typing import Any

import numpy as np
from cachetools import LRUCache
from PIL.Image import Image

from vlmbias.errors import InputError
from vlmbias.interventions import Intervention, Role
from vlmbias.observers.base import LastLayer, Observer, Question, Scores, pixel_digest
from vlmbias.observers.view import View
from vlmbias.options import ReadoutOptions
from vlmbias.readout_kinds import READOUTS
from vlmbias.readouts.arrays import as_floats, library_of, log_softmax, rows_from, unit
from vlmbias.readouts.base import Ask
from vlmbias.readouts.scored import OnFeatures
from vlmbias.stimuli.sets import StimulusSet

_ENSEMBLE = "@imagenet"
_TEXTS_AT_ONCE = 16
_CACHE_BYTES = 256 << 20


class ZeroShot(OnFeatures):
    kind = READOUTS["zero-shot"]

    def __init__(self, observer: Observer, stimuli: StimulusSet, options: ReadoutOptions) -> None:
        super().__init__(observer, stimuli, options)
        if not hasattr(observer, "embed_texts"):
            raise InputError(f"{observer.record.model} has embed_images, so it needs embed_texts and logit_scale too.")
        self._rendered: dict[tuple[str, ...], str] = {}
        self._label_embeddings: dict[Hashable, np.ndarray] = {}
        # A steering search asks about the same images round after round.
        self._image_embeddings: LRUCache[Hashable, np.ndarray] = LRUCache(_CACHE_BYTES, lambda row: row.nbytes)

    def render(self, ask: Ask) -> str:
        """A line for each label's text. An ensemble has too many, so it shows those of the first label."""
        templates = ask.wording.templates
        if templates not in self._rendered:
            texts = [[self.observer.render(Question(text)) for text in row] for row in self._texts(templates)]
            self._rendered[templates] = "\n".join(texts[0] if len(texts[0]) > 1 else [row[0] for row in texts])
        return self._rendered[templates]

    def scores(self, images: Sequence[Image], asks: Sequence[Ask]) -> list[list[Scores | None]]:
        texts = [self._embed_labels(ask.wording.templates) for ask in asks]
        if not hasattr(self.observer, "logit_scale"):
            raise InputError(f"{self.observer.record.model} needs a logit_scale, the factor from a cosine to a logit.")
        embedded, *labels = as_floats(self._embed_images(images), *texts)
        scaled = self.observer.logit_scale * embedded
        return [[Scores(log_softmax(each @ image)) for each in labels] for image in scaled]

    def features(self, images: Sequence[Image]) -> Any:
        return self._embed_images(images)

    def last_layer(self, ask: Ask) -> LastLayer:
        weight = self.observer.logit_scale * self._embed_labels(ask.wording.templates)
        return LastLayer(weight, np.zeros(len(weight)))

    def _texts(self, templates: tuple[str, ...]) -> list[list[str]]:
        expanded = [each for t in templates for each in (_imagenet_templates() if t == _ENSEMBLE else [t])]
        return [[template.replace("{label}", label) for template in expanded] for label in self.labels]

    def _embed_labels(self, templates: tuple[str, ...]) -> Any:
        change = self._change_to("prompt")
        if change and change.is_being_learned:
            return self._label_means(templates)
        if (key := (templates, _key_of(change))) not in self._label_embeddings:
            means = self._label_means(templates)
            if alike := np.argwhere(np.triu(means @ means.T > 1 - 1e-9, k=1)).tolist():
                first, second = (self.labels[index] for index in alike[0])
                raise InputError(f"{self.observer.record.model} cannot tell the labels {first!r} and {second!r} apart.")
            self._label_embeddings[key] = means
        return self._label_embeddings[key]

    def _label_means(self, templates: tuple[str, ...]) -> Any:
        texts = [text for row in self._texts(templates) for text in row]
        starts = range(0, len(texts), _TEXTS_AT_ONCE)
        chunks = [_embed(self.observer.embed_texts, texts[start : start + _TEXTS_AT_ONCE]) for start in starts]
        each = library_of(*chunks).concatenate(chunks)
        return unit(each.reshape(len(self.labels), -1, each.shape[-1]).mean(1))

    def _embed_images(self, images: Sequence[Image]) -> Any:
        change = self._change_to("image")
        if getattr(self.observer, "plain", False) or (change and change.is_being_learned):
            return _embed(self.observer.embed_images, images)
        keys = [(pixel_digest(image), _key_of(change)) for image in images]
        found = {key: self._image_embeddings[key] for key in keys if key in self._image_embeddings}
        if new := {key: image for key, image in zip(keys, images, strict=True) if key not in found}:
            for key, row in zip(new, _embed(self.observer.embed_images, list(new.values())), strict=True):
                found[key] = self._image_embeddings[key] = row.copy()
        return np.stack([found[key] for key in keys])

    def _change_to(self, role: Role) -> Intervention | None:
        """The observer's intervention, if it may change the embeddings of tokens with this role."""
        intervention = self.observer.intervention if isinstance(self.observer, View) else None
        if intervention and intervention.kind == ("soft-prompt" if role == "image" else "border"):
            return None
        roles = (role, None) if role == "image" else (role, "text", None)
        return intervention if intervention and any(site.role in roles for site in intervention.sites) else None


def _key_of(change: Intervention | None) -> Hashable:
    """The intervention itself would keep its values in memory, and those may be a layer's weights."""
    return change and (change.digest, change.strength)


def _embed(method: Callable[..., Any], items: Sequence[object]) -> Any:
    return unit(rows_from(method, items))


@cache
def _imagenet_templates() -> list[str]:
    from open_clip import OPENAI_IMAGENET_TEMPLATES

    return [template("{label}") for template in OPENAI_IMAGENET_TEMPLATES]
