import json
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torchvision
from PIL import ImageFilter

import vlmbias
from tests.simulated import write_set
from tests.tiny_models import encoders
from tests.tiny_models.encoders import images_of, logp_of, mean_probabilities
from vlmbias import InputError

EXAMPLE = Path(__file__).parents[3] / "examples" / "own_model.py"


@pytest.fixture
def stimuli(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return encoders.write_stimuli(tmp_path / "set")


def timm_logits(model, images):
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    return torch.cat([model(transform(image)[None]) for image in images]).detach()


def by_timm(model, images):
    return mean_probabilities(timm_logits(model, images))


def test_timm_by_folder_and_loaded(stimuli, tmp_path):
    model = encoders.timm_classifier(tmp_path / "tiny")
    expected = by_timm(model, images_of(stimuli))
    assert expected.std(axis=0).min() > 1e-3
    model.train()
    for index, given in enumerate([tmp_path / "tiny", f"timm:{tmp_path / 'tiny'}", (model, None)]):
        np.testing.assert_allclose(logp_of(vlmbias.measure(given, stimuli, out=f"run{index}")), expected, atol=1e-4)
    assert all(module.training for module in model.modules())

    torch.nn.init.zeros_(model.fc.weight)
    with pytest.raises(InputError, match="holds a run with revision"):
        vlmbias.measure((model, None), stimuli, out="run2")
    with pytest.raises(InputError, match="has the dtype float32"):
        vlmbias.measure((model, None), stimuli, dtype="bfloat16")


@pytest.mark.parametrize("background", [[], ["background"]])
def test_transformers_by_folder_and_loaded(background, stimuli, tmp_path):
    model, processor = pair = encoders.hf_classifier(background + encoders.imagenet_names())
    logits = model(**processor(images=images_of(stimuli), return_tensors="pt")).logits[:, len(background) :]
    for given in (encoders.saved(tmp_path / "tiny", *pair), pair):
        results = vlmbias.measure(given, stimuli, out=type(given).__name__)
        np.testing.assert_allclose(logp_of(results), mean_probabilities(logits), atol=1e-4)


def test_torchvision_loaded(stimuli):
    model = torchvision.models.shufflenet_v2_x0_5().eval()
    transform = torchvision.models.ShuffleNet_V2_X0_5_Weights.DEFAULT.transforms(crop_size=32, resize_size=32)
    expected = mean_probabilities(model(torch.stack([transform(image) for image in images_of(stimuli)])))
    np.testing.assert_allclose(logp_of(vlmbias.measure((model, transform), stimuli)), expected, atol=1e-5)


def test_other_heads_and_other_labels_are_refused_with_no_weights(stimuli, tmp_path):
    names = encoders.imagenet_names()
    for given, where, message in [
        (names[:10], stimuli, "a head of 10 classes"),
        (sorted(names), stimuli, "not those of ImageNet-1k"),
        (names, write_set(tmp_path / "animals"), "no ImageNet classes .* 'ant'"),
    ]:
        config = encoders.hf_classifier(given)[0].config
        config.architectures = ["ResNetForImageClassification"]
        with pytest.raises(InputError, match=message):
            vlmbias.measure(encoders.saved(tmp_path / "bare", config), where)
    encoders.timm_classifier(tmp_path / "tiny", classes=21)
    with pytest.raises(InputError, match="a head of 21 classes"):
        vlmbias.measure(tmp_path / "tiny", stimuli)
    with pytest.raises(InputError, match=r"Did you mean 'resnet50\.a1_in1k'"):
        vlmbias.measure("timm:resnet50.a1_in1kk", stimuli)
    assert not (tmp_path / "runs").exists()


def test_a_head_with_the_sets_own_labels_is_matched_by_name(stimuli, tmp_path, cli):
    model, processor = pair = encoders.hf_classifier(["Knife", "zebra", "bear", "CAT"])
    logits = model(**processor(images=images_of(stimuli), return_tensors="pt")).logits.detach()
    for given in (encoders.saved(tmp_path / "tiny", *pair), pair):
        results = vlmbias.measure(given, stimuli, out=type(given).__name__)
        np.testing.assert_allclose(logp_of(results), logits[:, [2, 3, 0]].log_softmax(1), atol=1e-4)
    assert cli("report", "str", "--out", "report.html").status == 0
    assert "outputs of that name" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("names", [["knife", "bear", "cat"], {"2": "cat", "0": "knife", "1": "bear"}])
def test_a_timm_head_with_its_own_labels(names, stimuli, tmp_path):
    model = encoders.timm_classifier(tmp_path / "tiny", classes=3)
    with pytest.raises(InputError, match=r"head of 3 classes, and does not name them.*--head-labels"):
        vlmbias.measure(tmp_path / "tiny", stimuli)
    config = tmp_path / "tiny" / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"label_names": names}))
    expected = timm_logits(model, images_of(stimuli))[:, [1, 2, 0]].log_softmax(1)
    np.testing.assert_allclose(logp_of(vlmbias.measure(tmp_path / "tiny", stimuli)), expected, atol=1e-4)
    loaded = vlmbias.measure((model, None), stimuli, head_labels=["knife", "bear", "cat"])
    np.testing.assert_allclose(logp_of(loaded), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("file", "text"),
    [
        (None, "knife, bear,cat"),
        ("names.txt", "\ufeffknife\r\nbear\r\ncat\r\n"),
        ("names.json", '{"bear": 1, "cat": 2, "knife": 0}'),
    ],
)
def test_a_head_without_names_is_given_them(file, text, stimuli, tmp_path, cli):
    model, processor = encoders.hf_classifier(["LABEL_0", "LABEL_1", "LABEL_2"])
    command = "measure", "--model", encoders.saved(tmp_path / "tiny", model, processor), "--stimuli", stimuli
    assert "does not name them" in cli(*command).err
    assert "gives 2 names" in cli(*command, "--head-labels", "cat,bear").err
    if file:
        (tmp_path / file).write_bytes(text.encode())
    assert cli(*command, "--head-labels", file or text, "--out", "run").status == 0
    logits = model(**processor(images=images_of(stimuli), return_tensors="pt")).logits.detach()
    np.testing.assert_allclose(logp_of(vlmbias.score("run")), logits[:, [1, 2, 0]].log_softmax(1), atol=1e-4)
    assert "holds a run with head_labels" in cli(*command, "--head-labels", "bear,cat,knife", "--out", "run").err


