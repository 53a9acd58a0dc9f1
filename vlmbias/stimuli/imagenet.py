"""ImageNet's classes: their WordNet ids, their order and their names."""

import re
from collections import Counter
from collections.abc import Collection
from functools import cache
from importlib import metadata
from pathlib import Path

CLASSES = 1000


@cache
def ids() -> list[str]:
    """The WordNet ids of ImageNet-1k, in the order of a classifier's outputs."""
    return _timm_lines("imagenet_synsets.txt")


@cache
def lemmas() -> dict[str, list[str]]:
    """The words for each class of ImageNet-21k, with the usual one first."""
    rows = (line.split("\t") for line in _timm_lines("imagenet_synset_to_lemma.txt"))
    return {id: words.split(", ") for id, words in rows}


def names(wanted: Collection[str]) -> dict[str, str]:
    """A name for each id. Where two would have the same, as the two cranes would, their definitions follow."""
    usual = {id: lemmas()[id][0] for id in wanted}
    uses = Counter(name.casefold() for name in usual.values())
    if len(uses) == len(usual):
        return usual
    meanings = dict(line.split("\t") for line in _timm_lines("imagenet_synset_to_definition.txt"))
    return {
        id: name if uses[name.casefold()] == 1 else f"{name} ({re.split(r'[;(:]', meanings[id])[0].strip()})"
        for id, name in usual.items()
    }


def _timm_lines(name: str) -> list[str]:
    """A table that ships with timm. Importing timm to ask for it would import torch."""
    path = metadata.distribution("timm").locate_file(f"timm/data/_info/{name}")
    return Path(str(path)).read_text("utf-8").splitlines()
