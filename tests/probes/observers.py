"""Images that carry their label in gratings of known frequency, and observers whose channel is known by design."""

import numpy as np
from PIL import Image

from vlmbias import Observer, Scores

LABELS = ("ant", "bee", "cow", "doe", "eel", "fox", "gnu", "hen")


def write_images(folder, draw, copies=1, labels=LABELS):
    """`draw(label's place, copy)` gives pixels in [0, 1]."""
    for place, label in enumerate(labels):
        (folder / label).mkdir(parents=True)
        for copy in range(copies):
            pixels = np.rint(255 * draw(place, copy)).astype(np.uint8)
            Image.fromarray(pixels).save(folder / label / f"{label}{copy + 1}.png", compress_level=1)
    return folder


def gratings(frequencies, size):
    """The label is the phase of a grating at each of these frequencies. A faint bar makes the copies differ."""

    def draw(place, copy):
        across = np.arange(size) / size
        waves = [np.cos(2 * np.pi * (f * across + place / len(LABELS))) for f in frequencies]
        pixels = np.tile(0.5 + 0.4 * np.mean(waves, axis=0), (size, 1))
        pixels[copy] += 0.02
        return pixels

    return draw


def grating_at(image, frequency):
    """The place of the label that the grating's phase stands for, and its amplitude."""
    profile = np.asarray(image.convert("L"), dtype=float).mean(axis=0) / 255
    wave = np.fft.rfft(profile)[frequency] * 2 / len(profile)
    return round(np.angle(wave) / (2 * np.pi) * len(LABELS)) % len(LABELS), abs(wave)


class Synthetic(Observer):
    """`see` gives a label's place, or None for a blind guess, which is always the first label."""

    shown = 0
    is_pinned = True  # so that `shown` counts no stored trial that was only checked

    def score_labels(self, images, questions):
        self.shown += len(images) * len(questions)
        return [[self._scores(self.see(image, q.text) or 0, q) for q in questions] for image in images]

    def _scores(self, place, question):
        return Scores(np.log([0.6 if i == place else 0.01 for i in range(len(question.choices))]))


class PassBand(Synthetic):
    """Sees one frequency only, or another if the question holds "detail"."""

    def __init__(self, frequency, detail=None):
        self.frequency, self.detail = frequency, detail

    def see(self, image, text):
        place, amplitude = grating_at(image, self.detail if "detail" in text else self.frequency)
        return place if amplitude > 0.04 else None


class NoiseChannel(Synthetic):
    """Is blinded by noise above a limit that follows a Gaussian over log frequency.

    It finds the noise's strength and frequency from the pixels alone: the picture is the same in every row, so what
    differs between rows is noise.
    """

    def __init__(self, bandwidth, centre, peak):
        self.bandwidth, self.centre, self.peak = bandwidth, centre, peak

    def see(self, image, text):
        pixels = np.asarray(image.convert("L"), dtype=float) / 255
        noise = pixels - pixels.mean(axis=0)
        # The label's grating is read by its phase, at a frequency where one row of noise is weak against it.
        place = grating_at(image, 40)[0]
        if noise.std() < 0.005:
            return place
        power = np.abs(np.fft.rfft2(noise)) ** 2
        cycles = np.hypot(np.fft.fftfreq(224, 1 / 224)[:, None], np.arange(113))
        # A band's nominal centre lies an octave above the middle of its power.
        frequency = 2 * 2 ** np.average(np.log2(np.maximum(cycles, 1)), weights=power)
        steps = (4 + np.log2(self.peak)) * 0.5 ** ((2 * np.log2(frequency / self.centre) / self.bandwidth) ** 2)
        # Sensitivity s means that the s strongest levels blind it. The limit lies halfway between two levels.
        return place if noise.std() < 0.16 * 2 ** (0.5 - steps) * 0.92 else None


class FiveCycles(PassBand):
    """For the command line, which passes no arguments."""

    def __init__(self):
        super().__init__(5)
