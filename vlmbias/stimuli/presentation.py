"""The pixels that an observer gets: a stimulus's image, brought to the size that levels are meant for and perturbed."""

from PIL import Image

from vlmbias.stimuli.images import MAX_PIXELS, UnreadableImage, read_image, stored_size
from vlmbias.stimuli.perturbations import BAND_NOISE, Perturbation
from vlmbias.stimuli.sets import Stimulus, StimulusSet

IMAGE_SIZE = 224
"""The short side of the images for which every level was published."""

_NEEDS_RESIZING: dict[tuple[str, bool], bool] = {}


def size_for(stimuli: StimulusSet, perturbation: Perturbation | None) -> int | None:
    """The short side to bring this set's images to, or None if that would change none of them.

    It is settled on the whole set, so that raising `--limit` keeps a condition's key.
    """
    key = stimuli.digest, _frames(perturbation)
    if key not in _NEEDS_RESIZING:
        sizes = (stored_size(stimulus.path) for stimulus in stimuli.stimuli)
        _NEEDS_RESIZING[key] = any(_scaled(size, IMAGE_SIZE, perturbation) != size for size in sizes)
    return IMAGE_SIZE if _NEEDS_RESIZING[key] else None


def present(stimulus: Stimulus, perturbation: Perturbation | None, image_size: int | None, seed: int) -> Image.Image:
    """The image with a short side of `image_size`, or as it is stored if that is None, and then perturbed."""
    image = read_image(stimulus.path)
    if image_size is not None:
        width, height = _scaled(image.size, image_size, perturbation)
        if width * height > MAX_PIXELS:
            raise UnreadableImage(stimulus.path, f"the image is too long and thin to enlarge to {image_size} px")
        # Of Pillow's filters, Lanczos's keeps the most of the high frequencies.
        image = image.resize((width, height), Image.Resampling.LANCZOS)
    return perturbation.apply(image, stimulus.digest, seed) if perturbation else image


def _scaled(size: tuple[int, int], short_side: int, perturbation: Perturbation | None) -> tuple[int, int]:
    width, height = size
    if _frames(perturbation) and width != height:
        return size
    return round(width * short_side / min(size)), round(height * short_side / min(size))


def _frames(perturbation: Perturbation | None) -> bool:
    """Whether it resizes and crops by itself. It does so alike for an oblong image of any size, but not a square."""
    return perturbation is not None and perturbation.kind == BAND_NOISE
