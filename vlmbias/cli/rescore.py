"""`vlmbias rescore`."""

from pathlib import Path

from vlmbias.cli.output import say


def rescore(
    source: str,
    /,
    *,
    out: Path,
    embedder: str | None = None,
    judge: str | None = None,
    judge_base_url: str | None = None,
    stimuli: str | None = None,
    device: str = "auto",
    classes: bool = False,
    json: bool = False,
) -> int:
    """Read stored captions or replies again with another embedder or judge, without the model that wrote them.

    What is not named keeps its stored values. With neither named, both are the defaults of measure.

    Parameters
    ----------
    source
        A run folder, RUN#condition, or a CSV log of captions or replies.
    out
        The new run folder. The same command again resumes.
    embedder
        The sentence-transformers model that finds the nearest label.
    judge
        What lists the classes that a caption mentions: synonyms, or a chat model, local or openai:NAME. A chat model
        also reads those replies to options that the parser cannot.
    judge_base_url
        The address of an openai: judge.
    stimuli
        A set whose card has other synonyms than the run began with.
    device
        cpu, mps, cuda or cuda:N, for the embedder and a local judge.
    classes
        Also show the figures for each class.
    json
        Print one JSON object.
    """
    from vlmbias.cli.results import print_results
    from vlmbias.experiment import rescoring

    results = rescoring.rescore(
        source, out=out, embedder=embedder, judge=judge, judge_base_url=judge_base_url, stimuli=stimuli, device=device
    )
    print_results(results, as_json=json, classes=classes)
    if missing := sum(block.missing for block in results.blocks):
        cause = "The source lacks them, or the judge failed and the same command asks it again."
        say(f"error: {missing} trials are missing. {cause}", style="red", stderr=True)
        return 1
    return 0
