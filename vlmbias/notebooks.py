"""What lets a result show itself in a notebook."""

import pkgutil
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# It draws every kind of result, so it lies above them all and cannot be imported here.
_DRAWING = "vlmbias.report.notebook"


class ShownInNotebooks:
    def plot(self, file: str | Path | None = None, *, width: float | None = None) -> "Figure":
        """The main figure. With a `file` that ends in .pdf, .svg or .png it is saved too. `width` is in inches."""
        return pkgutil.resolve_name(_DRAWING).main_figure(self, file, width)

    def _repr_html_(self) -> str:
        return pkgutil.resolve_name(_DRAWING).as_html(self)
