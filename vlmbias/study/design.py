"""The study file."""

import json
import os
import re
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError

from vlmbias.errors import InputError, refuse_unknown
from vlmbias.experiment.experiment import default_folder
from vlmbias.experiment.shots import MAX_SHOTS
from vlmbias.options import DEFAULT_STIMULI, ModelOptions, split_options
from vlmbias.prompts import named_prompts
from vlmbias.readout_kinds import READOUTS
from vlmbias.stimuli import parse_perturbations
from vlmbias.storage.files import user_path
from vlmbias.storage.toml import BACKSLASH_HINT, read_toml


def _listed(value: object) -> object:
    return [value] if isinstance(value, str | int) else value


Texts = Annotated[list[str], BeforeValidator(_listed), AfterValidator(lambda values: list(dict.fromkeys(values)))]
Count = Annotated[int, Field(ge=1)]


class Entry(BaseModel):
    """What one model is to do. Its other keys are the options of the model and the readouts."""

    model_config = ConfigDict(extra="allow", strict=True)

    model: str
    name: str = ""
    """Its folder's name."""
    stimuli: Annotated[Texts, Field(min_length=1)] = [DEFAULT_STIMULI]
    readouts: Texts = []
    prompt: Texts = []
    prompts: Texts = []
    system: Texts = []
    shots: Annotated[list[Annotated[int, Field(ge=0, le=MAX_SHOTS)]], BeforeValidator(_listed)] = []
    reference: str | None = None
    shot_cue: Texts = []
    perturb: Texts = []
    stored_size: bool = False
    cues: list[str] | None = None
    limit: Count | None = None
    orders: Count | None = None
    repeats: Count = 1
    seed: int = 0

    @property
    def options(self) -> dict[str, Any]:
        return dict(self.model_extra or {})

    @property
    def model_options(self) -> ModelOptions:
        return split_options(self.options)[0]


class Study(BaseModel):
    folder: Path
    """Where the file lies. Its paths start from there."""
    out: Path
    report: Path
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
            entry.model_copy(update={"stimuli": sets})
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
        if not isinstance(models, list) or not models:
            raise InputError('it lists no models. Add [[models]] with model = "…", or models = ["…"].')
        if misplaced := shared.keys() & {"model", "name"}:
            raise InputError(f"`{min(misplaced)}` belongs in a model's table, below [[models]].")
        _entry(shared | {"model": "any"}, path.parent)  # so that a fault at the top is not blamed on the first model
        entries = []
        for place, model in enumerate(models, 1):
            with _placed(f"model {place}"):
                own = _with_underscores(model) if isinstance(model, dict) else {"model": model}
                entries.append(_entry(shared | own, path.parent))
        # Some disks take names that differ only in case for one.
        names = [entry.name.casefold() for entry in entries]
        if twice := next((entry.name for entry in entries if names.count(entry.name.casefold()) > 1), None):
            raise InputError(f"two models would share the folder {twice}. Give each a `name` of its own.")
        _check_paths(out, report)
        study = Study(folder=path.parent, out=out, report=report, entries=entries)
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
        raise InputError(": ".join(map(str, (where, *problem["loc"][:1], message)))) from error
    except InputError as error:
        raise InputError(f"{where}: {error}") from error


def _check_paths(*paths: object) -> None:
    """A Windows path in double quotes can be valid TOML, with a tab or a line break where a folder's name began."""
    for path in paths:
        if re.search("[\b\t\n\f\r]", str(path)):
            raise InputError(f"the path {path!r} holds a control character. {BACKSLASH_HINT}")


def _entry(table: dict[str, Any], folder: Path) -> Entry:
    entry = Entry.model_validate(table)
    _check_options(entry.options)
    _check_paths(entry.model, *entry.stimuli, *entry.prompts, entry.reference)
    refuse_unknown("readout", entry.readouts, READOUTS)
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
    if misplaced := options.keys() & {"out", "report"}:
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
