"""A run folder's Parquet files. A part of the trials has its checksum in its name."""

import hashlib
import logging
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from vlmbias.records import TRIAL_SCHEMA

log = logging.getLogger(__name__)


def read_part(path: Path) -> pa.Table | None:
    """None if it is damaged, or another process has moved it."""
    try:
        content = path.read_bytes()
    except FileNotFoundError:
        return None
    if path.stem.endswith(checksum(content)):
        part = pq.ParquetFile(pa.BufferReader(content)).read(use_threads=False)
        # A part from before format 3 lacks the last columns, which are then unknown.
        return pa.concat_tables([TRIAL_SCHEMA.empty_table(), part], promote_options="default").cast(TRIAL_SCHEMA)
    log.warning("%s is damaged, so its trials count as missing. The command that made them computes them again.", path)
    return None


def as_parquet(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, write_page_checksum=True)
    return sink.getvalue().to_pybytes()


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
