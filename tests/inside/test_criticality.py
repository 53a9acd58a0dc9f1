import copy
import re
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torchvision
import transformers
from PIL import Image
from torch.nn.utils import prune

import vlmbias
from tests.inside.worlds import LABELS, dropping
from tests.tiny_models import encoders
from vlmbias import InputError
from vlmbias.inside.initialisers import Initialisers
from vlmbias.storage.files import seed_from

SEEDS = [seed_from(0, "reset", number) for number in range(3)]


def inspect(model, stimuli, **keywords):
    return vlmbias.inspect_criticality(model, stimuli, head_labels=LABELS, **{"out": "run"} | keywords)


def images_of(found, folder):
    return [Image.open(folder / id).convert("RGB") for id in found.trials["id"]]


@torch.no_grad()
def plain_loop(network, logits_of, weights):
    """The criticality of putting these weights in place, and the logits that they give."""
    changed = copy.deepcopy(network)
    assert not changed.load_state_dict(weights, strict=False).unexpected_keys
    before, after = logits_of(network).double(), logits_of(changed).double()
    return float((1 - torch.cosine_similarity(before.softmax(1), after.softmax(1))).mean()), after


def test_a_layer_whose_output_is_unused_is_auxiliary(conflicts):
    found = inspect(dropping(), conflicts)
    by_name = {layer.name: layer for layer in found.layers}
    assert list(by_name) == ["blocks.0", "blocks.1", "blocks.2", "blocks.3", "spare", "fc"]
    spare = by_name.pop("spare")
    assert (spare.criticality, spare.bias, spare.accuracy) == (0, {"shape": 1, "texture": 0}, 1)
    assert all(layer.criticality > 0.3 for layer in by_name.values())
    assert [warning.code for warning in found.warnings] == ["unknown_initialiser"]


def test_resnet18_matches_a_plain_loop(data):
    names, folder = ["conv1", "layer3.1.conv2", "layer4.0.downsample.0", "fc"], data / "cue-conflict"
    found = vlmbias.inspect_criticality("timm:resnet18.a1_in1k", folder, layer=names, limit=8, out="run")
    network = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    pixels, untrained = torch.stack([*map(transform, images_of(found, folder))]), []
    for seed in SEEDS:
        torch.manual_seed(seed)
        untrained.append(timm.create_model("resnet18").state_dict())
    assert [(layer.name, layer.initialiser) for layer in found.layers] == [(name, "timm") for name in names]
    for layer in found.layers:
        own = [{key: each[key] for key in each if key.rpartition(".")[0] == layer.name} for each in untrained]
        expected = [plain_loop(network, lambda net: net(pixels), weights)[0] for weights in own]
        assert layer.by_seed == pytest.approx(expected, abs=1e-5)
        assert layer.criticality == pytest.approx(np.mean(expected), abs=1e-5)


@pytest.mark.parametrize("blocks", [False, True])
def test_a_small_transformer_matches_a_plain_loop(conflicts, blocks):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 3, "num_attention_heads": 2}
    config = transformers.ViTConfig(**sizes, image_size=8, patch_size=4, id2label=dict(enumerate(LABELS)))
    network = encoders._scrambled(transformers.ViTForImageClassification(config))
    processor = transformers.ViTImageProcessor(size={"height": 8, "width": 8})
    found = vlmbias.inspect_criticality((network, processor), conflicts, blocks=blocks, limit=24, out="run")
    pixels = processor(images_of(found, conflicts), return_tensors="pt")
    kinds = (torch.nn.Linear, torch.nn.Conv2d)
    paths = [path for path, module in network.named_modules() if isinstance(module, kinds)]
    groups = [paths[:1], paths[1:7], paths[7:13], paths[13:19], paths[19:]] if blocks else [[path] for path in paths]
    for layer, group in zip(found.layers, groups, strict=True):
        keys = [f"{path}.{name}" for path in group for name in ("weight", "bias")]
        drawn = [Initialisers(network).draw(keys, seed) for seed in SEEDS]
        values, logits = zip(
            *(plain_loop(network, lambda net: net(**pixels).logits, own) for own in drawn), strict=True
        )
        assert layer.criticality == pytest.approx(np.mean(values), abs=1e-6)
        answers = np.array(LABELS)[torch.stack(logits).argmax(-1)]
        assert layer.hits == {
            cue: pytest.approx((answers == found.trials[cue].to_numpy()).sum() / 3) for cue in layer.hits
        }


def test_a_vlm_matches_its_own_measurement_with_the_weights_changed_in_place(tiny, conflicts):
    model = transformers.AutoModelForImageTextToText.from_pretrained(tiny("llava"))
    processor, options = transformers.AutoProcessor.from_pretrained(tiny("llava")), {"limit": 8, "answer_prefix": ""}
    found = vlmbias.inspect_criticality(tiny("llava"), conflicts, blocks=True, seeds=1, out="run", **options)
    by_name = {layer.name: layer.criticality for layer in found.layers}
    assert by_name["vision.1"] == 0  # LLaVA reads the block before its tower's last
    paths = {
        "vision.0": "vision_tower.*layers.0.",
        "connector": "multi_modal_projector",
        "language.1": "language.*rs.1.",
    }

    def probabilities(network, out):
        logp = vlmbias.measure((network, processor), conflicts, plain=True, out=out, **options).blocks[0].logp
        return torch.tensor(logp).softmax(1)

    before = probabilities(model, "plain")
    for name, pattern in paths.items():
        linear = [f"{path}." for path, module in model.named_modules() if isinstance(module, torch.nn.Linear)]
        keys = [k for k, _ in model.named_parameters() if re.search(pattern, k) and k.startswith(tuple(linear))]
        changed = copy.deepcopy(model)
        changed.load_state_dict(Initialisers(model).draw(keys, SEEDS[0]), strict=False)
        expected = float((1 - torch.cosine_similarity(before, probabilities(changed, name))).mean())
        assert by_name[name] == pytest.approx(expected, abs=1e-5)
        assert expected > 1e-4


