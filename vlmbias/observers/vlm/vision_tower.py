"""`M#vision`: a VLM's own vision tower, as an encoder with no head."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from PIL.Image import Image

from vlmbias.errors import InputError, VlmbiasError
from vlmbias.interventions import Site
from vlmbias.observers.base import Comparison, Question
from vlmbias.observers.compute.feature_cache import feature_identity
from vlmbias.observers.compute.kernels import tuned_kernels
from vlmbias.observers.compute.layers import Layers, stream_of
from vlmbias.observers.compute.precision import full_float32
from vlmbias.observers.encoders.base import as_array
from vlmbias.observers.opening import VISION
from vlmbias.observers.vlm.layouts import ANY_CONVERSATION
from vlmbias.observers.vlm.observer import VlmObserver
from vlmbias.observers.vlm.paths import InputsFor
from vlmbias.records import ObserverRecord


class _HandedOver(Exception):
    """Ends a pass where the tower's output would go on to the rest of the model."""


class VisionTower(VlmObserver):
    """The VLM is loaded and shown images as usual, and each pass ends before its connector."""

    @property
    def record(self) -> ObserverRecord:
        return super().record.model_copy(update={"model": self.checkpoint.name + VISION})

    @property
    def abilities(self) -> frozenset[str]:
        return frozenset({"image_features"})

    def image_features(self, images: Sequence[Image]) -> Any:
        """The mean of the tokens that the connector is given, which need not be those of the tower's last layer."""
        return self._encode(images) if self.options.plain else self._cached_rows(self._identity, self._encode, images)

    def activations(self, images: Sequence[Image], question: Question, sites: Sequence[Site]) -> dict[Site, np.ndarray]:
        def answer(rows: list[int], inputs_for: InputsFor) -> dict[Site, np.ndarray]:
            return self._hooks.pooled(sites, len(rows), partial(self._handed_over, inputs_for))

        with torch.no_grad():
            return self._run_plain(lambda path: path.in_batches(answer, images, np.concatenate), self._plain_path)

    def selftest(self, images: Sequence[Image], questions: dict[str, Sequence[Question]]) -> list[Comparison]:
        raise InputError(f"{self.record.model} is run in one way only, so there is nothing to compare.")

    def _encode(self, images: Sequence[Image]) -> Any:
        def answer(rows: list[int], inputs_for: InputsFor) -> dict[None, torch.Tensor]:
            return {None: self._handed_over(inputs_for).float().flatten(0, -2).unflatten(0, (len(rows), -1)).mean(1)}

        with self._hooks.gradient_mode():
            found = self._run_plain(lambda path: path.in_batches(answer, images, torch.cat), self._plain_path)
        return as_array(found[None])

    def _handed_over(self, inputs_for: InputsFor) -> torch.Tensor:
        network, found = self._plain_path.network, []

        def stop(*values: Any) -> None:
            found.append(next(filter(torch.is_tensor, values)))
            raise _HandedOver

        # InstructBLIP's connector comes after a Q-Former, which reads the question.
        if "connector" in self._whole.named and not network.has_qformer:
            hook = self._whole.named["connector"].module.register_forward_pre_hook(
                lambda _, arguments, keywords: stop(*arguments, *keywords.values()), with_kwargs=True
            )
        else:
            hook = self._tower.register_forward_hook(lambda _, __, output: stop(stream_of(output)))
        with hook, full_float32(), self._kernels, suppress(_HandedOver):
            network.model(**network.begin_pass(inputs_for(ANY_CONVERSATION)))
        if not found:
            raise VlmbiasError(f"{self.checkpoint.name} does not run its vision tower where that was expected.")
        return found[0]

    def _find_layers(self) -> Layers:
        whole = self._whole
        in_tower = set(self._tower.modules())
        beside = [module for module in self.model.modules() if in_tower.isdisjoint(module.modules())]
        # Qwen's connectors lie within its tower.
        connector = [module for name, module in self._tower.named_children() if "merger" in name]
        named = {name: layer for name, layer in whole.named.items() if name.startswith("vision.")}
        return replace(whole, named=named, after_vision=[*beside, *connector], embeddings=())

    def _own_tokens(self, question: Question, labels: Sequence[str]) -> set[int]:
        raise InputError(f"{self.record.model} reads no prompt, so it cannot take a soft prompt.")

    @cached_property
    def _whole(self) -> Layers:
        return super()._find_layers()

    @property
    def _tower(self) -> torch.nn.Module:
        if self._whole.tower is None:
            raise InputError(f"The vision tower of {self.checkpoint.name} cannot be told from the rest of it.")
        return self._whole.tower

    @cached_property
    def _kernels(self) -> AbstractContextManager[Any]:
        return nullcontext() if self.options.plain else tuned_kernels(self._tower)

    @cached_property
    def _identity(self) -> str:
        settings = self.chat.processor.image_processor.to_json_string()
        return feature_identity(self.record.model_dump(), settings, self.device.type)
