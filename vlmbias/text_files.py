"""Text files in the encodings that editors and spreadsheets save."""

import codecs
import logging
import re
from pathlib import Path

from vlmbias.errors import InputError

logger = logging.getLogger(__name__)

MAX_FILE_BYTES = 1 << 30

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)


def refuse_too_large(path: Path, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise InputError(f"{path} is past the limit of {MAX_FILE_BYTES >> 30} GiB for a text file or a table.")


def read_text(path: Path) -> str:
    """The file's text, with Unix line ends."""
    refuse_too_large(path, path.stat().st_size)
    content = path.read_bytes()
    encoding = next((name for mark, name in _MARKS if content.startswith(mark)), None)
    if encoding is None and 5 * content[:200].count(0) > len(content[:200]):
        encoding = "utf-16-le" if content[1:200:2].count(0) > content[:200:2].count(0) else "utf-16-be"
    try:
        text = content.decode(encoding or "utf-8")
    except UnicodeDecodeError as error:
        text = _western(content) if encoding is None else ""
        if not text:
            line = content.count(b"\n", 0, error.start) + 1
            raise InputError(f"{path}, line {line}: the text is in an unknown encoding. Save it as UTF-8.") from error
        logger.warning("%s is not UTF-8, so it was read as Windows-1252. Check the accents in it.", path)
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")


def _western(content: bytes) -> str:
    """Excel's plain CSV in Western Europe. Other scripts' code pages show as runs of high bytes, and are refused."""
    try:
        return "" if re.search(rb"[\x80-\xff]{3}", content) else content.decode("cp1252")
    except UnicodeDecodeError:
        return ""
