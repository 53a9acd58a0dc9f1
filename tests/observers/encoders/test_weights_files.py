"""Files of timm's and torchvision's weights, as training scripts save them."""

import copy
import json
from argparse import Namespace
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file
from torchvision import models

import vlmbias
from tests.stimuli.samples import write_images
from tests.tiny_models import encoders
from tests.tiny_models.encoders import images_of, logp_of, mean_probabilities
from vlmbias import InputError
from vlmbias.observers.opening import open_observer
from vlmbias.options import ModelOptions
from vlmbias.public_names import public_name


@pytest.fixture
def stimuli(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return encoders.write_stimuli(tmp_path / "set")


@pytest.fixture
def model(tmp_path):
    """A test_resnet of timm, which is saved as my.pth."""
    model = encoders.timm_classifier(tmp_path / "saved")
    torch.save(model.state_dict(), tmp_path / "my.pth")
    return model


@torch.no_grad()
def logits_of(model, stimuli, transform=None):
    transform = transform or timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    return model.eval()(torch.stack([transform(image) for image in images_of(stimuli)]))


def check(name, stimuli, logits, **options):
    expected = mean_probabilities(logits)
    assert expected.std(axis=0).min() > 1e-3
    np.testing.assert_allclose(logp_of(vlmbias.measure(name, stimuli, **options)), expected, atol=1e-4)


def calibrated(model):
    """A random network of torchvision gives every image the same logits until its batch norms have seen some."""
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
    with torch.no_grad():
        model.train()(torch.randn(4, 3, 1, 1) + torch.randn(4, 3, 64, 64))
    return model.eval()


def test_the_ways_of_saving(stimuli, model):
    weights, logits = model.state_dict(), logits_of(model, stimuli)
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.rand(1, 3, 32, 32)).sum().backward()
    beside = {"optimizer": optimizer.state_dict(), "args": Namespace(out=Path("x")), "best_acc1": torch.tensor(3.0)}
    save_file(weights, "my.safetensors")
    torch.save({"state_dict": torch.nn.DataParallel(model).state_dict(), **beside}, "model_best.pth.tar")
    torch.save({"model": {f"_orig_mod.{k}": v for k, v in weights.items()}, "loss": np.float64(1), **beside}, "a.pt")
    torch.save({"state_dict": {f"model.{k}": v for k, v in weights.items()}}, "lightning.ckpt")
    torch.save({"model_state_dict": weights}, "old.pth", _use_new_zipfile_serialization=False)
    for file in ("my.pth", "my.safetensors", "model_best.pth.tar", "a.pt", "lightning.ckpt", "old.pth"):
        check(f"timm:test_resnet/{file}", stimuli, logits)


def test_timms_own_checkpoint_says_its_preprocessing_and_pooling_and_the_user_says_which_weights(stimuli):
    model = timm.create_model("resnet18", global_pool="max")
    average = timm.utils.ModelEmaV3(copy.deepcopy(model))
    torch.nn.init.normal_(average.module.fc.weight, std=0.1)
    unset = dict.fromkeys(("input_size", "crop_pct", "std"))
    args = Namespace(model="resnet18.tv_in1k", gp="max", img_size=48, mean=[0.3], interpolation="", **unset)
    saver = timm.utils.CheckpointSaver(model, torch.optim.SGD(model.parameters()), args, average, checkpoint_dir=".")
    saver.save_checkpoint(0, metric=1.0)
    transform = timm.data.create_transform(48, mean=[0.3] * 3, interpolation="bilinear", crop_pct=0.875)
    name = "timm:resnet18/model_best.pth.tar"
    with pytest.raises(InputError, match="--weights-entry state_dict or --weights-entry state_dict_ema"):
        vlmbias.measure(name, stimuli)
    check(name, stimuli, logits_of(average.module, stimuli, transform), weights_entry="state_dict_ema")
    with pytest.raises(InputError, match="holds a run with weights_entry state_dict_ema"):
        vlmbias.measure(name, stimuli, weights_entry="state_dict")
    check(name, stimuli, logits_of(model, stimuli, transform), weights_entry="state_dict", out="plain")
    with pytest.raises(InputError, match="was trained as resnet18, not resnet34"):
        vlmbias.measure("timm:resnet34/model_best.pth.tar", stimuli, weights_entry="state_dict")


def test_where_the_tags_disagree_on_the_normalisation_the_user_is_asked(stimuli):
    torch.save(timm.create_model("efficientnet_b0").state_dict(), "my.pth")
    with pytest.raises(InputError, match=r"does not say its .*mean, std.*timm:efficientnet_b0\.TAG/my\.pth"):
        vlmbias.measure("timm:efficientnet_b0/my.pth", stimuli)


