"""The study file."""

import json
import re
import tomllib
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError

from vlmbias.errors import InputError, unknown
from vlmbias.experiment.experiment import default_folder
from vlmbias.files import user_path
from vlmbias.options import DEFAULT_STIMULI, split_options
from vlmbias.readouts import READOUTS
from vlmbias.text_files import read_text

Texts = Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]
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
    perturb: Texts = []
    cues: list[str] | None = None
    limit: Count | None = None
    orders: Count = 1
    repeats: Count = 1
    seed: int = 0

    @property
    def options(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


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
    text = read_text(path)
    try:
        shared = _with_underscores(tomllib.loads(text))
        models, out, report = shared.pop("models", None), shared.pop("out", "runs"), shared.pop("report", None)
        if not isinstance(models, list) or not models:
            raise InputError('it lists no models. Add [[models]] with model = "…", or models = ["…"].')
        entries = [_entry(shared, model) for model in models]
        names = [entry.name for entry in entries]
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise InputError(f"two models would share the folder {twice}. Give each a `name` of its own.")
        study = Study(folder=path.parent, out=out, report=report or Path(f"{path.stem}.html"), entries=entries)
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(": ".join(map(str, (path, *problem["loc"][:1], problem["msg"])))) from error
    except (tomllib.TOMLDecodeError, InputError) as error:
        raise InputError(f"{path}: {error}") from error
    return study


def _entry(shared: dict[str, Any], model: Any) -> Entry:
    entry = Entry.model_validate(shared | (_with_underscores(model) if isinstance(model, dict) else {"model": model}))
    defaults = split_options({})
    known = [name for options in defaults for name in vars(options)]
    for key in entry.options.keys() - known:
        raise unknown("key", key, [*Entry.model_fields, *known])
    for options in defaults:
        own = {key: value for key, value in entry.options.items() if key in vars(options)}
        TypeAdapter(type(options)).validate_json(json.dumps(own, default=str), strict=True)
    for readout in set(entry.readouts) - READOUTS.keys():
        raise unknown("readout", readout, READOUTS)
    entry.name = entry.name or default_folder(entry.model, "").parent.name
    if not re.fullmatch(r"\w[\w.@+ -]*", entry.name):
        raise InputError(f"the name {entry.name!r} cannot be a folder's.")
    return entry


def _with_underscores(table: dict[str, Any]) -> dict[str, Any]:
    """A key may be spelled like its flag."""
    return {key.replace("-", "_"): value for key, value in table.items()}
