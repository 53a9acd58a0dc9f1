"""What an observer can do whose model runs in torch in this process: take interventions, and show its insides."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from PIL.Image import Image

from vlmbias.errors import InputError
from vlmbias.interventions import Intervention, Kind, Site
from vlmbias.observers.base import Observer, Question, pixel_digest
from vlmbias.observers.compute import border, soft_prompt
from vlmbias.observers.compute.feature_cache import FeatureCache
from vlmbias.observers.compute.hooks import Hooks
from vlmbias.observers.compute.layers import Layers
from vlmbias.observers.view import View
from vlmbias.storage.files import content_key


class TorchObserver(Observer):
    @property
    def layers(self) -> Layers:
        """The network, and its layers under the names that sites have. It loads the weights."""
        self.load()
        return self._hooks.layers

    @property
    def sites(self) -> list[Site]:
        """Every place where a vector can be added or activations read, in the model's order. It loads the weights."""
        return [Site(name, role) for name, layer in self.layers.named.items() for role in layer.roles]

    def activations(self, images: Sequence[Image], question: Question, sites: Sequence[Site]) -> dict[Site, np.ndarray]:
        """Each site's output as images x channels: the mean over the tokens that have its role.

        A layer's output is pooled as soon as it is computed, so memory does not follow the number of tokens.
        """
        raise NotImplementedError

    def units(
        self,
        kind: Kind,
        images: Sequence[Image],
        question: Question,
        sites: Sequence[Site] = (),
        labels: Sequence[str] = (),
    ) -> dict[Site, np.ndarray]:
        self.load()
        if kind == "vector":
            return self._median_norms(images, question, sites)
        if kind == "soft-prompt":
            return soft_prompt.units(self._hooks.layers, self._own_tokens(question, [*labels, *question.choices]))
        if kind == "border":
            if not images:
                raise InputError("The units of a border need at least one image.")
            # A trial on one image of each size, so that a model that cannot take a border says so now.
            trial = list({image.size: image for image in images}.values())
            self._call_under(Intervention(kind, border.units()), "activations", trial, question, self.sites[:1])
            return border.units()
        raise InputError(f"An intervention of the kind {kind} has no units in a model.")

    def _own_tokens(self, question: Question, labels: Sequence[str]) -> set[int]:
        """Those of the question's words, without any that spell a label."""
        raise InputError(f"{self.record.model} reads no prompt, so it cannot take a soft prompt.")

    def _median_norms(
        self, images: Sequence[Image], question: Question, sites: Sequence[Site]
    ) -> dict[Site, np.ndarray]:
        if not images or not sites:
            raise InputError("The units of vectors are measured on at least one image, at one site or more.")
        norms: dict[Site, list[np.ndarray]] = {site: [] for site in sites}

        def keep(site: Site, tokens: Any, has_role: Any) -> None:
            norms[site].append(tokens.float().norm(dim=-1, keepdim=True).cpu().numpy()[has_role.cpu().numpy()])

        with self._hooks.reading(sites, keep):
            means = self.activations(images, question, sites)
        return {s: np.full(means[s].shape[1], np.median(np.concatenate(norms[s])), np.float32) for s in sites}

    def _under(self, intervention: Intervention) -> Observer:
        return View(self, intervention, self._call_under)

    def learning(self, intervention: Intervention) -> Observer:
        return self._under(intervention)

    def _call_under(self, intervention: Intervention, method: str, *arguments: Any, **keywords: Any) -> Any:
        self.load()
        return self._hooks.run(intervention, partial(getattr(self, method), *arguments, **keywords))

    def _cached_rows(self, identity: str, encode: Callable[[Sequence[Image]], Any], images: Sequence[Image]) -> Any:
        """`encode`'s row for each image, from the feature cache where it is there. `identity` stands for `encode`."""
        self.load()
        keys = self._hooks.feature_keys([content_key(identity, pixel_digest(image)) for image in images])
        if keys is None:
            return encode(images)
        found = {key: stored["embedding"].numpy() for key in keys if (stored := self._cache.get(key))}
        if new := {key: image for key, image in zip(keys, images, strict=True) if key not in found}:
            for key, embedding in zip(new, encode(list(new.values())), strict=True):
                found[key] = embedding
                self._cache.put(key, {"embedding": torch.from_numpy(embedding)})
        return np.stack([found[key] for key in keys])

    @cached_property
    def _cache(self) -> FeatureCache:
        return FeatureCache()

    @cached_property
    def _hooks(self) -> Hooks:
        return Hooks(self._find_layers)

    def _find_layers(self) -> Layers:
        """Called once the weights are loaded."""
        raise NotImplementedError
