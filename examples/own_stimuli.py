"""A Stroop set, in which a colour word conflicts with its ink: draw it, describe it and measure it.

Usage: python examples/own_stimuli.py [MODEL]
"""

import csv
import itertools
import sys
from pathlib import Path

from PIL import Image, ImageDraw

import vlmbias

COLOURS = ("blue", "green", "orange", "red")
CARD = """\
cues = ["word", "ink"]

[phrases]
word = "written word"
ink = "ink colour"
"""


def draw_stroop(folder: Path) -> Path:
    folder.mkdir(exist_ok=True)
    rows = [("file", "word", "ink", "font_size")]
    for (word, ink), size in itertools.product(itertools.permutations(COLOURS, 2), (24, 56)):
        image = Image.new("RGB", (224, 224), "white")
        ImageDraw.Draw(image).text((112, 112), word, fill=ink, anchor="mm", font_size=size)
        name = f"{len(rows):02d}.png"
        image.save(folder / name)
        rows.append((name, word, ink, str(size)))
    with (folder / "manifest.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    (folder / "card.toml").write_text(CARD)
    return folder


if __name__ == "__main__":
    stimuli = draw_stroop(Path("stroop"))
    for result in vlmbias.measure(*sys.argv[1:2], stimuli=stimuli, prompt=["word", "ink"], by="font_size"):
        print(f"prompt {result.prompt}, font size {result.group}: word bias {result.bias['word']}")
