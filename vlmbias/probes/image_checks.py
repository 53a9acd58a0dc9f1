"""What the images themselves say about a probe. It is kept in the run folder, since trials don't show it."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np
from pydantic import TypeAdapter, ValidationError

from vlmbias.analysis import Caveat
from vlmbias.errors import InputError
from vlmbias.probes.recipes import CRITICAL_BAND, Recipe
from vlmbias.stimuli import Stimulus
from vlmbias.stimuli.images import has_colour, stored_size
from vlmbias.stimuli.presentation import IMAGE_SIZE
from vlmbias.storage.files import write_whole
from vlmbias.trials import Origin

T = TypeVar("T")

_SIZE_WITHIN = 0.15
_MANY = 0.1
_CAVEATS, _TEXTS = TypeAdapter(list[Caveat]), TypeAdapter(list[str])
_GREY_FILE = "grey-images.json"


def size_caveats(recipe: Recipe, stimuli: Sequence[Stimulus], *, as_stored: bool) -> Iterator[Caveat]:
    """A warning if many images are too small, or, where they are not resized, far from the size that is meant."""
    sides = np.array([min(stored_size(stimulus.path)) for stimulus in stimuli])
    small, large = sides < IMAGE_SIZE * (1 - _SIZE_WITHIN), sides > IMAGE_SIZE * (1 + _SIZE_WITHIN)
    if as_stored and recipe.name != CRITICAL_BAND.name:  # its noise resizes every image anyway
        if (small | large).mean() > _MANY:
            sizes = f"{sides.min()}" if sides.min() == sides.max() else f"{sides.min()} to {sides.max()}"
            yield Caveat(
                "image_size",
                f"The images' short side is {sizes} px, and the filters' levels are meant for {IMAGE_SIZE}, so they "
                "remove less from larger images and more from smaller ones. Leave out --stored-size.",
            )
    elif small.mean() > _MANY:
        yield Caveat(
            "small_images",
            f"{small.mean():.0%} of the images are well under {IMAGE_SIZE} px, down to {sides.min()}. Enlarging "
            "adds no fine detail, so the figures understate the model's use of it. Use larger images.",
        )


def is_grey(stimulus: Stimulus) -> bool:
    """Whether it has no colour to remove."""
    return not has_colour(stimulus.image())


def save_caveats(folder: Path, recipe: Recipe, image_size: int | None, caveats: list[Caveat]) -> None:
    file = _caveats_file(folder, recipe, image_size)
    if caveats:
        write_whole(file, _CAVEATS.dump_json(caveats, indent=2) + b"\n")
    else:
        file.unlink(missing_ok=True)


def saved_caveats(folder: Path, recipe: Recipe, image_size: int | None) -> list[Caveat]:
    return _read(_caveats_file(folder, recipe, image_size), _CAVEATS)


def save_grey(folder: Path, stimuli: Sequence[Stimulus]) -> None:
    """Add these to the grey images that the folder has recorded. Their checksums stay true when the set changes."""
    if (digests := {each.digest for each in stimuli}) - (held := set(_read(folder / _GREY_FILE, _TEXTS))):
        write_whole(folder / _GREY_FILE, _TEXTS.dump_json(sorted(held | digests), indent=2) + b"\n")


def saved_grey(origin: Origin) -> set[str]:
    """Their ids. The file may name an image by its checksum or by its id."""
    named = origin.stimuli[["id", "digest"]].isin(_read(origin.folder / _GREY_FILE, _TEXTS))
    return set(origin.stimuli["id"][named.any(axis=1)])


def _caveats_file(folder: Path, recipe: Recipe, image_size: int | None) -> Path:
    return folder / f"probe-{recipe.name}{f'-{image_size}' if image_size else ''}.json"


def _read(file: Path, adapter: TypeAdapter[list[T]]) -> list[T]:
    try:
        return adapter.validate_json(file.read_bytes()) if file.is_file() else []
    except ValidationError as error:
        raise InputError(f"{file} is damaged. Delete it, and run the probe on this folder again.") from error
