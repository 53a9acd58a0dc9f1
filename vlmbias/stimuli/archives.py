"""Zip and tar archives, unpacked into the cache. Only plain files are written, and only inside their folder."""

import contextlib
import lzma
import re
import shutil
import stat
import tarfile
import zipfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO

from vlmbias.downloads import ARCHIVE_FAULTS, build_once
from vlmbias.errors import InputError, first_line
from vlmbias.files import cache_dir, file_digest
from vlmbias.stimuli.images import is_clutter
from vlmbias.stimuli.listing import refuse_too_many

MAX_UNPACKED_BYTES = 64 << 30
MAX_MEMBER_BYTES = 1 << 30

ARCHIVE_SUFFIX = re.compile(r"\.(zip|tar|tgz|tar\.(gz|bz2|xz))$", re.IGNORECASE)

_UTF8_NAME = 0x800


def unpack(archive: Path) -> Path:
    """The folder of an archive's files, without the single folder that often wraps them."""
    if archive.stat().st_size > MAX_UNPACKED_BYTES:
        raise _too_large(archive)
    root = build_once(cache_dir() / "stimuli" / f"archive-{file_digest(archive)[:32]}", lambda to: _write(archive, to))
    while len(inside := list(root.iterdir())) == 1 and inside[0].is_dir():
        root = inside[0]
    return root


def _write(archive: Path, into: Path) -> None:
    with archive.open("rb") as raw:
        is_zip = raw.read(2) == b"PK"
    try:
        for relative, content in (_zip_files if is_zip else _tar_files)(archive):
            try:
                (into / relative).parent.mkdir(parents=True, exist_ok=True)
                copy = (into / relative).open("xb")
            except (FileExistsError, NotADirectoryError) as error:
                raise InputError(f"{archive} holds {relative} twice.") from error
            with copy:
                shutil.copyfileobj(content, copy)
    except (*ARCHIVE_FAULTS, lzma.LZMAError, RuntimeError, OSError) as error:
        if isinstance(error, OSError) and error.errno:  # a full disk, say, and no fault of the archive
            raise
        raise InputError(
            f"{archive} can't be unpacked: it is broken, cut short or locked ({first_line(error)})."
        ) from error


def _zip_files(archive: Path) -> Iterator[tuple[PurePosixPath, IO[bytes]]]:
    with zipfile.ZipFile(archive) as zipped:
        tally = _Tally(archive)
        wanted = []
        for info in zipped.infolist():
            name = info.filename
            if not info.flag_bits & _UTF8_NAME:  # macOS writes UTF-8 names and doesn't say so
                with contextlib.suppress(UnicodeError):
                    name = name.encode("cp437").decode()
            relative = tally.admit(name, info.file_size, plain=not stat.S_ISLNK(info.external_attr >> 16))
            if relative and not name.endswith(("/", "\\")):
                wanted.append((relative, info))
        for relative, info in wanted:
            if info.flag_bits & 1:
                raise InputError(f"{archive} has a password. Unpack it yourself and pass the folder.")
            with zipped.open(info) as content:
                yield relative, content


def _tar_files(archive: Path) -> Iterator[tuple[PurePosixPath, IO[bytes]]]:
    with tarfile.open(archive) as tar:
        tally, sizes = _Tally(archive), dict[str, int]()
        for member in tar:
            # tar stores a second copy of a file as a hard link to the first.
            is_copy = member.islnk() and member.linkname in sizes
            size = sizes[member.linkname] if is_copy else member.size
            relative = tally.admit(member.name, size, plain=member.isfile() or member.isdir() or is_copy)
            if relative and not member.isdir() and (content := tar.extractfile(member)):
                sizes[member.name] = size
                yield relative, content
        # tarfile takes an archive that is cut between two members for a whole one.
        tar.fileobj.seek(tar.offset)
        if tar.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise EOFError("it has no end mark")


class _Tally:
    """Checks each member before any of it is written."""

    def __init__(self, archive: Path) -> None:
        self.archive, self.count, self.size = archive, 0, 0

    def admit(self, name: str, size: int, *, plain: bool) -> PurePosixPath | None:
        """The member's path within the folder, or None if it is clutter."""
        self.count, self.size = self.count + 1, self.size + size
        refuse_too_many(self.count, self.archive)
        if size > MAX_MEMBER_BYTES or self.size > MAX_UNPACKED_BYTES:
            raise _too_large(self.archive)
        relative = PurePosixPath(name.replace("\\", "/"))
        if relative.is_absolute() or ".." in relative.parts or any(re.match("[A-Za-z]:", p) for p in relative.parts):
            raise InputError(f"{self.archive} is refused: {name} would be written outside its folder.")
        if not relative.parts or any(map(is_clutter, relative.parts)):
            return None
        if not plain:
            raise InputError(f"{self.archive} is refused: {name} is a link or a device. Pack the files themselves.")
        return relative


def _too_large(archive: Path) -> InputError:
    return InputError(
        f"{archive} is past the limit of {MAX_UNPACKED_BYTES >> 30} GiB unpacked, or {MAX_MEMBER_BYTES >> 30} GiB "
        "for one file. Unpack it yourself and pass the folder."
    )
