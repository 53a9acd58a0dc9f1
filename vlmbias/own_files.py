"""Saving into a user's folder. A hidden list there tells the files that vlmbias wrote, and only those are replaced."""

import contextlib
import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path

from pydantic import TypeAdapter

from vlmbias.errors import InputError
from vlmbias.files import file_digest, write_whole

_LIST = ".vlmbias-files.json"


def check_replaceable(folder: Path, files: Mapping[str, bytes | None]) -> None:
    """Refuse if saving would lose anything. `files` has each name with its new content, where that is known yet."""
    written = _written(folder)
    theirs = [
        name
        for name, content in files.items()
        if os.path.lexists(folder / name) and _held(folder / name) not in [*written.get(name, ()), _digest(content)]
    ]
    if theirs:
        others = f" So would {len(theirs) - 1} more, such as {theirs[1]}." if len(theirs) > 1 else ""
        raise InputError(
            f"{folder / theirs[0]} would be replaced, and may be your own or edited by you.{others} "
            "Remove what you don't need, or save somewhere else."
        )


def save_own(folder: Path, files: Mapping[str, bytes]) -> None:
    """Save all of these files by their names, or none if one of them would replace a user's."""
    check_replaceable(folder, files)
    # The list comes first and has the old content too, so that either is known after a crash.
    digests = {name: sorted({_digest(new), _held(folder / name) or _digest(new)}) for name, new in files.items()}
    write_whole(folder / _LIST, json.dumps(_written(folder) | digests, indent=1))
    for name, content in files.items():
        write_whole(folder / name, content, durable=False)


def _written(folder: Path) -> dict[str, list[str]]:
    with contextlib.suppress(OSError, ValueError):
        return TypeAdapter(dict[str, list[str]]).validate_json((folder / _LIST).read_bytes())
    return {}


def _held(path: Path) -> str | None:
    return file_digest(path) if path.is_file() else None


def _digest(content: bytes | None) -> str:
    return hashlib.sha256(content or b"").hexdigest()
