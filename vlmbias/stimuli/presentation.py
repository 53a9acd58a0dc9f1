"""The pixels that an observer gets: a stimulus's image, brought to the size that levels are meant for and perturbed."""

import logging
from functools import lru_cache
from pathlib import Path

from cachetools import cached
from PIL import Image

from vlmbias.stimuli.filters import BAND_IMAGE_SIZE
from vlmbias.stimuli.images import LARGE_PIXELS, Display, UnreadableImage, centre_crop, read_image, stored_size
from vlmbias.stimuli.perturbations import BAND_NOISE, Perturbation
from vlmbias.stimuli.sets import Stimulus, StimulusSet

logger = logging.getLogger(__name__)

IMAGE_SIZE = 224
"""The short side of the images for which every level was published."""

_WORTH_KEEPING = 16
"""An image that shrinks to less than one in this many pixels is kept, so that a sweep decodes it once."""


@cached({}, key=lambda stimuli, perturbation: (stimuli.digest, _frames(perturbation)))
def size_for(stimuli: StimulusSet, perturbation: Perturbation | None) -> int | None:
    """The short side to bring this set's images to, or None if that would change none of them.

    It is settled on the whole set, so that raising `--limit` keeps a condition's key.
    """
    for count, stimulus in enumerate(stimuli.stimuli, 1):
        if count % 50_000 == 0:
            logger.info("Read the sizes of %s of %s images.", f"{count:,}", f"{len(stimuli.stimuli):,}")
        size = stored_size_of(stimulus)
        if _scaled(size, IMAGE_SIZE, _frames(perturbation)) != size:
            return IMAGE_SIZE
    return None


def shown_pixels(stimulus: Stimulus, perturbation: Perturbation | None, image_size: int | None) -> int:
    """How many pixels `present` gives, from the file's header alone. It refuses what is too large to work on."""
    if _frames(perturbation):
        return BAND_IMAGE_SIZE**2
    width, height = _scaled(stored_size_of(stimulus), image_size, frames=False)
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
    width, height = stored_size_of(stimulus)
    is_kept = _WORTH_KEEPING * shown_pixels(stimulus, perturbation, image_size) < width * height
    read = _kept if is_kept else _sized
    image = read(stimulus.path, stimulus.digest, stimulus.display, image_size, _frames(perturbation))
    return perturbation.apply(image, stimulus.digest, seed) if perturbation else image.copy()


def _sized(path: Path, digest: str, display: Display, image_size: int | None, frames: bool) -> Image.Image:
    """The image at the size to perturb it at. `digest` only serves as a key, so that a changed file is read again."""
    image = read_image(path, display)
    if (size := _scaled(image.size, image_size, frames)) != image.size:
        # Of Pillow's filters, Lanczos's keeps the most of the high frequencies.
        image = image.resize(size, Image.Resampling.LANCZOS)
    return centre_crop(image, BAND_IMAGE_SIZE) if frames else image


_kept = lru_cache(maxsize=512)(_sized)


@cached({}, key=lambda stimulus: stimulus.digest)
def stored_size_of(stimulus: Stimulus) -> tuple[int, int]:
    return stored_size(stimulus.path)


def _scaled(size: tuple[int, int], short_side: int | None, frames: bool) -> tuple[int, int]:
    width, height = size
    if short_side is None or (frames and width != height):
        return size
    return round(width * short_side / min(size)), round(height * short_side / min(size))


def _frames(perturbation: Perturbation | None) -> bool:
    """Whether the perturbation resizes and crops the image itself.

    An oblong image is then left to it. A square is still resized first, so that it is shown whole at any size.
    """
    return perturbation is not None and perturbation.kind == BAND_NOISE
