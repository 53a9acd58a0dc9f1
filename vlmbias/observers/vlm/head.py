"""The options' logits in float32. In 16 bits they often tie, and the earlier option would always win."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from accelerate.utils import align_module_device

log = logging.getLogger(__name__)


class Head:
    """A model's projection onto the vocabulary."""

    def __init__(self, model: Any, dtype: torch.dtype) -> None:
        head = model.get_output_embeddings()
        # An adapter wraps the head, and puts layers of its own beside it.
        layers = [
            layer
            for layer in (head.modules() if head else ())
            if type(layer) is torch.nn.Linear and hasattr(layer, "weight") and layer.weight.shape == head.weight.shape
        ]
        self._layers = [layer for layer in layers if layer.weight.element_size() == 2]
        if dtype.itemsize == 2 and not any(layer.weight.element_size() >= 2 for layer in layers):
            log.warning("This model's last layer gives 16-bit logits, so options can tie. The earlier one then wins.")

    @contextmanager
    def in_float32(self, tokens: list[int]) -> Iterator[None]:
        """While this is open, the logits of these tokens are computed in float32."""
        with ExitStack() as hooks:
            for layer in self._layers if tokens else ():
                hooks.enter_context(layer.register_forward_hook(partial(_project_again, tokens)))
            yield


def _project_again(tokens: list[int], layer: Any, arguments: tuple[torch.Tensor], logits: torch.Tensor) -> torch.Tensor:
    with align_module_device(layer):  # offloaded weights are gone again by now
        weight, bias = layer.weight[tokens].float(), None if layer.bias is None else layer.bias[tokens].float()
    exact = torch.nn.functional.linear(arguments[0].to(weight.device, torch.float32), weight, bias)
    logits = logits.float()
    logits[..., tokens] = exact.to(logits.device)
    return logits
