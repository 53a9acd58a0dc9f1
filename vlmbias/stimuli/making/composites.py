"""Conflicts made from a user's own images: frequency hybrids, and silhouettes filled with textures."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import numpy as np
from cachetools import RRCache, cached
from PIL import Image, ImageOps

from vlmbias.errors import InputError
from vlmbias.stimuli import filters
from vlmbias.stimuli.cards import STANDARD, known_card
from vlmbias.stimuli.images import centre_crop, hex_colour, read_layers, to_array, to_image
from vlmbias.stimuli.making.generating import check_options, pair_sources, refuse_filled, write_set
from vlmbias.stimuli.making.sources import inherited_facts, large_enough, one_cue
from vlmbias.stimuli.reading.listing import spelling_key
from vlmbias.stimuli.sets import Stimulus, StimulusSet

Figure = Literal["auto", "dark", "light"]

_PIXELS_KEPT = 100_000_000


def make_frequency(
    photos: str | Path,
    out: str | Path,
    *,
    cutoff: float = 0.3,
    count: int | None = None,
    seed: int = 0,
    pixels: int = 224,
    enlarge: bool = False,
) -> Path:
    """Write grey hybrids of one photo's low band and another's high band. The cutoff doesn't change the pairing."""
    check_options(count, pixels)
    if not (0 < cutoff < 1 and int(cutoff * (pixels // 2)) > 0):
        raise InputError(
            f"--cutoff must leave something in both bands: from {2 / pixels:.3f} to below 1, not {cutoff}."
        )
    refuse_filled(Path(out))
    sources = one_cue(photos, out)
    sources = sources if enlarge else large_enough(sources, pixels)
    framed = _once(lambda photo: centre_crop(photo.image().convert("L"), pixels, enlarge=enlarge), pixels)

    def hybrid(low: Stimulus, high: Stimulus) -> Image.Image:
        coarse, fine = (to_array(framed(photo)) for photo in (low, high))
        return to_image(filters.low_pass(coarse, cutoff) + filters.high_pass(fine, cutoff))

    known = known_card("frequency-cue-conflict")
    card = {
        "description": f"Frequency hybrids of {sources.name}, cutoff {cutoff}, seed {seed}; not the published set",
        "cues": known.cues,
        "phrases": known.phrases,
    }
    return _compose(Path(out), card, (sources, sources), hybrid, count, seed, ".jpg", cutoff=cutoff)


def make_silhouette_texture(
    masks: str | Path,
    textures: str | Path,
    out: str | Path,
    *,
    count: int | None = None,
    seed: int = 0,
    pixels: int = 224,
    background: str = "white",
    figure: Figure = "auto",
    enlarge: bool = False,
) -> Path:
    """Write silhouettes that are filled with another class's texture. `figure` says which part of a mask is filled."""
    check_options(count, pixels)
    ground = hex_colour(background)
    refuse_filled(Path(out))
    outlines, fills = one_cue(masks, out, decode=False), one_cue(textures, out)
    sources = (outlines, fills if enlarge else large_enough(fills, pixels))
    figure = _figure_of(sources[0]) if figure == "auto" else figure

    def stencil(mask: Stimulus) -> Image.Image:
        shades, levels, cut_out = _shades(mask)
        inside = to_image((levels if cut_out or figure == "light" else 1 - levels)[None])
        return ImageOps.pad(shades.point(list(inside.tobytes())), (pixels, pixels))

    inside_of = _once(stencil, pixels)
    fitted = _once(lambda texture: ImageOps.fit(texture.image(), (pixels, pixels)), pixels)

    def filled(mask: Stimulus, texture: Stimulus) -> Image.Image:
        image = Image.new("RGB", (pixels, pixels), ground)
        image.paste(fitted(texture), mask=inside_of(mask))
        return image

    card = {
        "description": f"Silhouettes of {sources[0].name} filled with textures of {sources[1].name}, seed {seed}",
        "cues": known_card(STANDARD).cues,
    }
    return _compose(Path(out), card, sources, filled, count, seed, ".png")


def _once(prepare: Callable[[Stimulus], Image.Image], side: int) -> Callable[[Stimulus], Image.Image]:
    """`prepare`, with its results cached. A source image serves many stimuli, and may be a large photo."""
    # The images are used in turn, so dropping the least recently used would always drop the next one needed.
    return cached(RRCache(_PIXELS_KEPT // side**2), key=lambda source: source.id)(prepare)


def _shades(mask: Stimulus) -> tuple[Image.Image, np.ndarray, bool]:
    """A mask in grey, the value from 0 to 1 of each of its 256 shades, and whether the shades are its opacity."""
    layers = read_layers(mask.path, mask.display)
    cut_out = layers.mode == "RGBA" and np.asarray(layers.getchannel("A")).min() < 128
    shades = layers.getchannel("A") if cut_out else layers.convert("L")
    low, high = np.array(shades.getextrema()) / 255
    if low == high:
        raise InputError(f"The mask {mask.path} is blank.")
    return shades, (np.arange(256) / 255 - low) / (high - low), cut_out


def _figure_of(masks: StimulusSet) -> Figure:
    """Whether the objects are dark or light: the opposite of the borders. All masks decide, as some are cut off."""
    borders = {}
    for mask in masks.stimuli:
        shades, levels, cut_out = _shades(mask)
        if not cut_out:
            values = np.asarray(shades)
            borders[mask.id] = levels[np.concatenate([values[0], values[-1], values[:, 0], values[:, -1]])].mean()
    on_light = [id for id, border in borders.items() if border > 0.9]
    on_dark = [id for id, border in borders.items() if border < 0.1]
    if on_light and on_dark:
        raise InputError(
            f"The mask {on_light[0]} has a light border and {on_dark[0]} a dark one. "
            "Draw all masks one way, or give --figure dark or light if they are."
        )
    if borders and not on_light and not on_dark:
        raise InputError(f"No mask of {masks.name} has a plain border. Give --figure dark or light.")
    return "dark" if on_light else "light"


def _compose(
    out: Path,
    card: dict[str, Any],
    sources: tuple[StimulusSet, StimulusSet],
    join: Callable[[Stimulus, Stimulus], Image.Image],
    count: int | None,
    seed: int,
    suffix: str,
    **columns: object,
) -> Path:
    """Pair the images of two sets, join each pair into a stimulus, and write the new set."""
    # The two sets may spell one class differently.
    spellings: dict[str, str] = {}
    for label in (*sources[0].labels, *sources[1].labels):
        spellings.setdefault(spelling_key(label), label)

    def label_of(source: Stimulus) -> str:
        (label,) = source.labels.values()
        return spellings[spelling_key(label)]

    classes: tuple[dict[str, list[Stimulus]], ...] = ({}, {})
    for found, by_label in zip(sources, classes, strict=True):
        for source in found.stimuli:
            by_label.setdefault(label_of(source), []).append(source)
    pairs = pair_sources(classes[0], classes[1], count, seed)

    def stimulus(pair: tuple[Stimulus, Stimulus]) -> tuple[Image.Image, dict[str, Any]]:
        by_cue = dict(zip(card["cues"], pair, strict=True))
        row = {cue: label_of(source) for cue, source in by_cue.items()}
        return join(*pair), row | {f"{cue}_source": source.id for cue, source in by_cue.items()} | columns

    return write_set(out, card | inherited_facts(sources, spellings), map(stimulus, pairs), suffix)
