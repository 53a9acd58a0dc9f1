"""The stimuli that an intervention has met in learning, which are never counted as held out."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from vlmbias.errors import InputError
from vlmbias.formats import counted
from vlmbias.provenance import Provenance, StimuliUsed
from vlmbias.public_names import public_name
from vlmbias.stimuli import Stimulus, StimulusSet

log = logging.getLogger(__name__)

_DIGEST_LENGTH = 16
_IMAGENET_PHOTO = re.compile(r"n\d{8}_\d+")


def stimuli_used(stimuli: StimulusSet, used: Sequence[Stimulus]) -> StimuliUsed:
    sources = defaultdict(set)
    for stimulus in used:
        for label, name in stimulus.origins:
            sources[label].add(name)
    return StimuliUsed(
        stimuli=public_name(stimuli.name),
        stimuli_digest=stimuli.digest,
        sources={label: tuple(sorted(names)) for label, names in sorted(sources.items())},
        images=tuple(sorted({stimulus.digest[:_DIGEST_LENGTH] for stimulus in used})),
    )


def met_before(learned: StimuliUsed | None, stimuli: StimulusSet, among: Iterable[Stimulus]) -> set[str]:
    """The ids of the stimuli that share an image or a source image with those that an intervention was learned on.

    Another set may name the same source with a folder and a suffix, or without. There the bare name and label count.
    So does an ImageNet photo's id anywhere in the name, since the human benchmark's sets share some photos.
    """
    if learned is None:
        return set()

    def forms(label: str, name: str) -> set[tuple[str, str]]:
        names = {name} if stimuli.digest == learned.stimuli_digest else {name, PurePosixPath(name).stem}
        names |= set(_IMAGENET_PHOTO.findall(name))
        return {(label.casefold(), each) for each in names}

    images = set(learned.images)
    known = {form for label, names in learned.sources.items() for name in names for form in forms(label, name)}
    return {
        stimulus.id
        for stimulus in among
        if stimulus.digest[:_DIGEST_LENGTH] in images or any(known & forms(*each) for each in stimulus.origins)
    }


def not_learned_on(stimuli: StimulusSet, learned: Sequence[Provenance]) -> StimulusSet:
    """Without the stimuli that any of the interventions has met, so that all rows are on the same held-out ones."""
    if not (met := {id for each in learned for id in met_before(each, stimuli, stimuli.stimuli)}):
        return stimuli
    left = tuple(stimulus for stimulus in stimuli.stimuli if stimulus.id not in met)
    if not any(stimulus.is_conflict for stimulus in left):
        raise InputError(
            f"The intervention was learned on the source images of all of {stimuli.name}, going by their names and "
            "labels, so none is held out. To measure them all the same, add --include-learned."
        )
    log.warning(
        "Left out, since the intervention was learned on source images with the same names and labels: %s of %s. "
        "--include-learned keeps them.",
        f"{len(met):,}",
        counted(len(stimuli.stimuli), "stimulus", "stimuli"),
    )
    return replace(stimuli, stimuli=left)
