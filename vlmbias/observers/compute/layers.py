"""A network's layers, under names that are the same for every family: `vision.0`, `connector`, `language.11`."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from vlmbias.interventions import Role

_TOWERS = ("vision_tower", "vision_model", "visual")
_TEXT_TOWERS = ("text_model", "text", "transformer")
_CONNECTORS = ("multi_modal_projector", "connector", "merger", "embed_vision", "language_projection")
_EMBEDDINGS = ("token_embedding", "word_embeddings", "embed_tokens")
_HEAD = re.compile(r"heads?(_dist)?|classifier|fc|pre_logits|aux.*", re.IGNORECASE)
_CONTAINERS = (nn.ModuleList, nn.Sequential)
_ANY_ROLE: tuple[Role, ...] = ("image", "prompt", "reply")


@dataclass(frozen=True)
class Layer:
    module: nn.Module
    roles: tuple[Role, ...]
    """Those that its tokens can have."""

    def channel_axis(self, stream: torch.Tensor) -> int:
        """Tokens have their channels last. Maps have them first, but for those of Swin and its kin."""
        if stream.ndim != 4:
            return stream.ndim - 1
        _, first, middle, last = stream.shape
        widths = {len(weight) for weight in self.module.parameters() if weight.ndim}
        if (first in widths) != (last in widths):
            return 1 if first in widths else 3
        if (middle == last) != (middle == first):  # maps are nearly always square
            return 1 if middle == last else 3
        return 1 if any(isinstance(part, nn.Conv2d) for part in self.module.modules()) else 3


@dataclass(frozen=True)
class Layers:
    network: nn.Module
    named: dict[str, Layer]
    after_vision: Sequence[nn.Module] = ()
    """The parts whose weights play no part in an image's features."""
    has_tiles: bool = False
    """Whether a layer may give several rows for one image, as a VLM's tower does for its tiles or patches."""
    tower: nn.Module | None = None
    """The part that is given the pixels."""
    embeddings: Sequence[nn.Module] = ()
    """The parts that turn a token of the text into a vector."""

    @property
    def vision(self) -> list[nn.Module]:
        """The blocks of the vision tower, in order."""
        return [layer.module for name, layer in self.named.items() if name.startswith("vision.")]


def classifier_layers(network: nn.Module) -> Layers:
    return Layers(network, _numbered("vision", _stages(network), ("image",)), tower=network)


def clip_layers(network: nn.Module) -> Layers:
    tower, text = _part(network, _TOWERS), _part(network, _TEXT_TOWERS)
    named = _numbered("vision", _blocks(tower), ("image",)) | _numbered("text", _blocks(text), ("prompt",))
    embedding = _part(network, _EMBEDDINGS)
    for_text = [part for part in (text, _part(network, ["text_projection"])) if part]
    return Layers(network, named, for_text, tower=tower, embeddings=[embedding] if embedding else [])


def vlm_layers(network: Any, language_model: Any, *, is_encoder_decoder: bool) -> Layers:
    tower, embeddings = _part(network, _TOWERS), [network.get_input_embeddings()] if language_model else []
    named = _numbered("vision", _blocks(tower), ("image",))
    if connector := _part(network, _CONNECTORS):
        named["connector"] = Layer(connector, ("image",))
    if is_encoder_decoder:
        named |= _numbered("language", _blocks(language_model.encoder), ("image", "prompt"))
        named |= _numbered("decoder", _blocks(language_model.decoder), ("reply",))
        embeddings = list(dict.fromkeys([*embeddings, language_model.decoder.get_input_embeddings()]))
    else:
        named |= _numbered("language", _blocks(language_model), _ANY_ROLE)
    after_vision = [part for part in (language_model, network.get_output_embeddings()) if part]
    return Layers(network, named, after_vision, has_tiles=True, tower=tower, embeddings=embeddings)


def stream_of(output: Any) -> torch.Tensor:
    """A layer's output without the extras, such as attention weights, that some layers return beside it."""
    return output if torch.is_tensor(output) else output[0]


def with_stream(output: Any, stream: torch.Tensor) -> Any:
    return stream if torch.is_tensor(output) else (stream, *output[1:])


def _part(network: nn.Module, names: Sequence[str]) -> nn.Module | None:
    """The outermost module that has one of these names."""
    found = {path: module for path, module in network.named_modules() if path.rpartition(".")[2] in names}
    return found[min(found, key=lambda path: path.count("."))] if found else None


def _numbered(prefix: str, blocks: Sequence[nn.Module], roles: tuple[Role, ...]) -> dict[str, Layer]:
    return {f"{prefix}.{index}": Layer(block, roles) for index, block in enumerate(blocks)}


def _blocks(part: nn.Module | None) -> list[nn.Module]:
    """A transformer's blocks are its longest `ModuleList`. A tower that has none is treated as a classifier."""
    if part is None:
        return []
    lists = [container for container in _containers(part) if isinstance(container, nn.ModuleList)]
    return _members(max(lists, key=len)) if lists else _stages(part)


def _stages(network: nn.Module) -> list[nn.Module]:
    """The members of the container that holds most of the weights, or else the network's children and their members."""
    body, containers = _body(network), list(_containers(network))
    if len(body) == 1 and _body(body[0]) and not isinstance(body[0], _CONTAINERS):  # it only wraps that one
        return _stages(body[0])
    heaviest = max(containers, key=_size, default=None)
    # Each of a ResNet's stages is a `Sequential`, and the last holds up to three quarters of the weights.
    share = 0.85 if isinstance(heaviest, nn.Sequential) and len(containers) > 1 else 0.5
    if heaviest and _size(heaviest) >= share * sum(map(_size, body)):
        return _members(heaviest)
    stages = []
    for child in filter(_body, body):  # a lone convolution or norm is a stage only where there is no other
        inner = _body(child)[0] if len(_body(child)) == 1 and not isinstance(child, _CONTAINERS) else child
        stages += _members(inner) if isinstance(inner, _CONTAINERS) else [child]
    return stages or body


def _body(module: nn.Module) -> list[nn.Module]:
    """Its children that have weights, without a head."""
    return [child for name, child in module.named_children() if _size(child) and not _HEAD.fullmatch(name)]


def _containers(module: nn.Module) -> Iterator[nn.Module]:
    """The outermost ones."""
    for child in _body(module):
        yield from [child] if isinstance(child, _CONTAINERS) else _containers(child)


def _members(container: nn.Module) -> list[nn.Module]:
    """A list within it is never called, so its own members stand in for it."""
    lists = (_members(member) if isinstance(member, nn.ModuleList) else [member] for member in _body(container))
    return [block for members in lists for block in members]


def _size(module: nn.Module) -> int:
    return sum(weight.numel() for weight in module.parameters())
