"""The processor's output without its pixels. That depends on an image's size alone, so it is made once for each."""

from collections import defaultdict
from collections.abc import Sequence

import torch
from cachetools import LRUCache
from PIL.Image import Image

from vlmbias.observers.base import Conversation, Turn, earlier_images
from vlmbias.observers.chat_format import KEPT_CONVERSATIONS
from vlmbias.observers.vlm.network import PER_TOKEN, Inputs, Network
from vlmbias.storage.files import content_key

ANY_CONVERSATION = (Turn("user", "What is this?", shows_stimulus=True),)
_SMALL = 16  # elements: enough for an image's size or grid, and too few for its pixels


class Layouts:
    def __init__(self, network: Network) -> None:
        self.network = network
        self._layouts: dict[tuple[int, int], str] = {}
        self._inputs = LRUCache[tuple[str, Conversation], Inputs](KEPT_CONVERSATIONS)

    def groups(self, images: Sequence[Image]) -> list[list[int]]:
        """The indices of images that the processor writes as the same tokens, and that can share a batch unpadded."""
        groups = defaultdict(list)
        for index, image in enumerate(images):
            groups[self._layout(image)].append(index)
        return list(groups.values())

    def inputs(self, images: Sequence[Image], conversation: Conversation) -> Inputs:
        """The processor's output for one of those groups, but with blanks for pixels."""
        key = self._layout(images[0]), conversation
        if key not in self._inputs:
            self._inputs[key] = self._blanked(images[0], conversation)
        return {
            name: torch.cat([t] * len(images)) if t.stride(0) else t[:1].expand(len(t) * len(images), *t.shape[1:])
            for name, t in self._inputs[key].items()
        }

    def _layout(self, image: Image) -> str:
        if image.size not in self._layouts:
            inputs = self._blanked(image, ANY_CONVERSATION)
            layout = content_key({n: list(t.shape) if _is_pixels(n, t) else t.tolist() for n, t in inputs.items()})
            self._layouts[image.size], self._inputs[layout, ANY_CONVERSATION] = layout, inputs
        return self._layouts[image.size]

    def _blanked(self, image: Image, conversation: Conversation) -> Inputs:
        inputs = self.network.process([image], conversation)
        count = 1 + len(earlier_images(conversation))
        return {n: t.new_zeros(()).expand(t.shape) if _is_pixels(n, t, count) else t for n, t in inputs.items()}


def _is_pixels(name: str, tensor: torch.Tensor, images: int = 1) -> bool:
    """Whether only the vision tower reads this input."""
    return name not in PER_TOKEN and not name.startswith("qformer") and tensor.numel() > _SMALL * images
