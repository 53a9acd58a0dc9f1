"""`export`: a source's trials as CSV."""

from dataclasses import replace
from pathlib import Path
from typing import Literal, get_args

from vlmbias.errors import InputError, unknown
from vlmbias.files import user_path, write_whole
from vlmbias.public_names import public_names
from vlmbias.runs import exported, psychophysics
from vlmbias.runs.sheets import csv_text
from vlmbias.scoring.sources import Source, load_sources

Layout = Literal["vlmbias", "model-vs-human"]


def export(source: Source, *, layout: Layout = "vlmbias", reparse: bool = False, out: str | Path | None = None) -> str:
    """The trials as CSV text, which `score` reads back. With `out`, it is also saved in that new file."""
    if layout not in get_args(Layout):
        raise unknown("layout", layout, get_args(Layout))
    if out is not None and user_path(out).exists():
        raise InputError(f"{out} already exists. Remove it, or choose another --out.")
    blocks = load_sources(source, reparse=reparse)
    names = public_names(block.model for block in blocks if block.model)
    blocks = [replace(block, model=names.get(block.model or "")) for block in blocks]
    first = blocks[0]
    if layout == "model-vs-human":
        if len(blocks) > 1:
            raise InputError(f"That layout holds one condition. Pick one, such as '{first.source}#{first.condition}'.")
        text = csv_text(psychophysics.table(first))
    elif len({(block.source, block.cues) for block in blocks}) > 1:
        raise InputError(f"export takes one run or log at a time, such as '{first.source}#{first.condition}'.")
    else:
        text = csv_text(exported.table(blocks))
    if out is not None:
        write_whole(user_path(out), text)
    return text
