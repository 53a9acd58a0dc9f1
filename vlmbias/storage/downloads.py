"""Files from an archive on the web: checked by their content, cached, and there either whole or not at all."""

import contextlib
import hashlib
import itertools
import logging
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath

from vlmbias.credentials import credentials_in, hide_credentials, redact
from vlmbias.errors import InputError, VlmbiasError, first_line
from vlmbias.storage.archives import extract
from vlmbias.storage.files import cache_dir, content_key, file_digest
from vlmbias.storage.folders import build_once, locked

logger = logging.getLogger(__name__)

_GITHUB = "https://github.com"
_FOLDERS_SEARCHED = 2_000
_LARGEST_COPY = 1 << 30

Check = Callable[[Path], object]
"""Is given the folder of the unpacked files, and raises an InputError if they are not the right ones."""


@dataclass(frozen=True, kw_only=True)
class Download:
    """The files of one folder: of a GitHub repository at one commit, or of the zip or tar archive at an address."""

    name: str
    repository: str = ""
    commit: str = ""
    address: str = ""
    folder: str
    pattern: str
    """A glob for the wanted files' paths within the folder, such as `*/*.png`."""
    digest: str = ""
    """The `tree_digest` of those files, if it is known. GitHub doesn't promise that an archive keeps its bytes."""

    def __post_init__(self) -> None:
        if bool(self.address) == bool(self.repository and self.commit):
            raise ValueError("give either an address, or a repository and a commit")

    @property
    def url(self) -> str:
        url = self.address or f"{_GITHUB}/{self.repository}/archive/{self.commit}.tar.gz"
        mirror = os.environ.get("VLMBIAS_GITHUB") or _GITHUB
        return mirror.rstrip("/") + url.removeprefix(_GITHUB) if url.startswith(f"{_GITHUB}/") else url

    @property
    def path(self) -> Path:
        """Where the files lie once they are fetched. It exists only if they are all there."""
        version = self.digest or content_key(self.address, self.commit)
        return cache_dir() / "downloads" / f"{self.name}-{version[:12]}"

    @property
    def archive(self) -> Path:
        """Where the archive is kept, since several sets may come out of one."""
        if self.address:
            return self.path.with_name(f"{content_key(self.address)[:32]}.archive")
        return self.path.with_name(f"{self.repository.replace('/', '--')}-{self.commit[:12]}.tar.gz")

    def wants(self, relative: PurePosixPath) -> bool:
        """Whether a path within the folder is one of the files."""
        same_depth = len(relative.parts) == len(PurePosixPath(self.pattern).parts)
        return same_depth and relative.match(self.pattern) and not any(p.startswith(".") for p in relative.parts)

    def place(self, member: PurePosixPath) -> PurePosixPath | None:
        """The path within the folder of one of the archive's files, or None if it is not wanted."""
        if not self.address:  # GitHub puts everything in one top folder, named after the commit
            member = PurePosixPath(*member.parts[1:])
        if member.is_relative_to(self.folder) and self.wants(relative := member.relative_to(self.folder)):
            return relative
        return None

    def files_in(self, folder: Path) -> dict[str, Path]:
        """The files of a folder that are named like the wanted ones, by their paths within it."""
        paths = {path.relative_to(folder).as_posix(): path for path in folder.glob(self.pattern) if path.is_file()}
        return {name: path for name, path in paths.items() if self.wants(PurePosixPath(name))}

    def matches(self, files: Mapping[str, Path]) -> bool:
        """Whether these are all of the wanted files, unchanged."""
        return tree_digest({name: file_digest(path) for name, path in files.items()}) == self.digest


def fetch(download: Download, *, local: Path | None = None, import_command: str) -> Path:
    """Return the cached folder of the files, which come on first use from the web or from a local copy.

    `local` is the folder itself, one above it such as a clone, or the archive. `import_command` is what a user would
    type to give one, and is shown if the download fails.
    """
    if local is None:
        return fetch_checked(download, partial(_refuse_other_checksum, download), import_command)
    # A wrong copy is refused even when the cache is full, so that success always vouches for the copy.
    if download.path.is_dir():
        with tempfile.TemporaryDirectory() as scratch:
            _import(download, local, Path(scratch))
    return build_once(download.path, lambda into: _import(download, local, into))


