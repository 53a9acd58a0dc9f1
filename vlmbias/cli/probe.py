"""`vlmbias probe`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import App, Parameter

from vlmbias.cli.flags import ModelFlags, ReadoutFlags, as_keywords, comma_list
from vlmbias.cli.output import exit_status, print_json
from vlmbias.cli.plot_files import check_plot_file, save_plots
from vlmbias.cli.probe_output import print_probes
from vlmbias.errors import InputError
from vlmbias.options import DEFAULT_MODEL

if TYPE_CHECKING:
    from vlmbias.probes import ProbeResult

app = App(name="probe", help="Remove a cue step by step, to see whether a model needs it.")


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class ProbeFlags:
    stimuli: str
    """A set with one label for each image, such as a folder with a subfolder for each class."""
    model: str = DEFAULT_MODEL
    """A Hub id or a folder, or vllm:ID, open_clip:ARCH/TAG, timm:NAME, openai:NAME or python:FILE:CLASS."""
    prompt: list[str] | None = None
    """A prompt's name, or any text. Repeat it to compare prompts."""
    prompts: list[str] | None = None
    """A .txt or .toml file of prompts, or a shipped set."""
    readout: str | None = None
    """letter, label, text, caption, zero-shot or classifier. The default suits the model."""
    limit: int | None = None
    """Use a seeded sample of this many images, balanced over the labels."""
    orders: int | None = None
    """Show every image in this many rotations of the options; 1 is a fixed order. By default each gets one rotation."""
    stored_size: bool = False
    """Perturb the images at their own size. By default their short side is first brought to 224 px."""
    cues: str | None = None
    """The one cue that counts as the truth, if the set has several."""
    calibrate: bool = False
    """Remove the model's standing preference for some labels, in each condition."""
    seed: int = 0
    """For the sample, the noise and the shuffling."""
    out: Path | None = None
    """The run folder. The default is runs/<model>/<stimuli>."""
    plot: Path | None = None
    """Save the plot as .png, .pdf or .svg. Several plots are numbered."""
    json: bool = False
    """Print one JSON object."""


@app.command
def frequency(flags: ProbeFlags, *, model_flags: ModelFlags = None, readout_flags: ReadoutFlags = None) -> int:
    """Accuracy on low-pass and high-pass images, relative to clean ones."""
    return _run("frequency", flags, as_keywords(model_flags, readout_flags))


@app.command
def critical_band(flags: ProbeFlags, *, model_flags: ModelFlags = None, readout_flags: ReadoutFlags = None) -> int:
    """The band of spatial frequencies in which noise stops recognition."""
    return _run("critical-band", flags, as_keywords(model_flags, readout_flags))


@app.command
def suppression(flags: ProbeFlags, *, model_flags: ModelFlags = None, readout_flags: ReadoutFlags = None) -> int:
    """Accuracy as shape, texture or colour is removed, relative to clean images."""
    return _run("suppression", flags, as_keywords(model_flags, readout_flags))


@app.command
def score(
    runs: Annotated[Sequence[Path], Parameter(name="RUN")],
    /,
    *,
    calibrate: bool = False,
    plot: Path | None = None,
    json: bool = False,
) -> None:
    """Show the probes that run folders hold. No model is loaded.

    Parameters
    ----------
    runs
        Run folders.
    calibrate
        Remove the model's standing preference for some labels, in each condition.
    plot
        Save the plots as .png, .pdf or .svg. Several plots are numbered.
    json
        Print one JSON object.
    """
    from vlmbias.probes import probe_results
    from vlmbias.runs.folder import RunFolder

    check_plot_file(plot)
    results = []
    for run in dict.fromkeys(runs):
        found = probe_results(RunFolder(run).blocks(), calibrate=calibrate)
        if not found:
            raise InputError(f"{run} holds no probe. `vlmbias score` shows its other trials.")
        results += found
    if json:
        print_json({"results": [result.model_dump(mode="json") for result in results]})
    else:
        print_probes(results)
    _plot(results, plot)


def _run(name: str, flags: ProbeFlags, options: dict) -> int:
    from vlmbias.probes import probe

    check_plot_file(flags.plot)
    results = probe(
        name,
        flags.model,
        flags.stimuli,
        prompt=flags.prompt or (),
        prompts=flags.prompts or (),
        readout=flags.readout,
        limit=flags.limit,
        orders=flags.orders,
        stored_size=flags.stored_size,
        cues=comma_list(flags.cues),
        calibrate=flags.calibrate,
        seed=flags.seed,
        out=flags.out,
        **options,
    )
    if flags.json:
        print_json(results.to_json())
    else:
        print_probes(results)
    _plot(results, flags.plot)
    return exit_status(sum(result.missing for result in results))


def _plot(results: Sequence["ProbeResult"], path: Path | None) -> None:
    if path:
        from vlmbias.report.probe_figures import probe_figures

        save_plots(lambda: probe_figures(results), path)
