"""The labels and source images that a file name such as `cat1-dog2` holds."""

import re
from collections.abc import Collection

from vlmbias.stimuli.listing import spelling_key, tidy


def split_name(stem: str, labels: Collection[str] = ()) -> list[tuple[str, str]]:
    """The label and source of each cue in a name such as `cat1-dog2`, or nothing if it is not such a name.

    `labels` holds the spelling keys of expected labels, which tell where one that ends in a digit stops.
    """
    parts = []
    for source in re.split(r"(?<=[0-9])-", tidy(stem)):
        bare = source.rstrip("0123456789")
        ends = range(len(source) - 1, len(bare) - 1, -1)
        label = next((source[:end] for end in ends if spelling_key(source[:end]) in labels), bare).rstrip("_ -")
        if not label or bare == source:
            return []
        parts.append((label, source))
    return parts if len(parts) > 1 else []


def named_as_conflicts(names: dict[str, list[tuple[str, str]]], classes: dict[str, str]) -> bool:
    """Names such as `cat/img1-crop2.png` fit the form by accident, and are told by their labels."""
    named = {id: [spelling_key(label) for label, _ in parts] for id, parts in names.items() if parts}
    if 2 * len(named) < len(names):
        return False
    if len(set(classes.values())) < 2:
        return True
    first, second = ({labels[place] for labels in named.values()} for place in (0, 1))
    if any(spelling_key(classes[id]) in labels for id, labels in named.items()):
        return min(len(first), len(second)) > 1
    return len(first) > 1 and bool(first & second)
