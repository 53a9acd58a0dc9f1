"""Where the files of a known set come from, and where they are cached."""

from pathlib import Path

from vlmbias.errors import InputError
from vlmbias.stimuli.benchmark_sets import BenchmarkSet
from vlmbias.stimuli.cards import Card, known_card, known_names
from vlmbias.stimuli.making.shapes import VERSION, make_shapes
from vlmbias.stimuli.reading import hub
from vlmbias.storage.downloads import fetch
from vlmbias.storage.files import cache_dir, user_path
from vlmbias.storage.folders import build_once


def cached_folder(name: str) -> Path | None:
    """Where a known set lies, if it has been fetched or generated."""
    card = known_card(name)
    if card.images:
        copies = hub.cached_copies(card.images.removeprefix(hub.PREFIX))
        return max(copies, key=lambda copy: copy.stat().st_mtime, default=None)
    folder = card.download.path if card.download else _generated(card)
    return folder if folder.is_dir() else None


def fetch_known(name: str, local: str | Path | None = None) -> Path:
    """Put a known set into the cache, from the web or from a local copy, and return its folder."""
    card = known_card(name)
    if local is not None and not card.download:
        raise InputError(f"{name} has no checksum to check a copy against. Pass the copy itself: --stimuli {local}.")
    if card.images:
        return hub.read_dataset(card.images.removeprefix(hub.PREFIX), card, None)[1].root
    return provide(card, None if local is None else user_path(local))


def provide(card: Card, local: Path | None = None) -> Path:
    """The cached folder of a card that has a download or a generator."""
    if card.download is None:
        return build_once(_generated(card), make_shapes)
    if card.benchmark and not card.has_checksum:
        images = BenchmarkSet(card, card.benchmark)
        return images.import_copy(local) if local else images.download()
    is_known = card.name in known_names()
    command = f"vlmbias stimuli fetch {card.name} --from PATH" if is_known else "vlmbias measure --stimuli FOLDER"
    return fetch(card.download, local=local, import_command=command)


def _generated(card: Card) -> Path:
    return cache_dir() / "stimuli" / f"{card.generator}-{VERSION}"


def is_drawn(name: str) -> bool:
    """Whether it is a known set that is generated here, and so is made from no other images."""
    return name in known_names() and bool(known_card(name).generator)
