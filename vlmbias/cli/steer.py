"""`vlmbias steer`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from cyclopts import Parameter

from vlmbias.cli.flags import (
    Cues,
    Json,
    Model,
    ModelFlags,
    ModelName,
    ReadoutFlags,
    ReadoutName,
    RunValues,
    Stimuli,
    as_keywords,
    comma_list,
)
from vlmbias.cli.output import print_json
from vlmbias.options import DEFAULT_MODEL, DEFAULT_STIMULI


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class SteerFlags:
    toward: str
    """The cue that should get more hits."""
    model: Model = DEFAULT_MODEL
    stimuli: Stimuli = DEFAULT_STIMULI
    readout: ReadoutName = None
    method: str = "evolve"
    """To search for a prompt: evolve recombines phrases, llm asks a chat model, and guidance extrapolates between two
    prompts. To learn an intervention: vector, which goes furthest, soft-prompt, mean-difference, visual-prompt, or
    filter, which works on every back end."""
    budget: int = 48
    """How many candidates to try at most."""
    limit: int | None = None
    """Use this many conflict stimuli in all: half to search on, and half held out."""
    max_accuracy_drop: float = 3.0
    """How many points of accuracy the winner may lose against neutral."""
    calibrate: bool = False
    """Search on calibrated answers, and report them. Guidance always does."""
    split: Literal["sources", "strict"] | None = None
    """strict keeps every cue's source images apart, and drops stimuli for it. It is the default for learning, and
    for prompts where the sources allow it. sources keeps only the first cue's apart."""
    orders: int | None = None
    """letter, text: rotations of the options for every stimulus, as in measure."""
    turn: Literal["user", "system"] | None = None
    """evolve, llm, guidance: whose words are searched. The default is user. With system, the question stays neutral."""
    phrases: Path | None = None
    """evolve: a TOML file of your own phrases, added to the shipped ones."""
    llm: str | None = None
    """llm: the chat model that writes prompts, as a Hub id, a folder or openai:NAME."""
    llm_base_url: str | None = None
    """llm: the address of an openai: chat model."""
    away: str | None = None
    """guidance: the cue to move away from, in a set with more than two."""
    target: float | None = None
    """guidance and learning: the bias wanted for the --toward cue, such as 0.8."""
    site: str | None = None
    """vector, mean-difference: the layers, such as vision.6-11,connector,language:image. By default it chooses."""
    rate: float | None = None
    """vector, soft-prompt, visual-prompt: the learning rate. By default two are tried."""
    epochs: int | None = None
    """vector, soft-prompt, visual-prompt: the most passes over the stimuli. The default is 4."""
    side_effects: str | None = None
    """Learning: another set, such as ordinary photos, to measure with and without the winner."""
    protect: str | None = None
    """Learning: another set, such as ordinary photos, on which the winner must keep its accuracy too. Its strength is
    turned down until it does."""
    transfer_model: list[str] = field(default_factory=list)
    """Another model to try the winner on, if that is a prompt or a filter. Repeatable."""
    transfer_stimuli: list[str] = field(default_factory=list)
    """Another set to try the winner on. Repeatable."""
    cues: Cues = None
    seed: int = 0
    """For the proposals and the samples. The split does not depend on it."""
    name: ModelName = None
    values: RunValues = field(default_factory=list)
    out: Path | None = None
    """The run folder. The default is runs/<model>/<stimuli>-steering."""


def steer(
    *, flags: SteerFlags, json: Json = False, model_flags: ModelFlags = None, readout_flags: ReadoutFlags = None
) -> None:
    """Find a prompt or learn an intervention that moves the bias, and test it on held-out stimuli."""
    from vlmbias import steering
    from vlmbias.cli.steering_results import print_steering

    keywords = as_keywords(flags, model_flags, readout_flags)
    keywords["cues"] = comma_list(flags.cues)
    outcome = steering.steer(**keywords)
    if json:
        print_json(outcome.to_json())
    else:
        print_steering(outcome)