def fetch_checked(download: Download, check: Check, import_command: str) -> Path:
    """The cached folder of files from the web, which are kept only if they pass the check."""
    return build_once(download.path, lambda into: _download(download, into, check, import_command))


def tree_digest(digests: Mapping[str, str]) -> str:
    """One SHA-256 for files, given as path to SHA-256: that of `sha256sum`'s output for them, sorted by path."""
    return hashlib.sha256("".join(f"{digests[path]}  {path}\n" for path in sorted(digests)).encode()).hexdigest()


def _refuse_other_checksum(download: Download, folder: Path) -> None:
    if not download.matches(download.files_in(folder)):
        raise InputError("its files don't match the expected checksum")


def _download(download: Download, into: Path, check: Check, import_command: str) -> None:
    with locked(download.archive):
        try:
            if not download.archive.is_file():
                logger.info("Downloading %s from %s", download.name, hide_credentials(download.url))
                _retrieve(download.url, download.archive)
            extract(download.archive, into, download.place)
            check(into)
        except (OSError, ValueError) as error:
            download.archive.unlink(missing_ok=True)
            cause = redact(first_line(error).replace(str(into), "the archive"), credentials_in(download.url))
            raise VlmbiasError(
                f"Could not download {download.name} from {hide_credentials(download.url)} ({cause.rstrip('.')}). "
                f"Try again, or get that archive another way and run `{import_command}`."
            ) from error


def _retrieve(url: str, path: Path) -> None:
    import pooch

    downloader = pooch.HTTPDownloader(progressbar=sys.stderr.isatty(), chunk_size=1 << 20, timeout=30)
    log = pooch.get_logger()
    was_disabled, log.disabled = log.disabled, True  # it would print the address with its credentials
    try:
        pooch.retrieve(url, known_hash=None, fname=path.name, path=path.parent, downloader=downloader)
    finally:
        log.disabled = was_disabled


def _import(download: Download, local: Path, into: Path) -> None:
    if not local.exists():
        raise InputError(f"{local} does not exist.")
    if local.is_dir() and (files := _find_files(download, local)):
        copy_files(files, into)
    elif local.is_dir() or not _unpack(download, local, into):
        raise InputError(
            f"{local} is not a copy of {download.name}, and holds none: no files like {download.pattern} there match "
            f"its checksum. Give the folder {download.folder} of {hide_credentials(download.url)}, or that archive."
        )


def copy_files(files: dict[str, Path], into: Path) -> None:
    """Copy each file to the place below `into` that its key names."""
    for name, path in files.items():
        (into / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, into / name)


def _unpack(download: Download, archive: Path, into: Path) -> bool:
    """Take the files out of an archive, and say whether they are the right ones."""
    extract(archive, into, download.place)
    return download.matches(download.files_in(into))


def folders_near(local: Path, deepest: int = 3) -> list[Path]:
    """The folder itself, and those up to so many levels below it, the nearest first."""
    below = (folder for depth in range(1, deepest + 1) for folder in sorted(local.glob("[!.]*/" * depth)))
    return [local, *itertools.islice(below, _FOLDERS_SEARCHED)]


def _find_files(download: Download, local: Path) -> dict[str, Path]:
    """The wanted files, from whichever folder at or up to three levels below `local` has them all unchanged."""
    near = folders_near(local)
    likely = [folder / download.folder for folder in near] + [folder for folder in near if folder.name == download.name]
    for folder in filter(os.path.isdir, dict.fromkeys([*likely, *near])):
        with contextlib.suppress(OSError):  # a folder beside the copy may be someone else's
            files = download.files_in(folder)
            if sum(path.stat().st_size for path in files.values()) <= _LARGEST_COPY and download.matches(files):
                return files
    return {}
