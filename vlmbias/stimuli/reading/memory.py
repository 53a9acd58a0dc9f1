"""Stimuli that are given in Python: a DataFrame, a Hugging Face `Dataset`, or rows that hold images."""

import hashlib
import io
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image, ImageOps

from vlmbias.errors import InputError
from vlmbias.stimuli.cards import Card
from vlmbias.stimuli.images import is_image
from vlmbias.stimuli.reading import hub
from vlmbias.stimuli.reading.columns import file_column
from vlmbias.stimuli.reading.listing import Listing, refuse_too_many
from vlmbias.stimuli.reading.manifests import read_manifest
from vlmbias.stimuli.reading.tables import FILE_HEADERS, cell_text, header_name
from vlmbias.storage.files import cache_dir, content_key, user_path, write_whole
from vlmbias.storage.folders import writing_to

WHERE = "The stimuli in memory"
_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")


def images_folder() -> Path:
    """Images in memory are saved here under their checksums, so that each keeps its id from call to call."""
    return cache_dir() / "stimuli" / f"dataset-{content_key(WHERE)[:12]}-{'0' * 20}"


def read_in_memory(given: Any, card: Card, cues: Sequence[str] | None) -> tuple[Card, Listing]:
    if type(given).__module__.startswith("datasets."):
        return _read_dataset(given, card, cues)
    frame = _as_frame(given)
    refuse_too_many(len(frame), WHERE)
    pictured = [name for name, cells in frame.items() if any(isinstance(c, Image.Image | np.ndarray) for c in cells)]
    if len(pictured) > 1 and "image" not in pictured:
        raise InputError(f"{WHERE} have images or arrays under {' and '.join(pictured)}. Name the stimuli's `image`.")
    images = frame.pop("image" if len(pictured) > 1 else pictured[0]) if pictured else None
    table = frame.astype(object).where(frame.notna(), None).map(cell_text)
    if images is None:
        file = file_column(table, WHERE)
        table[file] = [cell and str(user_path(cell).absolute()) for cell in table[file]]
        root = Path(os.path.commonpath([Path(cell).parent for cell in table[file] if cell] or [Path.cwd()]))
    else:
        table = table.rename(columns={FILE_HEADERS[0]: f"{FILE_HEADERS[0]}_"})
        table[FILE_HEADERS[0]], root = _saved(_as_file(cell, row) for row, cell in images.items()), images_folder()
    return card, read_manifest(table, [], root, card, cues, WHERE)


def _as_frame(given: Any) -> pd.DataFrame:
    """With plain headers, and its rows numbered from 1."""
    try:
        if not isinstance(given, pd.DataFrame | Mapping):
            rows = (
                row if isinstance(row, Mapping) else dict(zip(("image", "label"), row, strict=True)) for row in given
            )
            given = list(rows)
        frame = pd.DataFrame(given)
    except (TypeError, ValueError) as error:
        raise InputError(
            "Stimuli are a name, a path, a DataFrame, a Dataset, or a list with a row for each image: "
            "a dict such as {'image': …, 'shape': 'cat', 'texture': 'dog'}, or an (image, label) pair."
        ) from error
    if frame.empty:
        raise InputError(f"{WHERE} have no rows.")
    # An index with a name is a column, as after `set_index("file")`.
    frame = frame.reset_index(level=[name for name in frame.index.names if name and name not in frame])
    frame = frame.set_axis([header_name(str(name)) for name in frame.columns], axis=1)
    if frame.columns.has_duplicates:
        raise InputError(f"{WHERE} have two columns called {frame.columns[frame.columns.duplicated()][0]}.")
    return frame.set_axis(range(1, len(frame) + 1))


def _as_file(image: object, row: object) -> tuple[str, bytes]:
    """A name that gives its kind, and its content. Nothing is lost in saving it."""
    if isinstance(image, np.ndarray):
        if image.dtype != np.uint8 or not (image.ndim == 2 or (image.ndim == 3 and image.shape[2] in (3, 4))):
            raise InputError(
                f"{WHERE}, row {row}: the array is {image.dtype} with the shape {image.shape}. "
                "An image is uint8, as height x width, or height x width x 3 or 4."
            )
        image = Image.fromarray(image)
    if not isinstance(image, Image.Image):
        raise InputError(f"{WHERE}, row {row}: a {type(image).__name__} stands among the images, and is none.")
    kind = "png" if image.mode in _PNG_MODES else "tiff"
    try:
        ImageOps.exif_transpose(image).save(content := io.BytesIO(), kind, compress_level=1)
    except (OSError, ValueError) as error:
        raise InputError(f"{WHERE}, row {row}: the image cannot be read ({error}).") from error
    return f".{kind}", content.getvalue()


def _saved(files: Iterable[tuple[str, bytes]]) -> list[str]:
    """Their ids within `images_folder`. Each comes with its own name, or with a suffix alone."""
    ids, copies = [], Counter[str]()
    with writing_to(folder := images_folder(), "Set VLMBIAS_CACHE to a folder of your own."):
        for name, content in files:
            stem = hashlib.sha256(content).hexdigest()[:16]
            copies[stem] += 1
            stem += f"_{copies[stem]}" if copies[stem] > 1 else ""
            ids.append(stem + name if name.startswith(".") else f"{stem}/{name}")
            if not (folder / ids[-1]).is_file():
                write_whole(folder / ids[-1], content, durable=False)
    return ids


def _read_dataset(dataset: Any, card: Card, cues: Sequence[str] | None) -> tuple[Card, Listing]:
    import datasets

    if not isinstance(dataset, datasets.Dataset):
        raise InputError(f"Give one split as a Dataset, such as dataset['test'], and not a {type(dataset).__name__}.")
    refuse_too_many(len(dataset), WHERE)

    def files() -> Iterator[tuple[str, bytes]]:
        for path, content in hub.images_of(dataset, hub.image_column(dataset, WHERE), with_bytes=True):
            name = PurePosixPath(path.replace("\\", "/")).name
            yield name if is_image(name) and not name.startswith(".") else hub.suffix_of(content), content

    return hub.list_dataset(dataset, _saved(files()), images_folder(), card, cues, WHERE)
