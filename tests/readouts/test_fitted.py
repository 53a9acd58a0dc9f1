"""The nearest and linear readouts, and the features of each kind of model that they are fitted to."""

import shutil

import numpy as np
import pytest
import timm
import torch
import transformers as hf
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torchvision.transforms import ToTensor

import vlmbias
from tests.inside import worlds
from tests.tiny_models import FAMILIES, build, encoders, picture
from vlmbias import InputError
from vlmbias.observers.opening import open_observer
from vlmbias.options import ModelOptions
from vlmbias.stimuli.reference import load_reference

SIZES = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
VIT = SIZES | {"image_size": 8, "patch_size": 2}
PROCESSOR = hf.ViTImageProcessor(size={"height": 8, "width": 8})


class Pixels(vlmbias.Observer):
    def image_features(self, images):
        return np.stack([worlds.to_tensor(image).numpy() for image in images])


@pytest.fixture(autouse=True)
def sets(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return worlds.write_conflicts(tmp_path / "set", shapes=3), worlds.write_photos(tmp_path / "photos", 5)


def features_of(model, images):
    return open_observer(model, ModelOptions()).image_features(images)


@pytest.mark.parametrize("labels", [4, 2])
def test_the_answers_are_those_of_the_definitions(sets, labels):
    stimuli, photos = sets
    for path in (path for label in worlds.LABELS[labels:] for path in stimuli.glob(f"*{label}*")):
        path.unlink(missing_ok=True)
    files = [path for path in sorted(photos.glob("*/*")) if path.parent.name in worlds.LABELS[:labels]]
    known, truth = Pixels().image_features(map(Image.open, files)), np.array([path.parent.name for path in files])
    nearest, linear = (vlmbias.measure(Pixels(), stimuli, reference=photos, readout=name) for name in (None, "linear"))
    new = Pixels().image_features(Image.open(stimuli / id) for id in nearest.trials["id"])
    means = torch.tensor(np.stack([known[truth == label].mean(0) for label in worlds.LABELS[:labels]]))
    closest = torch.cosine_similarity(torch.tensor(new)[:, None], means, dim=-1).argmax(1)
    assert nearest[0].readout == "nearest"
    assert nearest.trials["pred_label"].tolist() == [worlds.LABELS[place] for place in closest]
    plain = make_pipeline(StandardScaler(), LogisticRegression(tol=1e-8, max_iter=9999)).fit(known.astype(float), truth)
    assert linear.blocks[0].logp == pytest.approx(plain.predict_log_proba(new.astype(float)), abs=2e-3)


def test_another_reference_gives_other_trials_and_the_stimuli_are_never_in_it(sets, tmp_path, caplog):
    stimuli, photos = sets
    first = vlmbias.measure(Pixels(), stimuli, reference=photos)
    shutil.copy(next(stimuli.iterdir()), photos / "ant" / "photo999.png")
    assert vlmbias.measure(Pixels(), stimuli, reference=photos).trials.equals(first.trials)
    assert "1 image among the stimuli" in caplog.text
    for one, other in ("ant", "held"), ("bee", "ant"), ("held", "bee"):
        (photos / one).rename(photos / other)
    swapped = first.trials["pred_label"].replace({"ant": "bee", "bee": "ant"})
    assert vlmbias.measure(Pixels(), stimuli, reference=photos).trials["pred_label"].equals(swapped)


@pytest.mark.parametrize("kind", ["dinov2", "mae", "vit", "resnet"])
@torch.no_grad()
def test_an_encoder_of_transformers_gives_its_usual_features(tmp_path, kind):
    torch.manual_seed(0)
    images = [picture(seed) for seed in range(3)]
    pixels = PROCESSOR(images, return_tensors="pt")
    if kind == "dinov2":
        model = hf.Dinov2Model(hf.Dinov2Config(**VIT)).eval()
        expected = model(**pixels).pooler_output
    elif kind == "mae":
        decoder = {f"decoder_{name}": value for name, value in SIZES.items()}
        model, whole = (hf.ViTMAEForPreTraining(hf.ViTMAEConfig(**VIT, **decoder, mask_ratio=r)) for r in (0.75, 0.0))
        whole.load_state_dict(encoders._scrambled(model).state_dict())
        expected = whole.eval().vit(**pixels).last_hidden_state[:, 0]
    elif kind == "vit":
        model = hf.ViTModel(hf.ViTConfig(**VIT), add_pooling_layer=False).eval()
        expected = model(**pixels).last_hidden_state[:, 0]
    else:
        model = encoders.hf_classifier(["a"])[0].resnet
        expected = model(**pixels).pooler_output.flatten(1)
    for given in (encoders.saved(tmp_path / kind, model, PROCESSOR), (model, PROCESSOR)):
        assert features_of(given, images) == pytest.approx(expected.numpy(), abs=1e-5)


@torch.no_grad()
def test_a_timm_model_gives_the_same_features_with_its_head_and_without(tmp_path):
    model, images = encoders.timm_classifier(tmp_path / "whole"), [picture(seed) for seed in range(3)]
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    model.reset_classifier(0)
    expected = model(torch.stack([*map(transform, images)])).numpy()
    timm.models._hub.save_for_hf(model, tmp_path / "bare", safe_serialization=True)
    torch.save(model.state_dict(), tmp_path / "bare.pth")
    for given in ("whole", "bare", "timm:test_resnet/bare.pth", (model, None)):
        assert features_of(given, images) == pytest.approx(expected, abs=1e-5)


@torch.no_grad()
def test_a_module_with_no_head_is_read_at_its_output():
    torch.manual_seed(0)
    images, transform = [picture(seed).resize((32, 32)) for seed in range(2)], ToTensor()
    pixels, convolution = torch.stack([*map(transform, images)]), torch.nn.Conv2d(3, 6, 3)
    projected = torch.nn.Sequential(
        convolution, torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten(), torch.nn.Linear(6, 5)
    )
    swin = timm.create_model("swin_tiny_patch4_window7_224", img_size=32, embed_dim=12, num_classes=0, global_pool="")
    for module, expected in [
        (torch.nn.Sequential(convolution), convolution(pixels).mean((2, 3))),
        (projected, projected(pixels)),
        (swin.eval(), swin(pixels).mean((1, 2))),
    ]:
        assert features_of((module, transform), images) == pytest.approx(expected.numpy(), abs=1e-5)


def test_photos_that_the_stimuli_were_made_from_are_no_reference(sets, tmp_path, caplog):
    stimuli, photos = sets
    rows = [
        {"image": Image.open(path), "low": "ant", "high": "bee", "low_source": "ant/photo100.png", "high_source": "x"}
        for path in sorted(stimuli.glob("ant*-bee*"))
    ]
    kept = load_reference(photos, vlmbias.load_stimuli(rows))
    assert len(kept.stimuli) == 9
    assert "ant/photo100.png" not in [each.id for each in kept.stimuli]
    (photos / "ant/photo101.png").rename(photos / "ant/ant1.png")
    load_reference(photos, vlmbias.load_stimuli(stimuli))
    assert "1 image has the name of a source image of the stimuli, such as ant/ant1.png" in caplog.text


@pytest.mark.parametrize("family", FAMILIES)
def test_the_tower_of_every_family_gives_features_that_no_batch_changes(tmp_path, family):
    tower = open_observer(f"{build(family, tmp_path / 'vlm')}#vision", ModelOptions(plain=True))
    images = [picture(0), picture(1).resize((90, 40)), picture(2)]
    together = tower.image_features(images)
    assert together == pytest.approx(np.concatenate([tower.image_features([each]) for each in images]), abs=1e-4)
    assert np.abs(together[0] - together[2]).max() > 1e-3
    assert {site.module.partition(".")[0] for site in tower.sites} == {"vision"}


@torch.no_grad()
def test_llavas_tower_gives_what_its_connector_is_given(sets, tmp_path, cli):
    folder, images = build("llava", tmp_path / "vlm"), [picture(seed) for seed in range(3)]
    pixels = hf.AutoProcessor.from_pretrained(folder).image_processor(images, return_tensors="pt")["pixel_values"]
    tower = hf.AutoModelForImageTextToText.from_pretrained(folder).model.vision_tower
    expected = tower(pixels, output_hidden_states=True).hidden_states[-2][:, 1:].mean(1)
    assert features_of("vlm#vision", images) == pytest.approx(expected.numpy(), abs=1e-5)
    arguments = ["--model", "vlm#vision", "--stimuli", sets[0], "--reference", sets[1], "--json"]
    (result,) = cli("measure", *arguments).json["results"]
    assert (result["source"], result["model"]) == ("runs/vlm-vision/set", f"{folder}#vision")
    cli("measure", "--model", "vlm", "--stimuli", sets[0], "--readout", "label")
    assert cli("compare", "runs/vlm/set", "runs/vlm-vision/set", "--json").status == 0
    layers = cli("inspect", "layers", *arguments).json["layers"]
    assert [layer["name"] for layer in layers] == ["vision.0", "vision.1", "features"]
    blocks = cli("inspect", "criticality", *arguments, "--blocks", "--seeds", 1, "--limit", 4).json["layers"]
    assert [(block["name"], block["criticality"] > 0) for block in blocks[1:]] == [
        ("vision.0", True),
        ("vision.1", False),
    ]


def test_an_encoder_can_be_steered_and_listed_in_a_study(sets, tmp_path, cli):
    torch.manual_seed(0)
    encoders.saved(tmp_path / "dino", encoders._scrambled(hf.Dinov2Model(hf.Dinov2Config(**VIT))), PROCESSOR)
    stimuli = worlds.write_conflicts(tmp_path / "more", shapes=12, textures=6)
    reference = vlmbias.load_stimuli(sets[1])
    found = vlmbias.steer("dino", stimuli, toward="shape", method="vector", budget=1, reference=reference)
    assert found.neutral.readout == "nearest"
    clip = encoders.saved(tmp_path / "clip", *encoders.clip_like("clip"))
    moved = vlmbias.steer(
        clip, stimuli, toward="shape", method="filter", budget=1, reference=reference, transfer_model="dino"
    )
    assert [row.neutral.readout for row in moved.transfer] == ["zero-shot", "nearest"]
    (tmp_path / "study.toml").write_text('stimuli = ["set"]\nreference = "photos"\n[[models]]\nmodel = "dino"\n')
    assert cli("run", "study.toml", "--dry-run").status == 0
    (model,) = cli("run", "study.toml", "--json").json["models"]
    assert model["results"][0]["hits"] == vlmbias.measure("dino", sets[0], reference=reference)[0].hits


def test_wrong_calls_say_what_to_do(sets, tmp_path):
    clip = encoders.saved(tmp_path / "clip", *encoders.clip_like("clip"))
    for model, keywords, message in [
        (Pixels(), {}, "Give those with --reference"),
        (clip, {"reference": sets[1]}, "no effect without --shots, or --readout nearest"),
        (f"{clip}#vision", {"reference": sets[1]}, "is no VLM"),
        (f"vllm:{clip}#vision", {"reference": sets[1]}, "cannot follow vllm:"),
    ]:
        with pytest.raises(InputError, match=message):
            vlmbias.measure(model, sets[0], **keywords)
