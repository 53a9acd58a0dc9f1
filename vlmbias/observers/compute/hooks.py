"""Changing and reading a network at its sites for the length of one call, through plain PyTorch hooks."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache, cached_property, partial
from typing import Any, TypeVar, get_args

import numpy as np
import torch

from vlmbias.errors import InputError, VlmbiasError, unknown
from vlmbias.interventions import Intervention, Role, Site
from vlmbias.observers.compute import border, packed_4bit, soft_prompt
from vlmbias.observers.compute.layers import Layers, stream_of, with_stream
from vlmbias.observers.compute.precision import Overflow
from vlmbias.storage.files import content_key

T = TypeVar("T")

ROLE_CODES: dict[Role | None, int] = {role: code for code, role in enumerate(get_args(Role))}
_ON_THE_INPUT = {"soft-prompt": soft_prompt.applied, "border": border.applied}
_CPU = torch.device("cpu")


class Hooks:
    def __init__(self, find_layers: Callable[[], Layers]) -> None:
        self._find_layers = find_layers
        self.intervention: Intervention | None = None
        """That of the call in progress."""
        self.unchanged_depth: int | None = None
        """How many vision blocks run before that intervention changes anything. None if it leaves images alone."""
        self.token_roles: Any = None
        """For the language model's pass in progress, each token's `ROLE_CODES`, as images (or 1) x tokens."""

    @cached_property
    def layers(self) -> Layers:
        """Found on first use, so that a model whose layers cannot be told can still be measured as it is."""
        return self._find_layers()

    def run(self, intervention: Intervention, work: Callable[[], T]) -> T:
        """Do the work under the intervention. Afterwards the network is as it was, even after an error."""
        if intervention.kind == "weights":
            with self._in_progress(intervention):
                return self._with_weights(intervention, work)
        with self.applied(intervention):
            return work()

    @contextmanager
    def applied(self, intervention: Intervention) -> Iterator[None]:
        """While this is open, the network is under the intervention. Other weights can only be used through `run`."""
        if intervention.kind == "weights":
            raise InputError("An intervention of the kind weights replaces parameters, so hooks cannot apply it.")
        if intervention.acts_on_images:
            raise InputError("A filter changes the images and not the model. Apply it to the images.")
        with self._in_progress(intervention), ExitStack() as stack:
            if apply := _ON_THE_INPUT.get(intervention.kind):
                scaled = {site: _scaled(v, intervention.strength, _CPU) for site, v in intervention.values.items()}
                stack.enter_context(apply(self.layers, scaled))
            else:
                for site, vector in intervention.values.items():
                    # First among the hooks, since transformers collects `hidden_states` with hooks of its own.
                    add = partial(self._add, site, cache(partial(_scaled, vector, intervention.strength)))
                    stack.enter_context(self._module(site).register_forward_hook(add, prepend=True))
            yield

    @contextmanager
    def _in_progress(self, intervention: Intervention) -> Iterator[None]:
        with ExitStack() as stack:
            stack.callback(vars(self).update, intervention=None, unchanged_depth=None)
            self.intervention, self.unchanged_depth = intervention, self._unchanged_depth(intervention)
            if intervention.is_being_learned:
                stack.enter_context(_frozen(self.layers.network))
                stack.enter_context(packed_4bit.differentiable(self.layers.network))
            yield

    def gradient_mode(self) -> AbstractContextManager[Any]:
        """A context that keeps gradients only while an intervention is being learned."""
        is_learning = self.intervention is not None and self.intervention.is_being_learned
        return torch.set_grad_enabled(is_learning and torch.is_grad_enabled())

    def feature_keys(self, plain_keys: Sequence[str]) -> Sequence[str] | None:
        """The keys under which images' features are cached in this call, or None if they must not be."""
        if self.intervention is None or self.unchanged_depth is None:
            return plain_keys
        # Other weights are mostly tried once, and their features would push the plain model's out.
        if self.intervention.is_being_learned or self.intervention.kind == "weights":
            return None
        return [content_key(key, self.intervention.record) for key in plain_keys]

    def pooled(self, sites: Sequence[Site], images: int, work: Callable[[], object]) -> dict[Site, np.ndarray]:
        """Each site's mean output during the work, as images x channels. The images must be of one size."""
        means: dict[Site, np.ndarray] = {}

        def pool(site: Site, tokens: torch.Tensor, has_role: torch.Tensor) -> None:
            if len(tokens) != images and not self.layers.has_tiles:
                raise InputError(f"{site.module} does not give a row for each image, so its output cannot be pooled.")
            values, shares = (t.flatten(0, -2).unflatten(0, (images, -1)) for t in (tokens.float(), has_role))
            if not shares.any():
                raise InputError(f"The question has no tokens at the site {site}. A reply needs an opening.")
            means[site] = ((values * shares).sum(1) / shares.sum(1)).cpu().numpy()
            if not np.isfinite(means[site]).all():
                raise Overflow(tokens.dtype)

        with self.reading(sites, pool):
            work()
        if unused := [site for site in sites if site not in means]:
            raise VlmbiasError(f"The model does not run its layer {unused[0].module}.")
        return means

    @contextmanager
    def reading(self, sites: Sequence[Site], read: Callable[[Site, Any, Any], None]) -> Iterator[None]:
        """While this is open, `read` gets each site's output with its channels last, and which tokens have the role."""

        def hook(site: Site, _module: Any, _arguments: Any, output: Any) -> None:
            stream = stream_of(output).detach()
            tokens = stream.movedim(self.layers.named[site.module].channel_axis(stream), -1)
            read(site, tokens, self._has_role(site, stream).expand(*tokens.shape[:-1], 1))

        with ExitStack() as stack:
            for site in sites:
                stack.enter_context(self._module(site).register_forward_hook(partial(hook, site)))
            yield

    def _add(self, site: Site, vector_on: Callable[..., Any], _module: Any, _arguments: Any, output: Any) -> Any:
        stream = stream_of(output)
        axis, vector = self.layers.named[site.module].channel_axis(stream), vector_on(stream.device)
        if vector.shape != (width := stream.shape[axis],):
            raise InputError(
                f"The vector for {site} has the shape {list(vector.shape)}, and that layer {width} channels."
            )
        shift = vector.to(stream.dtype).view(width, *[1] * (stream.ndim - 1 - axis))
        return with_stream(output, stream + shift * self._has_role(site, stream))

    def _has_role(self, site: Site, stream: torch.Tensor) -> torch.Tensor:
        """For each token of a layer's output, whether it has the site's role. It broadcasts over the channels."""
        if len(self.layers.named[site.module].roles) == 1:
            return stream.new_ones((), dtype=torch.bool)
        # Gemma 4 runs its later layers on the last token alone, if no other's logits are wanted.
        if stream.shape[1] not in (1, self.token_roles.shape[1]):
            raise VlmbiasError(f"The tokens at {site.module} are not those of the prompt, so their roles are unknown.")
        self.token_roles = self.token_roles.to(stream.device)
        roles = self.token_roles[:, -stream.shape[1] :, None]
        return roles != ROLE_CODES["image"] if site.role == "text" else roles == ROLE_CODES[site.role]

    def _module(self, site: Site) -> torch.nn.Module:
        if (layer := self.layers.named.get(site.module)) is None:
            raise unknown("layer", site.module, self.layers.named)
        if site.role not in layer.roles and (site.role != "text" or layer.roles == ("image",)):
            raise InputError(f"{site.module} has no {site.role} tokens, only those of: {', '.join(layer.roles)}.")
        return layer.module

    def _parameter(self, site: Site) -> torch.Tensor:
        """Only those of submodules, since the others, such as `logit_scale`, are read outside the model's passes."""
        parameters = {name: weight for name, weight in self.layers.network.named_parameters() if "." in name}
        if (weight := parameters.get(site.module)) is None:
            raise unknown("parameter", site.module, parameters)
        if weight.is_meta or not weight.is_floating_point():
            raise InputError(f"{site.module} is quantized or offloaded, so it cannot be changed.")
        return weight

    def _with_weights(self, intervention: Intervention, work: Callable[[], T]) -> T:
        """New tensors stand in for the parameters. A change in place would leave packed copies of them stale."""
        weights = {}
        for site, value in intervention.values.items():
            old = self._parameter(site).detach()
            if tuple(value.shape) != old.shape:
                raise InputError(f"{site.module} has the shape {list(old.shape)}, not {list(value.shape)}.")
            new = torch.lerp(old.float(), _scaled(value, 1.0, old.device), intervention.strength)
            weights[f"network.{site.module}"] = new.to(old.dtype)
        return torch.func.functional_call(_Holder(self.layers.network), weights, (work,))

    def _unchanged_depth(self, intervention: Intervention) -> int | None:
        if intervention.kind in _ON_THE_INPUT:
            return 0 if intervention.kind == "border" else None
        blocks, depths = self.layers.vision, []
        for site in intervention.sites:
            if intervention.kind == "weights":
                weight = self._parameter(site)
                if not any(_holds(part, weight) for part in self.layers.after_vision):
                    depths.append(next((depth for depth, block in enumerate(blocks) if _holds(block, weight)), 0))
            elif (module := self._module(site)) in blocks:
                depths.append(blocks.index(module) + 1)
            elif site.module == "connector":
                depths.append(len(blocks))
        return min(depths, default=None)


class _Holder(torch.nn.Module):
    """It lets `functional_call` run any work with the network, and not only the network's `forward`."""

    def __init__(self, network: torch.nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, work: Callable[[], T]) -> T:
        return work()


@contextmanager
def _frozen(network: torch.nn.Module) -> Iterator[None]:
    with ExitStack() as restore:
        for weight in network.parameters():
            if weight.requires_grad:
                restore.callback(weight.requires_grad_, True)
                weight.requires_grad_(False)
        yield


def _holds(module: torch.nn.Module, weight: torch.Tensor) -> bool:
    return any(weight is own for own in module.parameters())


def _scaled(value: Any, factor: float, device: torch.device) -> torch.Tensor:
    tensor = value if torch.is_tensor(value) else torch.tensor(value)
    with torch.enable_grad():  # it is kept for the whole call, whose first pass may be a check with no gradients
        return factor * tensor.to(device, torch.float32)
