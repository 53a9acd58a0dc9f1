"""What the images themselves say about a probe. It is kept in the run folder, since trials don't show it."""

from collections.abc import Sequence

import numpy as np
from pydantic import TypeAdapter, ValidationError

from vlmbias.analysis import Caveat
from vlmbias.errors import InputError
from vlmbias.files import write_whole
from vlmbias.probes.recipes import COLOUR, CRITICAL_BAND, Recipe
from vlmbias.runs.folder import RunFolder
from vlmbias.stimuli import Stimulus, read_image
from vlmbias.stimuli.filters import BAND_IMAGE_SIZE

_LOOKED_AT = 256
_GREY_WITHIN = 2  # of 255: lossy formats leave a trace of colour in grey images
_SIZE_WITHIN = 0.15
_MANY = 0.1
_CAVEATS = TypeAdapter(list[Caveat])


def suit_to_images(recipe: Recipe, stimuli: Sequence[Stimulus]) -> tuple[Recipe, list[Caveat]]:
    """The recipe without steps that would change nothing, and what may mislead in the rest."""
    if recipe.name == CRITICAL_BAND.name:  # it makes every image grey and of one size
        return recipe, []
    spread = stimuli[:: -(-len(stimuli) // _LOOKED_AT)]
    sides, grey = np.array([_look_at(stimulus) for stimulus in spread]).T
    caveats = []
    if (np.abs(sides / BAND_IMAGE_SIZE - 1) > _SIZE_WITHIN).mean() > _MANY:
        sizes = f"{sides.min()}" if sides.min() == sides.max() else f"{sides.min()} to {sides.max()}"
        message = (
            f"The images' short side is {sizes} px, and the filters' levels are meant for {BAND_IMAGE_SIZE}. They act "
            "before the model resizes an image, so they remove less from larger ones and more from smaller ones. "
            "Resize the set to compare its figures with others."
        )
        caveats.append(Caveat(code="image_size", message=message))
    if COLOUR in recipe.series and grey.all() and all(_look_at(s)[1] for s in stimuli if len(spread) < len(stimuli)):
        return recipe.without_colour(), caveats
    if COLOUR in recipe.series and grey.mean() > _MANY:
        message = f"About {grey.mean():.0%} of the images are grey already, so the need for colour is understated."
        caveats.append(Caveat(code="grey_images", message=message))
    return recipe, caveats


def save_caveats(folder: RunFolder, recipe: Recipe, caveats: list[Caveat]) -> None:
    file = folder.path / f"probe-{recipe.name}.json"
    if caveats:
        write_whole(file, _CAVEATS.dump_json(caveats, indent=2) + b"\n")
    else:
        file.unlink(missing_ok=True)


def saved_caveats(folder: RunFolder, recipe: Recipe) -> list[Caveat]:
    file = folder.path / f"probe-{recipe.name}.json"
    try:
        return _CAVEATS.validate_json(file.read_bytes()) if file.is_file() else []
    except ValidationError as error:
        raise InputError(f"{file} is damaged. Run the probe on this folder to write it again.") from error


def _look_at(stimulus: Stimulus) -> tuple[int, bool]:
    """Its short side, and whether it is grey."""
    image = read_image(stimulus.path)
    red, green, blue = (np.asarray(band, dtype=np.int16) for band in image.split())
    return min(image.size), bool(max(np.abs(red - green).max(), np.abs(blue - green).max()) <= _GREY_WITHIN)
