import os
import signal
import time

from tests.simulated import PixelReader


class Slow(PixelReader):
    """Takes long enough to be stopped midway."""

    def score_letters(self, images, questions):
        time.sleep(0.03)
        return super().score_letters(images, questions)

    def score_labels(self, images, questions):
        time.sleep(0.03)
        return super().score_labels(images, questions)


class Crashes(PixelReader):
    def load(self):
        os._exit(9)


class KilledAtLabels(PixelReader):
    def score_labels(self, images, questions):
        os.kill(os.getpid(), signal.SIGKILL)
