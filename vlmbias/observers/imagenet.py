"""Whether a classifier's head is that of ImageNet-1k."""

import re
from collections.abc import Sequence

from vlmbias.stimuli.imagenet import CLASSES, ids, lemmas


def is_imagenet(names: Sequence[str]) -> bool:
    """Whether these are the names of its classes, in their usual order."""
    if len(names) != CLASSES:
        return False
    usual = [(code, ", ".join(lemmas()[code])) for code in ids()]
    # Checkpoints word the names differently, so a shared word is enough, unless the name is another class's outright.
    spellings = [{code, text.lower(), text.lower().partition(",")[0]} for code, text in usual]
    others = set[str]().union(*spellings)
    alike = [bool(_words(name) & _words(" ".join(known))) for name, known in zip(names, usual, strict=True)]
    moved = [name for name, is_alike in zip(names, alike, strict=True) if not is_alike and name.lower() in others]
    return sum(alike) >= 0.8 * CLASSES and len(moved) < 2


def _words(name: str) -> set[str]:
    return set(re.findall(r"[a-z0-9]+", name.lower()))
