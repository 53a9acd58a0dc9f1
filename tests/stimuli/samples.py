"""Small sets of stimuli, written for a test."""

import hashlib

from PIL import Image

ROWS = [
    ("img/a.png", "polar bear", "café", "day"),
    ("img/b.png", "café", "犬", "night"),
    ("img/c.png", "犬", "polar bear", "day"),
    ("img/d.png", "café", "café", "night"),
]
HEADER = ("file", "outline", "surface", "light")


def write_images(root, *names):
    """A different small image under each name."""
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.frombytes("RGB", (4, 4), hashlib.shake_128(name.encode()).digest(48)).save(root / name)
    return root


def manifest_text(rows=ROWS, header=HEADER, separator=","):
    return "".join(separator.join(row) + "\n" for row in [header, *rows])


def write_manifest(root, rows=ROWS, header=HEADER, name="manifest.csv"):
    write_images(root, *(row[0] for row in rows))
    (root / name).write_text(manifest_text(rows, header), encoding="utf-8")
    return root / name


def as_rows(found):
    return [(s.id, *(s.labels[cue] for cue in found.cues), *s.columns.values()) for s in found.stimuli]


def write_card(root, text):
    (root / "card.toml").write_text(text, encoding="utf-8")
    return root
