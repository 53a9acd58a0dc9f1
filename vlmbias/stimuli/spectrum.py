"""The radial power spectrum of a set, which shows whether sets differ in more than their cues."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from vlmbias.errors import InputError
from vlmbias.stimuli.images import to_array
from vlmbias.stimuli.loading import load_stimuli
from vlmbias.stimuli.sets import StimulusSet

SIZE = 224
"""The frequencies are those of an image with this side, in cycles across the centre square of any image."""
_LARGEST = 4 * SIZE


@dataclass(frozen=True)
class Spectrum:
    """A set's mean spectrum, with a value for each ring from 1 cycle an image to the highest frequency."""

    name: str
    n: int
    resized: int
    """Images that had another size."""
    small: int
    """Those of them that are too small to hold the highest frequencies."""
    frequencies: list[int]
    density: list[float]
    """log(1 + power), summed over the ring and scaled to unit area."""
    power: list[float]
    """The ring's mean power. Over all frequencies, power adds up to the variance of the pixels."""
    slope: float | None
    """Of log power against log frequency. Photographs have about -2 to -3, and white noise has 0."""
    high_share: float
    """The share of the power that lies above a quarter of the highest frequency."""


def spectra(sets: Sequence[str | Path | StimulusSet], *, limit: int | None = None, seed: int = 0) -> list[Spectrum]:
    """The spectrum of each set, from every image or from a seeded sample."""
    if not sets:
        raise InputError("Name at least one stimulus set.")
    loaded = [load_stimuli(spec) for spec in sets]
    names = [stimuli.name for stimuli in loaded]
    return [
        _spectrum(stimuli, stimuli.name if names.count(stimuli.name) == 1 else f"{stimuli.name} ({place})", limit, seed)
        for place, stimuli in enumerate(loaded, 1)
    ]


def _spectrum(stimuli: StimulusSet, name: str, limit: int | None, seed: int) -> Spectrum:
    cycles = np.fft.fftfreq(SIZE, 1 / SIZE)
    rings = np.rint(np.hypot(cycles[:, None], cycles)).astype(int).ravel()
    frequencies = np.arange(1, SIZE // 2 + 1)  # without the mean, and without the corners, whose rings are broken
    sample, sizes = stimuli.sample(limit, seed), []
    total, logged = np.zeros(SIZE * SIZE), np.zeros(SIZE * SIZE)
    for stimulus in sample:
        image = stimulus.image()
        sizes.append(image.size)
        own = _power(image).ravel()
        total += own
        logged += np.log1p(own)
    summed, logs, counts = (np.bincount(rings, values)[frequencies] for values in (total, logged, None))
    power = summed / counts / len(sample) / SIZE**4
    # A ring's mean times its radius. The count of its pixels jumps about, which would give every curve the same teeth.
    density = logs / counts * frequencies
    if summed.sum() < 1e-9:
        raise InputError(f"Every image of {name} is one flat colour, so it has no spectrum.")
    sides = np.min(sizes, axis=1)
    held = frequencies <= np.median(sides) / 2
    return Spectrum(
        name=name,
        n=len(sample),
        resized=sum(size != (SIZE, SIZE) for size in sizes),
        small=int((sides < SIZE).sum()),
        frequencies=frequencies.tolist(),
        density=(density / density.sum()).tolist(),
        power=power.tolist(),
        slope=_slope(frequencies[held], power[held]),
        high_share=float(summed[frequencies > frequencies[-1] / 4].sum() / summed.sum()),
    )


def _slope(frequencies: np.ndarray, power: np.ndarray) -> float | None:
    if len(power) < 2 or (power <= 1e-20).any():
        return None
    # Weighted so that each octave counts alike, although the last holds half of the rings.
    return float(np.polyfit(np.log(frequencies), np.log(power), 1, w=frequencies**-0.5)[0])


def _power(image: Image.Image) -> np.ndarray:
    """The centre square's power at `SIZE` x `SIZE` frequencies. Resizing it to that would weaken the highest."""
    side = min(image.size)
    left, top = (image.width - side) // 2, (image.height - side) // 2
    square = image.convert("L").crop((left, top, left + side, top + side))
    if side > _LARGEST:  # far enough above the rings to leave them as they are
        square, side = square.resize((_LARGEST, _LARGEST), Image.Resampling.LANCZOS), _LARGEST
    own = np.abs(np.fft.fft2(to_array(square))) ** 2 * (SIZE / side) ** 4
    cycles = np.arange(min(side, SIZE)) - min(side, SIZE) // 2
    power, shared = np.zeros((SIZE, SIZE)), np.ix_(cycles, cycles)
    power[shared] = own[shared]
    return power
