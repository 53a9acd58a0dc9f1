"""A conversation as the messages of a chat request."""

import base64
import io
import re
from typing import Any

from PIL.Image import Image

from vlmbias.observers.base import Conversation, Turn
from vlmbias.observers.control_tokens import as_text

Message = dict[str, Any]

CONTROL_TOKEN = re.compile(r"<image>|<start_of_image>|<\|\w+\|>")


class MessageWriter:
    """It encodes each image once. The images must outlive it, since it knows them by their identity."""

    def __init__(self) -> None:
        self._urls: dict[int, str] = {}

    def messages(self, conversation: Conversation, stimulus: Image) -> list[Message]:
        return [self._message(turn, stimulus if turn.shows_stimulus else turn.image) for turn in conversation]

    def _message(self, turn: Turn, image: Image | None) -> Message:
        text = as_text(turn.text, CONTROL_TOKEN.findall(turn.text)) if turn.role == "assistant" else turn.text
        if image is None:
            return {"role": turn.role, "content": text}  # some servers take a system turn only as plain text
        if id(image) not in self._urls:
            self._urls[id(image)] = _data_url(image)
        shown = {"type": "image_url", "image_url": {"url": self._urls[id(image)]}}
        return {"role": turn.role, "content": [shown, {"type": "text", "text": text}]}


def _data_url(image: Image) -> str:
    """Lossless, since compression artefacts are a texture."""
    file = io.BytesIO()
    image.save(file, "PNG")
    return "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()
