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
from vlmbias.stimuli.images import is_image
from vlmbias.stimuli.reading.file_names import FileName, read_names
from vlmbias.stimuli.reading.layouts import SPLIT, is_grouping, read_layout, splits_of
from vlmbias.stimuli.reading.listing import Entry, Listing, Problem, refuse_too_many, spelling_key
from vlmbias.stimuli.reading.manifests import is_manifest, read_manifests
from vlmbias.storage.files import is_clutter
from vlmbias.trials import LEVEL_COLUMN

logger = logging.getLogger(__name__)

CLASS_CUE = "class"

_OTHER_IMAGES = frozenset({".heic", ".heif", ".svg", ".psd", ".jxl", ".jp2", ".eps", ".dng", ".cr2", ".nef", ".exr"})


def _find_files(root: Path) -> tuple[dict[str, Path], list[Path], list[Problem]]:
    """A folder's images by their ids, its manifests, and whatever would otherwise be left out unnoticed."""
    found, manifests, problems, count = {}, [], [], 0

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
            if is_manifest(name):
                manifests.append(here / name)
            elif not is_image(name):
                if PurePosixPath(name).suffix.lower() in _OTHER_IMAGES:
                    problems.append(Problem("this image format is not read; save it as PNG or JPEG", id))
            elif re.search("[\ud800-\udfff]", id):
                problems.append(Problem("the name is not UTF-8; rename it", id.encode(errors="replace").decode()))
            elif id in found:
                problems.append(Problem("two files have this name, with its accents stored in two ways", id))
            else:
                found[id] = here / name
    return dict(sorted(found.items())), sorted(manifests), problems


def read_folder(root: Path, card: Card, cues: Sequence[str] | None) -> Listing:
    """List a folder that has no manifest at its top."""
    images, manifests, problems = _find_files(root)
    if not images:
        raise InputError(f"{root} holds no images{f': {problems[0]}' if problems else ''}.")
    if manifests:
        listing = read_manifests(manifests, root, card, cues)
        covered = {path.parent for path in manifests}
        bare = [id for id, path in images.items() if covered.isdisjoint(path.parents)]
        listing.problems += [Problem(f"its folder has no {manifests[0].name}, as others do", id) for id in bare]
        return listing
    folders = {id: tuple(id.split("/")[:-1]) for id in images}
    layout, splits = read_layout(Counter(folders.values()), card), splits_of(set(folders.values()))
    count, names = read_names(
        [PurePosixPath(id).stem for id in images],
        [layout.classes[folder] for folder in folders.values()],
        where=root,
        labels=(*card.labels, *card.names) if card.labels else (),
        cue_count=len(card.cues) or None,
    )
    named = dict(zip(images, names, strict=True))
    if layout.doubt and count == 1 and not all(name.experiment for name in names):
        raise InputError(f"{root} {layout.doubt}.")
    if not any(name.parts if count > 1 else name.category for name in names):
        raise InputError(
            f"{root} doesn't say what its images show ({next(iter(images))}, for one). Name them like cat1-dog2.png, "
            "put them in a folder for each class, or list them in a manifest and pass that."
        )
    if count == 1 and cues and len(cues) > 1:
        raise InputError(f"{root} has class folders, which give one cue, but --cues names {len(cues)}.")
    in_order = card.cues or (_cue_names(root, count, cues, names) if count > 1 else tuple(cues or (CLASS_CUE,)))
    listing = Listing(root, in_order, problems=problems)
    form = "-".join(f"<{cue}><number>" for cue in in_order)
    for id, name in named.items():
        columns = {SPLIT: splits[folders[id]]} if splits else {}
        columns |= {LEVEL_COLUMN: name.condition} if name.experiment else {}
        if count == 1 and name.category:
            listing.entries.append(Entry(id, images[id], {in_order[0]: name.category}, columns=columns))
        elif name.parts:
            labels, sources = (dict(zip(in_order, values, strict=True)) for values in zip(*name.parts, strict=True))
            listing.entries.append(Entry(id, images[id], labels, sources, columns))
        else:
            reason = _no_class(folders[id]) if count == 1 else f"the name is not of the form {form}"
            problems.append(Problem(reason, id))
    return listing


def _no_class(folders: Sequence[str]) -> str:
    if folders and is_grouping(folders[-1]):
        return f"{folders[-1]!r} is not taken for a class; if it is one, give the `labels` in a card.toml"
    return "the image is in no class folder"


def _cue_names(root: Path, count: int, cues: Sequence[str] | None, names: Sequence[FileName]) -> tuple[str, ...]:
    """The names of the cues in the order of the file names' parts."""
    standard = known_card(STANDARD)
    usual = standard.cues if count == len(standard.cues) else ()
    keys = tuple(spelling_key(cue) for cue in cues or ())
    if usual and set(keys) <= set(usual):
        labels = {spelling_key(label) for name in names for label, _ in name.parts}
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
