"""A reference set: ordinary labelled images, to which something is fitted that is then used on the stimuli."""

import logging
from dataclasses import replace

from vlmbias.errors import InputError
from vlmbias.formats import counted, listed
from vlmbias.stimuli.loading import StimulusSpec, load_stimuli
from vlmbias.stimuli.reading.listing import spelling_key
from vlmbias.stimuli.sets import Stimulus, StimulusSet

log = logging.getLogger(__name__)


def label_of(image: Stimulus) -> str:
    """That of an image with one cue."""
    (label,) = image.labels.values()
    return label


def load_reference(spec: StimulusSpec, stimuli: StimulusSet) -> StimulusSet:
    """The reference images that have a label of the stimuli, and are neither among them nor among their sources.

    The set that it returns has the stimuli's labels in their order, so a model is asked the same about both.
    """
    given = load_stimuli(spec)
    if len(given.cues) > 1:
        raise InputError(
            f"A reference needs one label for each image, and {given.name} has cues that conflict "
            f"({', '.join(given.cues)}). Use ordinary images with a folder for each class."
        )
    (cue,), spelled = given.cues, {spelling_key(label): label for label in stimuli.labels}
    fitting = [
        replace(each, labels={cue: spelled[key]})
        for each in given.stimuli
        if (key := spelling_key(each.labels[cue])) in spelled
    ]
    shown = {each.digest for each in stimuli.stimuli}
    sources = {source for each in stimuli.stimuli for source in _known_sources(each)}
    apart = [
        each
        for each in fitting
        if each.digest not in shown and sources.isdisjoint({(label_of(each), each.id), *_known_sources(each)})
    ]
    kept = tuple({each.digest: each for each in sorted(apart, key=lambda each: each.id)}.values())
    for images, besides in (fitting, ""), (kept, ", besides the stimuli themselves and their source images"):
        if absent := sorted(set(stimuli.labels) - {each.labels[cue] for each in images}):
            raise InputError(
                f"The reference {given.name} has no image of {listed(absent)}{besides}. It needs images of its own "
                f"for every label of {stimuli.name}."
            )
    reasons = {
        "with other labels": len(given.stimuli) - len(fitting),
        "among the stimuli or their sources": len(fitting) - len(apart),
        "there twice": len(apart) - len(kept),
    }
    if left_out := [f"{counted(count, 'image')} {reason}" for reason, count in reasons.items() if count]:
        log.warning("Left out of the reference %s: %s.", given.name, ", ".join(left_out))
    if alike := [each.id for each in kept if (label_of(each), each.path.stem) in sources]:
        log.warning(
            "In the reference %s, %s the name of a source image of the stimuli, such as %s. If they are the same "
            "pictures, take them out, since they favour that cue.",
            given.name,
            counted(len(alike), "image has", "images have"),
            alike[0],
        )
    return replace(given, stimuli=kept, labels=stimuli.labels, synonyms=stimuli.synonyms, imagenet=stimuli.imagenet)


def _known_sources(stimulus: Stimulus) -> set[tuple[str, str]]:
    """Its `origins` without the stand-in for an unknown one, since two sets may well have files of the same name."""
    return {(label, name) for label, name in stimulus.origins if name != stimulus.id}
