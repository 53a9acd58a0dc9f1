"""Image files, read as a person sees them in a viewer."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePath

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from vlmbias.errors import InputError, first_line

MAX_PIXELS = 80_000_000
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
_CLUTTER = frozenset({"__macosx", "thumbs.db", "desktop.ini", "__pycache__", "@eadir", "$recycle.bin"})


class UnreadableImage(InputError):
    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(f"{path}: {reason}.")
        self.path, self.reason = path, reason

    def __reduce__(self) -> tuple[type, tuple[Path, str]]:
        return type(self), (self.path, self.reason)


def is_clutter(name: str) -> bool:
    """Whether a file or folder is one that systems and notebooks leave behind."""
    return name.startswith((".", "~$")) or name.casefold() in _CLUTTER


def is_image(name: str) -> bool:
    return PurePath(name).suffix.lower() in SUFFIXES


def read_image(path: str | Path) -> Image.Image:
    """The image upright, on white and as 8-bit RGB. Its file name and metadata, which may hold the answer, are gone."""
    layers = read_layers(Path(path))
    flat = Image.new("RGB", layers.size, "white")
    flat.paste(layers, mask=layers if layers.mode == "RGBA" else None)
    return flat


def read_layers(path: Path) -> Image.Image:
    """The image upright, as 8-bit RGB, or RGBA if it has transparency."""
    with _opened(path) as file:
        file.load()
        image = _eight_bits(ImageOps.exif_transpose(file), path)
        return image.convert("RGBA" if image.has_transparency_data else "RGB")


def stored_size(path: Path) -> tuple[int, int]:
    """The two sides, from the file's header alone, and so perhaps not upright."""
    with _opened(path) as file:
        return file.size


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    too_large = f"the image is past the limit of {MAX_PIXELS:,} pixels"
    Image.init()
    try:
        with Image.open(path, formats=[name for name in _FORMATS if name in Image.OPEN]) as file:
            if file.width * file.height > MAX_PIXELS:
                raise UnreadableImage(path, too_large)
            yield file
    except UnreadableImage:
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise UnreadableImage(path, too_large) from error
    except FileNotFoundError as error:
        raise UnreadableImage(path, "the file does not exist") from error
    except UnidentifiedImageError as error:
        raise UnreadableImage(path, "the file is broken, or not an image in a format that vlmbias reads") from error
    except (OSError, ValueError, SyntaxError, EOFError, struct.error) as error:
        raise UnreadableImage(path, f"the image is broken or truncated ({first_line(error)})") from error


def _eight_bits(image: Image.Image, path: Path) -> Image.Image:
    """Pillow's own conversion clips deep grey at 255, which turns nearly all of it white."""
    if image.mode != "F" and not image.mode.startswith("I"):
        return image
    values = np.asarray(image)
    white = 1 if image.mode == "F" else 65535
    if not (values.min() >= 0 and values.max() <= white):
        raise UnreadableImage(path, f"its pixel values leave the range 0 to {white}; save it with 8 or 16 bits")
    grey = to_image(values / white)
    if "transparency" in image.info:
        grey.putalpha(to_image(values != image.info["transparency"]))
    return grey


def to_array(image: Image.Image) -> np.ndarray:
    """Pixels in [0, 1]."""
    return np.asarray(image, dtype=np.float64) / 255


def to_image(pixels: np.ndarray) -> Image.Image:
    """Pixels clamped to [0, 1] and rounded to 8 bits."""
    return Image.fromarray(np.rint(np.clip(pixels.astype(np.float64), 0, 1) * 255).astype(np.uint8))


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
