"""The pixels that an observer gets: a stimulus's image, brought to the size that levels are meant for and perturbed."""

import logging
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from PIL import Image

from vlmbias.stimuli.filters import BAND_IMAGE_SIZE
from vlmbias.stimuli.images import LARGE_PIXELS, Display, UnreadableImage, centre_crop, read_image, stored_size
from vlmbias.stimuli.perturbations import BAND_NOISE, Perturbation
from vlmbias.stimuli.sets import Stimulus, StimulusSet

logger = logging.getLogger(__name__)

IMAGE_SIZE = 224
"""The short side of the images for which every level was published."""

_NEEDS_RESIZING: dict[tuple[str, bool], bool] = {}
_SIZES: dict[str, tuple[int, int]] = {}
_WORTH_KEEPING = 16
"""An image that shrinks to less than one in this many pixels is kept, so that a sweep decodes it once."""


def size_for(stimuli: StimulusSet, perturbation: Perturbation | None) -> int | None:
    """The short side to bring this set's images to, or None if that would change none of them.

    It is settled on the whole set, so that raising `--limit` keeps a condition's key.
    """
    key = stimuli.digest, _frames(perturbation)
    if key not in _NEEDS_RESIZING:
        sizes = _stored_sizes(stimuli)
        _NEEDS_RESIZING[key] = any(_scaled(size, IMAGE_SIZE, _frames(perturbation)) != size for size in sizes)
    return IMAGE_SIZE if _NEEDS_RESIZING[key] else None


def shown_pixels(stimulus: Stimulus, perturbation: Perturbation | None, image_size: int | None) -> int:
    """How many pixels `present` gives, from the file's header alone. It refuses what is too large to work on."""
    if _frames(perturbation):
        return BAND_IMAGE_SIZE**2
    width, height = _scaled(_stored_size(stimulus), image_size, frames=False)
    if width * height > LARGE_PIXELS and image_size is not None:
        raise UnreadableImage(stimulus.path, f"the image is too long and thin to enlarge to {image_size} px")
    if width * height > LARGE_PIXELS and perturbation is not None:
        raise UnreadableImage(
            stimulus.path,
            f"the image is past the limit of {LARGE_PIXELS:,} pixels for a perturbation; leave out --stored-size",
        )
    return width * height


def present(stimulus: Stimulus, perturbation: Perturbation | None, image_size: int | None, seed: int) -> Image.Image:
    """The image with a short side of `image_size`, or as it is stored if that is None, and then perturbed."""
    if perturbation is None and image_size is None:
        return stimulus.image()
    width, height = _stored_size(stimulus)
    is_kept = _WORTH_KEEPING * shown_pixels(stimulus, perturbation, image_size) < width * height
    read = _kept if is_kept else _sized
    image = read(stimulus.path, stimulus.digest, stimulus.display, image_size, _frames(perturbation))
    return perturbation.apply(image, stimulus.digest, seed) if perturbation else image.copy()


def _sized(path: Path, digest: str, display: Display, image_size: int | None, frames: bool) -> Image.Image:
    """`digest` tells a changed file from the one that is kept."""
    image = read_image(path, display)
    if (size := _scaled(image.size, image_size, frames)) != image.size:
        # Of Pillow's filters, Lanczos's keeps the most of the high frequencies.
        image = image.resize(size, Image.Resampling.LANCZOS)
    return centre_crop(image, BAND_IMAGE_SIZE) if frames else image


_kept = lru_cache(maxsize=512)(_sized)


def _stored_sizes(stimuli: StimulusSet) -> Iterator[tuple[int, int]]:
    for count, stimulus in enumerate(stimuli.stimuli, 1):
        if count % 50_000 == 0:
            logger.info("Read the sizes of %s of %s images.", f"{count:,}", f"{len(stimuli.stimuli):,}")
        yield _stored_size(stimulus)


def _stored_size(stimulus: Stimulus) -> tuple[int, int]:
    if stimulus.digest not in _SIZES:
        _SIZES[stimulus.digest] = stored_size(stimulus.path)
    return _SIZES[stimulus.digest]


def _scaled(size: tuple[int, int], short_side: int | None, frames: bool) -> tuple[int, int]:
    width, height = size
    if short_side is None or (frames and width != height):
        return size
    return round(width * short_side / min(size)), round(height * short_side / min(size))


def _frames(perturbation: Perturbation | None) -> bool:
    """Whether it resizes and crops by itself. It does so alike for an oblong image of any size, but not a square."""
    return perturbation is not None and perturbation.kind == BAND_NOISE
