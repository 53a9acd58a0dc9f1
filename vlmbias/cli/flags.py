"""Flags that several commands share.

A flag is declared together with its help: in a command's signature, or, where many flags go straight to the API, as a
dataclass's field and its docstring.
"""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from vlmbias.options import DEFAULT_MODEL, DEFAULT_STIMULI, ModelOptions, ReadoutOptions
from vlmbias.readout_kinds import READOUTS


def about(text: str, **settings: Any) -> Parameter:
    """The annotation that gives a flag its help."""
    return Parameter(help=text, **settings)


Json = Annotated[bool, about("Print one JSON object.")]
Reparse = Annotated[bool, about("Derive each generated answer's label again, instead of using the stored one.")]
Calibrate = Annotated[bool, about("Correct for the labels that a model favours whatever the image shows.")]
PlotFile = Annotated[Path | None, about("Save the plot as .png, .pdf or .svg. Several plots are numbered.")]
Limit = Annotated[
    int | None, about("Use a seeded sample of this many conflict stimuli, balanced over the first cue's labels.")
]
Classes = Annotated[bool, about("Also show the figures of each class.")]
Model = Annotated[
    str,
    about("The model: a Hub id, a folder, vllm:ID, open_clip:ARCH/TAG, timm:NAME, openai:NAME or python:FILE:CLASS."),
]
Stimuli = Annotated[str, about("The images: a known set, a folder, an archive, a manifest, a card or hf:DATASET.")]
Cues = Annotated[str | None, about("The cues and their order, such as shape,texture.")]
StoredSize = Annotated[
    bool, about("Perturb the images at their own size. By default their short side is first brought to 224 px.")
]
Repeatable = Annotated[list[str], Parameter(show_default=False)]
ModelName = Annotated[
    str | None, about("What results call the model. With its values, it also names the default run folder.")
]
RunValues = Annotated[
    list[str],
    about("A value of your own for this run, such as step=1000, to plot against. Repeatable.", name="--value"),
]
By = Annotated[
    str | None, about("Split the results by a manifest's column or a cue, and test the groups. a,b crosses two.")
]
BaselineName = Annotated[
    str | None, about("What to test every row against: a prompt such as neutral, a run folder, or RUN#condition.")
]
ReadoutName = Annotated[
    str | None, about(f"How the model's answer is taken: {', '.join(READOUTS)}. The default suits the model.")
]
Prompts = Annotated[
    list[str], about('neutral, a cue\'s name, or any text. "QUESTION => OPENING" also opens the reply. Repeatable.')
]
PromptFiles = Annotated[
    list[str], about("A .txt or .toml file of prompts, or a shipped set: synonyms, vqa-ablations, caption-ablations.")
]
Orders = Annotated[
    int | None,
    about("Ask in this many orders of the options. 1 is the published order. By default it varies between stimuli."),
]
Systems = Annotated[
    list[str] | None, about('A system prompt. Each gives a row, and "" gives the row with none. Repeatable.')
]
Repeats = Annotated[int, about("Sample this many replies to each question, with --temperature.")]
Intervene = Annotated[
    list[str] | None,
    about("A file that `steer` learned, with any strengths, as in FILE@0,0.5,1. Each gives a row. Repeatable."),
]
IncludeLearned = Annotated[
    bool, about("Keep the stimuli whose source images an intervention was learned on. They flatter it.")
]


@dataclass(frozen=True, kw_only=True)
class ExperimentOptions:
    """What `measure` and `probe` take alike."""

    model: Model = DEFAULT_MODEL
    prompt: Prompts = field(default_factory=list)
    prompts: PromptFiles = field(default_factory=list)
    readout: ReadoutName = None
    orders: Orders = None
    stored_size: StoredSize = False
    calibrate: Calibrate = False
    seed: int = 0
    """The seed for the sample, the worked examples, perturbations and sampled replies."""
    name: ModelName = None
    values: RunValues = field(default_factory=list)
    out: Path | None = None
    """The run folder. The default is runs/<model>/<stimuli>."""


@dataclass(frozen=True, kw_only=True)
class InsideOptions:
    """What `inspect` and `competence` take alike."""

    model: Model = DEFAULT_MODEL
    stimuli: Stimuli = DEFAULT_STIMULI
    limit: Limit = None
    prompt: Annotated[list[str], about("One prompt: neutral, a cue's name, or any text.")] = field(default_factory=list)
    readout: ReadoutName = None
    cues: Cues = None
    seed: int = 0
    """The seed for the sample, and for whatever else is drawn at random."""
    name: ModelName = None
    out: Path | None = None
    """The run folder, which may be that of `measure`. The default is runs/<model>/<stimuli>."""


InsideFlags = Annotated[InsideOptions | None, Parameter(name="*")]
ExperimentFlags = Annotated[ExperimentOptions | None, Parameter(name="*")]
ModelFlags = Annotated[ModelOptions | None, Parameter(name="*", group="Model")]
ReadoutFlags = Annotated[ReadoutOptions | None, Parameter(name="*", group="Readout")]


def as_keywords(*groups: Any) -> dict[str, Any]:
    """Dataclasses of flags as the keyword arguments of the Python API. A group is None if no flag of it was given."""
    return {name: value for group in groups if group is not None for name, value in asdict(group).items()}


def comma_list(text: str | None) -> list[str] | None:
    return None if text is None else [item.strip() for item in text.split(",")]
