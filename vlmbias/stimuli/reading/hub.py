"""Hugging Face datasets, on the Hub or on disk, unpacked into the cache as files and a manifest."""

import io
import json
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import pandas as pd
from PIL import Image

from vlmbias.errors import InputError, first_line
from vlmbias.stimuli.cards import Card, known_cards, repeated
from vlmbias.stimuli.images import is_image
from vlmbias.stimuli.reading.listing import Listing, refuse_too_many, tidy
from vlmbias.stimuli.reading.manifests import read_manifest
from vlmbias.stimuli.reading.tables import FILE_HEADERS, cell_text, header_name
from vlmbias.storage.files import cache_dir, content_key, is_clutter, user_path
from vlmbias.storage.folders import build_once

PREFIX = "hf:"


def is_dataset(path: Path) -> bool:
    """Whether it was written by `save_to_disk`, or is a Parquet file with the images inside."""
    if path.is_dir():
        saved = (path / "state.json").is_file() and (path / "dataset_info.json").is_file()
        return saved or (path / "dataset_dict.json").is_file()
    if path.suffix.lower() != ".parquet":
        return False
    import pyarrow.parquet

    try:
        return any(column.path.endswith(".bytes") for column in pyarrow.parquet.read_metadata(path).schema)
    except (pyarrow.ArrowException, OSError):
        return False  # the manifest's reader says what is wrong


def cached_copies(address: str) -> list[Path]:
    """The folders in the cache that hold a dataset's images, one for each version of it."""
    return list((cache_dir() / "stimuli").glob(f"dataset-{content_key(address)[:12]}-*"))


def known_dataset(address: str) -> Card | None:
    """The card of the known set that this is, at any revision or split."""
    id = PREFIX + re.split("[@#]", address)[0].casefold()
    return next((card for card in known_cards() if (card.images or "").casefold() == id), None)


