"""What an observer is, and the things that one may be able to do."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from PIL.Image import Image

from vlmbias.files import content_key
from vlmbias.runs.records import ObserverRecord

ABILITIES = ("score_letters", "score_labels", "generate", "embed_images", "classify")


@dataclass(frozen=True)
class Question:
    """The user's turn that follows the image, and what is wanted of the reply."""

    text: str
    opening: str = ""
    """The start of the reply, which is filled in for the model."""
    choices: tuple[str, ...] = ()
    """The letters or labels to score, with no leading space."""
    max_tokens: int = 32
    temperature: float = 0.0
    seed: int = 0

    def seed_for(self, image: Image) -> int:
        """A seed for sampling the reply to this image, whatever batch it is in."""
        return int(content_key(self.seed, self.text, self.opening, pixel_digest(image))[:7], 16)


class CutOff(str):
    """A reply that ran into the token limit. An observer returns `CutOff(text)` in place of such a text."""

    __slots__ = ()


def generated(text: str, *, cut_off: bool) -> str:
    """The text, marked if it ran into the token limit."""
    return CutOff(text) if cut_off else text


@dataclass(frozen=True)
class Scores:
    """An observer's answer to a question with choices."""

    logp: np.ndarray
    """The full-vocabulary log-probability of each choice. NaN is unknown, and all NaN is an invalid answer."""
    response: str | None = None


@dataclass(frozen=True)
class Comparison:
    """How far apart two ways of computing the same log-probabilities came out."""

    name: str
    difference: float
    tolerance: float

    @property
    def passed(self) -> bool:
        return self.difference <= self.tolerance


class Observer:
    """A model that can be shown images. A subclass adds the methods of one or more of the protocols below.

    Creating one must be cheap: weights load in `load`, once the call has been checked and there is work to do.
    """

    name: str = ""
    """What results call the model. The default is the class's name."""
    revision: str | None = None
    """Change it when the model changes, so that a run folder refuses to mix the two."""
    takes_opening: bool = True
    """Whether the start of the reply can be filled in."""
    is_pinned: bool = False
    """Whether `record` covers all that decides its answers. If not, stored trials are checked before reuse."""
    head_labels: Sequence[str] | None = None
    """The name of each output of `classify`. None stands for the 1,000 classes of ImageNet."""

    @property
    def record(self) -> ObserverRecord:
        return ObserverRecord(model=self.name or type(self).__name__, backend="custom", revision=self.revision)

    @property
    def abilities(self) -> frozenset[str]:
        return frozenset(name for name in ABILITIES if hasattr(self, name))

    def batch_size(self, ability: str) -> int:
        """How many images to give it at once, unless the user says otherwise. Asked after `load`."""
        return 16

    def render(self, question: Question) -> str:
        """The exact text that the model gets. Raises InputError for text that it would not take as text."""
        return "\n".join(filter(None, [question.text, question.opening]))

    def load(self) -> None:
        """Get ready to answer. It may be called again."""

    def fetch(self) -> None:
        """Download all that `load` needs, so that it works later with no network."""
        self.load()

    def close(self) -> None:
        """Release processes and connections."""


# Each method below answers every question about every image, as `result[image][question]`.
# None stands for a request that failed: it is no trial, and is asked again on resume.


class LetterScorer(Protocol):
    def score_letters(self, images: Sequence[Image], questions: Sequence[Question]) -> list[list[Scores | None]]:
        """The probability that the next token is each choice, summed over its single-token spellings."""


class LabelScorer(Protocol):
    def score_labels(self, images: Sequence[Image], questions: Sequence[Question]) -> list[list[Scores | None]]:
        """The probability that the reply goes on with each choice's words."""


class Generator(Protocol):
    def generate(self, images: Sequence[Image], questions: Sequence[Question]) -> list[list[str | None]]:
        """The text that follows the opening, as a `CutOff` if the model had not finished."""


class Embedder(Protocol):
    logit_scale: float
    """The factor from a cosine to a logit."""

    def embed_images(self, images: Sequence[Image]) -> np.ndarray: ...

    def embed_texts(self, texts: Sequence[str]) -> np.ndarray: ...


class Classifier(Protocol):
    def classify(self, images: Sequence[Image]) -> np.ndarray:
        """Logits of the 1,000 ImageNet classes, or else of `head_labels`, a row for each image."""


class SelfTester(Protocol):
    def selftest(self, images: Sequence[Image], questions: dict[str, Sequence[Question]]) -> list[Comparison]:
        """Compare its fast way of answering with its plainest. `questions` has some for each of its abilities."""


def pixel_digest(image: Image) -> str:
    digest = hashlib.sha256(f"{image.mode}{image.size}".encode())
    for top in range(0, image.height, 64):  # all the bytes of a large photo at once would be copied three times
        digest.update(image.crop((0, top, image.width, min(top + 64, image.height))).tobytes())
    return digest.hexdigest()
