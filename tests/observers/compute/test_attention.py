import pytest
import torch
from torch.nn import functional

from vlmbias.observers.compute.attention import attention


def textbook(query, key, value, scale):
    return (query @ key.mT * scale).softmax(-1) @ value


@pytest.mark.parametrize("scale", [None, 0.5])
def test_it_gives_the_formulas_values_and_gradients(scale):
    torch.manual_seed(0)
    inputs = [torch.randn(2, 900, 2, 8).bfloat16().transpose(1, 2).requires_grad_() for _ in range(3)]
    exact, weights = [each.detach().double().requires_grad_() for each in inputs], torch.randn(2, 2, 900, 8)
    found, expected = attention(*inputs, scale=scale), textbook(*exact, scale or 8**-0.5)
    pairs = [(found, expected)]
    pairs += zip(
        *(torch.autograd.grad((y * weights).sum(), x) for y, x in ((found, inputs), (expected, exact))), strict=True
    )
    assert all((ours - theirs).norm() < 0.02 * theirs.norm() for ours, theirs in pairs)


@pytest.mark.parametrize("how", [{"is_causal": True}, {"attn_mask": torch.eye(512, dtype=torch.bool)}])
def test_a_mask_is_left_to_torch(how):
    inputs = torch.randn(3, 1, 1, 512, 8).bfloat16()
    assert torch.equal(attention(*inputs, **how), functional.scaled_dot_product_attention(*inputs, **how))
