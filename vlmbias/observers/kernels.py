"""Faster matrix products and attention on CPUs with AVX-512. They replace torch's without changing the model."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import partial
from typing import Any

import psutil
import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from vlmbias.observers.patching import replaced

_SCORES_IN_CACHE = 2**20  # attention scores computed at a time
_FEWEST_QUERIES = 16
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
        has_bfloat16 = getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()
        # torch gives float32 products to MKL, which runs at about half of oneDNN's speed on AMD's Zen 5.
        dtypes = (torch.float32, torch.bfloat16) if has_bfloat16 else (torch.float32,)
        weights = [m.weight for m in model.modules() if type(m) is torch.nn.Linear and m.weight.dtype in dtypes]
        self._weights = set(map(id, weights))
        self._packed: dict[tuple[str, int], torch.Tensor] = {}
        # Packing doubles the weights' memory, since the plain path needs them as they are.
        self._has_room = sum(weight.nbytes for weight in weights) < psutil.virtual_memory().total / 8
        self._uses_mkl = self._has_room and _mkl_is_faster()
        # With AMX, torch's fused attention uses the matrix units itself.
        self._replaces_attention = has_bfloat16 and not getattr(torch.cpu, "_is_amx_tile_supported", bool)()
        self._mlps = [m for m in model.modules() if fuses and type(m).__name__ in _TWO_LAYER_MLPS]
        self._patches = ExitStack()

    def __enter__(self) -> Any:
        for mlp in filter(self._can_fuse, self._mlps):
            self._patches.enter_context(replaced(mlp, "forward", partial(self._fused_mlp, mlp)))
        return super().__enter__()

    def __exit__(self, *error: object) -> None:
        self._patches.close()
        super().__exit__(*error)

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is functional.linear and not kwargs and id(args[1]) in self._weights:
            return self._linear(*args)
        if func is functional.scaled_dot_product_attention and self._replaces_attention:
            return _attention(*args, **kwargs or {})
        return func(*args, **kwargs or {})

    def _can_fuse(self, mlp: Any) -> bool:
        """Not where that would pass over a hook, a patch or an adapter."""
        parts = mlp.fc1, mlp.activation_fn, mlp.fc2
        is_as_built = not any("forward" in vars(m) for m in (mlp, *parts)) and type(mlp.fc1) is torch.nn.Linear
        is_hooked = any(m._forward_hooks or m._forward_pre_hooks for m in parts)
        has_tanh_gelu = type(mlp.activation_fn).__name__ == "GELUTanh"
        return is_as_built and not is_hooked and has_tanh_gelu and id(mlp.fc1.weight) in self._weights

    def _fused_mlp(self, mlp: Any, x: torch.Tensor) -> torch.Tensor:
        """torch's own tanh GELU takes as long as the product before it. Within oneDNN's product it is nearly free."""
        if x.dtype != mlp.fc1.weight.dtype:
            return type(mlp).forward(mlp, x)
        parts = x.flatten(0, -2).split(_MLP_ROWS)
        hidden = (self._onednn(part, mlp.fc1.weight, mlp.fc1.bias, "gelu", [], "tanh") for part in parts)
        return torch.cat([mlp.fc2(part) for part in hidden]).unflatten(0, x.shape[:-1])

    def _linear(self, x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
        if x.dtype != weight.dtype or x.ndim < 2:
            return functional.linear(x, weight, bias)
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


def _mkl_is_faster() -> bool:
    """On Intel's CPUs, by a tenth. It maps 11 MB for each layer that it never touches, which a limit would count."""
    if sys.platform != "linux" or not torch.backends.mkl.is_available():
        return False
    limits = {psutil.Process().rlimit(kind)[0] for kind in (psutil.RLIMIT_AS, psutil.RLIMIT_DATA)}
    is_intel = "Intel" in getattr(torch.cpu, "get_capabilities", dict[str, str])().get("cpu_name", "")
    return is_intel and limits == {psutil.RLIM_INFINITY}


def _attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: torch.Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> torch.Tensor:
    """The arithmetic of transformers' eager attention, a few heads at a time so that the scores stay in cache.

    Without AMX, torch's fused kernel is no faster in bfloat16 than in float32, and these products are twice as fast.
    """
    if query.ndim != 4 or query.dtype != torch.bfloat16 or query.shape[2] < _FEWEST_QUERIES or dropout_p:
        return functional.scaled_dot_product_attention(
            query, key, value, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa
        )
    batch, heads, queries, width = query.shape
    keys = key.shape[2]
    if is_causal:
        attn_mask = torch.ones(queries, keys, dtype=torch.bool).tril()
    if attn_mask is not None:
        if attn_mask.dtype == torch.bool:
            attn_mask = query.new_zeros(attn_mask.shape).masked_fill(~attn_mask, torch.finfo(query.dtype).min)
        attn_mask = attn_mask.to(query.dtype).expand(batch, heads, queries, keys)
    if enable_gqa:
        key, value = (t.repeat_interleave(heads // t.shape[1], dim=1) for t in (key, value))
    query, key, value = query.contiguous(), key.contiguous(), value.contiguous()
    scale = width**-0.5 if scale is None else scale
    output = query.new_empty(batch, heads, queries, value.shape[-1])
    step = max(_SCORES_IN_CACHE // (queries * keys), 1)
    for row in range(batch):
        for first in range(0, heads, step):
            part = row, slice(first, first + step)
            scores = torch.bmm(query[part] * scale, key[part].mT)
            if attn_mask is not None:
                scores += attn_mask[part]
            torch.bmm(scores.softmax(-1), value[part], out=output[part])
    return output
