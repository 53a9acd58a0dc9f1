"""New weights for a layer, drawn by the rule that its library begins training with. The network is never changed."""

import copy
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

import torch
from torch import nn

from vlmbias.storage.files import seed_from

Weights = Mapping[str, torch.Tensor]

TORCH_DEFAULT = "torch"
_MODELS_KEPT = 3  # one for each of the usual seeds


class _Owner(NamedTuple):
    """The module whose rule holds for a parameter."""

    path: str
    rule: str

    def within(self, parameter: str) -> str:
        return parameter.removeprefix(self.path).lstrip(".")


class Initialisers:
    """Parameters go by their names in the network.

    timm and torchvision initialise a model as they build it, so an untrained one is built for each seed. The others'
    rules are run on a copy that holds only the wanted parameters, which also suits a model of 7B.
    """

    def __init__(self, network: nn.Module) -> None:
        self._network = network
        self._builder = cache(lambda path: _builder_of(network.get_submodule(path)))
        self._untrained = lru_cache(_MODELS_KEPT)(self._build)
        self._shapes = cache(lambda path: {name: weight.shape for name, weight in self._build(path, 0).items()})

    def rule_for(self, parameter: str) -> str:
        """`transformers`, `timm`, `torchvision` or `open_clip`, or `torch` where the model's own rule is not known."""
        return self._owner(parameter).rule

    def draw(self, parameters: Sequence[str], seed: int) -> dict[str, torch.Tensor]:
        """In float32 on the CPU."""
        by_owner: dict[_Owner, list[str]] = {}
        for name in parameters:
            by_owner.setdefault(self._owner(name), []).append(name)
        drawn: dict[str, torch.Tensor] = {}
        for owner, names in by_owner.items():
            if owner.rule in ("timm", "torchvision"):
                new = self._untrained(owner.path, seed)
            else:
                with _seeded(seed_from(seed, names)):
                    new = _in_a_copy(self._network.get_submodule(owner.path), [*map(owner.within, names)], owner.rule)
            drawn |= {name: new[owner.within(name)].detach() for name in names}
        return drawn

    def _owner(self, parameter: str) -> _Owner:
        parts, shape = parameter.split(".")[:-1], self._network.get_parameter(parameter).shape
        for path in (".".join(parts[:depth]) for depth in range(len(parts), -1, -1)):
            module = self._network.get_submodule(path)
            if hasattr(module, "initialize_weights") and hasattr(module, "can_generate"):
                return _Owner(path, "transformers")
            if type(module).__module__.startswith("open_clip.") and hasattr(module, "init_parameters"):
                return _Owner(path, "open_clip")
            if self._builder(path):
                owner = _Owner(path, "timm" if hasattr(module, "pretrained_cfg") else "torchvision")
                if self._shapes(path).get(owner.within(parameter)) == shape:  # not so in a head that was replaced
                    return owner
        return _Owner(".".join(parts), TORCH_DEFAULT)

    def _build(self, path: str, seed: int) -> Weights:
        build = self._builder(path)
        assert build is not None
        with _seeded(seed):
            return build().state_dict()


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """The user's own random numbers go on afterwards as they would have."""
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.default_generator.manual_seed(seed)
        yield


def _builder_of(module: nn.Module) -> Callable[[], nn.Module] | None:
    """What builds this module anew, if it is a whole model of timm or torchvision."""
    if architecture := (getattr(module, "pretrained_cfg", None) or {}).get("architecture"):
        import timm

        return partial(timm.create_model, architecture, num_classes=module.num_classes)
    if not type(module).__module__.startswith("torchvision.models."):
        return None
    from torchvision import models

    def shapes(network: nn.Module) -> set[object]:
        return {(name, weight.shape) for name, weight in network.named_parameters()}

    def build(name: str) -> nn.Module:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):  # the Inceptions say that they are slow
            return models.get_model(name)

    def difference(name: str) -> int:
        with torch.device("cpu" if name.startswith("regnet") else "meta"):  # RegNet computes its widths with tensors
            twin = build(name)
        return len(shapes(twin) ^ shapes(module)) if type(twin) is type(module) else sys.maxsize

    home = sys.modules[type(module).__module__]
    if type(module).__name__ not in getattr(home, "__all__", ()):  # a block
        return None
    differences = {name: difference(name) for name in models.list_models(models) if hasattr(home, name)}
    nearest = min(differences, key=differences.__getitem__, default=None)
    return partial(build, nearest) if nearest and differences[nearest] < sys.maxsize else None


def _in_a_copy(owner: Any, wanted: Sequence[str], rule: str) -> Weights:
    real = {id(owner.get_parameter(name)) for name in wanted}
    stand_ins: dict[int, Any] = {id(buffer): torch.empty_like(buffer, device="meta") for buffer in owner.buffers()}
    for weight in owner.parameters():
        stand_ins[id(weight)] = nn.Parameter(torch.zeros(weight.shape, device="cpu" if id(weight) in real else "meta"))
    for module in owner.modules():
        # accelerate's hooks hold offloaded weights, and the user's may hold anything.
        for part in (getattr(module, "_hf_hook", None), module._forward_hooks, module._forward_pre_hooks):
            stand_ins[id(part)] = part
    twin = copy.deepcopy(owner, stand_ins)
    for module in reversed(list(twin.modules())):  # as in building it, a module's parts come before it
        vars(module).pop("_is_hf_initialized", None)
        if isinstance(module, nn.MultiheadAttention):
            module._reset_parameters()
        elif isinstance(module, nn.Linear | nn.Conv1d | nn.Conv2d | nn.Conv3d) and not module.weight.is_meta:
            module.reset_parameters()
    if rule == "transformers":
        twin.initialize_weights()
    elif rule == "open_clip":
        twin.init_parameters()
    return {name: twin.get_parameter(name) for name in wanted}
