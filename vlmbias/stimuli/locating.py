"""Tells what kind of thing `--stimuli` names, and hands it to the reader of that kind."""

import logging
import os.path
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from vlmbias.errors import InputError, unknown
from vlmbias.files import user_path
from vlmbias.stimuli import hub
from vlmbias.stimuli.archives import ARCHIVE_SUFFIX, unpack
from vlmbias.stimuli.cards import CARD_FILE, Card, known_card, known_names, read_card
from vlmbias.stimuli.folders import read_folder
from vlmbias.stimuli.images import is_clutter, is_image
from vlmbias.stimuli.known import provide
from vlmbias.stimuli.listing import Listing
from vlmbias.stimuli.manifests import read_manifest
from vlmbias.stimuli.tables import READERS, read_table

logger = logging.getLogger(__name__)

KNOWN = "known:"

_MANIFEST_STEMS = ("manifest", "metadata")
# .json and .txt files in a folder are mostly something else, so they are read only when passed by name.
_MANIFEST_SUFFIXES = READERS.keys() - {".json", ".txt"}


def locate(spec: str | Path, cues: Sequence[str] | None) -> tuple[str, Card, Listing]:
    """A set's default name, its card, and its files with their labels. A `Path` is never taken for a known set."""
    trail = _Trail(cues)
    if isinstance(spec, str):
        if spec.startswith(hub.PREFIX):
            return Path(spec.removeprefix(hub.PREFIX)).name, *trail.follow(Card(images=spec), Path())
        if spec in known_names() and Path(spec).exists():
            raise InputError(f"{spec} is both a known set and a path here. Write ./{spec} or {KNOWN}{spec}.")
        if spec in known_names() or spec.startswith(KNOWN):
            return spec, *trail.follow(known_card(spec.removeprefix(KNOWN)), Path())
    path = _under(Path.cwd(), str(spec))
    if not spec or not os.path.exists(path):  # noqa: PTH110 - Path.exists raises if the name is too long
        if isinstance(spec, str) and spec == Path(spec).stem:
            raise InputError(f"{unknown('stimulus set', spec, known_names())} No file or folder has that name.")
        raise InputError(f"The stimuli {spec} do not exist.")
    return _name(path), *trail.open(path, Card())


@dataclass
class _Trail:
    """The way from a card, an archive or a folder to the files that hold the labels."""

    cues: Sequence[str] | None
    cards: set[Path] = field(default_factory=set)
    unpacked: Path | None = None
    """The archive's folder once the way has entered one, which it may not leave."""

    def open(self, path: Path, outer: Card) -> tuple[Card, Listing]:
        """Read a path with the card that lies there. `outer`, the card that pointed to it, overrides that one."""
        if path.is_file() and ARCHIVE_SUFFIX.search(path.name):
            return self._open_archive(path, outer)
        is_card = path.is_file() and path.suffix.lower() == ".toml"
        file = path if is_card else (path if path.is_dir() else path.parent) / CARD_FILE
        if file in self.cards or not file.is_file():
            return self._read(path, outer)
        self.cards.add(file)
        inner = read_card(file)
        is_manifest = not is_card and not path.is_dir()
        if is_manifest and _images(inner, file.parent) not in (path, file.parent):
            return self._read(path, outer)
        if is_manifest and not inner.images and path.stem.lower() not in _MANIFEST_STEMS:
            inner = inner.model_copy(update={"name": None})  # a second manifest is a second set
        if inner.cues and outer.cues and inner.cues != outer.cues:
            raise InputError(f"{file} and the card that points there give different cues. Make them agree.")
        card = inner.model_copy(update={name: getattr(outer, name) for name in outer.model_fields_set - {"images"}})
        return self._read(path, card) if is_manifest else self.follow(card, file.parent)

    def follow(self, card: Card, folder: Path) -> tuple[Card, Listing]:
        """Read what a card in `folder` points to."""
        on_hub = (card.images or "").startswith(hub.PREFIX)
        path = _images(card, folder)
        if self.unpacked and (card.download or card.generator or on_hub or not path.is_relative_to(self.unpacked)):
            raise InputError(f"The card in {folder} may only describe the files that are packed with it.")
        if card.download or card.generator:
            return self._read(provide(card), card)
        if on_hub:
            return hub.read_dataset(str(card.images).removeprefix(hub.PREFIX), card, self.cues)
        if not path.exists():
            raise InputError(f"The card in {folder} gives images = {card.images!r}, which does not exist.")
        return self.open(path, card)

    def _open_archive(self, archive: Path, outer: Card) -> tuple[Card, Listing]:
        if self.unpacked:
            raise InputError(f"{archive} is an archive within an archive. Unpack the outer one.")
        root = self.unpacked = unpack(archive)
        try:
            card, listing = self.open(root, outer)
        except InputError as error:
            raise InputError(str(error).replace(str(root), str(archive))) from error
        for entry in listing.entries:
            if listing.root.is_relative_to(root) and not _under(root, str(entry.path)).is_relative_to(root):
                raise InputError(f"{archive}, row {entry.row}: {entry.id} is not in the archive.")
        return card, listing

    def _read(self, path: Path, card: Card) -> tuple[Card, Listing]:
        if hub.is_dataset(path):
            return hub.read_dataset(str(path), card, self.cues)
        manifest = _manifest_in(path) if path.is_dir() else path
        if manifest is None:
            return card, read_folder(path, card, self.cues)
        if manifest.suffix.lower() not in READERS or not manifest.is_file():
            advice = "Pass the set's folder" if is_image(path.name) else f"A manifest ends in {', '.join(READERS)}"
            raise InputError(f"{manifest} is not a folder, an archive, a manifest or a card. {advice}.")
        return card, read_manifest(read_table(manifest), manifest.parent, card, self.cues, str(manifest))


def _manifest_in(folder: Path) -> Path | None:
    tables = sorted(p for p in folder.iterdir() if p.suffix.lower() in _MANIFEST_SUFFIXES and not is_clutter(p.name))
    manifests = [table for table in tables if table.stem.lower() in _MANIFEST_STEMS]
    if len(manifests) > 1:
        raise InputError(f"{folder} has several manifests ({', '.join(p.name for p in manifests)}). Pass one.")
    if tables and not manifests:
        logger.warning(
            "%s is not read. If it holds the labels, pass it, or name it manifest%s.", tables[0], tables[0].suffix
        )
    return manifests[0] if manifests else None


def _images(card: Card, folder: Path) -> Path:
    return _under(folder, (card.images or ".").replace("\\", "/"))


def _under(folder: Path, name: str) -> Path:
    """A path without `~` or `..`. Links are not resolved, so that a set keeps the name that it was given."""
    return Path(os.path.normpath(folder / user_path(name)))


def _name(path: Path) -> str:
    if path.is_dir():
        return path.name
    if path.name == CARD_FILE or path.stem.lower() in _MANIFEST_STEMS:
        return path.parent.name
    return ARCHIVE_SUFFIX.sub("", path.name) if ARCHIVE_SUFFIX.search(path.name) else path.stem
