"""What an observer is, what it is asked, and what it answers."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from PIL.Image import Image

from vlmbias.errors import InputError
from vlmbias.interventions import Intervention, Kind, Site, in_effect
from vlmbias.records import ObserverRecord
from vlmbias.storage.files import seed_from

ABILITIES = ("score_letters", "score_labels", "generate", "embed_images", "classify", "image_features")
BLOCKED = "BLOCKED"
"""The reply, where a server has flagged a refusal or filtered the content."""


@dataclass(frozen=True)
class Turn:
    """One message of a conversation. Its image, if it has one, comes before its text."""

    role: Literal["system", "user", "assistant"]
    text: str
    image: Image | None = field(default=None, compare=False)
    shows_stimulus: bool = False
    """Whether its image is the stimulus. That is left out of `image`, so that all stimuli share the turn."""
    thinks: bool = False
    """Whether a model that has a mode for thinking replies to it in that mode."""
    image_digest: str | None = field(init=False, repr=False)
    """Stands in for the image when turns are hashed and compared."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "image_digest", None if self.image is None else pixel_digest(self.image))


Conversation = tuple[Turn, ...]
"""Turns of which one shows the stimulus, and the last is the user's."""


@dataclass(frozen=True)
class Question:
    """A conversation about the stimulus, and what is wanted of the next reply."""

    text: str
    """What the user says after the stimulus."""
    opening: str = ""
    """The start of the reply, which is filled in for the model."""
    choices: tuple[str, ...] = ()
    """The letters or labels to score, with no leading space."""
    max_tokens: int = 32
    temperature: float = 0.0
    seed: int = 0
    earlier: tuple[Turn, ...] = ()
    """The turns before that of the stimulus. Only an observer that sets `takes_turns` is given these, or `later`."""
    later: tuple[str, ...] = ()
    """What was said after that turn: the model's reply, and then the user's next words."""
    thinks: bool = False
    """Whether a model that has a mode for thinking should use it."""

    @cached_property
    def conversation(self) -> Conversation:
        later = (Turn("user" if place % 2 else "assistant", text) for place, text in enumerate(self.later))
        return (*self.earlier, Turn("user", self.text, shows_stimulus=True, thinks=self.thinks), *later)

    def seed_for(self, image: Image) -> int:
        """A seed for sampling the reply to this image, whatever batch it is in."""
        earlier = [(turn.role, turn.text, turn.image_digest) for turn in self.earlier]
        return seed_from(self.seed, self.text, self.opening, pixel_digest(image), *earlier)


class CutOff(str):
    """A reply that ran into the token limit. An observer returns `CutOff(text)` in place of such a text."""

    __slots__ = ()


def generated(text: str, *, cut_off: bool) -> str:
    """The text, marked if it ran into the token limit."""
    return CutOff(text) if cut_off else text


def is_cut_off(text: str) -> bool:
    return isinstance(text, CutOff)


@dataclass(frozen=True)
class Scores:
    """An observer's answer to a question with choices."""

    logp: np.ndarray
    """The full-vocabulary log-probability of each choice. NaN is unknown, and all NaN is an invalid answer."""
    response: str | None = None


