"""The table of readouts. Other layers ask it what a readout is like, and never compare names."""

from dataclasses import dataclass

from vlmbias.errors import InputError


@dataclass(frozen=True, kw_only=True)
class ReadoutKind:
    """What is known of a readout without running it."""

    name: str
    code: str = ""
    """Its subclass of `Readout`, as `module:Class`."""
    needs: str = ""
    """The observer's method that does most of its work."""
    also_needs: tuple[str, ...] = ()
    method: str = ""
    """How it finds the answer, as a sentence for a paper's methods, without the full stop."""
    wording_parts: tuple[str, ...] = ()
    """The fields of a prompt's `Wording` that it uses."""
    worded_like: str | None = None
    """The readout whose wording it takes from a prompt that has none of its own."""
    needs_opening: bool = False
    """Whether its reply is always opened: as under the neutral prompt, if a prompt gives no opening."""
    options: tuple[str, ...] = ()
    """The fields of `ReadoutOptions` that it uses."""
    has_scores: bool = False
    """Whether it gives each label a log-probability."""
    is_normalised: bool = False
    """Whether its scores are normalised over the labels, so that their sum, the answer mass, says nothing."""
    writes: bool = False
    """Whether the answer is found in a text that the model writes, which can be sampled at a temperature."""

    @property
    def takes_prompt(self) -> bool:
        return bool(self.wording_parts)

    @property
    def takes_turns(self) -> bool:
        """Whether it asks in a conversation, which a system prompt and worked examples can begin."""
        return "system" in self.wording_parts

    @property
    def reasons(self) -> bool:
        """Whether the model writes its reasoning before its answer is scored."""
        return "reasoning" in self.wording_parts

    @property
    def uses_templates(self) -> bool:
        return "templates" in self.wording_parts

    @property
    def lists_options(self) -> bool:
        """Whether the question lists the labels, each after a letter."""
        return "option" in self.wording_parts

    @property
    def scores_letters(self) -> bool:
        return self.lists_options and self.has_scores

    @property
    def writes_choice(self) -> bool:
        """Whether the model writes its choice among the options, which the parser then reads."""
        return self.writes and self.lists_options

    @property
    def writes_caption(self) -> bool:
        """Whether the model writes freely, and another model finds the label for that text."""
        return self.writes and not self.lists_options

    @property
    def is_fitted(self) -> bool:
        """Whether it learns its labels from reference images."""
        return "reference" in self.options

    def is_served_by(self, abilities: frozenset[str]) -> bool:
        return abilities >= {self.needs, *self.also_needs}

    def require_scores(self, flag: str) -> None:
        if not self.has_scores:
            raise InputError(f"{flag} needs a score for each label, which {self.name} does not give.")


_WRITING = ("temperature", "max_tokens", "judge", "judge_base_url")

# A model's default is the first that it can serve, with those that have scores before the others.
_KINDS = (
    ReadoutKind(
        name="letter",
        code="vlmbias.readouts.letter:Letter",
        needs="score_letters",
        method="The labels were listed as lettered options, and the answer was the letter with the highest probability",
        wording_parts=("instruction", "option", "system"),
        options=("answer_prefix",),
        has_scores=True,
    ),
    ReadoutKind(
        name="text",
        code="vlmbias.readouts.text:Text",
        needs="generate",
        method="The labels were listed as lettered options, and the answer was parsed from the generated reply",
        wording_parts=("instruction", "option", "system"),
        worded_like="letter",
        options=_WRITING,
        writes=True,
    ),
    ReadoutKind(
        name="label",
        code="vlmbias.readouts.label:Label",
        needs="score_labels",
        method="The answer was the label with the highest log-probability as the continuation of the model's reply",
        wording_parts=("instruction", "opening", "system"),
        needs_opening=True,
        has_scores=True,
    ),
    ReadoutKind(
        name="reasoned",
        code="vlmbias.readouts.reasoned:Reasoned",
        needs="generate",
        also_needs=("score_letters",),
        method="The labels were listed as lettered options. The model first wrote its reasoning, and was then asked "
        "for its choice in a second turn, where the answer was the letter with the highest probability",
        wording_parts=("instruction", "option", "opening", "system", "reasoning"),
        worded_like="letter",
        options=("answer_prefix", "temperature", "max_tokens"),
        has_scores=True,
    ),
    ReadoutKind(
        name="caption",
        code="vlmbias.readouts.caption:Caption",
        needs="generate",
        method="The model wrote a caption, and the answer was the label whose embedding was closest to the caption's",
        wording_parts=("instruction", "opening", "system"),
        options=(*_WRITING, "embedder"),
        writes=True,
    ),
    ReadoutKind(
        name="zero-shot",
        code="vlmbias.readouts.zero_shot:ZeroShot",
        needs="embed_images",
        method="The answer was the label whose text embedding had the highest cosine with the image's embedding",
        wording_parts=("templates",),
        has_scores=True,
        is_normalised=True,
    ),
    ReadoutKind(
        name="classifier",
        code="vlmbias.readouts.classifier:Classifier",
        needs="classify",
        method="The answer was the label whose ImageNet classes had the highest mean probability",
        has_scores=True,
        is_normalised=True,
    ),
    ReadoutKind(
        name="nearest",
        code="vlmbias.readouts.fitted:Nearest",
        needs="image_features",
        method="The answer was the label whose reference images' mean features had the highest cosine with the image's",
        options=("reference",),
        has_scores=True,
        is_normalised=True,
    ),
    ReadoutKind(
        name="linear",
        code="vlmbias.readouts.fitted:Linear",
        needs="image_features",
        method="The answer was that of a logistic regression on the standardised features of the reference images",
        options=("reference",),
        has_scores=True,
        is_normalised=True,
    ),
)
READOUTS = {kind.name: kind for kind in _KINDS}


def readout_kind(name: str | None) -> ReadoutKind:
    """The kind of a stored readout. People's trials have none, and get a kind of which nothing is known."""
    return READOUTS.get(name or "") or ReadoutKind(
        name=name or "", method=f"Answers were taken with the {name} readout"
    )
