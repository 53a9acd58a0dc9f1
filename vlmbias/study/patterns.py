"""A study's model that stands for several files or folders, such as `checkpoints/step-{step}`."""

import glob
import os
import re
from dataclasses import dataclass
from pathlib import Path

from vlmbias.errors import InputError
from vlmbias.observers.checkpoints.finding import WEIGHTS_SUFFIXES
from vlmbias.storage.files import is_clutter, user_path
from vlmbias.values import Values, magnitude, read_values

_WILDCARD = re.compile(r"(\*|\?|\{\w+\})")
_AROUND_THE_PATH = re.compile(
    r"(?P<before>(?:open_clip|timm|torchvision):[\w.-]+/(?=.*(?:{}))|\w{{2,}}:|)(?P<path>.*?)(?P<after>(?<=\.py):\w+|)".format(
        "|".join(f"{re.escape(suffix)}$" for suffix in WEIGHTS_SUFFIXES)
    ),
    re.DOTALL,
)


@dataclass(frozen=True)
class Found:
    model: str
    name: str
    """The part of its path from the first wildcard's folder on, which tells it from the others."""
    values: Values


def is_pattern(model: object, folder: Path) -> bool:
    return isinstance(model, str) and bool(_WILDCARD.search(model)) and not os.path.exists(folder / user_path(model))  # noqa: PTH110


def expand(pattern: str, folder: Path) -> list[Found]:
    """Its matches, with numbers in order. `*` and `?` are as in a shell, and `{step}` is a `*` that is kept."""
    around = _AROUND_THE_PATH.fullmatch(pattern)
    assert around is not None
    path = user_path(around["path"])
    pieces = _WILDCARD.split(path.as_posix())
    shell = "".join(
        glob.escape(piece) if n % 2 == 0 else "?" if piece == "?" else "*" for n, piece in enumerate(pieces)
    )
    keys = [piece[1:-1] for piece in pieces[1::2]]
    exact = re.compile("".join(re.escape(piece) if n % 2 == 0 else _group(piece) for n, piece in enumerate(pieces)))
    first = next((place for place, part in enumerate(path.parts) if _WILDCARD.search(part)), 0)
    has_suffix = path.name.endswith((*WEIGHTS_SUFFIXES, ".py"))
    found = []
    for each in map(Path, glob.glob(shell, root_dir=folder)):  # noqa: PTH207 - Path.glob takes no absolute pattern
        match = exact.fullmatch(each.as_posix())
        if match and not is_clutter(each.name) and (has_suffix or (folder / each).is_dir()):
            values = read_values({key: text for key, text in zip(keys, match.groups(), strict=True) if key})
            name = "-".join((each.with_suffix("") if has_suffix else each).parts[first:])
            found.append(Found(f"{around['before']}{each.as_posix()}{around['after']}", name, values))
    if not found:
        raise InputError(f"no {'file' if has_suffix else 'folder'} matches {around['path']}.")
    return sorted(found, key=lambda each: [(magnitude(part) or 0, part) for part in re.split(r"(\d+)", each.name)])


def _group(wildcard: str) -> str:
    return {"*": "([^/]*)", "?": "([^/])"}.get(wildcard, "([^/]+?)")
