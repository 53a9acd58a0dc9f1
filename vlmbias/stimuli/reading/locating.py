"""Tells what kind of thing `--stimuli` names, and hands it to the reader of that kind."""

import logging
import os.path
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from vlmbias.errors import InputError, unknown
from vlmbias.stimuli.cards import CARD_FILE, Card, known_card, known_names, read_card
from vlmbias.stimuli.images import is_image
from vlmbias.stimuli.known import provide
from vlmbias.stimuli.reading import hub
from vlmbias.stimuli.reading.archives import ARCHIVE_SUFFIX, unpack
from vlmbias.stimuli.reading.folders import read_folder
from vlmbias.stimuli.reading.listing import Listing, spelling_key
from vlmbias.stimuli.reading.manifests import (
    MANIFEST_STEMS,
    MANIFEST_SUFFIXES,
    is_manifest,
    only_manifest,
    read_manifest,
)
from vlmbias.stimuli.reading.tables import READERS, read_table
from vlmbias.storage.files import is_clutter, user_path

logger = logging.getLogger(__name__)

KNOWN = "known:"


def locate(spec: str | Path, cues: Sequence[str] | None) -> tuple[str, Card, Listing]:
    """A set's default name, its card, and its files with their labels. A `Path` is never taken for a known set."""
    trail = _Trail(cues)
    if isinstance(spec, str):
        if spec.startswith(hub.PREFIX):
            return Path(spec.removeprefix(hub.PREFIX)).name, *trail.follow(Card(images=spec), Path())
        if spec.startswith(KNOWN) or _means_known_set(spec):
            return spec, *trail.follow(known_card(spec.removeprefix(KNOWN)), Path())
    path = _under(Path.cwd(), str(spec))
    if not spec or not os.path.exists(path):  # noqa: PTH110 - Path.exists raises if the name is too long
        if isinstance(spec, str) and spec == Path(spec).stem:
            raise InputError(f"{unknown('stimulus set', spec, known_names())} No file or folder has that name.")
        raise InputError(f"The stimuli {spec} do not exist.")
    return _name(path), *trail.open(path, Card())


def _means_known_set(name: str) -> bool:
    if name not in known_names() or not Path(name).exists():
        return name in known_names()
    if known_card(name).is_known_by_names:
        # These have everyday names, such as sketch, which users give to their own folders too.
        logger.info("%s means the path here. Write %s%s for the benchmark's set.", name, KNOWN, name)
        return False
    raise InputError(f"{name} is both a known set and a path here. Write ./{name} or {KNOWN}{name}.")


@dataclass
class _Trail:
    """Follows cards and archives to the files that hold the labels, and remembers which it has been through."""

    cues: Sequence[str] | None
    cards: set[Path] = field(default_factory=set)
    unpacked: Path | None = None
    """The folder of the archive that was opened, if any. Nothing packed in it may point outside it."""

    def open(self, path: Path, outer: Card) -> tuple[Card, Listing]:
        """Read a path with the card that lies there. `outer`, the card that pointed to it, overrides that one."""
        if path.is_file() and ARCHIVE_SUFFIX.search(path.name):
            return self._open_archive(path, outer)
        is_card = path.is_file() and path.suffix.lower() == ".toml"
        file = path if is_card else (path if path.is_dir() else path.parent) / CARD_FILE
        if not file.is_file():
            self._refuse_misnamed_card(file.parent)
        if file in self.cards or not file.is_file():
            return self._read(path, outer)
        self.cards.add(file)
        inner = read_card(file)
        is_table = not is_card and not path.is_dir()
        if is_table and _images(inner, file.parent) not in (path, file.parent):
            return self._read(path, outer)
        if is_table and not inner.images and path.stem.lower() not in MANIFEST_STEMS:
            inner = inner.model_copy(update={"name": None})  # a second manifest is a second set
        if inner.cues and outer.cues and inner.cues != outer.cues:
            raise InputError(f"{file} and the card that points there give different cues. Make them agree.")
        card = inner.model_copy(update={name: getattr(outer, name) for name in outer.model_fields_set - {"images"}})
        return self._read(path, card) if is_table else self.follow(card, file.parent)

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

    def _refuse_misnamed_card(self, folder: Path) -> None:
        """To pass over it could swap the cues. Windows and macOS ignore a name's case, and Notepad adds `.txt`."""
        for file in folder.glob("[cC]*.*"):
            if file.name.lower().removesuffix(".txt") == CARD_FILE and file not in self.cards:
                raise InputError(f"{file} is not read under that name. Rename it {CARD_FILE}.")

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
        tables = _tables_in(path) if path.is_dir() else []
        manifests = [table for table in tables if is_manifest(table.name)] if path.is_dir() else [path]
        if not manifests:
            return card, self._read_folder(path, card, tables)
        manifest = only_manifest(manifests)
        if manifest.suffix.lower() not in READERS or not manifest.is_file():
            advice = "Pass the set's folder" if is_image(path.name) else f"A manifest ends in {', '.join(READERS)}"
            raise InputError(f"{manifest} is not a folder, an archive, a manifest or a card. {advice}.")
        return card, read_manifest(*read_table(manifest), manifest.parent, card, self.cues, str(manifest))

    def _read_folder(self, folder: Path, card: Card, tables: list[Path]) -> Listing:
        """Take the labels from the names of files and folders, and refuse if a table that lies there disagrees."""
        advice = "If it holds the labels, pass it, or name it manifest"
        try:
            listing = read_folder(folder, card, self.cues)
        except InputError as error:
            if not tables:
                raise
            raise InputError(f"{error} {tables[0].name} is not read. {advice}{tables[0].suffix}.") from error
        for table in tables:
            try:
                listed = read_manifest(*read_table(table), folder, Card(), None, str(table))
            except InputError:
                logger.warning("%s is not read. %s%s.", table, advice, table.suffix)
                continue
            if not card.labels and (id := _first_disagreement(listing, listed)):
                raise InputError(
                    f"{table} gives {id} other labels than its name or folder does. {advice}{table.suffix}. "
                    "If it does not, move it away, or give the `labels` in a card.toml."
                )
        return listing


def _tables_in(folder: Path) -> list[Path]:
    return sorted(p for p in folder.iterdir() if p.suffix.lower() in MANIFEST_SUFFIXES and not is_clutter(p.name))


def _first_disagreement(first: Listing, second: Listing) -> str | None:
    """The id of a stimulus with other labels in the second listing. Numbers there may be codes, and don't count."""
    labels, others = (
        {entry.id: {spelling_key(label) for label in entry.labels.values()} for entry in listing.entries}
        for listing in (first, second)
    )
    named = (id for id, own in others.items() if id in labels and not all(map(str.isdecimal, own)))
    return next((id for id in named if others[id] != labels[id]), None)


def _images(card: Card, folder: Path) -> Path:
    return _under(folder, (card.images or ".").replace("\\", "/"))


def _under(folder: Path, name: str) -> Path:
    """A path without `~` or `..`. Links are not resolved, so that a set keeps the name that it was given."""
    return Path(os.path.normpath(folder / user_path(name)))


def _name(path: Path) -> str:
    if path.is_dir():
        return path.name
    if path.name == CARD_FILE or path.stem.lower() in MANIFEST_STEMS:
        return path.parent.name
    return ARCHIVE_SUFFIX.sub("", path.name) if ARCHIVE_SUFFIX.search(path.name) else path.stem
