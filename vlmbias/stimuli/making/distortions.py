"""Sets like nine of the human benchmark's, made from a user's own photos. No people have seen them."""

import logging
import shutil
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from vlmbias.errors import InputError, at_least, refuse_unknown
from vlmbias.formats import counted, listed
from vlmbias.stimuli.cards import known_card
from vlmbias.stimuli.images import centre_crop, has_colour, to_array, to_image
from vlmbias.stimuli.making import degrading
from vlmbias.stimuli.making.generating import refuse_filled, write_set
from vlmbias.stimuli.making.sources import inherited_facts, large_enough, one_cue
from vlmbias.stimuli.presentation import IMAGE_SIZE
from vlmbias.stimuli.randomness import seeded
from vlmbias.stimuli.reading.folders import CLASS_CUE
from vlmbias.stimuli.reading.listing import refuse_too_many, spelling_key
from vlmbias.stimuli.sets import Stimulus, StimulusSet
from vlmbias.storage.folders import partial_folder
from vlmbias.trials import LEVEL_COLUMN

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Photo:
    colour: np.ndarray
    grey: np.ndarray
    seed: tuple[object, ...]
    mean_amplitudes: np.ndarray
    """Of all the photos."""

    @property
    def random(self) -> np.random.Generator:
        """The same at every level, so that the levels differ by their strength alone."""
        return seeded(*self.seed)


_DISTORTIONS: dict[str, Callable[[_Photo, str], np.ndarray]] = {
    "colour": lambda photo, level: photo.colour if level == "cr" else photo.grey,
    "contrast": lambda photo, level: degrading.with_contrast(photo.grey, int(level.removeprefix("c")) / 100),
    "high-pass": lambda photo, level: degrading.without_blur(photo.grey, float(level)),
    "low-pass": lambda photo, level: degrading.blurred(photo.grey, float(level)),
    "phase-scrambling": lambda photo, level: degrading.with_phase_noise(photo.grey, float(level), photo.random),
    "power-equalisation": lambda photo, level: (
        degrading.with_amplitudes(photo.grey, photo.mean_amplitudes) if level == "pow" else photo.grey
    ),
    "rotation": lambda photo, level: np.rot90(photo.grey, int(level) // 90),
    "false-colour": lambda photo, level: photo.colour if level == "true" else degrading.opponent_colours(photo.colour),
    "uniform-noise": lambda photo, level: degrading.with_uniform_noise(photo.grey, float(level), photo.random),
}
_OF_COLOUR = ("colour", "false-colour")


def make_distortions(
    photos: str | Path,
    out: str | Path,
    *,
    sets: str | Sequence[str] = (),
    count: int | None = None,
    seed: int = 0,
    enlarge: bool = False,
) -> list[Path]:
    """Write a set for each kind of distortion, with every photo at each of the published levels. Returns their folders.

    `sets` picks some of the kinds, and `count` a balanced sample of the photos. A failure leaves nothing behind.
    """
    asked = [name.strip() for name in (sets.split(",") if isinstance(sets, str) else sets)]
    refuse_unknown("distortion", asked, _DISTORTIONS)
    at_least(1, count=count)
    refuse_filled(out := Path(out))
    sources = one_cue(photos, out)
    sources = sources if enlarge else large_enough(sources, IMAGE_SIZE)
    if (count or 0) > len(sources.stimuli):
        raise InputError(
            f"--count is {count:,}, and {sources.name} has {counted(len(sources.stimuli), 'photo')} to use."
        )
    kinds = [kind for kind in _DISTORTIONS if not asked or kind in asked]
    chosen = dict.fromkeys(kinds, sources.sample(count, seed))
    refuse_too_many(sum(len(own) * len(known_card(kind).levels) for kind, own in chosen.items()), out)
    if of_colour := [kind for kind in kinds if kind in _OF_COLOUR]:
        chosen |= dict.fromkeys(of_colour, _in_colour(sources, of_colour, count, seed, is_asked=bool(asked)))
    kinds = [kind for kind in kinds if chosen[kind]]
    with partial_folder(out.resolve().with_name(uuid.uuid4().hex)) as partial:
        for kind in kinds:
            write_set(partial / kind, _card(kind, sources, seed), _distorted(kind, chosen[kind], seed, enlarge))
        out.mkdir(exist_ok=True)
        for kind in kinds:
            shutil.move(partial / kind, out / kind)
    return [out / kind for kind in kinds]


def _in_colour(
    sources: StimulusSet, kinds: Sequence[str], count: int | None, seed: int, *, is_asked: bool
) -> tuple[Stimulus, ...]:
    """A grey photo would be the same at both levels, and would hide what colour does."""
    kept = tuple(photo for photo in sources.stimuli if has_colour(photo.image()))
    if not kept and is_asked:
        raise InputError(f"The photos in {sources.name} are all grey, so {listed(kinds)} cannot be made from them.")
    if not kept:
        logger.warning("All the photos in %s are grey, so these are not made: %s.", sources.name, listed(kinds))
        return ()
    if grey := len(sources.stimuli) - len(kept):
        logger.warning("Left out of %s: %s.", " and ".join(kinds), counted(grey, "grey photo"))
    return replace(sources, stimuli=kept).sample(count, seed)


def _card(kind: str, sources: StimulusSet, seed: int) -> dict[str, Any]:
    own = {
        "name": f"{sources.name[:40]}-{kind}",
        "description": f"{kind} made from {sources.name}, seed {seed}; not the published set, and with no human trials",
        "cues": [CLASS_CUE],
        "levels": known_card(kind).levels,
    }
    return own | inherited_facts([sources], {spelling_key(label): label for label in sources.labels})


def _distorted(
    kind: str, photos: Sequence[Stimulus], seed: int, enlarge: bool
) -> Iterator[tuple[Image.Image, dict[str, Any]]]:
    def framed(photo: Stimulus) -> np.ndarray:
        return to_array(centre_crop(photo.image(), IMAGE_SIZE, enlarge=enlarge))

    mean = np.zeros((IMAGE_SIZE, IMAGE_SIZE))
    for photo in photos if kind == "power-equalisation" else ():
        mean += degrading.amplitudes(degrading.grey(framed(photo))) / len(photos)
    for photo in photos:
        pixels = framed(photo)
        prepared = _Photo(pixels, degrading.grey(pixels), (seed, photo.digest, kind), mean)
        (label,) = photo.labels.values()
        row = {CLASS_CUE: label, f"{CLASS_CUE}_source": next(iter(photo.sources.values()), photo.id)}
        for level in known_card(kind).levels:
            yield to_image(_DISTORTIONS[kind](prepared, level)), row | {LEVEL_COLUMN: level}
