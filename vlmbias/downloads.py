"""Files from a pinned GitHub commit: checked by their content, cached, and there either whole or not at all."""

import contextlib
import hashlib
import itertools
import logging
import os
import shutil
import sys
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO

from filelock import FileLock

from vlmbias.credentials import credentials_in, hide_credentials, redact
from vlmbias.errors import InputError, VlmbiasError, first_line
from vlmbias.files import cache_dir, file_digest

logger = logging.getLogger(__name__)

ARCHIVE_FAULTS = (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError)

_FOLDERS_SEARCHED = 2_000
_LARGEST_COPY = 1 << 30


@dataclass(frozen=True)
class Download:
    """The files of one folder of a repository at one commit."""

    name: str
    repository: str
    commit: str
    folder: str
    pattern: str
    """A glob for the wanted files' paths within the folder, such as `*/*.png`."""
    digest: str
    """The `tree_digest` of those files. GitHub doesn't promise that an archive keeps its bytes."""

    @property
    def url(self) -> str:
        server = os.environ.get("VLMBIAS_GITHUB") or "https://github.com"
        return f"{server.rstrip('/')}/{self.repository}/archive/{self.commit}.tar.gz"

    @property
    def path(self) -> Path:
        """Where the files lie once they are fetched. It exists only if they are all there."""
        return cache_dir() / "downloads" / f"{self.name}-{self.digest[:12]}"

    def wants(self, relative: PurePosixPath) -> bool:
        """Whether a path within the folder is one of the files."""
        same_depth = len(relative.parts) == len(PurePosixPath(self.pattern).parts)
        return same_depth and relative.match(self.pattern) and not any(p.startswith(".") for p in relative.parts)


def fetch(download: Download, *, local: Path | None = None, import_command: str) -> Path:
    """Return the cached folder of the files, which come on first use from GitHub or from a local copy.

    `local` is the folder itself, one above it such as a clone, or GitHub's archive. `import_command` is what
    a user would type to give one, and is shown if the download fails.
    """
    if local is None:
        return build_once(download.path, lambda into: _download(download, into, import_command))
    # A wrong copy is refused even when the cache is full, so that success always vouches for the copy.
    if download.path.is_dir():
        with tempfile.TemporaryDirectory() as scratch:
            _import(download, local, Path(scratch))
    return build_once(download.path, lambda into: _import(download, local, into))


def tree_digest(digests: Mapping[str, str]) -> str:
    """One SHA-256 for files, given as path to SHA-256: that of `sha256sum`'s output for them, sorted by path."""
    return hashlib.sha256("".join(f"{digests[path]}  {path}\n" for path in sorted(digests)).encode()).hexdigest()


def folder_digest(folder: Path) -> str:
    """The `tree_digest` of every file under a folder."""
    files = (path for path in folder.rglob("*") if path.is_file())
    return tree_digest({path.relative_to(folder).as_posix(): file_digest(path) for path in files})


def build_once(target: Path, fill: Callable[[Path], object]) -> Path:
    """Make a folder by filling a hidden one and renaming it. Of several processes one works and the others wait."""
    if target.is_dir():
        return target
    lock = FileLock(target.with_name(f".{target.name}.lock"))
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        held = lock.acquire()
    except OSError as error:
        raise VlmbiasError(
            f"Cannot write to {target.parent}: {error.strerror or error}. Set VLMBIAS_CACHE to a folder of your own."
        ) from error
    with held:
        if not target.is_dir():
            partial = target.with_name(f".{target.name}.partial")
            shutil.rmtree(partial, ignore_errors=True)  # left by a process that was killed
            partial.mkdir()
            try:
                fill(partial)
                partial.rename(target)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
    return target


def remove_built(target: Path) -> None:
    """Delete what `build_once` made. It is renamed first, so that half of it is never taken for the whole."""
    partial = target.with_name(f".{target.name}.partial")
    with FileLock(target.with_name(f".{target.name}.lock")):
        shutil.rmtree(partial, ignore_errors=True)
        if target.is_dir():
            shutil.rmtree(target.rename(partial))


