"""Decodes and hashes a set's files, and remembers the sound ones so that the next run need not."""

import contextlib
import json
import logging
import os
import stat
import time
import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from vlmbias.files import cache_dir, content_key, file_digest, write_whole
from vlmbias.stimuli.images import UnreadableImage, read_layers

logger = logging.getLogger(__name__)

# A file that is written again within one tick of its disk's clock keeps its times, so young files are hashed again.
_SETTLED_NS = 2_000_000_000


def inspect_images(root: Path, paths: Sequence[Path]) -> tuple[dict[Path, str], dict[Path, str]]:
    """The digest of each sound image, and what is wrong with each of the others."""
    record = cache_dir() / "checked" / f"{content_key(str(root))[:32]}.json"
    before = _recall(record)
    sound = {digest for _, digest in before.values()}
    digests, faults, stamps = {}, {}, {}
    for path in paths:
        try:
            stamps[path] = _stamp(path)
        except UnreadableImage as error:
            faults[path] = error.reason
            continue
        stamp, digest = before.get(str(path), ("", ""))
        if stamp and stamp == stamps[path]:
            digests[path] = digest

    def inspect(path: Path) -> None:
        try:
            digest = file_digest(path)
            if digest not in sound:
                read_layers(path)
                sound.add(digest)
            digests[path] = digest
        except UnreadableImage as error:
            faults[path] = error.reason
        except OSError as error:
            faults[path] = f"the file can't be read ({error.strerror})"

    new = [path for path in stamps if path not in digests]
    if len(new) > 2000:
        logger.info("Checking %s images. Later runs skip this.", f"{len(new):,}")
    with warnings.catch_warnings(action="ignore"), ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        list(pool.map(inspect, new))
    if new:
        with contextlib.suppress(OSError):  # a read-only cache only costs time
            after = before | {str(path): (stamps[path], digest) for path, digest in digests.items()}
            write_whole(record, json.dumps(after), durable=False)
    return digests, faults


def _stamp(path: Path) -> str:
    """What changes whenever the file does, or nothing if it is too young to tell."""
    try:
        status = path.stat()
    except (FileNotFoundError, NotADirectoryError, ValueError) as error:
        raise UnreadableImage(path, "the file does not exist") from error
    except OSError as error:
        raise UnreadableImage(path, f"the file can't be read ({error.strerror})") from error
    if not stat.S_ISREG(status.st_mode):
        raise UnreadableImage(path, "this is not a file")
    if time.time_ns() - status.st_ctime_ns < _SETTLED_NS:
        return ""
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"


def _recall(record: Path) -> dict[str, tuple[str, str]]:
    try:
        return {path: (stamp, digest) for path, (stamp, digest) in json.loads(record.read_bytes()).items()}
    except (OSError, ValueError, TypeError, AttributeError):
        return {}