def hf_siglip():
    sizes = {"hidden_size": 64, "intermediate_size": 256, "num_hidden_layers": 2, "num_attention_heads": 2}
    vision = sizes | {"image_size": 32, "patch_size": 16}
    return transformers.SiglipModel(
        transformers.SiglipConfig(text_config=sizes | {"vocab_size": 9}, vision_config=vision)
    )


def open_clip_resnet():
    import open_clip

    return open_clip.model.ModifiedResNet([1, 1, 1, 1], 32, heads=2, image_size=32, width=16)


@pytest.mark.parametrize(
    ("build", "rule"),
    [
        (hf_siglip, "transformers"),
        (lambda: encoders.hf.ResNetModel(encoders.hf.ResNetConfig(hidden_sizes=[64], depths=[1])), "transformers"),
        (lambda: timm.create_model("test_vit", num_classes=50), "timm"),
        (torchvision.models.resnet18, "torchvision"),
        (open_clip_resnet, "open_clip"),
    ],
)
def test_new_weights_are_spread_as_in_a_model_that_was_never_trained(build, rule):
    from vlmbias.inside.resets import parts_to_reset
    from vlmbias.observers.compute.layers import classifier_layers

    torch.manual_seed(0)
    trained, untrained = build(), dict(build().named_parameters())
    for weight in trained.parameters():
        weight.data.fill_(7)
    initialisers, state = Initialisers(trained), torch.get_rng_state()
    parts, _ = parts_to_reset(classifier_layers(trained), blocks=False, patterns=(), reads_image_alone=False)
    for part in parts:
        for name, drawn in initialisers.draw(part.parameters, 1).items():
            assert initialisers.rule_for(name) == rule
            spreads = [float(each.detach().square().mean().sqrt()) for each in (drawn, untrained[name])]
            assert spreads[0] == pytest.approx(spreads[1], rel=4 / drawn.numel() ** 0.5), name
    assert all((weight == 7).all() for weight in trained.parameters())
    assert torch.get_rng_state().equal(state)


def test_the_model_is_as_it_was_after_an_error_and_the_run_resumes(conflicts):
    network, transform = dropping()
    own, passes = network.fc.weight, []
    before = {name: (weight, weight.detach().clone()) for name, weight in network.named_parameters()}

    def fail(*_):
        if network.fc.weight is not own:
            raise RuntimeError("in the middle of a reset")

    with network.register_forward_hook(fail), pytest.raises(RuntimeError, match="middle of a reset"):
        inspect((network, transform), conflicts)
    assert all(weight is before[n][0] and weight.equal(before[n][1]) for n, weight in network.named_parameters())
    with network.register_forward_hook(lambda _, inputs, __: passes.append(len(inputs[0]))):
        resumed = inspect((network, transform), conflicts, assume_unchanged=True)
    assert sum(passes) == 3 * 96
    assert resumed.layers == inspect(dropping(), conflicts, out="clean").layers


def test_a_pruned_layer_is_named_and_other_seeds_give_another_result(conflicts):
    network, transform = dropping()
    prune.l1_unstructured(network.blocks[1], "weight", 0.3)
    for seeds in (1, 2):
        found = inspect((network, transform), conflicts, layer="blocks", seeds=seeds, limit=4)
    assert [layer.name for layer in found.layers] == ["blocks.0", "blocks.2", "blocks.3"]
    assert found.warnings[1].message.endswith("left out: blocks.1.")
    assert len(list(Path("run/inside").glob("*.json"))) == 2


def test_a_reset_that_overflows_is_critical_and_is_named(conflicts):
    network, transform = dropping()
    own = network.spare.weight
    network.register_forward_hook(lambda _, __, logits: logits * (1 if network.spare.weight is own else torch.inf))
    found = inspect((network, transform), conflicts, layer="spare", limit=8)
    assert (found.layers[0].criticality, found.layers[0].accuracy) == (1, 0)
    assert "reset_overflowed" in [warning.code for warning in found.warnings]


def test_a_clip_keeps_its_text_tower_and_a_fitted_readout_stays_as_it_was(conflicts, photos):
    clip = vlmbias.inspect_criticality(encoders.clip_like("clip"), conflicts, blocks=True, seeds=1, limit=8, out="a")
    assert {"vision.0", "vision.1", "visual_projection"} < {layer.name for layer in clip.layers}
    assert not [layer for layer in clip.layers if "text" in layer.name]
    fitted = inspect(dropping(None), conflicts, readout="linear", reference=photos, layer="blocks.3")
    assert fitted.result.accuracy > 0.95 > 0.7 > fitted.layers[0].accuracy


def test_a_wrong_layer_or_readout_is_refused(conflicts, tiny):
    with pytest.raises(InputError, match=r"Unknown layer 'block.1'. Did you mean 'blocks.1'"):
        inspect(dropping(), conflicts, layer="block.1")
    with pytest.raises(InputError, match="needs a score for each label"):
        vlmbias.inspect_criticality(tiny("llava"), conflicts, readout="text", out="run")
    assert not Path("run").exists()
