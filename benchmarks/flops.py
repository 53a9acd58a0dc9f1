"""The floating-point operations that a piece of work does, and the most that the machine does in a second."""

from collections.abc import Callable

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks.clock import now

_SIDES = (512, 1024, 2048, 4096, 8192)
_SLOW_PRODUCT = 0.2  # seconds; the next side would take eight times as long
_BURSTS = 4
_PROBE_SIDE = 1024
_PROBE_SECONDS = 0.4

# For each product, the argument whose last dimension is summed over.
_PRODUCTS = {
    **dict.fromkeys(("linear", "matmul", "mm", "bmm", "mkldnn_linear", "_linear_pointwise", "_mkl_linear"), 0),
    **dict.fromkeys(("addmm", "addmm_", "baddbmm", "baddbmm_"), 1),
}
_CONVOLUTIONS = ("conv1d", "conv2d", "conv3d", "convolution")


def count_flops(work: Callable[[], object]) -> int:
    """The operations in the matrix products, convolutions and attention that `work` runs. A multiply-add is two.

    Unlike torch's FlopCounterMode, it sees products with packed weights and attention on a CPU, and it gives no credit
    for the pairs of tokens that fused attention masks.
    """
    with torch.inference_mode(), _Counter() as counter:
        work()
    return counter.flops


class _Counter(TorchDispatchMode):
    flops = 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **kwargs or {})
        name = operator.overloadpacket.__name__
        if name in _PRODUCTS:
            self.flops += 2 * result.numel() * args[_PRODUCTS[name]].shape[-1]
        elif name in _CONVOLUTIONS:
            self.flops += 2 * result.numel() * args[1].shape[1:].numel()
        elif "scaled_dot_product" in name:
            names = (argument.name for argument in operator._schema.arguments)
            self.flops += _attention_flops(**dict(zip(names, args, strict=False)), **kwargs or {})
        return result


def _attention_flops(query, key, value, attn_mask=None, attn_bias=None, is_causal=False, **_) -> int:
    mask = attn_bias if attn_mask is None else attn_mask
    sees = torch.ones(query.shape[-2], key.shape[-2], dtype=torch.bool, device=query.device)
    if is_causal:
        sees = sees.tril()
    if mask is not None:
        sees = sees & (mask if mask.dtype == torch.bool else mask > torch.finfo(mask.dtype).min / 2)
    pairs = int(sees.sum()) * query.shape[:-1].numel() * key.shape[-2] // sees.numel()
    return 2 * pairs * (query.shape[-1] + value.shape[-1])


@torch.inference_mode()
def matrix_peak(device: torch.device, dtype: torch.dtype, largest: int = _SIDES[-1]) -> tuple[float, str]:
    """The highest FLOP/s of a square product over sizes and torch's back ends, and which gave it."""
    rates = {}
    for side in (side for side in _SIDES if side <= largest):
        # Not zeros, on which a chip draws less power and runs faster.
        x, weight = torch.randn(2, side, side, device=device).to(dtype)
        seconds = {name: _best_seconds(product, device) for name, product in _products(x, weight).items()}
        rates |= {f"{name}, side {side}": 2 * side**3 / taken for name, taken in seconds.items()}
        if max(seconds.values()) > _SLOW_PRODUCT:
            break
    best = max(rates, key=rates.__getitem__)
    return rates[best], best


def speed_probe(dtype: torch.dtype) -> Callable[[], float]:
    """Gives the FLOP/s that the CPU's fastest product keeps up right now. On a shared machine it can halve."""
    cpu, (x, weight) = torch.device("cpu"), torch.randn(2, _PROBE_SIDE, _PROBE_SIDE).to(dtype)
    product = min(_products(x, weight).values(), key=lambda each: _best_seconds(each, cpu))

    def probe() -> float:
        started, count = now(), 0
        while (seconds := now() - started) < _PROBE_SECONDS:
            product()
            count += 1
        return 2 * _PROBE_SIDE**3 * count / seconds

    return probe


def _products(x: torch.Tensor, weight: torch.Tensor) -> dict[str, Callable[[], object]]:
    products = {"torch.mm": lambda: x @ weight, "linear": lambda: torch.nn.functional.linear(x, weight)}
    if x.device.type != "cpu" or not torch.backends.mkldnn.is_available():
        return products
    onednn, is_float32 = torch.ops.mkldnn, x.dtype == torch.float32
    if is_float32 or (x.dtype == torch.bfloat16 and onednn._is_mkldnn_bf16_supported()):
        blocked = onednn._reorder_linear_weight(weight, len(x))
        products["oneDNN, packed"] = lambda: onednn._linear_pointwise(x, blocked, None, "none", [], "")
    if is_float32 and torch.backends.mkl.is_available():
        packed = torch.ops.mkl._mkl_reorder_linear_weight(weight, len(x))
        products["MKL, packed"] = lambda: torch.ops.mkl._mkl_linear(x, packed, weight, None, len(x))
    return products


def _best_seconds(product: Callable[[], object], device: torch.device) -> float:
    # On an accelerator, a single product would be timed together with its launch.
    repeats = 1 if device.type == "cpu" else 10
    times = []
    for _ in range(_BURSTS):
        started = now()
        for _ in range(repeats):
            product()
        times.append((now() - started) / repeats)
    return min(times)
