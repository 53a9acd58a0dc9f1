"""The results in a folder's `inside` subfolder, with a JSON file for each."""

import json
import logging
import os
from pathlib import Path
from typing import Annotated, TypeVar

from pydantic import Field, TypeAdapter

from vlmbias.errors import InputError
from vlmbias.inside.results import Competence, Criticality, Decoding, Filters, Inspection, OnStimuli
from vlmbias.runs.folder import INSIDE, KEPT, RunFolder
from vlmbias.storage.files import content_key, write_whole
from vlmbias.storage.folders import writing_to
from vlmbias.storage.toml import explain

log = logging.getLogger(__name__)

T = TypeVar("T", bound=Inspection)

_VERSION = 1
_KINDS = ("layers", "criticality", "filters", "competence")
_ANY: TypeAdapter[Inspection] = TypeAdapter(
    Annotated[Decoding | Criticality | Filters | Competence, Field(discriminator="kind")]
)


def save(found: T, *asked: object) -> T:
    """It replaces the result of the same kind for which the same was `asked`."""
    file = _file(Path(found.source), found.kind, asked)
    with writing_to(file.parent, KEPT):
        content = json.dumps({"version": _VERSION, "result": found.to_json()}, indent=1)
        write_whole(file, content + "\n")
    return found


def saved_before(folder: Path, kind: str, *asked: object) -> Inspection | None:
    """None if there is none that can be read."""
    try:
        return _read(_file(folder, kind, asked))
    except (FileNotFoundError, InputError):
        return None


def holds_inspections(folder: Path) -> bool:
    return bool(_files(folder))


def stored_inspections(folder: Path) -> list[Inspection]:
    """Without those that were made before the run's set changed."""
    run, current = RunFolder(folder), []
    for file in _files(folder):
        found = _read(file).model_copy(update={"source": str(folder)})
        if isinstance(found, OnStimuli) and run.exists and found.stimuli_digest != run.record.stimuli.digest:
            log.warning("%s is left out, since the set has changed. Run its command again.", file)
        else:
            current.append(found)
    return current


def _file(folder: Path, kind: str, asked: tuple[object, ...]) -> Path:
    return folder / INSIDE / f"{kind}-{content_key(*asked)[:12]}.json"


def _files(folder: Path) -> list[Path]:
    if not os.path.isdir(folder):  # noqa: PTH112 - Path.is_dir raises on RUN#condition with a long condition
        return []
    return [file for kind in _KINDS for file in sorted((folder / INSIDE).glob(f"{kind}-{'[0-9a-f]' * 12}.json"))]


def _read(file: Path) -> Inspection:
    try:
        content = json.loads(file.read_bytes())
        if content["version"] <= _VERSION:
            return _ANY.validate_python(content["result"])
    except (ValueError, TypeError, KeyError) as error:
        raise InputError(f"{file} is damaged ({explain(error)}). Run its command again, or delete it.") from error
    raise InputError(f"A newer vlmbias wrote {file}. Upgrade vlmbias to open it.")
