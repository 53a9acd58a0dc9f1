"""Conflicts made from a user's own images: frequency hybrids, and silhouettes filled with textures."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from PIL import Image, ImageOps

from vlmbias.errors import InputError
from vlmbias.stimuli import filters
from vlmbias.stimuli.cards import STANDARD, known_card
from vlmbias.stimuli.images import centre_crop, read_image, read_layers, stored_size, to_array, to_image
from vlmbias.stimuli.licences import may_redistribute
from vlmbias.stimuli.listing import spelling_key
from vlmbias.stimuli.loading import load_stimuli
from vlmbias.stimuli.making import check_options, pair_sources, refuse_filled, write_set
from vlmbias.stimuli.sets import Stimulus, StimulusSet
from vlmbias.stimuli.shapes import rgb

logger = logging.getLogger(__name__)

Figure = Literal["auto", "dark", "light"]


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
    sources = _one_cue(photos, out)
    sources = sources if enlarge else _large_enough(sources, pixels)

    def hybrid(low: Stimulus, high: Stimulus) -> Image.Image:
        greys = [read_image(photo.path).convert("L") for photo in (low, high)]
        coarse, fine = (to_array(centre_crop(grey, pixels, enlarge=enlarge)) for grey in greys)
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
    ground = rgb(background)
    refuse_filled(Path(out))
    outlines, fills = _one_cue(masks, out), _one_cue(textures, out)
    sources = (outlines, fills if enlarge else _large_enough(fills, pixels))
    figure = _figure_of(sources[0]) if figure == "auto" else figure

    def filled(mask: Stimulus, texture: Stimulus) -> Image.Image:
        values, cut_out = _shades(mask)
        image = Image.new("RGB", (pixels, pixels), ground)
        inside = ImageOps.pad(to_image(values if cut_out or figure == "light" else 1 - values), image.size)
        image.paste(ImageOps.fit(read_image(texture.path), image.size), mask=inside)
        return image

    card = {
        "description": f"Silhouettes of {sources[0].name} filled with textures of {sources[1].name}, seed {seed}",
        "cues": known_card(STANDARD).cues,
    }
    return _compose(Path(out), card, sources, filled, count, seed, ".png")


def _one_cue(spec: str | Path, out: str | Path) -> StimulusSet:
    if Path(spec).is_dir() and Path(out).resolve().is_relative_to(Path(spec).resolve()):
        raise InputError(
            f"{out} lies in {spec}, where each new image would be taken for a source. Choose another --out."
        )
    sources = load_stimuli(spec)
    if len(sources.cues) != 1:
        raise InputError(
            f"{spec} has the cues {', '.join(sources.cues)}. Sources need one, as in a folder for each class."
        )
    return sources


def _large_enough(sources: StimulusSet, pixels: int) -> StimulusSet:
    """Without the images that would have to be enlarged, which would weaken the very cue that they are to give."""
    sides = {source.id: min(stored_size(source.path)) for source in sources.stimuli}
    kept = tuple(source for source in sources.stimuli if sides[source.id] >= pixels)
    (cue,) = sources.cues
    if lost := {source.labels[cue] for source in sources.stimuli} - {source.labels[cue] for source in kept}:
        raise InputError(
            f"Every image of {min(lost)!r} in {sources.name} is under {pixels} px on its short side, and enlarging "
            "would weaken its fine detail, and so move the bias. Use larger images, lower --pixels, or add --enlarge."
        )
    if small := [id for id, side in sides.items() if side < pixels]:
        logger.warning(
            "%d of the %d images of %s are under %d px, such as %s, and are left out.",
            *(len(small), len(sides), sources.name, pixels, small[0]),
        )
    return replace(sources, stimuli=kept)


def _shades(mask: Stimulus) -> tuple[np.ndarray, bool]:
    """A mask's values from 0 to 1, and whether they are its opacity."""
    layers = read_layers(mask.path)
    cut_out = layers.mode == "RGBA" and np.asarray(layers.getchannel("A")).min() < 128
    values = to_array(layers.getchannel("A") if cut_out else layers.convert("L"))
    if not np.ptp(values):
        raise InputError(f"The mask {mask.path} is blank.")
    return (values - values.min()) / np.ptp(values), cut_out


def _figure_of(masks: StimulusSet) -> Figure:
    """The shade that the borders lack. It is settled for the whole set, since an object may run off its image."""
    borders = {}
    for mask in masks.stimuli:
        values, cut_out = _shades(mask)
        if not cut_out:
            borders[mask.id] = np.concatenate([values[0], values[-1], values[:, 0], values[:, -1]]).mean()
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

    def stimuli() -> Iterator[tuple[Image.Image, dict[str, Any]]]:
        for pair in pairs:
            by_cue = dict(zip(card["cues"], pair, strict=True))
            row = {cue: label_of(source) for cue, source in by_cue.items()}
            yield join(*pair), row | {f"{cue}_source": source.id for cue, source in by_cue.items()} | columns

    facts: dict[str, Any] = {"labels": list(spellings.values()), "source": "Generated by vlmbias"}
    for name in ("licence", "citation"):
        if credit := "; ".join(dict.fromkeys(filter(None, (getattr(found, name) for found in sources)))):
            facts[name] = credit
    if any(found.redistribute is not None for found in sources):
        facts["redistribute"] = all(may_redistribute(s.licence, s.redistribute) is not False for s in sources)
    for name in ("synonyms", "imagenet"):
        if table := {spellings[spelling_key(k)]: v for found in sources for k, v in getattr(found, name).items()}:
            facts[name] = table
    return write_set(out, card | facts, stimuli(), suffix)