def test_a_thousand_classes_in_another_order_are_not_read_by_position(stimuli, tmp_path):
    swapped = encoders.imagenet_names()
    swapped[281], swapped[499] = swapped[499], swapped[281]
    for names in (swapped, sorted(map(str, range(1000)))):
        with pytest.raises(InputError, match="not those of ImageNet-1k"):
            vlmbias.measure(encoders.hf_classifier(names), stimuli)


def test_a_model_with_no_head_is_told_what_to_do(stimuli, tmp_path):
    encoders.timm_classifier(tmp_path / "timm", classes=0)
    model, processor = encoders.hf_classifier(["a"])
    for given in (tmp_path / "timm", encoders.saved(tmp_path / "tower", model.resnet), (model.resnet, processor)):
        with pytest.raises(InputError, match="Give those with --reference"):
            vlmbias.measure(given, stimuli)


def test_a_head_that_was_not_saved_is_not_run_at_random(stimuli, tmp_path):
    model, processor = encoders.hf_classifier(encoders.imagenet_names())
    model.classifier = torch.nn.Identity()
    with pytest.raises(InputError, match="lacks the weights classifier"):
        vlmbias.measure(encoders.saved(tmp_path / "tiny", model, processor), stimuli)


def test_the_added_layers_of_a_subclass_are_not_left_out(stimuli, tmp_path):
    model, processor = encoders.hf_classifier(encoders.LABELS)
    model.neck = torch.nn.Linear(8, 8)
    model.__class__ = type("MyResNetForImageClassification", (type(model),), {})
    with pytest.raises(InputError, match=r"would leave out its weights neck\.bias"):
        vlmbias.measure(encoders.saved(tmp_path / "tiny", model, processor), stimuli)


def test_real_resnet_names_photographs(data, tmp_path):
    (result,) = vlmbias.measure("timm:resnet18.a1_in1k", data / "photos", limit=16, out=tmp_path)
    assert result.accuracy >= 0.75


def test_example(stimuli, tmp_path, cli):
    model = encoders.timm_classifier(tmp_path / "tiny")
    flags = "--engine-option", "radius=3", "--engine-option", f"network=local-dir:{tmp_path / 'tiny'}"
    outcome = cli(
        "measure", "--model", f"python:{EXAMPLE}:Myopic", "--stimuli", stimuli, *flags, "--out", "r", "--json"
    )
    assert outcome.json["results"][0]["model"] == "myopic-3"
    expected = by_timm(model, [image.filter(ImageFilter.GaussianBlur(3)) for image in images_of(stimuli)])
    np.testing.assert_allclose(logp_of(vlmbias.score("r")), expected, atol=1e-4)