def test_the_framing_is_timms_usual_one_unless_a_tag_or_the_user_gives_another(stimuli):
    model = timm.create_model("resnet18.a3_in1k")
    torch.save(model.state_dict(), "my.pth")
    usual = timm.create_model("resnet18", checkpoint_path="my.pth")
    check("timm:resnet18/my.pth", stimuli, logits_of(usual, stimuli), out="usual")
    check("timm:resnet18.a3_in1k/my.pth", stimuli, logits_of(model, stimuli))
    given = ["size=160", "crop_pct=0.95", "interpolation=bicubic"]
    check("timm:resnet18/my.pth", stimuli, logits_of(model, stimuli), preprocess=given)


def test_a_config_beside_the_file_gives_the_preprocessing_and_the_names(stimuli, tmp_path):
    model = encoders.timm_classifier(tmp_path / "tiny", classes=3)
    config = json.loads((tmp_path / "tiny" / "config.json").read_text())
    model.pretrained_cfg["mean"] = config["pretrained_cfg"]["mean"] = [0.1] * 3
    (tmp_path / "tiny" / "config.json").write_text(json.dumps(config | {"label_names": ["knife", "bear", "cat"]}))
    found = logp_of(vlmbias.measure("timm:test_resnet/tiny/model.safetensors", stimuli))
    np.testing.assert_allclose(found, logits_of(model, stimuli)[:, [1, 2, 0]].log_softmax(1), atol=1e-4)


def test_a_transformer_tuned_at_another_size(stimuli):
    model = timm.create_model("test_vit", img_size=64)
    torch.save({"model": model.state_dict(), "args": Namespace(input_size=64)}, "deit.pth")
    with pytest.raises(InputError, match=r"trained with input_size 64.*--preprocess size=N"):
        vlmbias.measure("timm:test_vit/deit.pth", stimuli)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model) | {"input_size": 64})
    check("timm:test_vit/deit.pth", stimuli, logits_of(model, stimuli, transform), preprocess=["size=64"])


def test_torchvision_by_tag_and_by_the_reference_scripts_arguments(stimuli):
    model, tags = calibrated(models.mobilenet_v2()), models.MobileNet_V2_Weights
    wrapped = copy.deepcopy(model)
    wrapped.features = torch.nn.DataParallel(wrapped.features)  # as PyTorch's ImageNet example does for some
    torch.save({"state_dict": wrapped.state_dict()}, "my.pth")
    logits = logits_of(model, stimuli, tags.IMAGENET1K_V1.transforms())
    check("torchvision:mobilenet_v2/my.pth", stimuli, logits, out="usual")
    logits = logits_of(model, stimuli, tags.IMAGENET1K_V2.transforms())
    check("torchvision:mobilenet_v2.IMAGENET1K_V2/my.pth", stimuli, logits)

    args = Namespace(model="mobilenet_v2", val_resize_size=80, val_crop_size=64, interpolation="bilinear")
    average = torch.optim.swa_utils.AveragedModel(model)
    torch.save({"model": models.mobilenet_v2().state_dict(), "model_ema": average.state_dict(), "args": args}, "c.pth")
    logits = logits_of(model, stimuli, tags.DEFAULT.transforms(crop_size=64, resize_size=80))
    check("torchvision:mobilenet_v2/c.pth", stimuli, logits, weights_entry="model_ema")


def test_googlenet_normalises_again_if_it_was_tuned_from_the_pretrained_one(stimuli):
    model = calibrated(models.googlenet(transform_input=True, init_weights=False))
    torch.save(model.state_dict(), "my.pth")
    with pytest.raises(InputError, match="does not say its transform_input"):
        vlmbias.measure("torchvision:googlenet/my.pth", stimuli)
    logits = logits_of(model, stimuli, models.GoogLeNet_Weights.DEFAULT.transforms(crop_size=64, resize_size=64))
    check("torchvision:googlenet.IMAGENET1K_V1/my.pth", stimuli, logits, preprocess=["size=64", "resize_size=64"])


