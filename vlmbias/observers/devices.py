"""The device and dtype that a torch model runs with."""

import torch

from vlmbias.errors import InputError, first_line


def choose_device(wanted: str) -> torch.device:
    if wanted == "auto":
        wanted = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    try:
        device = torch.device(wanted)
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"The device {wanted!r} cannot be used: {first_line(error)}") from error
    return device


def choose_dtype(wanted: str, device: torch.device, saved: str | None = None) -> str:
    """The fastest dtype that is safe on the device, for weights that were saved as `saved`."""
    if wanted != "auto":
        return wanted
    if device.type == "cpu":
        return "bfloat16" if _cpu_has_bfloat16() else "float32"
    # float16 is the more exact of the two, but overflows in many models that were trained in another dtype.
    if saved == "float16":
        return "float16"
    if device.type == "cuda":
        return "bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float32"
    return "bfloat16" if device.type == "mps" and torch.backends.mps.is_macos_or_newer(14, 0) else "float32"


def _cpu_has_bfloat16() -> bool:
    """Whether the CPU has instructions for it. Emulated, it is slower than float32."""
    checks = ("_is_avx512_bf16_supported", "_is_amx_tile_supported")
    return any(getattr(torch.cpu, check, bool)() for check in checks)
