"""The `shapes` generator: a big outline filled with a small repeated motif, from one list of forms."""

import colorsys
import itertools
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

_OVERSAMPLING = 4


def _polar(angles: np.ndarray, radii: np.ndarray | float = 1.0) -> np.ndarray:
    return np.stack([radii * np.sin(angles), -radii * np.cos(angles)], axis=1)


def _forms() -> dict[str, np.ndarray]:
    """Each form's corners, centred in a box of side 1, with y pointing down."""
    turn = np.linspace(0, 2 * np.pi, 120, endpoint=False)
    arm = [(-1, -3), (1, -3), (1, -1), (3, -1), (3, 1), (1, 1)]
    lobes = 13 * np.cos(turn) - 5 * np.cos(2 * turn) - 2 * np.cos(3 * turn) - np.cos(4 * turn)
    corners = {
        "circle": _polar(turn),
        "cross": np.array(arm + [(-x, -y) for x, y in arm]),
        "heart": np.stack([16 * np.sin(turn) ** 3, -lobes], axis=1),
        "square": _polar(turn[15::30]),
        "star": _polar(turn[::12], np.tile([1, 0.42], 5)),
        "triangle": _polar(turn[::40]),
    }
    return {name: (xy - (xy.min(0) + xy.max(0)) / 2) / np.ptp(xy, axis=0).max() for name, xy in corners.items()}


FORMS = _forms()


def draw_shapes(into: Path) -> None:
    random = np.random.default_rng(0)
    for number in range(1, 9):
        for outline, motif in itertools.permutations(FORMS, 2):
            side, step = 224 * _OVERSAMPLING, 16 * _OVERSAMPLING
            hue = random.random()
            fill, ink = (tuple(round(255 * c) for c in colorsys.hls_to_rgb(hue, v, 0.6)) for v in (0.82, 0.15))
            pattern = Image.new("RGB", (side, side), fill)
            for centre in itertools.product(range(step // 2, side, step), repeat=2):
                ImageDraw.Draw(pattern).polygon((FORMS[motif] * step * 0.75 + centre).ravel().tolist(), fill=ink)
            mask = Image.new("L", pattern.size)
            ImageDraw.Draw(mask).polygon(((FORMS[outline] * 0.9 + 0.5) * side).ravel().tolist(), fill=255)
            image = Image.composite(pattern, Image.new("RGB", pattern.size, "white"), mask).reduce(_OVERSAMPLING)
            (into / outline).mkdir(exist_ok=True)
            image.save(into / outline / f"{outline}{number}-{motif}{number}.png")
