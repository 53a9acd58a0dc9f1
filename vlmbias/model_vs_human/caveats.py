"""What is doubtful about a result of the benchmark."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from vlmbias.analysis import Caveat, Result
from vlmbias.formats import listed
from vlmbias.model_vs_human.people import People
from vlmbias.runs.benchmarks import AcrossSets, has_learned_sources, may_be_cropped
from vlmbias.scoring.known_sets import known_set
from vlmbias.stimuli.benchmark_sets import benchmark_sets
from vlmbias.trials import Block

# Under a strong distortion any observer is near chance, and a classifier falls back on one label.
_EXPECTED = ("at_chance", "few_hits", "not_held_out")
_OF_CHAT_MODELS = ("lopsided", "collapsed")


def partial_caveat(missing: list[str]) -> Caveat:
    total = len(benchmark_sets())
    return Caveat(
        "partial",
        f"This is a partial benchmark, on {total - len(missing)} of the {total} sets. Its means cannot be compared "
        f"with those of a whole one, and it is not ranked. It lacks {listed(missing, total)}.",
    )


def answer_caveats(blocks: AcrossSets, results: Mapping[str, Result]) -> Iterator[Caveat]:
    """The warnings that `score` gives, each once, with the sets that earned it."""
    earned: dict[str, dict[str, str]] = defaultdict(dict)
    for name, result in results.items():
        unsaid = _EXPECTED if blocks[name].readout_kind.takes_turns else (*_EXPECTED, *_OF_CHAT_MODELS)
        for warning in (each for each in result.warnings if each.code not in unsaid):
            earned[warning.code][name] = warning.message
    for code, messages in earned.items():
        first, *others = messages
        yield Caveat(code, f"On {first}{f' (and likewise on {listed(others)})' if others else ''}: {messages[first]}")


def protocol_caveats(blocks: AcrossSets, people: Mapping[str, People]) -> Iterator[Caveat]:
    """Where the trials may not have come about as the published ones did."""
    runs = [name for name, block in blocks.items() if block.measured]
    if any(map(has_learned_sources, blocks.values())):
        yield Caveat(
            "not_held_out",
            "The intervention was learned on source images of some of these sets, which flatters it there. "
            "So the result is not ranked.",
        )
    if any(map(may_be_cropped, blocks.values())):
        yield Caveat(
            "cropped",
            "The classifier had its usual centre crop, and the benchmark shows the whole image. So the result is not "
            "ranked. Run `benchmark --model`, or `measure --whole-image`.",
        )
    has_checksum = [name for name in runs if benchmark_sets()[name].card.has_checksum]
    if changed := [name for name in has_checksum if known_set(blocks[name]) is None]:
        yield Caveat(
            "other_images",
            f"The images of {listed(changed)} have the published names, but not the checksum of the files of Geirhos "
            "et al. (2019). Make sure that they are the same pictures.",
        )
    if others := [name for name in blocks if not people[name].is_published]:
        yield Caveat(
            "other_people",
            f"People's answers on {listed(others)} differ from the published ones. So the result is not ranked.",
        )
    if {"edge", "silhouette"} <= blocks.keys() - runs and _are_copies(blocks["edge"], blocks["silhouette"]):
        yield Caveat(
            "same_answers",
            "The logs of edge and silhouette have the same answer to every image. These sets share their file names, "
            "so one log may be a copy of the other.",
        )


def _are_copies(first: Block, second: Block) -> bool:
    answers = first.trials["pred_label"]
    return answers.nunique() > 2 and answers.equals(second.trials["pred_label"])