class LastLayer(NamedTuple):
    """The linear map from an image's features to its logits."""

    weight: np.ndarray
    """Outputs x features."""
    bias: np.ndarray

    def logits(self, features: np.ndarray) -> np.ndarray:
        return features @ self.weight.T + self.bias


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
    """A model that can be shown images. A subclass adds one or more of these methods, which are its abilities:

    - `score_letters(images, questions)`: `Scores` with the probability that the next token is each choice
    - `score_labels(images, questions)`: `Scores` with the probability that the reply goes on with each choice's words
    - `generate(images, questions)`: the text that follows the opening, as a `CutOff` if the model had not finished
    - `embed_images(images)`: a row for each image. It needs `embed_texts(texts)` and `logit_scale`, the factor from a
      cosine to a logit, beside it
    - `classify(images)`: a row of logits for each image, of the 1,000 ImageNet classes or else of `head_labels`
    - `image_features(images)`: a row of features for each image, on which a readout can be fitted to reference images

    The first three answer every question about every image, as `result[image][question]`. None there stands for a
    request that failed: it is no trial, and is asked again on resume.

    One that has a fast and a plain way to answer also adds `selftest(images, questions)`, which is given questions for
    each ability and returns `Comparison`s.

    Creating one must be cheap: weights load in `load`, once the call has been checked and there is work to do.
    """

    name: str = ""
    """What results call the model. The default is the class's name."""
    revision: str | None = None
    """Change it when the model changes, so that a run folder refuses to mix the two."""
    takes_opening: bool = True
    """Whether the start of the reply can be filled in."""
    takes_turns: bool = False
    """Whether it passes `Question.earlier` and `later` on to the model. If not, a question that has any is refused."""
    is_pinned: bool = False
    """Whether `record` covers all that decides its answers. If not, stored trials are checked before reuse."""
    head_labels: Sequence[str] | None = None
    """The name of each output of `classify`. None stands for the 1,000 classes of ImageNet."""

    @property
    def record(self) -> ObserverRecord:
        return ObserverRecord(model=self.name or type(self).__name__, backend="custom", revision=self.revision)

    @property
    def revisions(self) -> tuple[str, ...]:
        """Each commit or checksum by which its weights are known."""
        return (revision,) if (revision := self.record.revision) else ()

    @property
    def abilities(self) -> frozenset[str]:
        return frozenset(name for name in ABILITIES if hasattr(self, name))

    def batch_size(self, ability: str) -> int:
        """How many images to give it at once, unless the user says otherwise. Asked after `load`."""
        return 16

    def render(self, question: Question) -> str:
        """The exact text that the model gets. Raises InputError for text that it would not take as text."""
        return "\n".join(filter(None, [*(turn.text for turn in question.conversation), question.opening]))

    def score_letters_in_pairs(self, images: Sequence[Image], questions: Sequence[Question]) -> list[Scores | None]:
        """Each question about its own image. A back end that can do several at once overrides this."""
        score = getattr(self, "score_letters")  # noqa: B009
        return [score([image], [question])[0][0] for image, question in zip(images, questions, strict=True)]

    def load(self) -> None:
        """Get ready to answer. It may be called again."""

    def fetch(self) -> None:
        """Download all that `load` needs, so that it works later with no network."""
        self.load()

    def close(self) -> None:
        """Release processes and connections."""

    def under(self, intervention: Intervention | None) -> "Observer":
        """A view of the model with the intervention applied. This observer stays as it is, and no weights load."""
        return self._under(change) if (change := in_effect(intervention)) else self

    def _under(self, intervention: Intervention) -> "Observer":
        """A back end that can apply interventions returns a `vlmbias.observers.view.View` here."""
        raise InputError(f"{self.record.model} cannot apply an intervention. Only a model that runs in torch here can.")

    def learning(self, intervention: Intervention) -> "Observer":
        """A view whose answers are tensors, with a gradient for those of the intervention's values that need one."""
        raise InputError(f"{self.record.model} gives no gradients. That takes a torch model in this process.")

    def units(
        self,
        kind: Kind,
        images: Sequence[Image],
        question: Question,
        sites: Sequence[Site] = (),
        labels: Sequence[str] = (),
    ) -> dict[Site, np.ndarray]:
        """For each site of an intervention of this kind, the natural scale of each entry of its value.

        - `vector`: the median norm of the residual stream at each of `sites`, over the images and the tokens
        - `soft-prompt`: the median norm of the embeddings of the question's own tokens, which are the sites. Those
          that spell one of `labels` or of its choices are left out. For a CLIP-like model, each line of its text is a
          template with `{label}`
        - `border`: 1 on the border, and 0 inside it
        """
        raise InputError(f"Nothing can be learned for {self.record.model}. That takes a torch model in this process.")


def earlier_images(conversation: Conversation) -> list[Image]:
    """The images that the model sees before the stimulus."""
    return [turn.image for turn in conversation if turn.image is not None]


def pixel_digest(image: Image) -> str:
    digest = hashlib.sha256(f"{image.mode}{image.size}".encode())
    for top in range(0, image.height, 64):  # all the bytes of a large photo at once would be copied three times
        digest.update(image.crop((0, top, image.width, min(top + 64, image.height))).tobytes())
    return digest.hexdigest()
