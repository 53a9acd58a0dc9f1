"""Image files, read as a person sees them in a viewer."""

import os.path
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import numpy as np
from PIL import ExifTags, Image, ImageColor, ImageOps, UnidentifiedImageError

from vlmbias.errors import InputError, VlmbiasError, first_line
from vlmbias.stimuli.depths import UnclearDepth, eight_bits, is_deep, tagged_levels

MAX_PIXELS = 80_000_000
LARGE_PIXELS = 4096 * 4096
CROP_SHARE = 224 / 256

_FORMATS = {
    "PNG": (".png",),
    "JPEG": (".jpg", ".jpeg", ".jpe", ".jfif"),
    "WEBP": (".webp",),
    "TIFF": (".tif", ".tiff"),
    "BMP": (".bmp",),
    "GIF": (".gif",),
    "PPM": (".ppm", ".pgm", ".pbm"),
    "AVIF": (".avif",),
}
SUFFIXES = frozenset(suffix for suffixes in _FORMATS.values() for suffix in suffixes)
_VISIBLE = 24  # of 255
_SPECKS = 0.001
# Decoding needs several copies, so threads that each had a large image would need gigabytes each.
_ONE_LARGE_IMAGE = threading.Lock()


class UnreadableImage(InputError):
    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(f"{path}: {reason}.")
        self.path, self.reason = path, reason

    def __reduce__(self) -> tuple[type, tuple[Path, str]]:
        return type(self), (self.path, self.reason)


def is_image(name: str) -> bool:
    return os.path.splitext(name)[1].lower() in SUFFIXES  # noqa: PTH122 - a Path for each cell of a table is slow


@dataclass(frozen=True)
class Display:
    """How to turn a file into pixels, where the file leaves that open. A card gives `white` and `background`."""

    white: float | None = None
    """The value of white in images with more than 8 bits."""
    background: str | None = None
    """The CSS colour behind transparent images."""
    was_misread: bool = False
    """Whether version 0.1.0 read the file wrongly. It changes the set's digest, so that no such trial is reused."""


AS_STORED = Display()


def read_image(path: str | Path, display: Display = AS_STORED, *, least_side: int | None = None) -> Image.Image:
    """The image upright, opaque and as 8-bit RGB. Its file name and metadata, which may hold the answer, are gone.

    `least_side` lets a JPEG be decoded smaller, down to that side. That is quicker, but not fit to show to a model.
    """
    layers = read_layers(Path(path), display, least_side=least_side)
    if layers.mode == "RGB":
        return layers
    ground = display.background or "white"
    flat = Image.new("RGB", layers.size, ground)
    flat.paste(layers, mask=layers)
    if _vanishes(layers, ground):
        raise UnreadableImage(
            Path(path),
            f"it is {ground} on a transparent ground, so it would be blank on {ground}; give the ground another colour "
            f'in a card.toml beside the images, as `background = "{"grey" if display.background else "black"}"`',
        )
    return flat


def read_layers(path: Path, display: Display = AS_STORED, *, least_side: int | None = None) -> Image.Image:
    """The image upright, as 8-bit RGB, or RGBA if it has transparency."""
    with _opened(path) as file:
        if least_side:
            file.draft(None, (least_side, least_side))
        with _ONE_LARGE_IMAGE if file.width * file.height > LARGE_PIXELS else nullcontext():
            image = eight_bits(file, path, display.white) if is_deep(file) else file
            image.load()
            ImageOps.exif_transpose(image, in_place=True)
            mode = "RGBA" if image.has_transparency_data else "RGB"
            # `convert` copies the pixels even if the mode is right. `_new` detaches them from the file without a copy.
            layers = image._new(image.im) if image.mode == mode else image.convert(mode)
    layers.info = {}
    return layers


def was_misread(path: Path) -> bool:
    """Whether version 0.1.0 showed other pixels for it: a TIFF with levels of its own, or one that it scrambled."""
    if not path.name.lower().endswith(_FORMATS["TIFF"]):
        return False
    with _opened(path) as file:
        is_mapped = file.info.get("compression") == "raw" and file.mode != "RGB"
        return bool(tagged_levels(file)) or (is_mapped and file.getexif().get(ExifTags.Base.Orientation, 1) > 4)


