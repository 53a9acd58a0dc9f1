"""`vlmbias measure`."""

from pathlib import Path

from vlmbias.cli.flags import ModelFlags, ReadoutFlags, as_keywords, comma_list
from vlmbias.cli.output import exit_status
from vlmbias.options import DEFAULT_MODEL, DEFAULT_STIMULI


def measure(
    *,
    model: str = DEFAULT_MODEL,
    stimuli: str = DEFAULT_STIMULI,
    prompt: list[str] | None = None,
    prompts: list[str] | None = None,
    readout: str | None = None,
    limit: int | None = None,
    orders: int | None = None,
    repeats: int = 1,
    perturb: list[str] | None = None,
    stored_size: bool = False,
    cues: str | None = None,
    calibrate: bool = False,
    by: str | None = None,
    baseline: str | None = None,
    seed: int = 0,
    out: Path | None = None,
    classes: bool = False,
    json: bool = False,
    model_flags: ModelFlags = None,
    readout_flags: ReadoutFlags = None,
) -> int:
    """Measure a model's bias. The same command again resumes.

    Parameters
    ----------
    model
        A Hub id or a folder, or vllm:ID, open_clip:ARCH/TAG, timm:NAME, openai:NAME or python:FILE:CLASS.
    stimuli
        A known set, a folder, an archive, a manifest, a card or hf:DATASET.
    prompt
        neutral, a cue's name, or any text. "QUESTION => OPENING" also opens the reply. Repeatable.
    prompts
        A .txt or .toml file of prompts, or a shipped set: synonyms, vqa-ablations, caption-ablations.
    readout
        letter, label, text, caption, zero-shot or classifier. The default suits the model.
    limit
        Use a seeded sample of this many conflict stimuli, balanced over the first cue's labels.
    orders
        Show every stimulus in this many rotations of the options. 1 is the published protocol's fixed order. By
        default each stimulus gets one rotation, and the rotations are balanced over the set.
    repeats
        Sample this many replies to each question, with --temperature.
    perturb
        A perturbation and its levels, such as noise:0,0.1,0.3. Each level gives a row. Repeatable.
    stored_size
        Perturb the images at their own size. By default their short side is first brought to 224 px.
    cues
        The cues and their order, such as shape,texture.
    calibrate
        Remove the model's standing preference for some labels.
    by
        Split the results by a cue or a column of the manifest.
    baseline
        Rank the prompts by their shift from this one.
    seed
        For the sample, perturbations and sampled replies.
    out
        The run folder. The default is runs/<model>/<stimuli>.
    classes
        Also show the figures for each class.
    json
        Print one JSON object.
    """
    from vlmbias.cli.results import print_results
    from vlmbias.experiment import measurement

    results = measurement.measure(
        model,
        stimuli,
        prompt=prompt or (),
        prompts=prompts or (),
        readout=readout,
        limit=limit,
        orders=orders,
        repeats=repeats,
        perturb=perturb or (),
        stored_size=stored_size,
        cues=comma_list(cues),
        calibrate=calibrate,
        by=by,
        baseline=baseline,
        seed=seed,
        out=out,
        **as_keywords(model_flags, readout_flags),
    )
    print_results(results, as_json=json, classes=classes)
    return exit_status(sum(block.missing for block in results.blocks))
