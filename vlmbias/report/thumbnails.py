"""Finding a chapter's images on this machine, and making them small. Nothing is downloaded."""

import base64
import io
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path, PurePosixPath

from PIL import Image

from vlmbias.downloads import tree_digest
from vlmbias.errors import InputError
from vlmbias.files import file_digest, user_path
from vlmbias.report.rows import Chapter
from vlmbias.stimuli import cached_folder, hub, known_card, known_names, read_image
from vlmbias.stimuli.archives import ARCHIVE_SUFFIX, unpack
from vlmbias.stimuli.cards import CARD_FILE, read_card
from vlmbias.stimuli.images import UnreadableImage, is_image
from vlmbias.stimuli.locating import KNOWN

SIDE = 128
_DEEPEST_CARD = 4


class Thumbnails:
    """Each image once, however many runs and sets show it."""

    def __init__(self, stimuli: Sequence[str | Path] = ()) -> None:
        """`stimuli` are where to look before the places that the runs recorded."""
        self.addresses: list[str] = []
        self._places: dict[str, int] = {}
        self._given: list[Path] = []
        for spec in stimuli:
            if not (roots := list(_roots(str(spec)))):
                raise InputError(
                    f"--stimuli {spec} is not on this machine, and a report downloads nothing. "
                    "Give a folder, an archive or a manifest, or fetch the set first."
                )
            self._given += roots

    def of(self, chapter: Chapter, ids: Sequence[str]) -> dict[str, int]:
        """The place in `addresses` of each of these stimuli's images that is still what the observers saw."""
        found: dict[str, int] = {}
        for root in self._folders(chapter):
            missing = [id for id in ids if id not in found]
            files = list(_images(chapter, root, missing))
            new = {digest: path for _, path, digest in files if digest not in self._places}
            with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
                for digest, address in zip(new, pool.map(_thumbnail, new.values()), strict=True):
                    if address:
                        self._places[digest] = len(self.addresses)
                        self.addresses.append(address)
            found |= {id: self._places[digest] for id, _, digest in files if digest in self._places}
            if len(found) == len(ids):
                break
        return found

    def _folders(self, chapter: Chapter) -> Iterator[Path]:
        yield from self._given
        recorded = [row.run.stimuli.location for row in chapter.rows if row.run]
        for spec in dict.fromkeys(filter(None, [*recorded, chapter.known and KNOWN + chapter.known])):
            with suppress(InputError, OSError):  # what lies there now may be anything
                yield from _roots(spec)


def _thumbnail(path: Path) -> str | None:
    try:
        image = read_image(path)
    except UnreadableImage:
        return None
    image.thumbnail((SIDE, SIDE), Image.Resampling.HAMMING)
    content = io.BytesIO()
    image.save(content, "JPEG", quality=72, optimize=True)
    return f"data:image/jpeg;base64,{base64.b64encode(content.getvalue()).decode()}"


def _roots(spec: str, depth: int = 0) -> Iterator[Path]:
    """The folders that may hold a set's files. Loading the set instead could download it, and checks every file."""
    name, path = spec.removeprefix(KNOWN), user_path(spec)
    if name in known_names() and (cached := cached_folder(name)):
        yield cached
    if spec.startswith(hub.PREFIX):
        yield from hub.cached_copies(spec.removeprefix(hub.PREFIX))
    if not spec or not os.path.exists(path):  # noqa: PTH110 - Path.exists raises if the name is too long
        return
    yield from hub.cached_copies(spec)
    if path.is_file() and ARCHIVE_SUFFIX.search(path.name):
        yield unpack(path)
        return
    folder = path if path.is_dir() else path.parent
    file = path if path.suffix.lower() == ".toml" else folder / CARD_FILE
    if file.is_file() and depth < _DEEPEST_CARD:
        card = read_card(file)
        if card.download and card.download.path.is_dir():
            yield card.download.path
        if card.images and card.images.startswith(hub.PREFIX):
            yield from _roots(card.images)
        elif card.images and (inner := (folder / user_path(card.images)).resolve()) != path.resolve():
            yield from _roots(str(inner), depth + 1)
    yield folder


def _images(chapter: Chapter, root: Path, ids: Sequence[str]) -> Iterator[tuple[str, Path, str]]:
    """The id, file and digest of those stimuli that lie under the folder."""
    stimuli = chapter.stimuli.set_index("id").loc[list(ids)]
    if "digest" in stimuli:
        by_stem = None
        for id, stem, wanted in zip(ids, stimuli["image"], stimuli["digest"], strict=True):
            if _digest(root / id) == wanted:
                yield id, root / id, wanted
                continue
            by_stem = _files_by_stem(root) if by_stem is None else by_stem
            if moved := next((path for path in by_stem.get(stem, ()) if _digest(path) == wanted), None):
                yield id, moved, wanted
        return
    # A log has no digests. A known set is checked as a whole, and any other only by its names.
    by_stem = _files_by_stem(root)
    if chapter.known and not _is_known(chapter.known, root, [path for paths in by_stem.values() for path in paths]):
        return
    for id, stem in zip(ids, stimuli["image"], strict=True):
        namesakes = by_stem.get(stem, [])
        paths = [root / id] if root / id in namesakes else namesakes
        if len(paths) == 1 and (digest := _digest(paths[0])):
            yield id, paths[0], digest


def _is_known(name: str, root: Path, paths: Sequence[Path]) -> bool:
    download = known_card(name).download
    if download is None:
        return False
    relative = {path: PurePosixPath(path.relative_to(root).as_posix()) for path in paths}
    digests = {str(id): _digest(path) or "" for path, id in relative.items() if download.wants(id)}
    return tree_digest(digests) == download.digest


def _files_by_stem(root: Path) -> dict[str, list[Path]]:
    found = defaultdict(list)
    for folder, _, names in os.walk(root):
        for name in filter(is_image, names):
            found[Path(name).stem].append(Path(folder, name))
    return dict(found)


def _digest(path: Path) -> str | None:
    try:
        return file_digest(path) if path.is_file() else None
    except (OSError, ValueError):
        return None
