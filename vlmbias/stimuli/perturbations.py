"""Changes to an image that weaken one cue, and the text that names them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
from PIL import Image

from vlmbias.errors import InputError, refuse_unknown
from vlmbias.stimuli import filters
from vlmbias.stimuli.images import centre_crop, to_array, to_image
from vlmbias.stimuli.randomness import seeded

BAND_NOISE = "band-noise"


@dataclass(frozen=True)
class Perturbation:
    """One kind of change at one level, such as `Perturbation("noise", 0.3)`."""

    kind: str
    level: float
    band: int | None = None
    """Only for `band-noise`, whose level is the SD. At SD 0 there is no band: it is the low-contrast baseline."""

    def __post_init__(self) -> None:
        refuse_unknown("perturbation", [self.kind], _KINDS)
        kind = _KINDS[self.kind]
        if not kind.lowest <= self.level <= kind.highest or (kind.whole and self.level % 1):
            raise InputError(
                f"The level of {self.kind} is {kind.meaning}: {'a whole number ' if kind.whole else ''}"
                f"from {kind.lowest:g} to {kind.highest:,g}, not {self.level:g}."
            )
        object.__setattr__(self, "level", abs(float(self.level)))
        if self.kind != BAND_NOISE and self.band is not None:
            raise InputError(f"Only {BAND_NOISE} has a band, and {self.kind} has none.")
        if self.kind == BAND_NOISE and (self.level or self.band is not None) and self.band not in filters.BANDS:
            raise InputError(f"{BAND_NOISE} needs a band from 0 to {filters.BANDS[-1]}, as in {BAND_NOISE}@3:0.08.")
        object.__setattr__(self, "band", int(self.band) if self.band is not None and self.level else None)

    @property
    def spec(self) -> str:
        """The text that `parse_perturbations` reads back: `noise:0.3`, or `band-noise@3:0.08`."""
        name = self.kind if self.band is None else f"{self.kind}@{self.band}"
        return f"{name}:{repr(self.level).removesuffix('.0')}"

    @property
    def random(self) -> bool:
        """Whether the seed matters."""
        return _KINDS[self.kind].random and self.level > 0

    def apply(self, image: Image.Image, digest: str, seed: int) -> Image.Image:
        """The changed image, as RGB. Its randomness depends only on the seed and the digest of the image's file."""
        # The level is left out, so that a sweep scales one field of noise and its points differ by the level alone.
        random = seeded(seed, digest, self.kind, self.band)
        return to_image(_KINDS[self.kind].change(image.convert("RGB"), self, random)).convert("RGB")


def parse_perturbations(specs: Iterable[str]) -> list[Perturbation]:
    """Read specs such as `noise:0.3`, the sweep `noise:0,0.1,0.3`, or `greyscale`. Repeats are dropped."""
    found = []
    for spec in [specs] if isinstance(specs, str) else specs:
        series, colon, levels = spec.lower().replace("=", ":").partition(":")
        name, at, band = series.strip().replace("_", "-").partition("@")
        refuse_unknown("perturbation", [name], _KINDS)
        kind = _KINDS[name]
        try:
            numbers = [kind.default] if not colon and kind.default else [float(text) for text in levels.split(",")]
            number = int(band) if at else None
        except ValueError:
            raise InputError(
                f"--perturb {spec!r} needs the form {name}{'@BAND' if name == BAND_NOISE else ''}:LEVEL, or several "
                f"levels with commas between them. A level is {kind.meaning}."
            ) from None
        found += [Perturbation(name, level, number) for level in numbers]
    return list(dict.fromkeys(found))


def _noise(image: Image.Image, how: Perturbation, random: np.random.Generator) -> np.ndarray:
    pixels = to_array(image)
    return pixels + how.level * random.standard_normal(pixels.shape)


def _patch_shuffle(image: Image.Image, how: Perturbation, random: np.random.Generator) -> np.ndarray:
    height, width = min(int(how.level), image.height), min(int(how.level), image.width)
    grid = (image.height // height, image.width // width)
    if grid == (1, 1) and how.level < max(image.size):
        raise InputError(
            f"Only one patch of {how.level:g} px fits an image of {image.width} x {image.height}, so nothing would "
            f"move. The largest that shuffles it is {max(image.size) // 2}."
        )
    return filters.shuffle_patches(to_array(image), (height, width), grid, random)


def _grid_shuffle(image: Image.Image, how: Perturbation, random: np.random.Generator) -> np.ndarray:
    rows, columns = min(int(how.level), image.height), min(int(how.level), image.width)
    patch = (image.height // rows, image.width // columns)
    return filters.shuffle_patches(to_array(image), patch, (rows, columns), random)


def _greyscale(image: Image.Image, how: Perturbation, random: np.random.Generator) -> np.ndarray:
    return (1 - how.level) * to_array(image) + how.level * to_array(image.convert("L"))[..., None]


def _blur(image: Image.Image, how: Perturbation, random: np.random.Generator) -> np.ndarray:
    from scipy.ndimage import gaussian_filter

    return gaussian_filter(to_array(image), sigma=(how.level, how.level, 0))


def _detail(image: Image.Image, how: Perturbation, random: np.random.Generator) -> np.ndarray:
    pixels = to_array(image)
    return pixels - _blur(image, how, random) + pixels.mean(axis=(0, 1))


def _bilateral(image: Image.Image, how: Perturbation, random: np.random.Generator) -> np.ndarray:
    if not how.level:
        return to_array(image)
    import cv2

    # Burgert et al. (2025) pair diameters 4 to 14 with colour sigmas 50 to 200. Other diameters follow that line.
    return cv2.bilateralFilter(np.asarray(image), int(how.level), 50 + 15 * (how.level - 4), 75) / 255


def _band_noise(image: Image.Image, how: Perturbation, random: np.random.Generator) -> np.ndarray:
    size = filters.BAND_IMAGE_SIZE
    grey = centre_crop(image, size).convert("L")
    noise = 0.0 if how.band is None else filters.band_noise(how.band, how.level, random)
    return filters.mask_with_noise(to_array(grey), noise)


@dataclass(frozen=True)
class _Kind:
    change: Callable[[Image.Image, Perturbation, np.random.Generator], np.ndarray]
    meaning: str
    lowest: float
    highest: float
    whole: bool = False
    random: bool = False
    default: float = 0


_CUTOFF = "the cutoff, as a share of the highest frequency"
_KINDS = {
    "noise": _Kind(_noise, "the standard deviation, where white is 1", 0, 4, random=True),
    "patch-shuffle": _Kind(_patch_shuffle, "a patch's side in pixels", 1, 10_000, whole=True, random=True),
    "grid-shuffle": _Kind(_grid_shuffle, "the number of patches along a side", 1, 10_000, whole=True, random=True),
    "low-pass": _Kind(lambda image, how, _: filters.low_pass(to_array(image), how.level), _CUTOFF, 0, 1),
    "high-pass": _Kind(lambda image, how, _: filters.high_pass(to_array(image), how.level), _CUTOFF, 0, 1),
    "greyscale": _Kind(_greyscale, "the share of grey in the blend", 0, 1, default=1),
    "blur": _Kind(_blur, "the Gaussian's sigma in pixels", 0, 200),
    "detail": _Kind(_detail, "the sigma in pixels of the blur that is taken away", 0.1, 200),
    "bilateral": _Kind(_bilateral, "the filter's diameter in pixels", 0, 64, whole=True),
    BAND_NOISE: _Kind(_band_noise, "the standard deviation before filtering", 0, 1, random=True),
}
