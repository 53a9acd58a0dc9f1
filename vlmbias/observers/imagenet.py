"""Whether a classifier's head is that of ImageNet-1k."""

import logging
import re
from collections.abc import Sequence

from vlmbias.errors import InputError

log = logging.getLogger(__name__)

CLASSES = 1000


def check_head(model: str, count: int, names: Sequence[str] = ()) -> None:
    """Refuse a head of another size, or one whose names are not ImageNet's in their usual order."""
    if count != CLASSES:
        raise InputError(
            f"{model} has a head of {count} classes, and the classifier readout needs the {CLASSES} of ImageNet-1k. "
            "For a CLIP-like model of open_clip, put open_clip: before its name."
        )
    if not names:
        return
    if all(re.fullmatch(r"(?:label_|class_)?\d+", name, re.IGNORECASE) for name in names):
        log.warning("%s does not name its classes. They are taken for those of ImageNet-1k.", model)
        return
    from timm.data import ImageNetInfo

    info = ImageNetInfo("imagenet-1k")
    usual = (f"{info.index_to_label_name(i)} {info.index_to_description(i)}" for i in range(CLASSES))
    # Checkpoints word the names differently, so a shared word is enough.
    if sum(bool(_words(name) & _words(known)) for name, known in zip(names, usual, strict=False)) < 0.8 * CLASSES:
        raise InputError(f"The classes of {model} ({names[0]!r}, …) are not those of ImageNet-1k in their usual order.")


def _words(name: str) -> set[str]:
    return set(re.findall(r"[a-z0-9]+", name.lower()))