def _download(download: Download, into: Path, import_command: str) -> None:
    import pooch

    # The archive is kept, since several sets come out of one repository.
    archive = download.path.with_name(f"{download.repository.replace('/', '--')}-{download.commit[:12]}.tar.gz")
    partial = archive.with_name(f".{archive.name}.partial")
    with FileLock(archive.with_name(f".{archive.name}.lock")):
        try:
            if archive.is_file():
                archive.replace(partial)
            else:
                logger.info("Downloading %s from %s", download.name, hide_credentials(download.url))
                get = pooch.HTTPDownloader(progressbar=sys.stderr.isatty(), chunk_size=1 << 20, timeout=30)
                get(download.url, str(partial), None)
            _extract(download, partial, into)
            if folder_digest(into) != download.digest:
                raise ValueError("its files don't match the expected checksum")
            partial.replace(archive)
        except (OSError, ValueError, *ARCHIVE_FAULTS) as error:
            cause = redact(first_line(error), credentials_in(download.url))
            raise VlmbiasError(
                f"Could not download {download.name} from {hide_credentials(download.url)} ({cause}). "
                f"Try again, or get that archive another way and run `{import_command}`."
            ) from error
        finally:
            partial.unlink(missing_ok=True)


def _import(download: Download, local: Path, into: Path) -> None:
    if local.is_dir():
        for relative, path in _find_copy(download, local).items():
            with path.open("rb") as file:
                _save(file, into / relative)
    elif local.is_file():
        try:
            _extract(download, local, into)
        except ARCHIVE_FAULTS as error:
            raise InputError(f"{local} is not a whole zip or tar archive ({first_line(error)}).") from error
    else:
        raise InputError(f"{local} does not exist.")
    if folder_digest(into) != download.digest:
        raise InputError(
            f"{local} is not a copy of {download.name}, and holds none: no files like {download.pattern} there match "
            f"its checksum. Give the folder {download.folder} of {hide_credentials(download.url)}, or that archive."
        )


def _find_copy(download: Download, local: Path) -> dict[str, Path]:
    """The wanted files, from whichever folder at or not far below `local` has them all unchanged."""
    near = list(itertools.islice(_folders_below(local), _FOLDERS_SEARCHED))
    likely = [folder / download.folder for folder in near] + [folder for folder in near if folder.name == download.name]
    for folder in filter(os.path.isdir, dict.fromkeys([*likely, *near])):
        with contextlib.suppress(OSError):  # a folder beside the copy may be someone else's
            paths = {PurePosixPath(path.relative_to(folder).as_posix()): path for path in folder.glob(download.pattern)}
            files = {str(name): path for name, path in paths.items() if path.is_file() and download.wants(name)}
            is_small = sum(path.stat().st_size for path in files.values()) <= _LARGEST_COPY
            if is_small and tree_digest({name: file_digest(path) for name, path in files.items()}) == download.digest:
                return files
    return {}


def _folders_below(top: Path) -> Iterator[Path]:
    """The folder and those up to three levels below it, the nearest first."""
    yield top
    for pattern in ("[!.]*/", "[!.]*/[!.]*/", "[!.]*/[!.]*/[!.]*/"):
        yield from top.glob(pattern)


def _extract(download: Download, archive: Path, into: Path) -> None:
    for name, file in _members(archive):
        # GitHub puts everything in one top folder, named after the commit.
        inner = PurePosixPath(*PurePosixPath(name).parts[1:])
        if inner.is_relative_to(download.folder) and download.wants(relative := inner.relative_to(download.folder)):
            _save(file, into / relative)


def _members(archive: Path) -> Iterator[tuple[str, IO[bytes]]]:
    with archive.open("rb") as raw:
        is_zip = raw.read(2) == b"PK"
    if is_zip:
        with zipfile.ZipFile(archive) as zipped:
            for info in zipped.infolist():
                if not info.is_dir():
                    with zipped.open(info) as file:
                        yield info.filename, file
    else:
        with tarfile.open(archive) as tar:
            for member in tar:
                if member.isfile() and (content := tar.extractfile(member)):
                    yield member.name, content


def _save(file: IO[bytes], path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as copy:
        shutil.copyfileobj(file, copy)
