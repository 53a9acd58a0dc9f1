"""A loaded VLM with its processor, and the few ways in which families differ."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from PIL.Image import Image

from vlmbias.errors import InputError
from vlmbias.observers.base import Conversation, earlier_images
from vlmbias.observers.chat_format import ChatFormat
from vlmbias.observers.checkpoints.finding import gather_end_tokens
from vlmbias.observers.compute.devices import working_devices, working_dtype
from vlmbias.observers.compute.hooks import ROLE_CODES, Hooks
from vlmbias.observers.compute.precision import Overflow
from vlmbias.observers.spellings import Tokens
from vlmbias.observers.vlm.head import Head

Inputs = dict[str, torch.Tensor]

ROLES = "token_roles"
"""Our own entry among the inputs: the `ROLE_CODES` of the tokens. The model never gets it."""
PER_TOKEN = (ROLES, "input_ids", "attention_mask", "token_type_ids", "mm_token_type_ids", "cross_attention_mask")


class Network:
    def __init__(self, model: Any, chat: ChatFormat, hooks: Hooks) -> None:
        self.model = model
        self.chat = chat
        self.hooks = hooks
        self.devices = working_devices(model)
        self.dtype = working_dtype(model)
        self.text_config = model.config.get_text_config()
        self.is_encoder_decoder = is_encoder_decoder(model.config.to_dict())
        self.has_qformer = hasattr(model, "qformer")
        """InstructBLIP's image tokens depend on the question."""
        self.has_two_way_prompt = model.config.model_type == "paligemma"
        """Every token of the prompt, the image's too, attends to all the others."""
        parameters = inspect.signature(model.forward).parameters
        self.cache_argument = "cache" if "cache" in parameters else "past_key_values"
        self.keeps_logits = "logits_to_keep" in parameters or (self.has_qformer and not self.is_encoder_decoder)
        """Whether it can leave out the logits of positions that are not read."""
        self.end_tokens = sorted({*end_tokens_of(model), *chat.end_tokens})
        self._head = Head(model, self.dtype)

    def process(self, images: Sequence[Image], conversation: Conversation, **options: Any) -> Inputs:
        """The processor's output, on the CPU. Images that take different numbers of tokens need `padding=True`."""
        prompt, earlier = self.chat.prompt(conversation), earlier_images(conversation)
        inputs = self.chat.processor(
            text=[prompt] * len(images),
            images=list(images) if self.has_qformer else [[*earlier, image] for image in images],
            add_special_tokens=self.chat.adds_special_tokens(prompt),
            return_tensors="pt",
            **self.chat.image_options(images[0]),
            **options,
        )
        self._check_length(inputs["input_ids"].shape[1], has_examples=bool(earlier))
        image_token = getattr(self.model.config, "image_token_id", -1)  # a model with code of its own may name none
        inputs[ROLES] = torch.where(inputs["input_ids"] == image_token, ROLE_CODES["image"], ROLE_CODES["prompt"])
        return {name: value for name, value in inputs.items() if name != "labels" and torch.is_tensor(value)}

    def _check_length(self, count: int, *, has_examples: bool) -> None:
        """Past its context a model still answers, but not to the question."""
        room = getattr(self.text_config, "max_position_embeddings", None)
        is_stretched = (getattr(self.text_config, "rope_parameters", None) or {}).get("rope_type") == "dynamic"
        if room and count > room and not is_stretched:
            given = "The worked examples, the image" if has_examples else "An image"
            raise InputError(f"{given} and the prompt take {count:,} tokens, and the model reads {room:,}.")

    def begin_pass(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """The model's arguments, on its device. The tokens' roles go to the hooks."""
        arguments = dict(inputs)
        self.hooks.token_roles = arguments.pop(ROLES)
        return {name: self._placed(value) if torch.is_tensor(value) else value for name, value in arguments.items()}

    def _placed(self, tensor: torch.Tensor) -> torch.Tensor:
        """A dimension that only repeats its values is moved once, and repeated there."""
        distinct = tensor[tuple(slice(None if stride else 1) for stride in tensor.stride())]
        return distinct.to(self.devices[0], self.dtype if tensor.is_floating_point() else None).expand_as(tensor)

    def with_reply(self, inputs: Inputs, reply: Tokens) -> Inputs:
        """The inputs, followed by these tokens of the model's reply."""
        ids = inputs["input_ids"]
        if self.is_encoder_decoder:
            start = self.text_config.decoder_start_token_id
            return inputs | {"decoder_input_ids": ids.new_tensor([start, *reply]).repeat(len(ids), 1)}
        longer = dict(inputs)
        for name in inputs.keys() & PER_TOKEN:
            tensor = inputs[name]
            more = tensor[:, -1:].repeat_interleave(len(reply), dim=1)
            if name == "input_ids":
                more[:] = ids.new_tensor(reply)
            elif name == ROLES:
                more[:] = ROLE_CODES["reply"]
            elif name.endswith("token_type_ids"):
                more[:] = int(self.has_two_way_prompt)  # PaliGemma marks the reply, and the others mark the image
            longer[name] = torch.cat([tensor, more], dim=1)
        return longer

    def forward(
        self, inputs: Mapping[str, Any], wanted: Mapping[int, Sequence[int]]
    ) -> tuple[Sequence[torch.Tensor], Any]:
        """One pass. `wanted` maps positions, counted from the end, to tokens that might come after each.

        Returns their log-probabilities, as images x tokens on the CPU for each position, and the key-value cache.
        """
        tokens = [token for options in wanted.values() for token in options]
        with self._head.in_float32(sorted(set(tokens))):
            logits, cache = self.logits(inputs, list(wanted) or [-1])
        if not wanted:
            return [], cache
        places = [place for place, options in enumerate(wanted.values()) for _ in options]
        logits = logits.float()
        totals = logits.logsumexp(-1)[:, places]
        found, totals = torch.stack([logits[:, places, tokens], totals]).cpu()
        if not totals.isfinite().all():
            raise Overflow(self.dtype)
        return (found - totals).split([len(options) for options in wanted.values()], dim=1), cache

    def logits(self, inputs: Mapping[str, Any], positions: list[int]) -> tuple[torch.Tensor, Any]:
        """Projects onto the vocabulary at these positions alone, where the model allows it."""
        if self.keeps_logits:
            # A list, since accelerate would move a tensor to the first GPU, and the hidden states are on the last.
            output = self.model(**self.begin_pass(inputs), logits_to_keep=1 if positions == [-1] else positions)
            return output.logits, output.get(self.cache_argument)
        output = self.model(**self.begin_pass(inputs))
        return output.logits[:, positions], output.get(self.cache_argument)


def language_model(model: Any) -> Any:
    """The part of a VLM that reads the tokens."""
    return model.language_model if hasattr(model, "qformer") else model.get_decoder()


def end_tokens_of(model: Any) -> Tokens:
    """Those of a loaded model's generation config."""
    owner = model.language_model if hasattr(model, "qformer") else model
    return gather_end_tokens(owner.generation_config.eos_token_id)


def is_encoder_decoder(config: Mapping[str, Any]) -> bool:
    if config.get("use_decoder_only_language_model") is False:  # all that InstructBLIP says, once saved anew
        return True
    return any(part.get("is_encoder_decoder") for part in (config, config.get("text_config") or {}))
