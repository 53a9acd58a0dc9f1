"""A classifier's preprocessing without its centre crop, for images that are framed already.

The usual preprocessing enlarges an image of 224 px and cuts its edges off. That also changes the grain of any noise
and the cutoff of any filter in it.
"""

import copy
import itertools
from collections.abc import Callable
from typing import Any

from PIL import Image, ImageOps

from vlmbias.errors import InputError
from vlmbias.stimuli.presentation import IMAGE_SIZE

FRAMED = (IMAGE_SIZE, IMAGE_SIZE)


def without_crop(preprocessing: Any, pixels_of: Callable[[Any, Image.Image], Any], model: str) -> Any:
    """A copy of a transform or a processor that resizes straight to the model's size. `pixels_of` applies one."""
    changed = copy.deepcopy(preprocessing)
    _resize_to_crop(getattr(changed, "val_transforms", changed))
    blank = Image.new("RGB", FRAMED, "white")
    with_edge = ImageOps.expand(ImageOps.crop(blank, 1), 1, "black")
    if pixels_of(changed, blank).equal(pixels_of(changed, with_edge)):
        raise InputError(
            f"The preprocessing of {model} cuts off the edges of an image, in a way that can't be switched off. "
            "Give the loaded model with a transform that only resizes."
        )
    return changed


def _resize_to_crop(preprocessing: Any) -> None:
    """Each library keeps the two sizes in its own way."""
    for resize, crop in itertools.pairwise(getattr(preprocessing, "transforms", ())):
        if "Resize" in type(resize).__name__ and "CenterCrop" in type(crop).__name__:
            resize.size = crop.size
    if hasattr(preprocessing, "resize_size"):  # what torchvision's weights come with
        preprocessing.resize_size = preprocessing.crop_size
    if getattr(preprocessing, "crop_pct", None):
        preprocessing.crop_pct = 1.0
    if getattr(preprocessing, "do_center_crop", False):
        preprocessing.size = preprocessing.crop_size
