"""The observer and stimuli with which version 0.1.0 wrote the search, the probe and the study in tests/fixtures.

The stored trials hold their answers and digests, so neither may change.
"""

import itertools
import re
import zlib

from PIL import Image

from vlmbias import Observer, Scores

LABELS = ("ant", "bee", "cow", "doe")


def write_conflicts(folder):
    """96 conflicts from 16 shape sources and 16 texture sources. A BMP's bytes don't depend on a compressor."""
    folder.mkdir(parents=True)
    pairs = itertools.permutations(enumerate(LABELS), 2)
    for ((i, first), (j, second)), copy, step in itertools.product(pairs, range(4), range(2)):
        other = (copy * (i + 1) + j + step) % 4
        image = Image.new("RGB", (8, 8), (60 * i, 60 * j, 4 * copy + other))
        image.save(folder / f"{first}{copy}-{second}{other}.bmp")
    return folder


def write_photos(folder):
    """Eight images with one label each."""
    for (i, label), copy in itertools.product(enumerate(LABELS), range(2)):
        (folder / label).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (32, 32), (60 * i, 60 * i, copy)).save(folder / label / f"{copy}.bmp")
    return folder


class Steerable(Observer):
    """Reads the shape off red and the texture off green, leans to the cue that it hears of, and likes option B."""

    revision = "1"

    def batch_size(self, ability):
        return 64

    def score_letters(self, images, questions):
        return [[self._scores(image.getpixel((0, 0)), q.text) for q in questions] for image in images]

    def _scores(self, pixel, text):
        instruction, *lines = text.splitlines()
        options = [line[3:] for line in lines if line[1:3] == ". "]
        lean = bool(re.search("texture|background", instruction)) - bool(re.search("shape|outline", instruction))
        follows_texture = zlib.crc32(bytes(pixel)) % 10 < 5 + 4 * lean
        seen = LABELS[round(pixel[follows_texture] / 60) % 4]
        return Scores([-0.4 if option == seen else -2 if place == 1 else -2.5 for place, option in enumerate(options)])
