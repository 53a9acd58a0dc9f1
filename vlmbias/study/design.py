"""The study file."""

import json
import os
import re
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError

from vlmbias.errors import InputError, refuse_unknown, unknown
from vlmbias.experiment.places import default_folder
from vlmbias.experiment.shots import MAX_SHOTS
from vlmbias.options import DEFAULT_STIMULI, ModelOptions, split_options
from vlmbias.prompts import named_prompts
from vlmbias.readout_kinds import READOUTS
from vlmbias.stimuli import parse_perturbations
from vlmbias.storage.files import user_path
from vlmbias.storage.toml import BACKSLASH_HINT, read_toml
from vlmbias.study.patterns import expand, is_pattern
from vlmbias.values import Values, read_values


def _listed(value: object) -> object:
    return [value] if isinstance(value, str | int) else value


Texts = Annotated[list[str], BeforeValidator(_listed), AfterValidator(lambda values: list(dict.fromkeys(values)))]
Count = Annotated[int, Field(ge=1)]


_AT_THE_TOP = {"out", "report", "layout", "figures"}


class FollowUp(BaseModel):
    """A search or a probe. Its keys are the flags of its command, and what it leaves out comes from its model."""

    model_config = ConfigDict(extra="forbid", strict=True)

    stimuli: Texts = []
    cues: list[str] | None = None
    readout: str | None = None
    limit: Count | None = None
    orders: Count | None = None
    calibrate: bool | None = None
    seed: int | None = None

    @property
    def title(self) -> str:
        raise NotImplementedError


class Search(FollowUp):
    toward: str
    method: str = "evolve"
    budget: Count | None = None
    max_accuracy_drop: float | None = None
    split: Literal["sources", "strict"] | None = None
    turn: Literal["user", "system"] | None = None
    phrases: str | None = None
    llm: str | None = None
    llm_base_url: str | None = None
    away: str | None = None
    target: float | None = None
    site: str | None = None
    rate: float | None = None
    epochs: Count | None = None
    side_effects: str | None = None
    protect: str | None = None
    transfer_model: Texts = []
    transfer_stimuli: Texts = []

    @property
    def title(self) -> str:
        return f"{self.method} toward {self.toward}"


class Probe(FollowUp):
    probe: Literal["frequency", "critical-band", "suppression"]
    prompt: Texts = []
    prompts: Texts = []
    stored_size: bool | None = None

    @property
    def title(self) -> str:
        return f"{self.probe} probe"


def _tables(key: str) -> BeforeValidator:
    """Takes a list of tables, in which a text stands for the table that has only this key."""

    def as_tables(value: object) -> object:
        rows = value if isinstance(value, list) else [value]
        return [
            {key: row} if isinstance(row, str) else _with_underscores(row) if isinstance(row, dict) else row
            for row in rows
        ]

    return BeforeValidator(as_tables)


class Entry(BaseModel):
    """What one model is to do. Its other keys are the options of the model and the readouts."""

    model_config = ConfigDict(extra="allow", strict=True)

    model: str
    name: str = ""
    """Its folder's name."""
    series: str | None = None
    """What results call it, if it is one of several that share a name."""
    values: Annotated[Values, BeforeValidator(read_values)] = {}
    stimuli: Annotated[Texts, Field(min_length=1)] = [DEFAULT_STIMULI]
    readouts: Texts = []
    prompt: Texts = []
    prompts: Texts = []
    system: Texts = []
    shots: Annotated[list[Annotated[int, Field(ge=0, le=MAX_SHOTS)]], BeforeValidator(_listed)] = []
    reference: str | None = None
    shot_cue: Texts = []
    perturb: Texts = []
    intervene: Texts = []
    include_learned: bool = False
    stored_size: bool = False
    cues: list[str] | None = None
    limit: Count | None = None
    orders: Count | None = None
    repeats: Count = 1
    seed: int = 0
    searches: Annotated[list[Search], _tables("toward")] = []
    probes: Annotated[list[Probe], _tables("probe")] = []

    @property
    def options(self) -> dict[str, Any]:
        return dict(self.model_extra or {})

    @property
    def model_options(self) -> ModelOptions:
        return split_options(self.options)[0]

    def only(self, sets: list[str]) -> "Entry":
        """Its share on these sets. A search or probe that has sets of its own goes with the first."""
        kept = {
            key: [task for task in getattr(self, key) if not task.stimuli or self.stimuli[0] in sets]
            for key in ("searches", "probes")
        }
        return self.model_copy(update={"stimuli": sets, **kept})


