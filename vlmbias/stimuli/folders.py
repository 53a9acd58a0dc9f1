"""Folders whose names hold the labels: `cat1-dog2.png` for a conflict, or `cat/any.png` for one cue."""

import logging
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from vlmbias.errors import InputError
from vlmbias.stimuli.cards import STANDARD, Card, known_card
from vlmbias.stimuli.file_names import named_as_conflicts, split_name
from vlmbias.stimuli.images import is_clutter, is_image
from vlmbias.stimuli.listing import Entry, Listing, Problem, refuse_too_many, spelling_key, tidy

logger = logging.getLogger(__name__)

CLASS_CUE = "class"

_OTHER_IMAGES = frozenset({".heic", ".heif", ".svg", ".psd", ".jxl", ".jp2", ".eps", ".dng", ".cr2", ".nef", ".exr"})


def _find_images(root: Path) -> tuple[dict[str, Path], list[Problem]]:
    """Every image under a folder by its id, and whatever would otherwise be left out unnoticed."""
    found, problems, count = {}, [], 0

    def unreadable(error: OSError) -> None:
        problems.append(Problem(f"the folder can't be read ({error.strerror})", error.filename))

    for folder, folders, files in os.walk(root, followlinks=True, onerror=unreadable):
        here = Path(folder)
        above = {path.resolve() for path in (here, *here.parents)} if folders else set()
        # A link back to a folder above would never end.
        folders[:] = [name for name in folders if not is_clutter(name) and (here / name).resolve() not in above]
        refuse_too_many(count := count + len(files), root)
        prefix = "".join(f"{part}/" for part in here.relative_to(root).parts)
        for name in files:
            if is_clutter(name):
                continue
            id = unicodedata.normalize("NFC", prefix + name)
            if not is_image(name):
                if PurePosixPath(name).suffix.lower() in _OTHER_IMAGES:
                    problems.append(Problem("this image format is not read; save it as PNG or JPEG", id))
            elif re.search("[\ud800-\udfff]", id):
                problems.append(Problem("the name is not UTF-8; rename it", id.encode(errors="replace").decode()))
            elif id in found:
                problems.append(Problem("two files have this name, with its accents stored in two ways", id))
            else:
                found[id] = here / name
    return dict(sorted(found.items())), problems


def read_folder(root: Path, card: Card, cues: Sequence[str] | None) -> Listing:
    images, problems = _find_images(root)
    if not images:
        raise InputError(f"{root} holds no images{f': {problems[0]}' if problems else ''}.")
    paths = {id: PurePosixPath(id) for id in images}
    expected = {spelling_key(name) for name in card.labels or {path.parent.name for path in paths.values()}} - {""}
    names = {id: split_name(path.stem, expected) for id, path in paths.items()}
    classes = _classes(paths)
    conflicts = len(card.cues) > 1 or (not card.cues and named_as_conflicts(names, classes))
    if conflicts and any(names.values()):
        count = len(card.cues) or Counter(len(parts) for parts in names.values() if parts).most_common(1)[0][0]
        listing = Listing(root, card.cues or _cue_names(root, count, cues, names), problems=problems)
        form = "-".join(f"<{cue}><number>" for cue in listing.cues)
        for id, parts in names.items():
            if len(parts) != count:
                problems.append(Problem(f"the name is not of the form {form}", id))
                continue
            labels, sources = (dict(zip(listing.cues, values, strict=True)) for values in zip(*parts, strict=True))
            listing.entries.append(Entry(id, images[id], labels, sources))
        return listing
    if conflicts or not any(classes.values()):
        raise InputError(
            f"{root} doesn't say what its images show ({next(iter(images))}, for one). Name them like cat1-dog2.png, "
            "put them in a folder for each class, or list them in a manifest and pass that."
        )
    if cues and len(cues) > 1:
        raise InputError(f"{root} has class folders, which give one cue, but --cues names {len(cues)}.")
    if len({path.parent.parent for path in paths.values()}) > 1:
        example = next(id for id in images if classes[id])
        logger.warning("%s has folders within folders. %s is read as the class %s.", root, example, classes[example])
    (cue,) = card.cues or cues or (CLASS_CUE,)
    problems += [Problem("the image is in no class folder", id) for id in images if not classes[id]]
    entries = [Entry(id, images[id], {cue: classes[id]}) for id in images if classes[id]]
    return Listing(root, (cue,), entries, problems)


def _classes(paths: dict[str, PurePosixPath]) -> dict[str, str]:
    """The folder that holds each image, or nothing for an image that lies above the others' folders."""
    depth = Counter(len(path.parts) for path in paths.values()).most_common(1)[0][0]
    return {id: tidy(path.parts[depth - 2]) if len(path.parts) >= depth > 1 else "" for id, path in paths.items()}


def _cue_names(
    root: Path, count: int, cues: Sequence[str] | None, names: dict[str, list[tuple[str, str]]]
) -> tuple[str, ...]:
    """The names of the cues in the order of the file names' parts."""
    standard = known_card(STANDARD)
    usual = standard.cues if count == len(standard.cues) else ()
    keys = tuple(spelling_key(cue) for cue in cues or ())
    if usual and set(keys) <= set(usual):
        labels = {spelling_key(label) for parts in names.values() for label, _ in parts}
        if cues and len(cues) == count and keys != usual:
            if not labels <= set(standard.labels):
                raise InputError(
                    f"--cues {','.join(cues)} may rename the parts of the file names in {root} or reorder them. "
                    "Name the parts in a card.toml there, as `cues = [...]`; --cues then only reorders."
                )
            logger.info("The file names are read as %s, as in %s; --cues only reorders.", "-".join(usual), STANDARD)
        return usual
    if not cues or len(cues) != count:
        raise InputError(f"The file names in {root} hold {count} cues. Give {count} names with --cues, in that order.")
    if any(key in usual and key != usual[place] for place, key in enumerate(keys)):
        raise InputError(
            f"--cues {','.join(cues)} would read the file names in {root} the other way round from {'-'.join(usual)}. "
            "If that is meant, name the parts in a card.toml there, as `cues = [...]`."
        )
    return tuple(cues)
