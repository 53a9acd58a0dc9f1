import math

import numpy as np
import pytest
import timm
import torch
from torch import nn

import vlmbias
from tests.tiny_models import encoders
from vlmbias import InputError
from vlmbias.inside.kernels import random_threshold

CORNER, EDGE = np.eye(9)[:2]


def convolution(kernels, inputs=1):
    weight = torch.tensor(np.array(kernels), dtype=torch.float32).reshape(-1, inputs, 3, 3)
    layer = nn.Conv2d(inputs, len(weight), 3, bias=False)
    layer.weight.data = weight
    return nn.Sequential(layer)


def figures(kernels, inputs=1):
    return vlmbias.inspect_filters(convolution(kernels, inputs)).layers[0]


def test_a_kernel_is_sparse_up_to_a_hundredth_of_the_largest():
    assert figures([100 * CORNER, -EDGE, 1.01 * EDGE, 0 * EDGE, 50 * EDGE]).sparsity == pytest.approx(2 / 5)


@pytest.mark.parametrize(
    ("kernels", "entropy", "degenerate"),
    [
        ([CORNER, -CORNER, EDGE, -EDGE], math.log10(2), True),
        ([2 * CORNER, -2 * CORNER, EDGE, -EDGE], -0.8 * math.log10(0.8) - 0.2 * math.log10(0.2), True),
        ([CORNER, -CORNER, 0.005 * EDGE, -0.005 * EDGE], 0, True),  # sparse kernels play no part
        ([EDGE + CORNER, EDGE - CORNER], 0, True),  # nor does what all share
        ([EDGE] * 3, 0, True),
        ([*np.eye(9), *-np.eye(9)], math.log10(9), False),
        ([EDGE], None, None),
    ],
)
def test_variance_entropy_by_hand(kernels, entropy, degenerate):
    found = figures(kernels)
    assert (found.variance_entropy, found.degenerate) == (pytest.approx(entropy, abs=1e-9), degenerate)


def test_orthogonality_by_hand():
    assert figures([CORNER, 3 * EDGE]).orthogonality == pytest.approx(1)
    assert figures([CORNER, -2 * CORNER]).orthogonality == pytest.approx(0)
    assert figures([CORNER, EDGE, CORNER + EDGE]).orthogonality == pytest.approx(1 - 4 * 0.5**0.5 / 6)
    assert figures([CORNER, EDGE, CORNER, -EDGE], inputs=2).orthogonality == pytest.approx(1)
    assert figures([CORNER, EDGE, 0 * EDGE]).orthogonality == pytest.approx(1)


def test_the_shift_by_hand():
    """One component, with its two end bins filled 3 to 1 and 1 to 3: twice (3/4 - 1/4) ln 3."""
    first, second = [CORNER] * 3 + [-CORNER], [5 * CORNER] + [-0.1 * CORNER] * 3
    found = vlmbias.inspect_filters(convolution(first * 250), against=convolution(second * 250))
    assert found.shift == found.layers[0].shift == pytest.approx(math.log(3), abs=1e-4)
    few = vlmbias.inspect_filters(convolution(first), against=convolution([7 * each for each in first]))
    assert (few.shift, few.layers[0].shift, few.warnings[0].code) == (0, None, "few_kernels")


def test_components_of_the_shift_are_weighted_by_their_variance():
    """Only the second differs between the groups. Its variance is 1/4, and the first's 1."""
    first, second = (
        [sign * CORNER + 0.5 * own * EDGE for sign in (1, -1) for own in signs]
        for signs in ((1, 1, 1, -1), (1, -1, -1, -1))
    )
    found = vlmbias.inspect_filters(convolution(first), against=convolution(second))
    assert found.shift == pytest.approx(0.2 * math.log(3), abs=1e-4)


def test_an_adapter_counts_as_part_of_its_convolution():
    import peft

    torch.manual_seed(0)
    base = convolution(np.random.default_rng(0).normal(size=(32, 9)), inputs=4)
    plain = vlmbias.inspect_filters(base).layers
    adapted = peft.get_peft_model(base, peft.LoraConfig(r=2, target_modules=["0"], init_lora_weights=False))
    (found,), (merged,) = (vlmbias.inspect_filters(get()).layers for get in (lambda: base, adapted.merge_and_unload))
    assert found == merged != plain[0]


def test_fresh_layers_are_random_and_trained_ones_are_not(cli):
    assert random_threshold(4096) == pytest.approx(0.94978, abs=1e-5)
    torch.manual_seed(0)
    fresh = vlmbias.inspect_filters(timm.create_model("resnet18"))
    assert [layer.random for layer in fresh.layers] == [None] + [True] * 16
    trained = cli("inspect", "filters", "--model", "timm:resnet18.a1_in1k", "--json").json
    assert [layer["random"] for layer in trained["layers"]] == [None] + [False] * 16
    assert trained["shift"] is None


def test_a_head_needs_no_names_and_a_model_needs_filters(tmp_path, cli):
    encoders.timm_classifier(tmp_path / "ten", classes=10)
    found = cli("inspect", "filters", "--model", "ten", "--against", "ten", "--json").json
    assert (found["shift"], found["source"]) == (0, "runs/ten/filters")
    with pytest.raises(InputError, match="no 2D convolution"):
        vlmbias.inspect_filters(nn.Sequential(nn.Conv2d(3, 4, 1)))
    with pytest.raises(InputError, match="no size of kernel in common"):
        vlmbias.inspect_filters(convolution([EDGE]), against=nn.Conv2d(3, 4, 5))
    with pytest.raises(InputError, match="not finite"):
        vlmbias.inspect_filters(convolution([EDGE * np.nan]))
