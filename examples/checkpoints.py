"""A series of checkpoints, from nothing to a paper's figure and table: how does training move the shape bias?

The head of a ResNet-18 first learns to name the texture of drawn stimuli, and is then trained to name their shape. A
study measures the checkpoints on other stimuli, and saves its files in `paper/`.

Usage: python examples/checkpoints.py
"""

from pathlib import Path

import timm
import torch

import vlmbias

SAVED_STEPS = (0, 10, 20, 40)
STUDY = """\
stimuli = "shapes"
limit = 90
layout = "layout.toml"
figures = "paper"

[[models]]
model = "timm:resnet18.a1_in1k/checkpoints/step-{step}.pt"
name = "ResNet-18"
"""
LAYOUT = """\
title = "From texture to shape"
baseline = "runs/ResNet-18-step-0/shapes"
width = 3.3

[names]
step = "training step"

[text]
series = "At step 0 the head has been trained on textures alone."
"""


def train(folder: Path) -> None:
    torch.manual_seed(0)
    drawn = vlmbias.load_stimuli(vlmbias.stimuli.make_shapes("training-set", count=180, seed=1))
    network = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=len(drawn.labels)).eval()
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    with torch.no_grad():
        inputs = torch.stack([prepare(stimulus.image()) for stimulus in drawn.stimuli])
        features = torch.cat([network.global_pool(network.forward_features(some)) for some in inputs.split(16)])
    folder.mkdir(exist_ok=True)
    for cue in ("texture", "shape"):
        wanted = torch.tensor([drawn.labels.index(stimulus.labels[cue]) for stimulus in drawn.stimuli])
        optimiser = torch.optim.Adam(network.fc.parameters(), 0.01)
        for step in range(100):
            if cue == "shape" and step in SAVED_STEPS:
                torch.save({"state_dict": network.state_dict(), "classes": drawn.labels}, folder / f"step-{step}.pt")
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(network.fc(features), wanted).backward()
            optimiser.step()


train(Path("checkpoints"))
Path("series.toml").write_text(STUDY)
Path("layout.toml").write_text(LAYOUT)
outcome = vlmbias.run_study("series.toml")
for model in outcome.models:
    print(model.name, *model.errors, *(result.bias for result in model.results))
