"""An observer of your own: an ImageNet classifier that sees the world through a blur.

vlmbias measure --model python:examples/own_model.py:Myopic --engine-option radius=3 --limit 160
python examples/own_model.py
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import timm
import torch
from PIL import Image, ImageFilter

import vlmbias


class Myopic(vlmbias.Observer):
    def __init__(self, radius: float = 2, network: str = "resnet18.a1_in1k") -> None:
        self.name = f"myopic-{radius:g}"
        self.revision = network
        self.blur = ImageFilter.GaussianBlur(radius)
        self.network = network
        self.model: Any = None

    def load(self) -> None:
        """Weights load here, so that a wrong call fails at once and a finished run loads nothing."""
        if self.model is None:
            self.model = timm.create_model(self.network, pretrained=True).eval()
            self.transform = timm.data.create_transform(**timm.data.resolve_model_data_config(self.model))

    def classify(self, images: Sequence[Image.Image]) -> np.ndarray:
        """Having this method is what gives it the classifier readout."""
        with torch.no_grad():
            return self.model(torch.stack([self.transform(image.filter(self.blur)) for image in images])).numpy()


if __name__ == "__main__":
    for radius in (0, 3):
        (result,) = vlmbias.measure(Myopic(radius), "cue-conflict", limit=160)
        print(f"radius {radius}: accuracy {result.accuracy}, bias {result.bias}")