def test_a_head_of_the_sets_size_needs_names(stimuli):
    model = calibrated(models.shufflenet_v2_x0_5(num_classes=3))
    logits = logits_of(model, stimuli, models.ShuffleNet_V2_X0_5_Weights.DEFAULT.transforms())
    torch.save(model.state_dict(), "bare.pth")
    torch.save({"model": model.state_dict(), "class_to_idx": {"cat": 2, "bear": 1, "knife": 0}}, "named.pth")
    with pytest.raises(InputError, match="--head-labels"):
        vlmbias.measure("torchvision:shufflenet_v2_x0_5/bare.pth", stimuli)
    Path("empty.txt").touch()
    with pytest.raises(InputError, match="holds no names"):
        vlmbias.measure("torchvision:shufflenet_v2_x0_5/named.pth", stimuli, head_labels=["empty.txt"])
    for file, names in (("bare.pth", ["knife", "bear", "cat"]), ("named.pth", [])):
        results = vlmbias.measure(f"torchvision:shufflenet_v2_x0_5/{file}", stimuli, head_labels=names)
        np.testing.assert_allclose(logp_of(results), logits[:, [1, 2, 0]].log_softmax(1), atol=1e-4)


@pytest.mark.parametrize("folders", [("n02099601", "n02123045"), ("001.auklet", "002.crow")])
def test_a_head_that_was_trained_on_the_sets_own_folders(tmp_path, monkeypatch, folders):
    monkeypatch.chdir(tmp_path)
    stimuli = write_images(tmp_path / "set", *(f"{name}/1.png" for name in folders))
    model = timm.create_model("test_resnet", num_classes=2)
    torch.nn.init.zeros_(model.fc.weight)
    model.fc.bias.data = torch.tensor([5.0, 0.0])
    torch.save({"model": model.state_dict(), "classes": folders[::-1]}, "my.pth")
    trials = vlmbias.measure("timm:test_resnet/my.pth", stimuli).trials
    assert (trials["pred_label"] == trials["class"]).tolist() == [False, True]


class Touches:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda m: {"state_dict": m.state_dict(), "extra": Touches()}, "without running the file's code"),
        (lambda m: m, "save the weights alone"),
        (lambda m: {k: v for k, v in m.state_dict().items() if not k.startswith("fc.")}, "Give those with --reference"),
        (lambda m: {k: v for k, v in m.state_dict().items() if k != "conv1.0.weight"}, "left random"),
        (lambda m: m.state_dict() | {"conv1.0.lora_A": torch.ones(1)}, "would be left out"),
        (lambda m: m.state_dict() | {"bn1.bias": torch.ones(1)}, "its bn1.bias is [1]"),
        (lambda m: {"model": m.state_dict(), "classes": ["bear", "cat", "knife"]}, "1000 classes, and names 3"),
        (lambda m: {"epoch": 3}, "holds no weights"),
    ],
)
def test_a_file_that_cannot_be_used_is_refused(content, message, stimuli, model, cli, tmp_path):
    torch.save(content(model), "bad.pth")
    outcome = cli("measure", "--model", "timm:test_resnet/bad.pth", "--stimuli", stimuli)
    assert outcome.status == 2
    assert message in outcome.err
    assert not (tmp_path / "ran").exists()
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("my.pth", "timm:resnet50/my.pth, torchvision:resnet50/my.pth or open_clip:ViT-B-32/my.pth"),
        ("timm:my.pth", "does not say its architecture"),
        ("open_clip:my.pth", "does not say its architecture"),
        ("saved/model.safetensors", "give the folder"),
        ("torchvision:resnet50", "takes an architecture and a file"),
        ("timm:test_resnett/my.pth", "Did you mean 'test_resnet'"),
        ("timm:test_resnet.r16_in1k/my.pth", "Did you mean 'r160_in1k'"),
        ("timm:test_resnet/lost.pth", "no weights file lost.pth"),
        ("timm:test_resnet/set/bear1-cat1.png", "is damaged, or holds no weights"),
        ("timm:test_resnet/my.pth --preprocess maen=0.5", "Did you mean 'mean'"),
        ("timm:test_resnet/my.pth --preprocess mean=124,116,104", "gives a wrong mean"),
        ("timm:test_resnet/my.pth --weights-entry ema", "Unknown set of weights"),
        ("saved --preprocess size=64", "It is for a weights file"),
        ("openai:any --head-labels a,b", "It is for a classifier"),
    ],
)
def test_a_wrong_call_says_how_to_spell_it(call, message, stimuli, model, cli):
    outcome = cli("measure", "--stimuli", stimuli, "--model", *call.split())
    assert outcome.status == 2
    assert message in outcome.err


def test_the_users_folders_stay_out_of_reports(model, tmp_path):
    name = open_observer(f"timm:test_resnet/{tmp_path / 'my.pth'}", ModelOptions()).record.model
    assert public_name(name) == "timm:test_resnet/my.pth"
