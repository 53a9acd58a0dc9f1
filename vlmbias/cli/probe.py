"""`vlmbias probe`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import App, Parameter

from vlmbias.cli.flags import (
    Calibrate,
    ExperimentFlags,
    Json,
    ModelFlags,
    PlotFile,
    ReadoutFlags,
    about,
    as_keywords,
    comma_list,
)
from vlmbias.cli.output import exit_status, print_json
from vlmbias.cli.plot_files import check_plot_file, save_plots
from vlmbias.errors import InputError

if TYPE_CHECKING:
    from vlmbias.probes import ProbeResult

app = App(name="probe", help="Remove a cue step by step, to see whether a model needs it.")


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class ProbeFlags:
    stimuli: str
    """A set with one label for each image, such as a folder with a subfolder for each class."""
    experiment_flags: ExperimentFlags = None
    limit: int | None = None
    """Use a seeded sample of this many images, balanced over the labels."""
    cues: str | None = None
    """The one cue that counts as the truth, if the set has several."""
    plot: PlotFile = None
    json: Json = False
    model_flags: ModelFlags = None
    readout_flags: ReadoutFlags = None


@app.command
def frequency(flags: ProbeFlags) -> int:
    """Accuracy on low-pass and high-pass images, relative to clean ones."""
    return _run("frequency", flags)


@app.command
def critical_band(flags: ProbeFlags) -> int:
    """The band of spatial frequencies in which noise stops recognition."""
    return _run("critical-band", flags)


@app.command
def suppression(flags: ProbeFlags) -> int:
    """Accuracy as shape, texture or colour is removed, relative to clean images."""
    return _run("suppression", flags)


@app.command
def score(
    runs: Annotated[Sequence[Path], about("Run folders.", name="RUN")],
    /,
    *,
    calibrate: Calibrate = False,
    plot: PlotFile = None,
    json: Json = False,
) -> None:
    """Show the probes that run folders hold. No model is loaded."""
    from vlmbias.probes import probe_results
    from vlmbias.runs.folder import RunFolder

    check_plot_file(plot)
    results = []
    for run in dict.fromkeys(runs):
        found = probe_results(RunFolder(run).blocks(), calibrate=calibrate)
        if not found:
            raise InputError(f"{run} holds no probe. `vlmbias score` shows its other trials.")
        results += found
    _show(results, {"results": [result.model_dump(mode="json") for result in results]} if json else None, plot)


def _run(name: str, flags: ProbeFlags) -> int:
    from vlmbias.probes import probe

    check_plot_file(flags.plot)
    options = as_keywords(flags.experiment_flags, flags.model_flags, flags.readout_flags)
    options["model_name"] = options.pop("name", None)
    results = probe(name, stimuli=flags.stimuli, limit=flags.limit, cues=comma_list(flags.cues), **options)
    _show(results, results.to_json() if flags.json else None, flags.plot)
    return exit_status(sum(result.missing for result in results))


def _show(results: Sequence["ProbeResult"], as_json: dict[str, Any] | None, plot: Path | None) -> None:
    """Print the JSON if there is any, or else the tables. Then save the plots."""
    from vlmbias.cli.probe_output import print_probes

    if as_json:
        print_json(as_json)
    else:
        print_probes(results)
    if plot:
        from vlmbias.report.plots.probes import probe_figures

        save_plots(lambda: probe_figures(results), plot)
