"""The images that a model is shown: where they come from, and which sets it may see."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from vlmbias.analysis import Caveat
from vlmbias.errors import InputError
from vlmbias.experiment.learned_stimuli import met_before
from vlmbias.formats import listed
from vlmbias.model_vs_human.people import People
from vlmbias.provenance import Provenance
from vlmbias.stimuli import StimulusSet, cached_folder
from vlmbias.stimuli.benchmark_sets import BenchmarkSet
from vlmbias.stimuli.loading import load_copy


def folders_at_hand(sets: Sequence[BenchmarkSet], local: Path | None, *, needs_all: bool) -> dict[str, Path]:
    """Each set's images, where they need no download: from the user's copy, or else from the cache.

    With a copy nothing is downloaded, so it is an error if that leaves no set, or lacks one though it `needs_all`.
    """
    found = {}
    for each in sets:
        cached = cached_folder(each.card.name or "") or (each.archive.path if each.archive.path.is_dir() else None)
        if folder := (local and each.find_copy(local)) or cached:
            found[each.name] = folder
    lacking = [each.name for each in sets if each.name not in found]
    if local and lacking and (needs_all or not found):
        raise InputError(f"{local} has no folder or archive of {listed(lacking)}. Each must have its set's name.")
    return found


def load_images(people: People, folder: Path | None) -> StimulusSet:
    """The images that these people saw. With no folder they are downloaded."""
    images, wanted = people.images, set(people.shown)
    folder = folder or images.download(wanted, "vlmbias benchmark … --from FOLDER")
    images.check_images(folder, wanted)
    stimuli = load_copy(images.card, folder)
    images.check_paths([each.id for each in stimuli.stimuli], folder, wanted)  # the folder may hold other images too
    return stimuli


def without_learned(
    sets: Mapping[str, StimulusSet], learned: Sequence[Provenance]
) -> tuple[dict[str, StimulusSet], list[Caveat]]:
    """A set counts only whole, so one that shares a source image with what an intervention met is left out."""
    met = [name for name, own in sets.items() if any(met_before(each, own, own.stimuli) for each in learned)]
    message = (
        f"Left out, since the intervention was learned on their source images: {listed(met, len(sets))}. "
        "--include-learned keeps them, and the result is then not held out."
    )
    if len(met) == len(sets):
        raise InputError(message)
    kept = {name: own for name, own in sets.items() if name not in met}
    return kept, [Caveat("set_left_out", message)] if met else []
