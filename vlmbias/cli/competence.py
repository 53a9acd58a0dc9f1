"""`vlmbias competence`."""

from typing import Annotated

from vlmbias.cli.flags import InsideFlags, Json, ModelFlags, PlotFile, ReadoutFlags, about, as_keywords
from vlmbias.cli.inside_results import run_and_show
from vlmbias.errors import InputError

_SCORES = "knn, mahalanobis, gmm, pca, vim, energy, energy-react, max-logit or max-probability"


def competence(
    *,
    inside_flags: InsideFlags = None,
    score: Annotated[list[str] | None, about(f"{_SCORES}. Repeatable. The default is all.")] = None,
    plot: PlotFile = None,
    json: Json = False,
    model_flags: ModelFlags = None,
    readout_flags: ReadoutFlags = None,
) -> None:
    """Split the figures by whether the stimuli look as familiar to the model as the images of --reference do."""
    if readout_flags is None or readout_flags.reference is None:
        raise InputError("competence needs --reference: ordinary images of the same labels, in a folder for each.")
    keywords = as_keywords(inside_flags, model_flags, readout_flags)
    run_and_show("competence", keywords | {"score": score or ()}, plot, as_json=json)
