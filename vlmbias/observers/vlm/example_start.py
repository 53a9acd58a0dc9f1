"""Reading the worked examples once, however many stimuli follow them."""

import contextlib
from collections.abc import Callable, Hashable, Iterator, Mapping
from functools import cached_property
from typing import Any

import torch
from cachetools import LRUCache
from torch.utils._pytree import tree_leaves
from transformers import DynamicCache

from vlmbias.observers.base import Conversation
from vlmbias.observers.compute.devices import total_memory
from vlmbias.observers.compute.patching import replaced
from vlmbias.observers.vlm.forking import fork
from vlmbias.observers.vlm.network import Inputs, Network
from vlmbias.storage.files import content_key

_SHARE_OF_MEMORY = 0.1
_BY_TOKEN = ("inputs_embeds", "per_layer_inputs", "visual_pos_masks", "token_type_ids", "mm_token_type_ids")


class ExampleStart:
    """The model builds its embeddings, positions and masks for the whole conversation, as it always does.

    Only its language model is then spared the tokens before the stimulus, whose keys and values are kept.
    """

    def __init__(self, network: Network) -> None:
        self.network = network

    @contextlib.contextmanager
    def skipping(self, conversation: Conversation, inputs: Inputs, stimulus_tokens: int) -> Iterator[None]:
        """For one pass over these inputs, in which the stimulus takes so many image tokens."""
        ids, hooks = inputs["input_ids"][0], self.network.hooks
        length = int((ids == self.network.model.config.image_token_id).nonzero()[-stimulus_tokens])
        change = hooks.intervention and hooks.intervention.record
        key = content_key(ids[:length].tolist(), [turn.image_digest for turn in conversation if turn.image], change)
        decoder = self.network.model.get_decoder()
        read = decoder.forward

        def forward(**given: Any) -> Any:
            rows, total = given["inputs_embeds"].shape[:2]
            roles, given = hooks.token_roles, given | self._spelled_out_masks(given)
            hooks.token_roles = roles[:1, :length]
            cache = fork(self._kept(key, read, _part(given, 1, 0, length)))
            cache.reorder_cache(torch.zeros(rows, dtype=torch.long, device=given["inputs_embeds"].device))
            hooks.token_roles = roles[:, length:]
            return read(**_part(given, rows, length, total) | {self.network.cache_argument: cache, "use_cache": True})

        with replaced(decoder, "forward", forward):
            yield

    def _spelled_out_masks(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """A model leaves out a mask that is plainly causal. Without one, torch would begin the rest at position 0."""
        masks, embeddings = given.get("attention_mask"), given["inputs_embeds"]
        if not isinstance(masks, Mapping) or self.network.text_config._attn_implementation != "sdpa":
            return {}
        causal = embeddings.new_ones(1, 1, embeddings.shape[1], embeddings.shape[1], dtype=torch.bool).tril()
        return {"attention_mask": {kind: causal if mask is None else mask for kind, mask in masks.items()}}

    def _kept(self, key: Hashable, read: Callable[..., Any], arguments: dict[str, Any]) -> Any:
        if (cache := self._caches.get(key)) is None:
            # A mask that the model has built covers every token, so no window may drop any.
            has_own_masks = isinstance(arguments.get("attention_mask"), Mapping)
            empty = DynamicCache() if has_own_masks else DynamicCache(config=self.network.text_config)
            name = self.network.cache_argument
            cache = read(**arguments | {name: empty, "use_cache": True})[name]
            with contextlib.suppress(ValueError):  # it is too large to keep
                self._caches[key] = cache
        return cache

    @cached_property
    def _caches(self) -> LRUCache[Hashable, Any]:
        return LRUCache(_SHARE_OF_MEMORY * total_memory(self.network.devices[0]), getsizeof=_bytes)


def _part(arguments: Mapping[str, Any], rows: int, start: int, end: int) -> dict[str, Any]:
    """A language model's arguments for the first rows, and for the tokens from `start` up to `end`."""
    part = dict(arguments)
    part |= {name: arguments[name][:rows, start:end] for name in _BY_TOKEN if arguments.get(name) is not None}
    if (positions := arguments.get("position_ids")) is not None:
        part["position_ids"] = positions[..., :rows, start:end]
    part["attention_mask"] = _mask_part(arguments.get("attention_mask"), rows, start, end)
    if layers := arguments.get("deepstack_visual_embeds"):  # each has a row for every image token of the batch
        is_image = arguments["visual_pos_masks"]
        is_inside = torch.zeros_like(is_image)
        is_inside[:rows, start:end] = True
        part["deepstack_visual_embeds"] = [layer[is_inside[is_image].to(layer.device)] for layer in layers]
    return part


def _mask_part(mask: Any, rows: int, start: int, end: int) -> Any:
    if isinstance(mask, Mapping):
        return {kind: _mask_part(own, rows, start, end) for kind, own in mask.items()}
    if mask is None:
        return None
    return mask[:rows, :end] if mask.ndim == 2 else mask[:rows, :, start:end, :end]


def _bytes(cache: Any) -> int:
    return sum(value.nbytes for layer in cache.layers for value in tree_leaves(vars(layer)) if torch.is_tensor(value))
