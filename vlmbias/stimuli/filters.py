"""The arithmetic of the perturbations, on arrays of rows x columns, with or without channels."""

import numpy as np

BANDS = range(7)
"""Octave bands of noise. Band b is centred on 1.75 * 2**b cycles an image."""
BAND_IMAGE_SIZE = 224


def low_pass(pixels: np.ndarray, cutoff: float) -> np.ndarray:
    """Keep the centre of each channel's centred spectrum: `cutoff` of its height and of its width."""
    keep = []
    for length in pixels.shape[:2]:
        centre = length // 2
        radius = int(cutoff * centre)
        inside = np.zeros(length, dtype=bool)
        inside[centre - radius : centre + radius] = True
        keep.append(np.fft.ifftshift(inside))
    spectrum = np.fft.fft2(pixels, axes=(0, 1))
    spectrum[~np.outer(*keep)] = 0
    return np.fft.ifft2(spectrum, axes=(0, 1)).real


def high_pass(pixels: np.ndarray, cutoff: float) -> np.ndarray:
    """All that `low_pass` removes. The mean goes with the low band, so half of the result is below zero."""
    return pixels - low_pass(pixels, cutoff)


def shuffle_patches(
    pixels: np.ndarray, patch: tuple[int, int], grid: tuple[int, int], random: np.random.Generator
) -> np.ndarray:
    """Permute a grid of patches. Strips that are left at the right and the bottom are permuted along themselves."""
    (height, width), (rows, columns) = patch, grid
    bottom, right = rows * height, columns * width
    shuffled = pixels.copy()
    for region, down, across in (
        (np.s_[:bottom, :right], rows, columns),
        (np.s_[:bottom, right:], rows, 1),
        (np.s_[bottom:, :right], 1, columns),
    ):
        part = pixels[region]
        if part.size and down * across > 1:
            patches = part.reshape(down, part.shape[0] // down, across, part.shape[1] // across, -1).swapaxes(1, 2)
            order = np.arange(down * across)
            while (np.diff(order) > 0).all():  # one draw in 24 would leave a 2 x 2 grid as it is
                random.shuffle(order)
            moved = patches[order // across, order % across].reshape(patches.shape)
            shuffled[region] = moved.swapaxes(1, 2).reshape(part.shape)
    return shuffled


def band_noise(band: int, sd: float, random: np.random.Generator) -> np.ndarray:
    """One level of a Laplacian pyramid of white noise, with the power of the finest level."""
    from pyrtools.pyramids import LaplacianPyramid

    pyramid = LaplacianPyramid(random.normal(0, sd, (BAND_IMAGE_SIZE, BAND_IMAGE_SIZE)), height=len(BANDS))
    noise, finest = (pyramid.recon_pyr(levels=[level]) for level in (BANDS[-1] - band, 0))
    return noise * np.sqrt(np.mean(finest**2) / np.mean(noise**2))


def mask_with_noise(grey: np.ndarray, noise: np.ndarray | float) -> np.ndarray:
    """The stimulus of Subramanian et al. (2023). Where the sum would clip, the image gives way and not the noise."""
    masked = (grey - grey.mean()) * 0.2 + 0.449 + noise
    return np.select([masked < 0, masked > 1], [0.1, 0.9], masked)
