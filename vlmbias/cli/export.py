"""`vlmbias export`."""

import sys
from pathlib import Path
from typing import Annotated, Literal

from vlmbias.cli.flags import Reparse, about
from vlmbias.cli.output import plain


def export(
    source: Annotated[
        str, about("A run folder, RUN#condition, a benchmark's folder, or anything else that score reads.")
    ],
    /,
    *,
    layout: Annotated[
        Literal["vlmbias", "model-vs-human"] | None,
        about("The columns: by default every trial in full, or one condition as the model-vs-human toolbox reads it."),
    ] = None,
    reparse: Reparse = False,
    calibrate: Annotated[bool, about("In model-vs-human's layout, write the calibrated answers.")] = False,
    out: Annotated[
        Path | None, about("A new file to write, instead of standard output. A benchmark needs a folder.")
    ] = None,
) -> None:
    """Write the trials as CSV."""
    from vlmbias import scoring

    text = scoring.export(source, layout=layout, reparse=reparse, calibrate=calibrate, out=out)
    if out is not None:
        return
    if sys.stdout.isatty():
        text = "\n".join(map(plain, text.split("\n")))
    # Bytes, so that the file is UTF-8 with the same line ends on every system.
    sys.stdout.flush()
    sys.stdout.buffer.write(text.encode())
    sys.stdout.buffer.flush()
