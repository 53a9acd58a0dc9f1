"""The methods paragraphs that belong to no run: those of logs, of people, of searches and of the statistics."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from vlmbias.formats import counted
from vlmbias.report.inference import Inference
from vlmbias.report.methods import Methods, measures
from vlmbias.report.plots.dial import method_of
from vlmbias.report.rows import Row
from vlmbias.steering import Search

_INSTRUCTIONS = {
    "human": ", who were told neither to follow shape nor to follow texture",
    "human-shape": ", who were told to name the shape",
    "human-texture": ", who were told to name the texture",
}


def shared_methods(inference: Inference) -> list[Methods]:
    chapter, logs = inference.chapter, defaultdict(list)
    for row in chapter.rows:
        if not row.run and not row.is_people and row.result.n:
            logs[row.block.location, row.block.model].append(row)
    found = [Methods(model or location, _of_log(rows), []) for (location, model), rows in logs.items()]
    found += [Methods(row.name, _of_people(row), []) for row in chapter.rows if row.is_people and row.result.n]
    found += [
        Methods(f"{who} {search.name}", _of_search(who, search), []) for who, search in chapter.searches if search.proof
    ]
    if chapter.plottable:
        found.append(Methods("", " ".join(_statistics(inference)), []))
    return found


def _of_log(rows: Sequence[Row]) -> str:
    first = rows[0]
    origin = "the log that Gavrikov et al. (2025) published" if first.published is not None else "a log"
    stimuli = max(row.block.trials["id"].nunique() for row in rows)
    sentences = [
        f"The answers of {first.block.model or first.name} to {counted(stimuli, 'image')} were read from {origin}."
    ]
    sentences += dict.fromkeys(f"{row.block.readout_kind.method}." for row in rows if row.block.readout_kind.method)
    if first.published is None:
        sentences.append("The log does not record how the model was run.")
    return " ".join([*sentences, measures(first.block.cues)])


def _of_people(row: Row) -> str:
    trials, group = row.block.trials, row.block.location
    who = counted(trials["subject"].nunique(), "person", "people")
    tested = " tested by Geirhos et al. (2019)" if group.partition("-")[0] == "human" else ""
    missed = f" {counted(row.block.invalid, 'trial')} without an answer counted as wrong." if row.block.invalid else ""
    return (
        f"The row {row.name} holds {counted(len(trials), 'trial')} of {who}{tested}{_INSTRUCTIONS.get(group, '')}. "
        f"They saw {counted(trials['id'].nunique(), 'image')}, and the answers to each image were averaged.{missed}"
    )


def _of_search(observer: str, search: Search) -> str:
    settings, halves = search.settings, search.halves
    apart = "any cue" if halves.kind == "strict" else "the first cue"
    found = f"the method {settings.method} tried {counted(len(search.candidates), 'candidate')} on the first part"
    if search.learned:
        found = f"we used {method_of(search, search.learned)}"
    tries = f" Its p-value was corrected for being try {search.look} on that part." if (search.look or 1) > 1 else ""
    return (
        f"To steer {observer} toward {settings.toward}, the conflicts were split into {len(halves.search):,} to search "
        f"on and {len(halves.held_out):,} to hold out, which shared no known source image of {apart}. With seed "
        f"{settings.seed}, {found}. A winner could lose {100 * settings.max_accuracy_drop:g} points of accuracy at "
        f"most, and was tested against the neutral prompt on the held-out part.{tries}"
    )


def _statistics(inference: Inference) -> Iterator[str]:
    results = [row.result for row in inference.chapter.plottable]
    known = [result.accuracy_source_interval is not None for result in results]
    yield "All intervals are 95% intervals, and the image is the unit."
    if any(known):
        where = "They" if all(known) else "Where the source images are known, they"
        clustered = "Korn and Graubard's (1998) interval with a variance clustered by source"
        if len(inference.chapter.cues) > 1:
            clustered = f"{clustered}, which for a bias is widened to hold a bootstrap over each cue's sources"
        yield f"{where} allow for images that were made from the same source image, by {clustered}."
    if not all(known):
        yield (
            f"{'Elsewhere they' if any(known) else 'They'} take the images as independent, and are Wilson's (1927), or "
            "Korn and Graubard's (1998) where an image has several answers."
        )
    if inference.pairs or inference.ranking:
        clustered = " with a variance clustered by source (Cameron, Gelbach and Miller, 2011)" if any(known) else ""
        yield (
            "Two rows were compared on the images that both saw, by the larger p-value of a permutation test and a "
            f"score test{clustered}. The intervals of their differences are Newcombe's (1998)."
        )
    if any(factor.effects for factor in inference.factors) or any(result.controls for result in results):
        clustered = " with a variance clustered by source image" if any(known) else ""
        yield f"Groups of images were compared by a t-test on the difference of their shares{clustered}."
    if inference.pairs or inference.ranking or any(factor.effects for factor in inference.factors):
        yield "Tests are two-sided, and those of one table were corrected by Holm's (1979) method where it says so."
