"""The distortions of Geirhos et al. (2018), on pixels from 0 to 1. All but `opponent_colours` take a grey image."""

import math

import numpy as np

_LUMA = (0.2125, 0.7154, 0.0721)
_SURROUND = 0.4423
"""The mean grey of the published photos. A filter takes it to lie round the image."""
_CONTRAST_UNDER_NOISE = 0.3
_LUMINANCE = np.array([0.195026, 0.457700, 0.100769])
"""How much red, green and blue excited the long and the medium cones together, on the published study's monitor."""
_GAMMA = 2.2


def grey(pixels: np.ndarray) -> np.ndarray:
    return pixels @ _LUMA


def with_contrast(pixels: np.ndarray, contrast: float) -> np.ndarray:
    return 0.5 + contrast * (pixels - 0.5)


def blurred(pixels: np.ndarray, sigma: float) -> np.ndarray:
    from scipy.ndimage import gaussian_filter

    return gaussian_filter(pixels, sigma, mode="constant", cval=_SURROUND)


def without_blur(pixels: np.ndarray, sigma: float) -> np.ndarray:
    """What a blur removes, on the mean grey. An infinite sigma stands for the image as it is."""
    if math.isinf(sigma):
        return pixels
    detail = pixels - blurred(pixels, sigma)
    return detail - detail.mean() + _SURROUND


def with_phase_noise(pixels: np.ndarray, degrees: float, random: np.random.Generator) -> np.ndarray:
    """Shift each frequency's phase by up to so much either way. The amplitudes stay."""
    shifts = random.uniform(-1, 1, pixels.shape) * math.radians(degrees)
    # In a real image each frequency has a mirror image with the opposite phase. One that is its own stays as it is.
    places = np.arange(pixels.size).reshape(pixels.shape)
    mirrors = np.roll(places[::-1, ::-1], 1, axis=(0, 1))
    shifts = np.sign(mirrors - places) * shifts.flat[np.minimum(places, mirrors)]
    return np.fft.ifft2(np.fft.fft2(pixels) * np.exp(1j * shifts)).real


def amplitudes(pixels: np.ndarray) -> np.ndarray:
    return np.abs(np.fft.fft2(pixels))


def with_amplitudes(pixels: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    return np.fft.ifft2(wanted * np.exp(1j * np.angle(np.fft.fft2(pixels)))).real


def with_uniform_noise(pixels: np.ndarray, width: float, random: np.random.Generator) -> np.ndarray:
    return with_contrast(pixels, _CONTRAST_UNDER_NOISE) + width * random.uniform(-1, 1, pixels.shape)


def opponent_colours(pixels: np.ndarray) -> np.ndarray:
    """Negate both colour axes of the DKL space, which mirrors each colour in the grey of the same luminance."""
    light = pixels**_GAMMA
    luminance = light @ (_LUMINANCE / _LUMINANCE.sum())
    return (2 * luminance[..., None] - light).clip(0, 1) ** (1 / _GAMMA)