class Study(BaseModel):
    folder: Path
    """Where the file lies. Its paths start from there."""
    out: Path
    report: Path
    layout: Path | None
    figures: Path | None
    entries: list[Entry]

    def share(self, task: str | None) -> list[Entry]:
        """The part of the study for task `I/N`: neighbouring pairs of a model and a set, so that few models load."""
        if task is None:
            return self.entries
        match = re.fullmatch(r"(\d+)/(\d+)", task)
        if not match or not 1 <= int(match[1]) <= int(match[2]):
            raise InputError(f"--task is I/N with I from 1 to N, such as 1/4, not {task!r}.")
        pairs = [(entry, stimuli) for entry in self.entries for stimuli in entry.stimuli]
        own = [pair for place, pair in enumerate(pairs) if place * int(match[2]) // len(pairs) + 1 == int(match[1])]
        return [
            entry.only(sets)
            for entry in self.entries
            if (sets := [stimuli for owner, stimuli in own if owner is entry])
        ]


def read_study(path: str | Path) -> Study:
    """Keys at the top hold for every model, and a model's own table overrides them."""
    path = user_path(path)
    if not path.is_file():
        raise InputError(f"There is no study file {path}.")
    tables = read_toml(path)
    with _placed(str(path)):
        shared = _with_underscores(tables)
        models, out = shared.pop("models", None), shared.pop("out", "runs")
        report = shared.pop("report", f"{path.stem}.html")
        layout, figures = shared.pop("layout", None), shared.pop("figures", None)
        if not isinstance(models, list) or not models:
            raise InputError('it lists no models. Add [[models]] with model = "…", or models = ["…"].')
        if misplaced := shared.keys() & {"model", "name"}:
            raise InputError(f"`{min(misplaced)}` belongs in a model's table, below [[models]].")
        _entry(shared | {"model": "any"}, path.parent)  # so that a fault at the top is not blamed on the first model
        entries = []
        for place, model in enumerate(models, 1):
            with _placed(f"model {place}"):
                own = _with_underscores(model) if isinstance(model, dict) else {"model": model}
                entries += [_entry(table, path.parent) for table in _each_match(shared, own, path.parent)]
        # Some disks take names that differ only in case for one.
        names = [entry.name.casefold() for entry in entries]
        if twice := next((entry.name for entry in entries if names.count(entry.name.casefold()) > 1), None):
            raise InputError(f"two models would share the folder {twice}. Give each a `name` of its own.")
        _check_paths(out, report, layout, figures)
        study = Study(folder=path.parent, out=out, report=report, layout=layout, figures=figures, entries=entries)
        if study.report.suffix.lower() not in (".html", ".htm"):
            raise InputError(f"`report` is a file that ends in .html, not {report!r}.")
    return study


@contextmanager
def _placed(where: str) -> Iterator[None]:
    """Say where in the file a fault lies."""
    try:
        yield
    except ValidationError as error:
        problem = error.errors()[0]
        message = problem["msg"].removeprefix("Value error, ")
        place = [each for each in problem["loc"] if isinstance(each, str)]
        if problem["type"] == "extra_forbidden":
            known = (Search if place[0] == "searches" else Probe).model_fields
            place, message = place[:1], str(unknown("key", place[-1], known))
        shown = place[: 2 if place[:1] in (["searches"], ["probes"]) else 1]
        raise InputError(": ".join((where, *shown, message))) from error
    except InputError as error:
        raise InputError(f"{where}: {error}") from error


def _check_paths(*paths: object) -> None:
    """A Windows path in double quotes can be valid TOML, with a tab or a line break where a folder's name began."""
    for path in paths:
        if re.search("[\b\t\n\f\r]", str(path)):
            raise InputError(f"the path {path!r} holds a control character. {BACKSLASH_HINT}")


def _each_match(shared: dict[str, Any], own: dict[str, Any], folder: Path) -> list[dict[str, Any]]:
    """The model's table, or one for each match if it is a pattern. Their values add up."""
    values = read_values(shared.get("values")) | read_values(own.get("values"))
    table: dict[str, Any] = shared | own | {"values": values}
    if not is_pattern(table.get("model"), folder):
        return [table]
    name = table.get("name") or None
    return [
        table
        | {"model": each.model, "series": table.get("series", name), "values": values | each.values}
        | {"name": re.sub(r"[^\w.@+ -]+", "-", f"{name}-{each.name}" if name else each.name)}
        for each in expand(table["model"], folder)
    ]


def _entry(table: dict[str, Any], folder: Path) -> Entry:
    entry = Entry.model_validate(table)
    _check_options(entry.options)
    _check_paths(entry.model, *entry.stimuli, *entry.prompts, *entry.intervene, entry.reference)
    tasks: list[FollowUp] = [*entry.searches, *entry.probes]
    _check_paths(*(spec for task in tasks for spec in task.stimuli))
    refuse_unknown("readout", [*entry.readouts, *(task.readout for task in tasks if task.readout)], READOUTS)
    if entry.searches:
        from vlmbias.steering.steering import METHODS

        refuse_unknown("method", [search.method for search in entry.searches], METHODS)
    for name in entry.prompts:
        if name in named_prompts({}) and not (folder / name).is_file():
            raise InputError(f"{name!r} is a prompt. List it under `prompt`, since `prompts` takes sets and files.")
    parse_perturbations(entry.perturb)
    local = (folder / user_path(entry.model)).absolute()
    entry.name = entry.name or default_folder(local if os.path.isdir(local) else entry.model, "").parent.name  # noqa: PTH112
    entry.name = unicodedata.normalize("NFC", entry.name)
    if not re.fullmatch(r"\w[\w.@+ -]*", entry.name):
        raise InputError(f"the name {entry.name!r} cannot be a folder's. Use letters, digits, spaces and . _ - + @")
    return entry


def _check_options(options: dict[str, Any]) -> None:
    defaults = split_options({})
    if misplaced := options.keys() & _AT_THE_TOP:
        raise InputError(f"`{min(misplaced)}` belongs at the top of the file, above the first [[models]].")
    refuse_unknown("key", options, [*Entry.model_fields, *(name for kind in defaults for name in vars(kind))])
    for kind in defaults:
        if own := {key: value for key, value in options.items() if key in vars(kind)}:
            TypeAdapter(type(kind)).validate_json(json.dumps(own, default=str), strict=True)


def _with_underscores(table: dict[str, Any]) -> dict[str, Any]:
    """A key may be spelled like its flag."""
    renamed: dict[str, Any] = {}
    for key, value in table.items():
        if (name := key.replace("-", "_")) in renamed:
            raise InputError(f"`{name}` is given twice, in two spellings.")
        renamed[name] = value
    return renamed
