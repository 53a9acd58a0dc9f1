"""The layout file, which says what a report calls things, what it shows, and how its figures look."""

import logging
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from vlmbias.errors import InputError, refuse_unknown, unknown
from vlmbias.storage.files import user_path
from vlmbias.storage.toml import explain, read_toml

log = logging.getLogger(__name__)

SECTIONS = (
    "findings",
    "summary",
    "series",
    "factors",
    "controls",
    "ranking",
    "tests",
    "classes",
    "published",
    "accuracy",
    "consistency",
    "confusion",
    "confidence",
    "perturbations",
    "probes",
    "steering",
    "inside",
    "gallery",
    "methods",
)
FULL_WIDTH = 6.9
"""Inches: both columns of a page."""
FONT_SIZE = 8


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("is blank")
    return text


Text = Annotated[str, AfterValidator(_not_blank)]
Texts = Annotated[tuple[Text, ...], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]


def _with_dots(names: object) -> object:
    """TOML takes a bare name such as llava-1.5-7b for a key within a table."""
    if not isinstance(names, dict):
        return names
    flat: dict[str, object] = {}
    for name, value in names.items():
        inner = _with_dots(value)
        flat |= {f"{name}.{key}": own for key, own in inner.items()} if isinstance(inner, dict) else {name: value}
    return flat


class Layout(BaseModel):
    """Every key is optional. docs/how-to/report.md describes them."""

    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)

    title: Text = "Cue bias report"
    introduction: str = ""
    sections: Annotated[Texts, Field(min_length=1)] = SECTIONS
    order: Texts = ()
    by: Texts = ()
    against: Text | None = None
    baseline: Text | None = None
    width: float = Field(default=FULL_WIDTH, ge=3, le=30)
    font: Text | None = None
    font_size: float = Field(default=FONT_SIZE, ge=5, le=14)
    names: Annotated[dict[str, Text], BeforeValidator(_with_dots)] = {}
    text: dict[str, str] = {}

    @model_validator(mode="after")
    def _has_known_sections(self) -> Self:
        refuse_unknown("section", self.sections, SECTIONS)
        refuse_unknown("section in [text]", self.text, SECTIONS)
        return self

    def called(self, name: str) -> str:
        return self.names.get(name, name)

    def warn_of_unused(self, known: Collection[str]) -> None:
        """One file may serve several reports, so a name that this one lacks is no error."""
        for where, names in ("[names]", self.names), ("`order`", self.order):
            for name in (each for each in names if each not in known):
                log.warning("The layout's %s has no effect here. %s", where, unknown("name", name, sorted(known)))


def read_layout(given: str | Path | Mapping[str, Any] | None, **flags: object) -> Layout:
    """From a TOML file or a mapping. Flags override it. A baseline's path starts from the file's folder."""
    fields, where = dict(given) if isinstance(given, Mapping) else {}, "The layout"
    if isinstance(given, str | Path):
        if not (path := user_path(given)).is_file():
            raise InputError(f"There is no layout file {given}.")
        fields, where = {key.replace("-", "_"): value for key, value in read_toml(path).items()}, str(path)
        if isinstance(baseline := fields.get("baseline"), str) and "/" in baseline and " " not in baseline:
            fields["baseline"] = str(path.parent / user_path(baseline))
    try:
        return Layout.model_validate(fields | {name: value for name, value in flags.items() if value})
    except ValidationError as error:
        raise InputError(f"{where}: {explain(error, Layout.model_fields)}.") from error
