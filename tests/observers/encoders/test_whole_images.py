"""Under --whole-image a classifier's network gets every pixel of an image of 224 px."""

import numpy as np
import pytest
import timm
import torch
import transformers
from PIL import Image
from torchvision import models, transforms

from vlmbias import InputError
from vlmbias.observers.opening import open_observer
from vlmbias.options import ModelOptions

PIXELS = np.random.default_rng(0).integers(0, 256, (224, 224, 3), dtype=np.uint8)
MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
NORMALISED = {"image_mean": list(MEAN), "image_std": list(STD)}
SQUARE = {"height": 224, "width": 224}


def network():
    return torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten(), torch.nn.Linear(3, 1000))


def of_transformers():
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[4], depths=[1], num_labels=1000)
    return transformers.ResNetForImageClassification(config)


PAIRS = {
    **{
        f"timm {mode}": lambda mode=mode: (network(), timm.data.create_transform(224, crop_pct=0.9, crop_mode=mode))
        for mode in ("center", "squash", "border")
    },
    "torchvision's weights": lambda: (network(), models.ResNet50_Weights.IMAGENET1K_V1.transforms()),
    "ConvNeXt": lambda: (
        of_transformers(),
        transformers.ConvNextImageProcessor(size={"shortest_edge": 224}, crop_pct=0.875, **NORMALISED),
    ),
    "DeiT": lambda: (of_transformers(), transformers.DeiTImageProcessor(crop_size=SQUARE, **NORMALISED)),
    "BiT": lambda: (
        of_transformers(),
        transformers.BitImageProcessor(size={"shortest_edge": 256}, crop_size=SQUARE, **NORMALISED),
    ),
    "PoolFormer": lambda: (of_transformers(), transformers.PoolFormerImageProcessor(**NORMALISED)),
    "timm in transformers": lambda: (
        of_transformers(),
        transformers.TimmWrapperImageProcessor({"input_size": (3, 224, 224), "crop_pct": 0.875}),
    ),
}


def seen_by(pair, images, **options):
    seen = []
    hook = pair[0].register_forward_pre_hook(
        lambda _, positional, named: seen.append([*positional, *named.values()][0]), with_kwargs=True
    )
    open_observer(pair, ModelOptions(**options)).classify(images)
    hook.remove()
    return seen[0].permute(0, 2, 3, 1).numpy()


@pytest.mark.parametrize("name", PAIRS)
def test_only_an_image_of_224_px_escapes_the_crop(name):
    pair, images = PAIRS[name](), [Image.fromarray(PIXELS), Image.fromarray(PIXELS).resize((400, 300))]
    whole, usual = seen_by(pair, images, whole_image=True), seen_by(pair, images)
    assert np.abs(whole[0] - (PIXELS / 255 - MEAN) / STD).max() < 1e-4
    assert np.abs(usual[0] - whole[0]).mean() > 0.5
    assert (usual[1] == whole[1]).all()


def test_a_crop_that_cannot_be_switched_off_is_refused():
    transform = transforms.Compose(
        [transforms.Lambda(lambda image: image.crop((8, 8, 216, 216))), transforms.ToTensor()]
    )
    with pytest.raises(InputError, match="cuts off the edges"):
        seen_by((network(), transform), [Image.fromarray(PIXELS)], whole_image=True)
