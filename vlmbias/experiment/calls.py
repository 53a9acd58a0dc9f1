"""The call that made a run, in the form in which its folder keeps it."""

import inspect
import json
import os
import shlex
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from vlmbias import __version__
from vlmbias.commit import commit
from vlmbias.credentials import hide_credentials
from vlmbias.observers.engine_options import parse_engine_options
from vlmbias.options import ModelOptions, ReadoutOptions, several
from vlmbias.records import CallRecord
from vlmbias.storage.files import user_path
from vlmbias.storage.text import read_text
from vlmbias.values import read_values

_ALWAYS_KEPT = ("model", "stimuli")
_TEXT_FILES = ("prompts", "phrases")
_FLAGS = {"values": "value", "model_name": "name", "local": "from"}


@dataclass(frozen=True)
class Call:
    function: Callable[..., object]
    arguments: Mapping[str, Any]
    """By the names of its parameters. Those of its `**options` may be under `options`."""

    def given(self) -> dict[str, Any]:
        """As JSON, without credentials, and without the arguments that have their defaults."""
        defaults = {name: each.default for name, each in inspect.signature(self.function).parameters.items()}
        defaults |= vars(ModelOptions()) | vars(ReadoutOptions())
        every = {**self.arguments, **self.arguments.get("options", {})}
        every["values"] = read_values(every.get("values"))
        given = {name: _as_json(value) for name, value in every.items() if name not in ("options", "progress")}
        return {
            name: _without_secrets(name, value)
            for name, value in given.items()
            if name in _ALWAYS_KEPT or value not in (None, [], {}, _as_json(defaults.get(name)))
        }

    def record(self) -> CallRecord:
        kept = self.given()
        names = (each for name in _TEXT_FILES for each in several(kept.get(name, [])))
        is_typeable = not any(
            isinstance(each, dict) for name in kept if name != "values" for each in several(kept[name])
        )
        return CallRecord(
            command=shlex.join(_words(self.function.__name__, kept)) if is_typeable else None,
            function=self.function.__name__,
            arguments=kept,
            files={name: read_text(user_path(name)) for name in names if user_path(name).is_file()},
            working_folder=str(Path.cwd()),
            version=__version__,
            commit=commit(),
        )


def flag_for(keyword: str) -> str:
    return "--" + _FLAGS.get(keyword, keyword).replace("_", "-")


def _as_json(value: object) -> Any:
    """An object that no flag could give, such as a loaded model, leaves only its kind."""
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, list | tuple) and all(isinstance(each, str | int | float | os.PathLike) for each in value):
        return list(map(_as_json, value))
    if isinstance(value, dict) and all(isinstance(each, str | int | float) for each in value.values()):
        return value
    return {"object": type(value[0] if isinstance(value, tuple | list) else value).__name__}


def _without_secrets(name: str, value: Any) -> Any:
    if name == "values":
        return value
    if name == "engine_option":
        options = hide_credentials(parse_engine_options(value))
        return [f"{key}={json.dumps(each)}" for key, each in options.items()]
    return hide_credentials(value)


def _words(function: str, arguments: Mapping[str, Any]) -> Iterator[str]:
    flags = dict(arguments)
    yield from ("vlmbias", *function.split("_"), *([flags.pop("name")] if function == "probe" else ()))
    for name, value in flags.items():
        flag = flag_for(name)
        if name == "values":
            value = [f"{key}={each}" for key, each in value.items()]
        for each in [",".join(several(value))] if name in ("cues", "sets") else several(value):
            if each is True:
                yield flag
            else:
                yield from [f"{flag}={each}"] if str(each).startswith("-") else [flag, str(each)]
