"""A network that leaves out the work whose result nothing reads."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from vlmbias.observers.chat_format import ChatFormat
from vlmbias.observers.compute.hooks import Hooks
from vlmbias.observers.compute.layers import stream_of, with_stream
from vlmbias.observers.vlm.network import Network, language_model

# Each treats every position by itself, and plays no part in the layer's keys and values.
_BY_POSITION = ("self_attn.q_proj", "self_attn.o_proj", "mlp")


class PrunedNetwork(Network):
    """For batches whose images all take the same tokens, as those of the fast path do."""

    def __init__(self, model: Any, chat: ChatFormat, hooks: Hooks) -> None:
        super().__init__(model, chat, hooks)
        layers = getattr(language_model(model).base_model, "layers", None)
        last_layer = dict(layers[-1].named_modules()) if layers else {}
        self._prunable = [last_layer[name] for name in _BY_POSITION if name in last_layer]

    def logits(self, inputs: Mapping[str, Any], positions: list[int]) -> tuple[torch.Tensor, Any]:
        """The last layer runs only at these positions, since no later layer attends to the others."""
        with ExitStack() as hooks:
            if inputs["input_ids"].shape[1] > len(positions):
                for module in self._prunable:
                    hooks.enter_context(_only_at(module, positions))
            return super().logits({**inputs, **self._image_positions(inputs)}, positions)

    def _image_positions(self, inputs: Mapping[str, Any]) -> dict[str, torch.Tensor]:
        """Qwen-VL works out its positions row by row, waiting on the device each time. One row on the CPU will do."""
        find = getattr(self.model.base_model, "get_rope_index", None)
        if find is None or "image_grid_thw" not in inputs:
            return {}
        rows, names = len(inputs["input_ids"]), inputs.keys() & inspect.signature(find).parameters
        positions, _ = find(**{name: inputs[name][: len(inputs[name]) // rows] for name in names})
        return {"position_ids": positions.repeat(1, rows, 1)}


@contextmanager
def _only_at(module: torch.nn.Module, positions: list[int]) -> Iterator[None]:
    """The module's output is zero elsewhere. Its other hooks still see every position."""
    lengths = []

    def select(_: Any, arguments: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor, ...]:
        lengths.append(arguments[0].shape[1])
        return arguments[0][:, positions], *arguments[1:]

    def spread(_: Any, __: Any, output: Any) -> Any:
        values = stream_of(output)
        whole = values.new_zeros(len(values), lengths.pop(), values.shape[-1])
        whole[:, positions] = values
        return with_stream(output, whole)

    with module.register_forward_pre_hook(select), module.register_forward_hook(spread, prepend=True):
        yield
