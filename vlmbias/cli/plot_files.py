"""Saving the plots that `--plot` asks for."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from vlmbias.errors import InputError
from vlmbias.storage.files import user_path
from vlmbias.storage.folders import refuse_file_in_the_way
from vlmbias.storage.own_files import check_replaceable, save_own

if TYPE_CHECKING:
    from matplotlib.figure import Figure

log = logging.getLogger(__name__)

_FORMATS = (".png", ".pdf", ".svg")


def check_plot_file(path: Path | None) -> None:
    """Refuse a name that could not be saved under, before the work is done."""
    if path is None:
        return
    path = user_path(path)
    if path.suffix.lower() not in _FORMATS or path.is_dir():
        raise InputError(f"A plot needs a file name that ends in .png, .pdf or .svg, not {path}.")
    refuse_file_in_the_way(path.parent)
    check_replaceable(path.parent, {path.name: None})


def save_plots(draw: Callable[[], Sequence[tuple[str, "Figure"]]], path: Path) -> None:
    """Draw captioned figures in the report's style and save them, numbered if there are several."""
    from vlmbias.report.plots.style import paper_style, rendered

    kind = path.suffix.lower()[1:]
    with paper_style():
        plots = [(caption, rendered(figure, [kind])[kind]) for caption, figure in draw()]
    if not plots:
        log.warning("There is nothing to plot yet.")
        return
    files = [path] if len(plots) == 1 else [path.with_stem(f"{path.stem}-{n + 1}") for n in range(len(plots))]
    save_own(user_path(path).parent, {file.name: content for file, (_, content) in zip(files, plots, strict=True)})
    for file, (caption, _) in zip(files, plots, strict=True):
        log.info("Saved %s. %s", file, caption)
