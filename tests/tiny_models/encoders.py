"""Tiny random CLIP-like models and classifiers of real architectures, and a stimulus set for them."""

import json

import numpy as np
import open_clip
import timm
import torch
import transformers as hf
from PIL import Image
from safetensors.torch import save_file
from timm.data import ImageNetInfo

from tests.tiny_models import vocabularies

LABELS = ["bear", "cat", "knife"]
CLASSES = [range(294, 298), range(281, 287), [499]]
OPEN_CLIP = {
    "embed_dim": 16,
    "vision_cfg": {"image_size": 32, "layers": 2, "width": 64, "patch_size": 16},
    "text_cfg": {"context_length": 24, "vocab_size": 49408, "width": 16, "heads": 2, "layers": 1},
}


def write_stimuli(folder):
    folder.mkdir()
    rng = np.random.default_rng(0)
    for name in (f"{first}1-{second}1.png" for first in LABELS for second in LABELS if first != second):
        Image.fromarray(rng.integers(0, 256, (4, 5, 3), dtype=np.uint8)).resize((50, 40)).save(folder / name)
    return folder


def images_of(folder):
    return [Image.open(path).convert("RGB") for path in sorted(folder.glob("*.png"))]


def logp_of(results, labels=LABELS, row=0):
    return results.blocks[row].trials[[f"logp:{label}" for label in labels]].to_numpy()


def mean_probabilities(logits):
    probabilities = logits.detach().double().softmax(1).numpy()
    means = np.stack([probabilities[:, list(classes)].mean(axis=1) for classes in CLASSES], axis=1)
    return np.log(means / means.sum(axis=1, keepdims=True))


@torch.no_grad()
def by_open_clip(model, stimuli, templates=("{}",), size=32, **preprocessing):
    tokenizer = open_clip.SimpleTokenizer(context_length=24)
    transform = open_clip.image_transform(size, is_train=False, **preprocessing)
    labels = open_clip.build_zero_shot_classifier(model, tokenizer, LABELS, templates)
    images = model.encode_image(torch.stack([transform(image) for image in images_of(stimuli)]), normalize=True)
    return (model.logit_scale.exp() * images @ labels).log_softmax(1).numpy()


def _scrambled(model):
    """The libraries' own initialisation leaves attention so even that padding would hardly matter."""
    with torch.no_grad():
        for name, weights in model.named_parameters():
            if weights.ndim == 2:
                weights.normal_(0, 1.5 / weights.shape[1] ** 0.5)
            elif name == "logit_scale":
                weights.fill_(3.0)
    return model.eval()


def clip_like(kind, vision_depth=2):
    """A model and its processor. As in SigLIP 2's checkpoints, both SigLIPs have a tokenizer that keeps case."""
    torch.manual_seed(0)
    tower = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    vision = tower | {"image_size": 32, "patch_size": 16, "num_hidden_layers": vision_depth}
    if kind == "clip":
        letters = [chr(code) for code in range(33, 127)]
        tokens = [*letters, *(f"{letter}</w>" for letter in letters), "<|startoftext|>", "<|endoftext|>"]
        tokenizer = hf.CLIPTokenizer(vocab={token: index for index, token in enumerate(tokens)}, merges=[])
        images = hf.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size={"height": 32, "width": 32})
        config, model, processor = hf.CLIPConfig, hf.CLIPModel, hf.CLIPProcessor
    elif kind == "siglip":
        tokenizer, images = vocabularies.gemma(), hf.SiglipImageProcessor(size={"height": 32, "width": 32})
        config, model, processor = hf.SiglipConfig, hf.SiglipModel, hf.SiglipProcessor
    else:
        tokenizer, images, vision = vocabularies.gemma(), hf.Siglip2ImageProcessor(), tower
        config, model, processor = hf.Siglip2Config, hf.Siglip2Model, hf.Siglip2Processor
    ids = {f"{name}_token_id": getattr(tokenizer, f"{name}_token_id") for name in ("bos", "eos", "pad")}
    text = tower | ids | {"vocab_size": len(tokenizer), "max_position_embeddings": 64}
    return _scrambled(model(config(text_config=text, vision_config=vision))), processor(images, tokenizer)


def imagenet_names():
    info = ImageNetInfo()
    return [info.index_to_description(index) for index in range(1000)]


def hf_classifier(names):
    torch.manual_seed(0)
    config = hf.ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1], id2label=dict(enumerate(names)))
    return _scrambled(hf.ResNetForImageClassification(config)), hf.ConvNextImageProcessor(size={"shortest_edge": 32})


def saved(folder, *parts):
    for part in parts:
        part.save_pretrained(folder)
    return str(folder)


def timm_classifier(folder, classes=1000):
    torch.manual_seed(0)
    model = _scrambled(timm.create_model("test_resnet", num_classes=classes))
    timm.models._hub.save_for_hf(model, folder, safe_serialization=True)
    return model


def open_clip_model(folder, quick_gelu):
    """The same weights under either activation."""
    torch.manual_seed(0)
    model = _scrambled(open_clip.CLIP(**OPEN_CLIP, quick_gelu=quick_gelu))
    folder.mkdir(parents=True)
    save_file(model.state_dict(), folder / "open_clip_model.safetensors")
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": OPEN_CLIP | {"quick_gelu": quick_gelu}}))
    return model