def stored_size(path: Path) -> tuple[int, int]:
    """The two sides, from the file's header alone, and so perhaps not upright."""
    with _opened(path) as file:
        return file.size


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    too_large = f"the image is past the limit of {MAX_PIXELS:,} pixels"
    Image.init()
    formats = [name for name in _FORMATS if name in Image.OPEN]
    try:
        # Given a path, Pillow maps a plain TIFF into memory, and then scrambles one that is stored on its side.
        with path.open("rb") as content, Image.open(content, formats=formats) as file:
            if file.width * file.height > MAX_PIXELS:
                raise UnreadableImage(path, too_large)
            yield file
    except UnreadableImage:
        raise
    except MemoryError as error:
        raise VlmbiasError(f"Memory ran out on reading {path}. Free some, or use smaller images.") from error
    except UnclearDepth as error:
        raise UnreadableImage(path, str(error)) from error
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise UnreadableImage(path, too_large) from error
    except FileNotFoundError as error:
        raise UnreadableImage(path, "the file does not exist") from error
    except UnidentifiedImageError as error:
        reason = "the file is broken, or not an image in a format that vlmbias reads"
        if path.name.lower().endswith(_FORMATS["TIFF"]):
            reason += "; save a TIFF of 64-bit values or of colour floats with 8 or 16 bits"
        raise UnreadableImage(path, reason) from error
    except (OSError, ValueError, SyntaxError, EOFError, struct.error) as error:
        raise UnreadableImage(path, f"the image is broken or truncated ({first_line(error)})") from error


def _vanishes(layers: Image.Image, ground: str) -> bool:
    """Whether the opaque parts have the colour of the ground, so that the image would look blank on it."""
    alpha = layers.getchannel("A")
    low, high = cast(tuple[int, int], alpha.getextrema())
    if high - low < _VISIBLE:
        return False
    drawn = alpha.point(lambda opacity: 255 if opacity > (low + high) / 2 else 0)
    counts = np.reshape(layers.histogram(drawn), (4, 256))[:3]
    stands_out = np.abs(np.arange(256) - np.array(ImageColor.getrgb(ground)[:3])[:, None]) > _VISIBLE
    visible, inked = (counts * stands_out).sum(axis=1).max(), counts[0].sum()
    return bool(visible <= _SPECKS * inked or visible <= min(_SPECKS * layers.width * layers.height, inked / 20))


def hex_colour(css: str) -> str:
    """A CSS colour as `#rrggbb`, without its opacity."""
    try:
        return "#" + bytes(ImageColor.getrgb(css.strip())[:3]).hex()
    except ValueError as error:
        raise InputError(f"{first_line(error)}. Give a CSS name such as navy, or #rrggbb.") from None


def to_array(image: Image.Image) -> np.ndarray:
    """Pixels in [0, 1]."""
    return np.asarray(image, dtype=np.float64) / 255


def to_image(pixels: np.ndarray) -> Image.Image:
    """Pixels clamped to [0, 1] and rounded to 8 bits."""
    return Image.fromarray(np.rint(np.clip(pixels.astype(np.float64), 0, 1) * 255).astype(np.uint8))


def has_colour(image: Image.Image) -> bool:
    """Lossy formats leave a trace of colour in a grey image, which does not count."""
    red, green, blue = (np.asarray(band, dtype=np.int16) for band in image.split())
    return bool(max(np.abs(red - green).max(), np.abs(blue - green).max()) > 2)


def centre_crop(image: Image.Image, size: int = 224, *, enlarge: bool = True) -> Image.Image:
    """ImageNet's framing: the short side resized to 256/224 of `size`, and then the centre square.

    An image that has that size already is taken to be framed. Enlarging it would weaken its high frequencies.
    Without `enlarge`, a smaller image than that framing needs is only cropped. It must then cover `size`.
    """
    if image.size == (size, size):
        return image
    scale = size / CROP_SHARE / min(image.size)
    scale = scale if enlarge else min(scale, 1)
    width, height = round(image.width * scale), round(image.height * scale)
    left, top = (width - size) // 2, (height - size) // 2
    return image.resize((width, height), Image.Resampling.BILINEAR).crop((left, top, left + size, top + size))