def read_dataset(address: str, card: Card, cues: Sequence[str] | None) -> tuple[Card, Listing]:
    """List `ID[@REVISION][#[CONFIG/]SPLIT]`, where the id may be a path."""
    dataset = _load(address)
    refuse_too_many(len(dataset), address)
    column = image_column(dataset, address)
    files = [Path(file["filename"]) for file in dataset.cache_files]
    version = content_key([(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files])
    target = cache_dir() / "stimuli" / f"dataset-{content_key(address)[:12]}-{version[:20]}"
    root = build_once(target, lambda into: _write_images(dataset, column, into))
    return list_dataset(dataset, json.loads((root / "names.json").read_bytes()), root, card, cues, address)


def list_dataset(
    dataset: Any, files: list[str], root: Path, card: Card, cues: Sequence[str] | None, where: str
) -> tuple[Card, Listing]:
    """List a loaded dataset whose images are these files under `root`."""
    import datasets

    classes = {name: kind.names for name, kind in dataset.features.items() if isinstance(kind, datasets.ClassLabel)}
    cells = {FILE_HEADERS[0]: files}
    for name, kind in dataset.features.items():
        if isinstance(kind, datasets.Value | datasets.ClassLabel):
            values = dataset.select_columns(name).with_format("arrow")[:].column(name).to_pylist()
            if name in classes:
                values = [None if value is None or value < 0 else classes[name][value] for value in values]
            cells[f"{name}_" if header_name(name) in cells else header_name(name)] = list(map(cell_text, values))
    table = pd.DataFrame(cells, range(1, len(dataset) + 1), dtype=object)
    card = _with_known_columns(card, table, cues)
    listing = read_manifest(table, [], root, card, cues, where)
    used = {header_name(card.columns.get(cue, cue)) for cue in listing.cues}
    declared = [names for name, names in classes.items() if header_name(name) in used]
    if len(declared) == len(used) and not any(map(repeated, declared)):
        listing.labels = tuple(dict.fromkeys(tidy(label) for names in declared for label in names))
    texts = [name for name, kind in dataset.features.items() if "string" in getattr(kind, "dtype", "")]
    listing.has_class_names = used <= {header_name(name) for name in (*classes, *texts)}
    return card, listing


def _with_known_columns(card: Card, table: pd.DataFrame, cues: Sequence[str] | None) -> Card:
    """A copy of a known dataset gets that set's names and phrases for its columns, and keeps to its terms."""
    for known in known_cards():
        is_copy = known.columns and set(known.columns.values()) <= set(table.columns)
        if is_copy and card.licence is None and card.redistribute is None:
            card = card.model_copy(update={"redistribute": known.redistribute})
        if is_copy and not card.cues and set(cues or ()) <= set(known.cues):
            return card.model_copy(update=known.model_dump(include={"cues", "columns", "phrases"}))
    return card


def _load(address: str) -> Any:
    import datasets

    name, _, part = (address, "", "") if Path(address).exists() else address.partition("#")
    config, _, split = part.rpartition("/")
    path = user_path(name)
    if not name:
        raise InputError(f"{PREFIX} needs a dataset's id after it, as in {PREFIX}owner/name.")
    if config and (path.is_file() or (path.is_dir() and is_dataset(path))):
        raise InputError(f"{name} has no configurations, so drop {config}/ from {PREFIX}{address}.")
    if not sys.stderr.isatty():
        datasets.disable_progress_bars()
    try:
        if path.is_file():
            found = _load_with_names("parquet", data_files=str(path))
        elif path.is_dir() and is_dataset(path):
            found = datasets.load_from_disk(str(path))
        elif path.is_dir():
            found = _load_with_names(str(path), config or None)
        else:
            id, _, revision = name.partition("@")
            found = _load_with_names(id, config or None, revision=revision or None)
    except Exception as error:  # datasets lets through the errors of Arrow, fsspec and several HTTP clients
        raise InputError(
            f"Could not load the dataset {name} ({first_line(error)}). "
            "A copy that was written by `save_to_disk` can be passed as a folder."
        ) from error
    if isinstance(found, datasets.Dataset):
        if split:
            raise InputError(f"{name} has no splits, so drop #{part}.")
        return found
    if split in found or (not split and len(found) == 1):
        return found[split or next(iter(found))]
    raise InputError(f"{name} has the splits {', '.join(found)}. Pick one, as in {PREFIX}{name}#{list(found)[-1]}.")


def _load_with_names(*arguments: Any, **options: Any) -> Any:
    """Like `load_dataset`, which would take the class named `2` for the third class if Parquet holds it as text."""
    import datasets
    import fsspec
    import pyarrow.parquet

    found = datasets.load_dataset(*arguments, **options)
    first = next(iter(found.values()))
    at_risk = [
        name
        for name, kind in first.features.items()
        if isinstance(kind, datasets.ClassLabel)
        and any(label.isdecimal() and int(label) != place for place, label in enumerate(kind.names))
    ]
    if not at_risk or first.info.builder_name != "parquet":
        return found
    files = datasets.load_dataset_builder(*arguments, **options).config.data_files
    with fsspec.open(next(iter(files.values()))[0]) as file:
        stored = pyarrow.parquet.read_schema(file)
    texts = {name: datasets.Value("string") for name in at_risk if "string" in str(stored.field(name).type)}
    features = datasets.Features(first.features | texts)
    return datasets.load_dataset(*arguments, **options, features=features) if texts else found


def image_column(dataset: Any, address: str) -> str:
    import datasets

    names = [
        name
        for name, kind in dataset.features.items()
        if isinstance(kind, datasets.Image) or (isinstance(kind, dict) and "bytes" in kind)
    ]
    if len(names) != 1 and "image" not in names:
        raise InputError(f"{address} needs one column of images, or one named `image`. It has {len(names)}.")
    return names[0] if len(names) == 1 else "image"


def _write_images(dataset: Any, column: str, into: Path) -> None:
    """Keep each image's bytes, and its file's name where the names can serve as ids."""
    originals = [PurePosixPath(path).name for path, _ in images_of(dataset, column, with_bytes=False)]
    keep = all(is_image(name) and not is_clutter(name) and "\\" not in name for name in originals)
    keep = keep and repeated(originals) is None
    names = []
    for number, (_, content) in enumerate(images_of(dataset, column, with_bytes=True)):
        names.append(originals[number] if keep else f"{number:07d}{suffix_of(content)}")
        (into / names[-1]).write_bytes(content)
    (into / "names.json").write_text(json.dumps(names))


def images_of(dataset: Any, column: str, *, with_bytes: bool) -> Iterator[tuple[str, bytes]]:
    for batch in dataset.select_columns(column).with_format("arrow").iter(64):
        for image in batch.column(column).to_pylist():
            path, content = (image or {}).get("path") or "", (image or {}).get("bytes") or b""
            if with_bytes and not content and Path(path).is_file():
                content = Path(path).read_bytes()
            yield path, content


def suffix_of(content: bytes) -> str:
    try:
        with Image.open(io.BytesIO(content)) as image:
            suffix = f".{str(image.format).lower()}"
    except (OSError, ValueError, Image.DecompressionBombError):
        suffix = ""  # the check of the images names the row
    return suffix if is_image(f"x{suffix}") else ".png"
