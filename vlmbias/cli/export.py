"""`vlmbias export`."""

import sys
from pathlib import Path
from typing import Literal

from vlmbias.cli.output import plain


def export(
    source: str,
    /,
    *,
    layout: Literal["vlmbias", "model-vs-human"] = "vlmbias",
    reparse: bool = False,
    out: Path | None = None,
) -> None:
    """Write the trials as CSV.

    Parameters
    ----------
    source
        A run folder, RUN#condition, or anything else that score reads.
    layout
        The columns: every trial in full, or one condition as the model-vs-human toolbox reads it.
    reparse
        Derive each generated answer's label again, instead of using the stored one.
    out
        A new file to write, instead of standard output.
    """
    from vlmbias import scoring

    text = scoring.export(source, layout=layout, reparse=reparse, out=out)
    if out is not None:
        return
    if sys.stdout.isatty():
        text = "\n".join(map(plain, text.split("\n")))
    # Bytes, so that the file is UTF-8 with the same line ends on every system.
    sys.stdout.flush()
    sys.stdout.buffer.write(text.encode())
    sys.stdout.buffer.flush()
