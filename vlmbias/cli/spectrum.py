"""`vlmbias stimuli spectrum`."""

import logging
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from vlmbias.cli.output import percent, print_json, print_table
from vlmbias.cli.plot_files import check_plot_file, save_plots

log = logging.getLogger(__name__)


def spectrum(
    sets: Annotated[list[str], Parameter(name="SET")],
    /,
    *,
    limit: int | None = None,
    seed: int = 0,
    plot: Annotated[Path | None, Parameter(alias="--out")] = None,
    json: bool = False,
) -> None:
    """Compare the radial power spectra of sets, to show confounds.

    Parameters
    ----------
    sets
        Known sets, folders, archives, manifests, cards or hf:DATASET.
    limit
        Use a seeded sample of this many images from each set.
    seed
        For the sample.
    plot
        Save the spectra side by side, as .png, .pdf or .svg.
    json
        Print one JSON object, with the value of every ring.
    """
    from vlmbias.stimuli.spectrum import SIZE, spectra

    check_plot_file(plot)
    found = spectra(sets, limit=limit, seed=seed)
    for each in found:
        if each.small:
            log.warning(f"{each.small:,} images of {each.name} are under {SIZE} px, and lack the highest frequencies.")
    if json:
        print_json({"spectra": [asdict(each) for each in found]})
    else:
        rows = [[s.name, s.n, "–" if s.slope is None else f"{s.slope:.2f}", percent(s.high_share)] for s in found]
        print_table(["set", "images", "log-log slope", f"% of power above {SIZE // 8} cycles"], rows)
    if plot:
        from vlmbias.report.probe_figures import spectrum_figure

        save_plots(lambda: [("spectra", spectrum_figure(found))], plot)
