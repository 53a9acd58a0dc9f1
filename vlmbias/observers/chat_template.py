"""Writing a conversation with a model's chat template, and noticing a template that would lose part of it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from vlmbias.errors import InputError, first_line
from vlmbias.observers.base import Conversation, Turn, earlier_images

_IMAGE_MARKS = ("image_token", "boi_token")
_ADVICE = {
    "system": "so it takes no system prompt. Put that text at the start of --prompt instead",
    "user": "so it takes neither --shots nor --readout reasoned",
    "assistant": "so it takes neither --shots nor --readout reasoned",
}


class ChatTemplate:
    def __init__(self, processor: Any) -> None:
        self.processor = processor
        self._wants_plain_text: dict[tuple[tuple[str, bool], ...], bool] = {}
        """For each order of turns that the template was seen to keep, whether a turn with no image must be a string."""

    def write(self, conversation: Conversation) -> str:
        """Everything up to where the reply begins."""
        prompt = self._apply(conversation, as_plain_text=len(conversation) > 1 and self._check(conversation))
        # Some templates have no switch, and always open a think block.
        is_unwanted = prompt.rstrip().endswith("<think>") and not conversation[-1].thinks
        return prompt + "\n</think>\n\n" if is_unwanted else prompt

    def _check(self, conversation: Conversation) -> bool:
        """Try the turns with texts that nothing else in a prompt can be mistaken for."""
        order = tuple((turn.role, _has_image(turn)) for turn in conversation)
        if order not in self._wants_plain_text:
            marked = [replace(turn, text=f"mark{place}ofturn") for place, turn in enumerate(conversation)]
            try:
                self._require_every_turn(marked, as_plain_text=False)
                self._wants_plain_text[order] = False
            except InputError:
                self._require_every_turn(marked, as_plain_text=True)
                self._wants_plain_text[order] = True
        return self._wants_plain_text[order]

    def _require_every_turn(self, turns: Sequence[Turn], *, as_plain_text: bool) -> None:
        prompt = self._apply(turns, as_plain_text=as_plain_text)
        # In quotes, it is part of a Python list that the template took for a string.
        if lost := [turn for turn in turns if turn.text not in prompt or repr(turn.text) in prompt]:
            role = lost[0].role
            raise InputError(f"The model's chat template leaves out the {role} turn, {_ADVICE[role]}.")
        marks = {str(mark) for name in _IMAGE_MARKS if (mark := getattr(self.processor, name, None))}
        if 0 < max(map(prompt.count, marks), default=0) <= len(earlier_images(tuple(turns))):
            raise InputError("The model's chat template takes one image, so it cannot be given --shots.")

    def _apply(self, turns: Sequence[Turn], *, as_plain_text: bool) -> str:
        messages = [{"role": turn.role, "content": _content(turn, as_plain_text)} for turn in turns]
        has_switch = "enable_thinking" in str(self.processor.chat_template)
        switch = {"enable_thinking": turns[-1].thinks} if has_switch else {}
        try:
            return self.processor.apply_chat_template(messages, add_generation_prompt=True, tokenize=False, **switch)
        except Exception as error:
            given = "a system prompt" if turns[0].role == "system" else "several turns"
            given = given if len(turns) > 1 else "an image and a text"
            raise InputError(f"The model's chat template fails on {given}: {first_line(error)}") from error


def _has_image(turn: Turn) -> bool:
    return turn.shows_stimulus or turn.image is not None


def _content(turn: Turn, as_plain_text: bool) -> str | list[dict[str, str]]:
    text = {"type": "text", "text": turn.text}
    if _has_image(turn):
        return [{"type": "image"}, text]
    return turn.text if as_plain_text else [text]
