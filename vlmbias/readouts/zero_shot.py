"""The zero-shot readout: the cosine between an image's embedding and each label's."""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
from PIL.Image import Image
from scipy.special import log_softmax

from vlmbias.errors import InputError, VlmbiasError
from vlmbias.observers.protocols import Observer, Question, pixel_digest
from vlmbias.options import ReadoutOptions
from vlmbias.readouts.base import Answer, Ask, Readout
from vlmbias.stimuli.sets import StimulusSet

_ENSEMBLE = "@imagenet"
_TEXTS_AT_ONCE = 16
_CACHE_BYTES = 256 << 20


class ZeroShot(Readout):
    name = "zero-shot"
    needs = "embed_images"

    def __init__(self, observer: Observer, stimuli: StimulusSet, options: ReadoutOptions) -> None:
        super().__init__(observer, stimuli, options)
        if not hasattr(observer, "embed_texts"):
            raise InputError(f"{observer.record.model} has embed_images, so it needs embed_texts and logit_scale too.")
        self._rendered: dict[tuple[str, ...], str] = {}
        self._label_embeddings: dict[tuple[str, ...], np.ndarray] = {}
        # A steering search asks about the same images round after round.
        self._seen: OrderedDict[str, np.ndarray] = OrderedDict()

    def render(self, ask: Ask) -> str:
        """A line for each label's text. An ensemble has too many, so it shows those of the first label."""
        templates = ask.wording.templates
        if templates not in self._rendered:
            texts = [[self.observer.render(Question(text)) for text in row] for row in self._texts(templates)]
            self._rendered[templates] = "\n".join(texts[0] if len(texts[0]) > 1 else [row[0] for row in texts])
        return self._rendered[templates]

    def read(self, images: Sequence[Image], asks: Sequence[Ask]) -> list[list[Answer | None]]:
        labels = [self._embed_labels(ask.wording.templates) for ask in asks]
        if not hasattr(self.observer, "logit_scale"):
            raise InputError(f"{self.observer.record.model} needs a logit_scale, the factor from a cosine to a logit.")
        scaled = self.observer.logit_scale * self._embed_images(images)
        return [[self.answer_from(log_softmax(each @ image)) for each in labels] for image in scaled]

    def _texts(self, templates: tuple[str, ...]) -> list[list[str]]:
        expanded = [each for t in templates for each in (_imagenet_templates() if t == _ENSEMBLE else [t])]
        return [[template.replace("{label}", label) for template in expanded] for label in self.labels]

    def _embed_labels(self, templates: tuple[str, ...]) -> np.ndarray:
        if templates not in self._label_embeddings:
            texts = [text for row in self._texts(templates) for text in row]
            chunks = (texts[start : start + _TEXTS_AT_ONCE] for start in range(0, len(texts), _TEXTS_AT_ONCE))
            each = np.concatenate([_embed(self.observer.embed_texts, chunk) for chunk in chunks])
            means = _unit(each.reshape(len(self.labels), -1, each.shape[-1]).mean(axis=1))
            for first, second in np.argwhere(np.triu(means @ means.T > 1 - 1e-9, k=1)):
                raise InputError(
                    f"{self.observer.record.model} cannot tell the labels "
                    f"{self.labels[first]!r} and {self.labels[second]!r} apart."
                )
            self._label_embeddings[templates] = means
        return self._label_embeddings[templates]

    def _embed_images(self, images: Sequence[Image]) -> np.ndarray:
        if getattr(self.observer, "plain", False):
            return _embed(self.observer.embed_images, images)
        digests = [pixel_digest(image) for image in images]
        if new := {digest: image for digest, image in zip(digests, images, strict=True) if digest not in self._seen}:
            self._seen.update(zip(new, map(np.copy, _embed(self.observer.embed_images, [*new.values()])), strict=True))
        embeddings = np.stack([self._seen[digest] for digest in digests])
        for digest in digests:
            self._seen.move_to_end(digest)
        while len(self._seen) * embeddings[0].nbytes > _CACHE_BYTES:
            self._seen.popitem(last=False)
        return embeddings


def _embed(method: Callable[..., np.ndarray], items: Sequence[object]) -> np.ndarray:
    embeddings = np.asarray(method(items), dtype=float)
    if embeddings.ndim != 2 or len(embeddings) != len(items):
        raise VlmbiasError(f"The observer gave embeddings of shape {embeddings.shape} for {len(items)} inputs.")
    return _unit(embeddings)


def _unit(rows: np.ndarray) -> np.ndarray:
    """An embedding that is zero or has overflowed becomes NaN, and so an invalid trial."""
    with np.errstate(invalid="ignore"):
        return rows / np.linalg.norm(rows, axis=-1, keepdims=True)


@cache
def _imagenet_templates() -> list[str]:
    from open_clip import OPENAI_IMAGENET_TEMPLATES

    return [template("{label}") for template in OPENAI_IMAGENET_TEMPLATES]
