"""Faster matrix products on CPUs with AVX-512. They replace torch's without changing the model."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import partial
from typing import Any

import psutil
import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from vlmbias.observers.compute.attention import attention
from vlmbias.observers.compute.patching import replaced

_MLP_ROWS = 1024  # at a time, since the system must supply fresh pages for each much larger tensor
_LEAST_FOR_MKL = 2**18  # weights in a layer
# Each computes fc2(activation_fn(fc1(x))).
_TWO_LAYER_MLPS = ("SiglipMLP", "Siglip2MLP", "Idefics3VisionMLP", "SmolVLMVisionMLP")


def tuned_kernels(model: Any, *, fuses: bool = True) -> AbstractContextManager[Any]:
    """A context in which the model runs faster, if that is known to be so here. It may be entered many times."""
    is_tuned = (
        all(weight.device.type == "cpu" for weight in model.parameters())
        and torch.backends.cpu.get_cpu_capability() == "AVX512"  # with AVX2 alone, torch's own products are faster
        and torch.backends.mkldnn.is_available()
    )
    return _CpuKernels(model, fuses) if is_tuned else nullcontext()


class _CpuKernels(TorchFunctionMode):
    def __init__(self, model: Any, fuses: bool) -> None:
        super().__init__()
        has_bfloat16 = torch.cpu._is_avx512_bf16_supported()
        # torch gives float32 products to MKL, which runs at about half of oneDNN's speed on AMD's Zen 5.
        dtypes = (torch.float32, torch.bfloat16) if has_bfloat16 else (torch.float32,)
        layers = [m for m in model.modules() if type(m) is torch.nn.Linear and m.weight.dtype in dtypes]
        weights = [weight for layer in layers for weight in layer.parameters()]
        self._parameters = set(map(id, weights))
        self._packed: dict[tuple[str, int], torch.Tensor] = {}
        # Packing doubles the weights' memory, since the plain path needs them as they are.
        self._has_room = sum(weight.nbytes for weight in weights) < psutil.virtual_memory().total / 8
        self._uses_mkl = self._has_room and _mkl_is_faster()
        self._mlps = [m for m in model.modules() if fuses and type(m).__name__ in _TWO_LAYER_MLPS]
        self._replaces_attention = has_bfloat16 and not torch.cpu._is_amx_tile_supported()
        self._patches = ExitStack()

    def __enter__(self) -> Any:
        for mlp in filter(self._can_fuse, self._mlps):
            self._patches.enter_context(replaced(mlp, "forward", partial(self._fused_mlp, mlp)))
        return super().__enter__()

    def __exit__(self, *error: object) -> None:
        self._patches.close()
        super().__exit__(*error)

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is functional.linear and not kwargs and self._is_packable(*args[1:]):
            return self._linear(*args)
        if func is functional.scaled_dot_product_attention and self._replaces_attention:
            return attention(*args, **kwargs or {})
        if func is functional.multi_head_attention_forward and torch.is_grad_enabled():
            # With frozen weights and a transposed input, torch would copy the weights once for each token.
            packed = {id(tensor): tensor.contiguous() for tensor in args[:3]}
            args = (*(packed[id(tensor)] for tensor in args[:3]), *args[3:])
        return func(*args, **kwargs or {})

    def _can_fuse(self, mlp: Any) -> bool:
        """Not where that would pass over a hook, a patch or an adapter."""
        parts = mlp.fc1, mlp.activation_fn, mlp.fc2
        is_as_built = not any("forward" in vars(m) for m in (mlp, *parts)) and type(mlp.fc1) is torch.nn.Linear
        is_hooked = any(m._forward_hooks or m._forward_pre_hooks for m in parts)
        has_tanh_gelu = type(mlp.activation_fn).__name__ == "GELUTanh"
        return is_as_built and not is_hooked and has_tanh_gelu and self._is_packable(mlp.fc1.weight, mlp.fc1.bias)

    def _is_packable(self, weight: torch.Tensor, bias: torch.Tensor | None = None) -> bool:
        """Only the model's own parameters are, and not the tensors that an intervention puts in their place."""
        return id(weight) in self._parameters and (bias is None or id(bias) in self._parameters)

    def _fused_mlp(self, mlp: Any, x: torch.Tensor) -> torch.Tensor:
        """torch's own tanh GELU takes as long as the product before it. Within oneDNN's product it is nearly free."""
        if not _suits_packed(x, mlp.fc1.weight) or _needs_gradient(x, mlp.fc1.weight):
            return type(mlp).forward(mlp, x)
        parts = x.flatten(0, -2).split(_MLP_ROWS)
        hidden = (self._onednn(part, mlp.fc1.weight, mlp.fc1.bias, "gelu", [], "tanh") for part in parts)
        return torch.cat([mlp.fc2(part) for part in hidden]).unflatten(0, x.shape[:-1])

    def _linear(self, x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
        if not _suits_packed(x, weight):
            return functional.linear(x, weight, bias)
        if _needs_gradient(x, weight, bias):
            if _needs_gradient(weight, bias) or self._uses_mkl or not self._has_room:
                return functional.linear(x, weight, bias)
            forward, backward = partial(self._linear, weight=weight, bias=bias), partial(self._backward, weight)
            return _WithGradient.apply(x, forward, backward)
        if self._uses_mkl and x.dtype == torch.float32 and weight.numel() >= _LEAST_FOR_MKL:
            return self._mkl(x, weight, bias)
        return self._onednn(x, weight, bias, "none", [], "")

    def _mkl(self, x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
        """The packed layout serves any number of rows, though torch uses it only for the number that it is told."""
        if ("mkl", id(weight)) not in self._packed:
            self._packed["mkl", id(weight)] = torch.ops.mkl._mkl_reorder_linear_weight(weight.detach(), _MLP_ROWS)
        return torch.ops.mkl._mkl_linear(x, self._packed["mkl", id(weight)], weight, bias, x.shape[:-1].numel())

    def _onednn(self, x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None, *then: object) -> torch.Tensor:
        """`then` is an activation as oneDNN names it: its kind, its numbers and its algorithm."""
        if ("onednn", id(weight)) not in self._packed:
            # oneDNN otherwise puts the weights into its blocked layout again on every call.
            dense = weight.detach().contiguous()
            packed = torch.ops.mkldnn._reorder_linear_weight(dense, 256) if self._has_room else dense
            self._packed["onednn", id(weight)] = packed
        return torch.ops.mkldnn._linear_pointwise(x.contiguous(), self._packed["onednn", id(weight)], bias, *then)

    def _backward(self, weight: torch.Tensor, gradient: torch.Tensor) -> torch.Tensor:
        """The gradient for a layer's input, which is a product with the transposed weights."""
        if (key := ("transposed", id(weight))) not in self._packed:
            self._packed[key] = torch.ops.mkldnn._reorder_linear_weight(weight.detach().T.contiguous(), 256)
        return torch.ops.mkldnn._linear_pointwise(gradient.contiguous(), self._packed[key], None, "none", [], "")


class _WithGradient(torch.autograd.Function):
    """The packed products have no derivative. torch would only warn of that, and go on with a wrong gradient."""

    @staticmethod
    def forward(context: Any, x: torch.Tensor, forward: Callable[..., Any], backward: Callable[..., Any]) -> Any:
        context.to_input = backward
        return forward(x)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[Any, None, None]:
        return context.to_input(gradient), None, None


def _suits_packed(x: torch.Tensor, weight: torch.Tensor) -> bool:
    return x.dtype == weight.dtype and x.ndim >= 2


def _needs_gradient(*tensors: torch.Tensor | None) -> bool:
    return torch.is_grad_enabled() and any(tensor is not None and tensor.requires_grad for tensor in tensors)


def _mkl_is_faster() -> bool:
    """On Intel's CPUs, by a tenth. It maps 11 MB for each layer that it never touches, which a limit would count."""
    if sys.platform != "linux" or not torch.backends.mkl.is_available():
        return False
    limits = {psutil.Process().rlimit(kind)[0] for kind in (psutil.RLIMIT_AS, psutil.RLIMIT_DATA)}
    is_intel = "Intel" in getattr(torch.cpu, "get_capabilities", dict[str, str])().get("cpu_name", "")
    return is_intel and limits == {psutil.RLIM_INFINITY}
