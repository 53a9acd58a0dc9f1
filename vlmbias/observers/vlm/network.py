"""A loaded VLM with its processor, and the few ways in which families differ."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from PIL.Image import Image

from vlmbias.errors import InputError, VlmbiasError
from vlmbias.observers.chat import ChatFormat
from vlmbias.observers.spellings import Tokens

Inputs = dict[str, torch.Tensor]

PER_TOKEN = ("input_ids", "attention_mask", "token_type_ids", "mm_token_type_ids", "cross_attention_mask")


class Network:
    def __init__(self, model: Any, chat: ChatFormat) -> None:
        self.model = model
        self.chat = chat
        self.text_config = model.config.get_text_config()
        self.is_encoder_decoder = is_encoder_decoder(model.config.to_dict())
        self.has_qformer = hasattr(model, "qformer")
        """InstructBLIP's image tokens depend on the question."""
        self.has_two_way_prompt = model.config.model_type == "paligemma"
        """Every token of the prompt, the image's too, attends to all the others."""
        parameters = inspect.signature(model.forward).parameters
        self.cache_argument = "cache" if "cache" in parameters else "past_key_values"
        self._keeps_logits = "logits_to_keep" in parameters or (self.has_qformer and not self.is_encoder_decoder)
        generation = getattr(model, "language_model", model) if self.has_qformer else model
        ends = np.ravel([generation.generation_config.eos_token_id]).tolist()
        self.end_tokens = sorted({*ends, chat.tokenizer.eos_token_id} - {None})

    def process(self, images: Sequence[Image], text: str) -> Inputs:
        """The processor's output for images of one size, which therefore need no padding."""
        prompt = self.chat.prompt(text)
        inputs = self.chat.processor(
            text=[prompt] * len(images),
            images=list(images) if self.has_qformer else [[image] for image in images],
            add_special_tokens=self.chat.adds_special_tokens(prompt),
            return_tensors="pt",
            **self.chat.image_options(images[0]),
        )
        self._check_length(inputs["input_ids"].shape[1])
        return {name: value for name, value in inputs.items() if name != "labels" and torch.is_tensor(value)}

    def _check_length(self, count: int) -> None:
        """Past its context a model still answers, but not to the question."""
        room = getattr(self.text_config, "max_position_embeddings", None)
        is_stretched = (getattr(self.text_config, "rope_parameters", None) or {}).get("rope_type") == "dynamic"
        if room and count > room and not is_stretched:
            raise InputError(f"An image and the prompt take {count:,} tokens, and the model reads {room:,}.")

    def on_device(self, inputs: Inputs) -> Inputs:
        device, dtype = self.model.device, self.model.dtype
        return {name: t.to(device, dtype if t.is_floating_point() else None) for name, t in inputs.items()}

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
            elif name.endswith("token_type_ids"):
                more[:] = int(self.has_two_way_prompt)  # PaliGemma marks the reply, and the others mark the image
            longer[name] = torch.cat([tensor, more], dim=1)
        return longer

    def forward(self, inputs: Mapping[str, Any], wanted: Mapping[int, Sequence[int]]) -> tuple[list[np.ndarray], Any]:
        """One pass. `wanted` maps positions, counted from the end, to tokens that might come after each.

        Returns their log-probabilities, as images x tokens for each position, and the key-value cache.
        """
        tokens = sorted({token for tokens in wanted.values() for token in tokens})
        with self._exact_logits(tokens):
            logits, cache = self.logits(inputs, list(wanted) or [-1])
        found = []
        for index, options in enumerate(wanted.values()):
            row = logits[:, index].float()
            found.append((row[:, list(options)] - row.logsumexp(-1, keepdim=True)).cpu().numpy())
        return found, cache

    def logits(self, inputs: Mapping[str, Any], positions: Sequence[int]) -> tuple[torch.Tensor, Any]:
        """Projects onto the vocabulary at these positions alone, where the model allows it."""
        if self._keeps_logits:
            keep = 1 if list(positions) == [-1] else torch.tensor(positions)
            output = self.model(**inputs, logits_to_keep=keep)
            logits = output.logits
        else:
            output = self.model(**inputs)
            logits = output.logits[:, list(positions)]
        if logits.isnan().any():
            raise VlmbiasError("The model's output is NaN, so it overflows in this dtype. Try --dtype float32.")
        return logits, output.get(self.cache_argument)

    @contextmanager
    def _exact_logits(self, tokens: list[int]) -> Iterator[None]:
        """Project onto these tokens in float32. In 16 bits options often tie, and the earlier one would always win."""

        def refine(head: Any, arguments: tuple[torch.Tensor], logits: torch.Tensor) -> torch.Tensor:
            bias = None if head.bias is None else head.bias[tokens].float()
            hidden = arguments[0].to(head.weight.device, torch.float32)
            logits = logits.float()
            logits[..., tokens] = torch.nn.functional.linear(hidden, head.weight[tokens].float(), bias).to(
                logits.device
            )
            return logits

        head = self.model.get_output_embeddings()
        # An adapter wraps the head, and puts layers of its own beside it.
        layers = [layer for layer in head.modules() if type(layer) is torch.nn.Linear] if head and tokens else []
        with ExitStack() as hooks:
            for layer in layers:
                is_16_bit = not layer.weight.is_meta and layer.weight.element_size() == 2
                if is_16_bit and layer.weight.shape == head.weight.shape:
                    hooks.enter_context(layer.register_forward_hook(refine))
            yield


def is_encoder_decoder(config: Mapping[str, Any]) -> bool:
    return any(part.get("is_encoder_decoder") for part in (config, config.get("text_config") or {}))
