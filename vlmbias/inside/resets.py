"""The parts of a network that criticality draws afresh: each convolution and linear layer, or each block."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from torch import nn

from vlmbias.errors import InputError, unknown
from vlmbias.observers.compute.layers import Layers

NOT_PLAIN = "quantized, offloaded, shared, pruned or computed from others"
"""The weights that cannot be drawn afresh."""
_RESETTABLE = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)


@dataclass(frozen=True)
class Part:
    name: str
    parameters: tuple[str, ...]


def parts_to_reset(
    layers: Layers, *, blocks: bool, patterns: Sequence[str], reads_image_alone: bool
) -> tuple[list[Part], list[str]]:
    """The parts in the network's order, and the names of those that can't be reset.

    With `blocks`, a layer that lies in no block is a part of its own. If it `reads_image_alone`, whatever plays no
    part in an image's features is left alone, such as a text tower.
    """
    network = layers.network
    spared = {module for part in layers.after_vision if reads_image_alone for module in part.modules()}
    block_of = {module: name for name, layer in layers.named.items() for module in layer.module.modules()}
    grouped: dict[str, list[str]] = defaultdict(list)
    for name, module, parameters in _layers(network):
        if module not in spared:
            grouped[block_of.get(module, name) if blocks else name] += parameters
    for pattern in patterns:
        if not any(_matches(name, pattern) for name in grouped):
            raise unknown("block" if blocks else "layer", pattern, grouped)
    chosen = [name for name in grouped if not patterns or any(_matches(name, pattern) for pattern in patterns)]
    weights = dict(network.named_parameters())
    plain = {name for name, weight in weights.items() if weight.is_floating_point() and not weight.is_meta}
    fixed = [name for name in chosen if not plain.issuperset(grouped[name])]
    if len(fixed) == len(chosen):
        cause = f"they are {NOT_PLAIN}" if fixed else "it has no convolution or linear layer"
        raise InputError(f"None of the model's layers can be drawn afresh: {cause}.")
    return [Part(name, tuple(grouped[name])) for name in chosen if name not in fixed], fixed


def _matches(name: str, pattern: str) -> bool:
    return fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}.*")


def _layers(network: nn.Module) -> Iterator[tuple[str, nn.Module, list[str]]]:
    """Each with its parameters. An adapter's own layers are left out, and so is a head that is the embedding too."""
    embeddings = {id(module.weight) for module in network.modules() if isinstance(module, nn.Embedding)}
    for path, module in network.named_modules():
        name, prefix = path, f"{path}."
        if isinstance(module, nn.MultiheadAttention):
            name = prefix + "in_proj"
            own = [prefix + each for each, _ in module.named_parameters(recurse=False) if "proj" in each]
        elif isinstance(module, _RESETTABLE) and id(module.weight) not in embeddings:
            own = [prefix + each for each in ("weight", "bias") if getattr(module, each) is not None]
        else:
            continue
        if "lora_" not in path:
            yield name, module, own
