"""Stimuli whose red and green tell their two cues, and a network that drops green at a known layer."""

import itertools

import numpy as np
import torch
from PIL import Image
from torch import nn

LABELS = ("ant", "bee", "cow", "doe")
SIDE = 8
WIDTH = 3 * SIDE


def band(label, source, channel):
    """Eight values, of which two are bright by the label. The rest is a pattern that only this source has."""
    values = np.random.default_rng([LABELS.index(label), source, channel]).uniform(0, 90, SIDE)
    values[2 * LABELS.index(label) :][:2] += 120
    return values


def write_image(path, red, green, blue=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    row = np.stack([red, green, np.zeros(SIDE) if blue is None else blue], axis=-1)
    Image.fromarray(np.tile(row, (SIDE, 1, 1)).astype(np.uint8)).save(path)


def write_conflicts(folder, shapes=6, textures=3):
    """Every shape source with one texture source of each label. Sources 10 and up are textures."""
    for number, (shape, source, texture) in enumerate(itertools.product(LABELS, range(shapes), LABELS)):
        other = 10 + (source + number // 4 // shapes) % textures
        write_image(folder / f"{shape}{source}-{texture}{other}.png", band(shape, source, 0), band(texture, other, 1))
    return folder


def write_photos(folder, count, start=100):
    """Both channels show the one label."""
    for label, source in itertools.product(LABELS, range(start, start + count)):
        write_image(folder / label / f"photo{source}.png", band(label, source, 0), band(label, source, 1))
    return folder


def to_tensor(image):
    return torch.tensor(np.asarray(image)[0].T.flatten() / 255, dtype=torch.float32)


class Dropping(nn.Module):
    """Four blocks hand their input on, but for the one that drops green. The head reads red, and `spare` is unused."""

    def __init__(self, drops_at=2):
        super().__init__()
        self.blocks = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(4))
        self.spare = nn.Linear(WIDTH, 2)
        self.fc = nn.Linear(WIDTH, len(LABELS))
        with torch.no_grad():
            for depth, block in enumerate(self.blocks):
                block.weight.copy_(torch.eye(WIDTH))
                block.bias.zero_()
                if depth == drops_at:
                    block.weight[SIDE : 2 * SIDE] = 0
            self.fc.weight.zero_()
            self.fc.bias.fill_(0.5)
            self.fc.weight[:, :SIDE] = 5 * torch.eye(len(LABELS)).repeat_interleave(2, dim=1)

    def forward(self, x):
        for block in self.blocks:
            x = block(x)
        self.spare(x)
        return self.fc(x)


def dropping(drops_at=2):
    """As `model`, to go with `head_labels=LABELS`."""
    torch.manual_seed(0)
    return Dropping(drops_at).eval(), to_tensor
