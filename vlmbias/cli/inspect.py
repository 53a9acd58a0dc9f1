"""`vlmbias inspect`."""

from pathlib import Path
from typing import Annotated

from cyclopts import App

from vlmbias.cli.flags import (
    InsideFlags,
    Json,
    Model,
    ModelFlags,
    ModelName,
    PlotFile,
    ReadoutFlags,
    about,
    as_keywords,
)
from vlmbias.cli.inside_results import run_and_show

app = App(name="inspect", help="Find the layers that hold a cue or that matter, or judge their filters.")


@app.command
def layers(
    *,
    inside_flags: InsideFlags = None,
    plot: PlotFile = None,
    json: Json = False,
    model_flags: ModelFlags = None,
    readout_flags: ReadoutFlags = None,
) -> None:
    """How well each cue can be decoded at each layer, beside what the model answers."""
    run_and_show("inspect_layers", as_keywords(inside_flags, model_flags, readout_flags), plot, as_json=json)


@app.command
def criticality(
    *,
    inside_flags: InsideFlags = None,
    blocks: Annotated[bool, about("Draw a whole block afresh at a time. Use it for a large model.")] = False,
    layer: Annotated[
        list[str] | None, about("Only the layers or blocks of this name, where * stands for anything. Repeatable.")
    ] = None,
    seeds: Annotated[int, about("How often each is drawn.")] = 3,
    plot: PlotFile = None,
    json: Json = False,
    model_flags: ModelFlags = None,
    readout_flags: ReadoutFlags = None,
) -> None:
    """How far the answers and the bias move when a layer's weights are drawn afresh."""
    own = {"blocks": blocks, "layer": layer or (), "seeds": seeds}
    run_and_show("inspect_criticality", own | as_keywords(inside_flags, model_flags, readout_flags), plot, as_json=json)


@app.command
def filters(
    *,
    model: Model,
    against: Annotated[str | None, about("A second model, for the shift between the two.")] = None,
    name: ModelName = None,
    out: Annotated[Path | None, about("The folder to save in. The default is runs/<model>/filters.")] = None,
    plot: PlotFile = None,
    json: Json = False,
    model_flags: ModelFlags = None,
) -> None:
    """How sparse, diverse and orthogonal each convolution's kernels are."""
    own = {"model": model, "against": against, "name": name, "out": out}
    run_and_show("inspect_filters", own | as_keywords(model_flags), plot, as_json=json)
