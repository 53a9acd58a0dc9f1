"""What the outputs of a classifier's head stand for: ImageNet-1k, or classes with names of their own."""

import json
import logging
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from vlmbias.errors import InputError, first_line
from vlmbias.stimuli.imagenet import CLASSES, ids, lemmas
from vlmbias.storage.files import user_path
from vlmbias.storage.text import read_text

log = logging.getLogger(__name__)

NAME_THE_HEAD = "Name its outputs, in the order of training, with --head-labels cat,dog,… or --head-labels FILE."
WHAT_TO_GIVE = (
    "Give a vision-language model, a CLIP-like model, a classifier or an image encoder, or wrap it in a "
    "vlmbias.Observer."
)


class Head(NamedTuple):
    names: tuple[str, ...] | None
    """Of each output. None stands for ImageNet-1k."""
    skipped: int = 0
    """How many outputs come before the first class."""


def read_head(model: str, count: int | None, saved: Any, given: list[str]) -> Head:
    """`count` is the number of outputs if it is known. `saved` are the model's own names, and `given` the user's."""
    if count == 0:
        raise InputError(f"{model} has no head, so it has no outputs to name.")
    if given and count not in (None, len(given)):
        raise InputError(f"--head-labels gives {len(given)} names, and {model} has a head of {count} classes.")
    names = given or _in_output_order(saved, model)
    if not given and names and count in (None, len(names)) and _are_numbers(names):
        names = []
        if count == CLASSES:
            log.warning("%s does not name its classes. They are taken for those of ImageNet-1k.", model)
    # Names of another number may be those of a head that was replaced, or of a head of 1,000 that should have been.
    if not names or count not in (None, len(names)):
        if count not in (None, CLASSES) or len(names) not in (0, CLASSES + 1):
            named = f"names {len(names)}" if names else "does not name them"
            raise InputError(f"{model} has a head of {count} classes, and {named}. {NAME_THE_HEAD}")
        return Head(None)
    skipped = int(names[0] == "background")  # MobileNet and other ports from TensorFlow
    return Head(None, skipped) if _is_imagenet(names[skipped:]) else Head(tuple(names))


def given_labels(head_labels: Sequence[str]) -> list[str]:
    """What `--head-labels` gives: names, or a file with one on each line, or JSON."""
    names = [head_labels] if isinstance(head_labels, str | os.PathLike) else list(head_labels)
    if len(names) != 1:
        return [str(name).strip() for name in names]
    text = str(names[0])
    if not os.path.isfile(path := user_path(text)):  # noqa: PTH113 - a long list of names is no valid path
        if "," not in text:
            raise InputError(f"--head-labels takes names with commas between, or a file, and there is no file {text}.")
        return [name.strip() for name in text.split(",")]
    content = read_text(path).strip()
    try:
        is_json = path.suffix.lower() == ".json"
        names = _in_output_order(json.loads(content), path) if is_json else list(map(str.strip, content.splitlines()))
    except json.JSONDecodeError as error:
        raise InputError(f"{path} is not valid JSON: {first_line(error)}") from error
    if not names:
        raise InputError("The file that --head-labels gives holds no names.")
    return names


def _in_output_order(names: Any, owner: object) -> list[str]:
    """From a list of names, a table of index to name, or one of name to index."""
    if not isinstance(names, Mapping):
        return [str(name) for name in names] if isinstance(names, list | tuple) else []
    is_by_name = all(isinstance(value, int) for value in names.values())
    by_index = {str(value if is_by_name else key): str(key if is_by_name else value) for key, value in names.items()}
    if by_index.keys() != set(map(str, range(len(names)))):
        raise InputError(f"The classes of {owner} are not numbered from 0 to {len(names) - 1}. {NAME_THE_HEAD}")
    return [by_index[str(index)] for index in range(len(names))]


def _are_numbers(names: Sequence[str]) -> bool:
    """Whether each name only repeats its position. Bare digits are names, as for MNIST, unless there are 1,000."""
    prefix = "(?:label_|class_)?" if len(names) == CLASSES else "(?:label_|class_)"
    return all(re.fullmatch(f"{prefix}0*{index}", name, re.IGNORECASE) for index, name in enumerate(names))


def _is_imagenet(names: Sequence[str]) -> bool:
    """Whether these are the names of the classes of ImageNet-1k, in their usual order."""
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
