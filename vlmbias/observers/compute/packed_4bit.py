"""The 4-bit layers that bitsandbytes repacks for a CPU with bfloat16 instructions.

It does that in a layer's first pass without a gradient. From then on torch would only warn, and let none through.
"""

import copy
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch

from vlmbias.observers.compute.patching import replaced

_ROWS_IN_A_BLOCK = 32


def spare_odd_layers(network: torch.nn.Module) -> None:
    """Repacking fails on a layer whose sizes are not whole numbers of blocks, so such a layer is left as it is."""
    layer: Any
    for layer in network.modules():
        if getattr(layer, "support_avx512bf16_for_cpu", False):
            is_odd = layer.in_features % layer.weight.blocksize or layer.out_features % _ROWS_IN_A_BLOCK
            layer.support_avx512bf16_for_cpu = not is_odd


@contextmanager
def differentiable(network: torch.nn.Module) -> Iterator[None]:
    """Lets gradients through the repacked layers."""
    with ExitStack() as stack:
        for layer in network.modules():
            if getattr(layer, "support_avx512bf16_for_cpu", False):
                stack.enter_context(replaced(layer, "forward", partial(_forward, layer, layer.forward)))
        yield


def _forward(layer: Any, forward: Callable[[torch.Tensor], torch.Tensor], x: torch.Tensor) -> torch.Tensor:
    is_packed = getattr(layer.weight.quant_state, "packing_format_for_cpu", False)
    return _PackedProduct.apply(x, forward, layer.weight) if is_packed else forward(x)


class _PackedProduct(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: torch.Tensor, forward: Callable[..., Any], weight: Any) -> Any:
        context.weight = weight
        return forward(x).clone()  # it is a view, which the model could not then change in place

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        from bitsandbytes import functional

        state = copy.copy(context.weight.quant_state)
        state.absmax, state.original_nested = state.absmax.T.flatten().float(), False
        unpacked = functional._convert_weight_packed_for_cpu_inverse(context.weight.data, state)
        return gradient @ functional.dequantize_4bit(*unpacked).to(gradient.dtype), None, None
