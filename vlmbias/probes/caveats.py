"""Signs that a probe's figures can't be trusted, beyond those of its reference condition."""

from collections.abc import Iterator, Sequence

from vlmbias.analysis import Caveat
from vlmbias.analysis.caveats import MANY_INVALID
from vlmbias.probes.answers import ABOVE_CHANCE
from vlmbias.probes.channel import LEAST_STABLE, is_extrapolated, is_unstable
from vlmbias.probes.results import Fit
from vlmbias.trials import CUE, Block

ENOUGH_STIMULI = 100
FEW_STIMULI = Caveat(
    code="few_stimuli",
    message=f"With fewer than {ENOUGH_STIMULI} images an accuracy can be 10 points or more off, so the figures are "
    "rough. Raise --limit, or add images.",
)
NO_COLOUR = Caveat(
    code="no_colour",
    message="The colour steps were left out, as they are for grey images, which have no colour to remove.",
)
NO_BIAS = Caveat(
    code="no_bias",
    message="Even the reference's answers are guesses or one habit, so no figure is given relative to them.",
)


def class_caveats(reference: Block) -> Iterator[Caveat]:
    """A model that sees nothing tends to repeat one label. No weights bring that to chance if classes are absent."""
    labels = reference.trials.drop_duplicates("id")[CUE + reference.cues[0]]
    shown, size = labels.nunique(), len(reference.labels)
    if shown < len(labels) and 1 / shown > 1 / size + ABOVE_CHANCE:
        message = (
            f"Only {shown} of the {size} labels have images, so a model that sees nothing and always gives one of them "
            f"scores {1 / shown:.0%}, where chance is {1 / size:.0%}. The figures may overstate what survives. "
            "Add images of the other classes."
        )
        yield Caveat(code="unbalanced", message=message)


def step_caveats(steps: Sequence[Block]) -> Iterator[Caveat]:
    """A model may answer on clean images and decline on degraded ones."""
    shares = {block.perturbation: block.invalid / len(block.trials) for block in steps if len(block.trials)}
    if many := [spec for spec, share in shares.items() if share > MANY_INVALID]:
        worst = max(many, key=shares.__getitem__)
        message = (
            f"In {len(many)} of the {len(steps)} steps over {MANY_INVALID:.0%} of the answers name no label "
            f"({shares[worst]:.0%} at {worst}). They count as wrong, so the figures mix declining to answer with "
            "failing to see. Read them with `vlmbias export`, or use a readout that scores each label."
        )
        yield Caveat(code="invalid_steps", message=message)


def fit_caveats(name: str, fit: Fit) -> Iterator[Caveat]:
    if fit.status != "ok":
        verdict = "failed" if fit.status == "failed" else "sits on a bound"
        message = f"The {name} fit {verdict}: {fit.reason}. Report the thresholds instead."
        yield Caveat(code=f"fit_{fit.status}", message=message)
    if is_unstable(fit):
        message = (
            f"The {name} fit fails or meets a bound in over {1 - LEAST_STABLE:.0%} of the resamples, so its "
            "intervals may be too narrow. Raise --limit, or add images."
        )
        yield Caveat(code="fit_unstable", message=message)
    if is_extrapolated(fit):
        message = (
            f"The {name} fit is still above half its height where the tested bands end, so its bandwidth and centre "
            "rest on the Gaussian's shape more than on the data. Report the thresholds with them."
        )
        yield Caveat(code="fit_extrapolated", message=message)
