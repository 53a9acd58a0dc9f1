"""A card: the TOML file that says what a stimulus set is."""

from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, AliasChoices, BaseModel, ConfigDict, Field, ValidationError, model_validator

from vlmbias.errors import InputError, refuse_unknown
from vlmbias.stimuli.images import Display, hex_colour
from vlmbias.stimuli.levels import level_key
from vlmbias.stimuli.reading.listing import MAX_LABELS, spelling_key, tidy
from vlmbias.storage.downloads import Download, tree_digest
from vlmbias.storage.files import shipped
from vlmbias.storage.toml import explain, read_toml

CARD_FILE = "card.toml"
STANDARD = "cue-conflict"
"""The known set whose conventions a folder without a card follows."""


def _not_blank(text: str) -> str:
    if not tidy(text):
        raise ValueError("is blank")
    return tidy(text)


Name = Annotated[str, AfterValidator(_not_blank)]


class InBenchmark(BaseModel):
    """What a known set is in the human benchmark."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str
    """What model-vs-human calls it."""
    code: str
    """The experiment's, in the images' names."""
    images: int
    people: int
    left_out: tuple[str, ...] = ()
    """The levels that count in no total."""
    axis: str = ""
    ticks: tuple[str, ...] = ()
    """What a plot calls the levels, and each of them."""
    names_digest: str
    """Of the images that people saw. See `vlmbias.stimuli.benchmark_sets`."""
    answers_digest: str
    """Of who was right on which of them."""
    download: Download | None = None
    """The benchmark's archive, if the card's own download is another."""


class Card(BaseModel):
    """Every field is optional: what a card leaves out comes from the files."""

    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)

    name: Name | None = None
    description: str | None = None
    cues: tuple[Name, ...] = ()
    labels: tuple[Name, ...] = Field(default=(), max_length=MAX_LABELS)
    levels: tuple[Name, ...] = ()
    """The values of the column `level`, in their order."""
    phrases: dict[Name, Name] = {}
    synonyms: dict[Name, tuple[Name, ...]] = {}
    imagenet: dict[Name, tuple[Annotated[int, Field(ge=0, lt=1000)], ...]] = {}
    source: str | None = None
    """The credit: who made the set, or where it comes from."""
    licence: str | None = Field(default=None, validation_alias=AliasChoices("licence", "license"))
    redistribute: bool | None = None
    """Whether a report may hold the images. By default it may if `licence` is missing, or is a known open one."""
    citation: str | None = None
    labels_from: str | None = None
    """A known set whose labels, synonyms and ImageNet classes this one shares."""
    images: str | None = None
    """A folder, an archive or a manifest, relative to the card, or `hf:ID`. By default, the card's folder."""
    columns: dict[Name, Name] = {}
    """The column of each cue that is not named after it."""
    names: dict[Name, Name] = {}
    """The label for each code or other spelling in the files."""
    numbers: Literal["imagenet"] | None = None
    """What labels that are numbers stand for."""
    white: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    """The value of white in images with more than 8 bits."""
    background: Annotated[str, AfterValidator(hex_colour)] | None = None
    """The CSS colour behind transparent images."""
    download: Download | None = None
    generator: Literal["shapes"] | None = None
    benchmark: InBenchmark | None = None

    @model_validator(mode="before")
    @classmethod
    def _inherit(cls, fields: dict[str, Any]) -> dict[str, Any]:
        if isinstance(fields.get("download"), dict):
            fields = fields | {"download": {"name": fields.get("name")} | fields["download"]}
        if isinstance(fields.get("labels_from"), str):
            if "labels" in fields:
                raise ValueError("give labels or labels_from, not both")
            fields = known_card(fields["labels_from"]).model_dump(include={"labels", "synonyms", "imagenet"}) | fields
        return fields

    @model_validator(mode="after")
    def _agree(self) -> Self:
        for what, names in (("cues", self.cues), ("labels", self.labels)):
            if (name := repeated(names)) is not None:
                raise ValueError(f"{what} has {name!r} twice")
        if len(set(map(level_key, self.levels))) < len(self.levels):
            raise ValueError("levels has one level twice")
        if self.download and not (self.download.digest or self.benchmark):
            raise ValueError("[download] needs a digest")
        self.check_tables(self.cues, self.labels)
        return self

    @property
    def has_checksum(self) -> bool:
        """Whether its files can be told from all others by their content."""
        return bool(self.download and self.download.digest)

    @property
    def is_known_by_names(self) -> bool:
        """Whether it is a set of the benchmark that has no checksum, so that only its images' names tell it."""
        return self.benchmark is not None and not self.has_checksum

    @property
    def display(self) -> Display:
        return Display(self.white, self.background)

    def check_tables(self, cues: Sequence[str], labels: Sequence[str]) -> None:
        """Refuse an entry for a cue or a label that the set lacks, since it would have no effect."""
        for what, table, names in (
            ("cue in [phrases]", self.phrases, cues),
            ("cue in [columns]", self.columns, cues),
            ("label in [synonyms]", self.synonyms, labels),
            ("label in [imagenet]", self.imagenet, labels),
        ):
            if names:
                refuse_unknown(what, table, names)


def repeated(names: Sequence[str]) -> str | None:
    """The first name that repeats an earlier one, apart from its spelling."""
    seen = set()
    for name in names:
        if spelling_key(name) in seen:
            return name
        seen.add(spelling_key(name))
    return None


def read_card(path: Path) -> Card:
    return make_card(read_toml(path), path)


def make_card(fields: Mapping[str, Any], where: object) -> Card:
    try:
        return Card.model_validate(dict(fields))
    except ValidationError as error:
        raise InputError(f"{where}: {explain(error, Card.model_fields)}.") from error


def known_names() -> list[str]:
    """The names of the sets whose cards ship with vlmbias."""
    return sorted(path.stem for path in shipped("stimuli").glob("*.toml"))


@cache
def known_card(name: str) -> Card:
    """The card of a known set. Nothing is downloaded."""
    refuse_unknown("stimulus set", [name], known_names())
    return read_card(shipped("stimuli") / f"{name}.toml")


def known_cards() -> list[Card]:
    return [known_card(name) for name in known_names()]


def known_copy(digests: Mapping[str, str]) -> Card | None:
    """The card of the known set that has exactly these files, which are given as id to SHA-256."""
    digest = tree_digest(digests)
    return next((card for card in known_cards() if card.download and card.download.digest == digest), None)
