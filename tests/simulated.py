"""A small stimulus set whose pixels tell its labels, and an observer that reads them off."""

import itertools

import numpy as np
from PIL import Image

from vlmbias import Observer, Question, Scores

LABELS = ("ant", "bee", "cow", "doe")


def write_set(folder, copies=2):
    """Red tells the first cue's label, green the second's, and blue the copy: 32 images, of which 24 conflict."""
    folder.mkdir(parents=True)
    for (i, first), (j, second), copy in itertools.product(enumerate(LABELS), enumerate(LABELS), range(1, copies + 1)):
        Image.new("RGB", (32, 32), (60 * i, 60 * j, copy)).save(folder / f"{first}{copy}-{second}{copy}.png")
    return folder


class PixelReader(Observer):
    """Names the first cue, or the second if the question holds "texture". `asked` lists what it was asked."""

    is_pinned = True  # so that `asked` holds no stored trial that was only checked

    def __init__(self):
        self.asked = []

    def score_letters(self, images, questions):
        return [[self._scores(image, q, self._options(q)) for q in questions] for image in images]

    def score_labels(self, images, questions):
        return [[self._scores(image, q, q.choices) for q in questions] for image in images]

    def _options(self, question):
        return [line[3:] for line in question.text.splitlines() if line[1:3] == ". "]

    def _scores(self, image, question, options):
        pixel = image.getpixel((0, 0))
        self.asked.append((pixel, question.text))
        seen = LABELS[round(pixel["texture" in question.text] / 60) % len(LABELS)]
        return Scores(np.log([0.7 if option == seen else 0.09 for option in options]))


class Checkpoint(PixelReader):
    """Follows the first cue in the copies up to `copies`, and the second in the others."""

    def __init__(self, copies=0):
        super().__init__()
        self.copies, self.revision = copies, str(copies)

    def _scores(self, image, question, options):
        follows_first = image.getpixel((0, 0))[2] <= self.copies and "texture" not in question.text
        return super()._scores(image, Question("" if follows_first else "texture"), options)
