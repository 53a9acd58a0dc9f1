"""A factorial experiment, from nothing to a paper's figure and table: does a larger word draw a model from a drawing?

Each drawing gets each word in two font sizes, and is also shown with none. The files are saved in `paper/`.

Usage: python examples/factorial.py [MODEL]
"""

import itertools
import sys

from PIL import Image, ImageDraw

import vlmbias

CORNERS = {"circle": 90, "hexagon": 6, "square": 4, "triangle": 3}
COLOURS = ("tomato", "gold", "skyblue", "plum")
LAYOUT = {
    "title": "Drawings against words",
    "introduction": "Each image shows a form with a word on it. We asked which of the two the model names.",
    "names": {"font_size": "font size (px)", "siglip-base-patch16-224": "SigLIP"},
    "width": 3.3,
    "font": "serif",
}


def row(form: str, colour: str, word: str | None, size: int | None) -> dict:
    image = Image.new("RGB", (224, 224), "white")
    pen = ImageDraw.Draw(image)
    pen.regular_polygon((112, 112, 100), CORNERS[form], fill=colour)
    if word:
        pen.text((112, 112), word, fill="black", anchor="mm", font_size=size)
    # The images that share a drawing are not independent, and the source column says which those are.
    return {"image": image, "drawing": form, "word": word or "(none)", "drawing_source": colour, "font_size": size}


drawings = list(itertools.product(CORNERS, COLOURS))
rows = [row(*drawing, word, size) for drawing in drawings for word in CORNERS for size in (16, 44)]
rows += [row(*drawing, None, None) for drawing in drawings]
stimuli = vlmbias.load_stimuli(rows, ["drawing", "word"], card={"name": "drawings-and-words"})

model = sys.argv[1] if sys.argv[1:] else "google/siglip-base-patch16-224"
results = vlmbias.measure(model, stimuli, by="font_size")
print(results.summary[["group", "n", "drawing_bias", "accuracy"]])
vlmbias.write_report(results, "factorial.html", layout=LAYOUT, figures="paper", formats=["pdf", "tex"])
