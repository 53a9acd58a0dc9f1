"""Stores of vision features. A store only ever saves time: any fault in it means computing them again."""

import contextlib
import hashlib
import logging
import os
import re
from pathlib import Path

from vlmbias.errors import InputError
from vlmbias.files import cache_dir, content_key, write_whole

log = logging.getLogger(__name__)

_DEFAULT_CAP_GB = 10
_MOST_BYTES_IN_MEMORY = 2e9
_CHECKSUM_BYTES = 32
# An entry, or one that is half written. The cache may be a folder that holds the user's own files too.
_OURS = re.compile(r"([0-9a-f]{2})/(\1[0-9a-f]{62}|\.[0-9a-f]{32}\.partial)")


class FeatureCache:
    """Bytes by key, on disk. Past the cap, which $VLMBIAS_CACHE_GB sets, the entries that were used longest ago go."""

    def __init__(self) -> None:
        self.path = cache_dir() / "features"
        setting = os.environ.get("VLMBIAS_CACHE_GB") or _DEFAULT_CAP_GB
        try:
            self.cap = int(float(setting) * 1e9)
        except (ValueError, OverflowError) as error:
            raise InputError(f"VLMBIAS_CACHE_GB must be a number of gigabytes, not {setting!r}.") from error
        self._size: int | None = None
        self._is_writable = self.cap > 0

    def get(self, key: str) -> bytes | None:
        try:
            entry = self._file(key).read_bytes()
        except OSError:
            return None
        content = entry[_CHECKSUM_BYTES:]
        if entry[:_CHECKSUM_BYTES] != _checksum(key, content):
            return None
        with contextlib.suppress(OSError):
            os.utime(self._file(key))
        return content

    def put(self, key: str, content: bytes) -> None:
        if not self._is_writable:
            return
        try:
            write_whole(self._file(key), _checksum(key, content) + content, durable=False)
            self._size = self.usage()[1] if self._size is None else self._size + _CHECKSUM_BYTES + len(content)
            if self._size > self.cap:
                self._evict()
        except OSError as error:
            self._is_writable = False
            log.warning("Features are not being cached: %s (%s).", error.strerror or error, self.path)

    def usage(self) -> tuple[int, int]:
        """The number of entries, and their bytes."""
        entries = self._entries()
        return len(entries), sum(size for _, size, _ in entries)

    def clear(self) -> None:
        for _, _, path in self._entries():
            path.unlink(missing_ok=True)
            with contextlib.suppress(OSError):  # it holds more
                path.parent.rmdir()
        self._size = 0

    def _evict(self) -> None:
        entries = sorted(self._entries())
        size = sum(size for _, size, _ in entries)
        for _, entry_size, path in entries:
            # Going a little below the cap spares the next entries a scan of the folder.
            if size <= 0.9 * self.cap:
                break
            path.unlink(missing_ok=True)
            size -= entry_size
        self._size = size

    def _entries(self) -> list[tuple[int, int, Path]]:
        entries = []
        for path in self.path.glob("??/*"):
            if not _OURS.fullmatch(f"{path.parent.name}/{path.name}"):
                continue
            with contextlib.suppress(FileNotFoundError):  # another process has just evicted it
                status = path.stat()
                entries.append((status.st_mtime_ns, status.st_size, path))
        return entries

    def _file(self, key: str) -> Path:
        name = key if _OURS.fullmatch(f"{key[:2]}/{key}") else content_key(key)
        return self.path / name[:2] / name


class FeaturesInMemory:
    """For a model whose features must not outlive the call. Once it is full, it keeps what it has."""

    def __init__(self) -> None:
        self._entries: dict[str, bytes] = {}
        self._size = 0

    def get(self, key: str) -> bytes | None:
        return self._entries.get(key)

    def put(self, key: str, content: bytes) -> None:
        if self._size + len(content) <= _MOST_BYTES_IN_MEMORY:
            self._entries[key] = content
            self._size += len(content)


FeatureStore = FeatureCache | FeaturesInMemory


def _checksum(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()
