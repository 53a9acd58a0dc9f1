"""An observer that follows its system prompt, its worked examples and its own reasoning."""

import numpy as np

from tests.simulated import LABELS, PixelReader
from vlmbias import CutOff, Scores


def label_in(image, cue):
    return LABELS[image.getpixel((0, 0))[cue] // 60]


def options_in(text):
    return [line[3:] for line in text.splitlines() if line[1:3] == ". "]


class Talker(PixelReader):
    """It names the shape, unless it is told of textures, has written of them, or all its examples name the texture."""

    takes_turns = True

    def __init__(self):
        super().__init__()
        self.heard = []

    def generate(self, images, questions):
        def reply(image, question):
            if not question.thinks:
                return "A"
            text = f"<think>The texture is {label_in(image, 1)}</think>"
            return text if question.max_tokens >= len(text) else CutOff(text[: question.max_tokens])

        return [[reply(image, question) for question in questions] for image in images]

    def _scores(self, image, question, options):
        self.heard.append((image, question))
        said = [turn.text for turn in question.conversation]
        by_texture = [self._worked(*pair) == label_in(pair[0].image, 1) for pair in examples_in(question)]
        cue = any("texture" in text for text in said) or (bool(by_texture) and all(by_texture))
        return Scores(np.log([0.7 if option == label_in(image, cue) else 0.09 for option in options]))

    def _worked(self, asked, answer):
        options = options_in(asked.text)
        return options["ABCD".index(answer.text[-1])] if options else answer.text.split()[-1].rstrip(".")


def examples_in(question):
    """Each example's two turns."""
    turns = [turn for turn in question.earlier if turn.role != "system"]
    return list(zip(turns[::2], turns[1::2], strict=True))
