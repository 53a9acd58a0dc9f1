"""Finding the stimuli that two blocks share, when a run knows them by path and content and a log only by name."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property

import pandas as pd

from vlmbias.analysis import Caveat
from vlmbias.analysis.notes import ORDER_WORDS
from vlmbias.errors import InputError
from vlmbias.runs.logs.image_sets import ImageSet
from vlmbias.scoring.known_sets import image_set
from vlmbias.stimuli.cards import known_card, known_names
from vlmbias.stimuli.reading.file_names import read_names
from vlmbias.stimuli.reading.listing import spelling_key
from vlmbias.trials import CUE, Block

_ASK = "If files with one name are versions of one stimulus, add --pair-by-name."


@dataclass(frozen=True)
class Match:
    """Two blocks cut down to their shared stimuli, both under the first's ids and cues."""

    first: Block
    second: Block
    warnings: list[Caveat]


@dataclass(eq=False)
class Shown:
    """A block, with what is known of its stimuli. Reuse one to match a block many times."""

    block: Block

    @cached_property
    def stimuli(self) -> pd.DataFrame:
        """A row for each stimulus: `id`, `image`, the cues' labels, and `digest` if a run has measured the images."""
        table = self.block.stimuli.astype(object)
        for cue in self.block.cues:
            table[CUE + cue] = table[CUE + cue].map(spelling_key)
        if origin := self.block.measured:
            table["digest"] = table["id"].map(origin.stimuli.set_index("id")["digest"])
        # A log has lost model-vs-human's prefix, which a run on that benchmark's files still has.
        names = read_names(table["image"].tolist(), where=self.block.title, labels=self.block.labels, cue_count=1).names
        return table.assign(image=[name.own for name in names])

    @cached_property
    def images(self) -> ImageSet | None:
        found, origin = image_set(self.block), self.block.measured
        if origin and found and found.kind == "digest" and (name := origin.run.stimuli.name) in known_names():
            # A run on one of the benchmark's own sets has that experiment's code, and so is not known by a digest.
            return found if known_card(name).is_known_by_names else ImageSet("known", name)
        return found


def match(first: Block | Shown, second: Block | Shown, *, pair_by_name: bool = False) -> Match:
    """Pair the stimuli by content where both blocks are of runs, and otherwise by name. Their labels must agree.

    Blocks that say they saw different images are refused, unless `pair_by_name` asks for their names to be paired.
    """
    ours, theirs = (each if isinstance(each, Shown) else Shown(each) for each in (first, second))
    cues, both = ours.block.cues, f"{ours.block.title} and {theirs.block.title}"
    if not theirs.block.has_cues(cues):
        raise InputError(f"{both} have different cues: {', '.join(cues)} against {', '.join(theirs.block.cues)}.")
    left, right = ours.stimuli, theirs.stimuli
    by_content = "digest" in left and "digest" in right and not pair_by_name
    differ = not by_content and ours.images is not None and ours.images.differs_from(theirs.images)
    keys = [["id", "digest"], ["digest"]] if by_content else [["id"], ["image"]]
    pairs = paired_ids(left, right, keys)
    kept = {id: id for id in pairs.values()}
    spare = {image for id, image in _rows(right, ["id", "image"]) if id not in pairs}
    namesakes = sum(id not in kept and image in spare for id, image in _rows(left, ["id", "image"]))
    doubt = ""
    if namesakes:
        doubt = f" {namesakes} with a name in common differ in content or labels, or can't be told apart."
    if differ and not (pairs and pair_by_name):
        hint = f" {_ASK}" if pairs else ""
        raise InputError(f"{both} saw different images: {ours.images} and {theirs.images}.{hint}")
    if not pairs:
        hint = f" {_ASK}" if by_content and namesakes else ""
        raise InputError(f"{both} have no stimulus in common.{doubt}{hint}")

    warnings = [] if by_content else _doubts_about_images(ours, theirs, differ)
    if len(pairs) < max(len(left), len(right)):
        message = f"They saw {len(left)} and {len(right)} stimuli, and are compared on the {len(pairs)} in common."
        warnings.append(Caveat("different_stimuli", message + doubt))
    if set(map(spelling_key, ours.block.labels)) != set(map(spelling_key, theirs.block.labels)):
        message = "They chose from different lists of labels, so their tasks were not equally hard."
        warnings.append(Caveat("different_labels", message))
    orders = [side.block.option_order for side in (ours, theirs)]
    if orders[0] and orders[1] and orders.count("fixed") == 1:
        message = (
            f"The first's options were {ORDER_WORDS[orders[0]]}, and the second's {ORDER_WORDS[orders[1]]}, which can "
            "move a bias by itself. Published logs have the fixed order, which --orders 1 gives."
        )
        warnings.append(Caveat("different_orders", message))
    return Match(_under_ids(ours.block, kept), _under_ids(theirs.block.with_cues(cues), pairs), warnings)


def _doubts_about_images(ours: Shown, theirs: Shown, differ: bool) -> list[Caveat]:
    """What to say where stimuli are paired by name, and nothing proves that they are the same images."""
    if differ:
        message = f"They saw {ours.images} and {theirs.images}, and are paired by file name, as asked."
        return [Caveat("different_images", message)]
    said = [side.images for side in (ours, theirs) if side.images]
    # Names such as cat1-dog2 speak for themselves, unless one side has an experiment of its own.
    names_suffice = len(ours.block.cues) > 1 and all(images.kind != "experiment" for images in said)
    if names_suffice or (ours.images == theirs.images and (said or ours.block.location == theirs.block.location)):
        return []
    message = "Nothing shows that they saw the same images. They are paired by file name, which sets can share."
    return [Caveat("unknown_stimuli", message)]


def paired_ids(left: pd.DataFrame, right: pd.DataFrame, keys: list[list[str]]) -> dict[str, str]:
    """The left id for each right id, by the first key in which two stimuli agree. Their labels must agree too."""
    our_cues, their_cues = (sorted(name for name in side.columns if name.startswith(CUE)) for side in (left, right))
    pairs: dict[str, str] = {}
    for key in keys:
        ours, taken = _sole_owners(left, key + our_cues), set(pairs.values())
        for value, id in _sole_owners(right, key + their_cues).items():
            if value in ours and ours[value] not in taken:
                pairs.setdefault(id, ours[value])
    return pairs


def _sole_owners(stimuli: pd.DataFrame, key: list[str]) -> dict[tuple[str, ...], str]:
    """The id that has each value of the key. A value that several stimuli share pairs none of them."""
    values = _rows(stimuli, key)
    counts = Counter(values)
    return {value: id for value, id in zip(values, stimuli["id"].tolist(), strict=True) if counts[value] == 1}


def _rows(table: pd.DataFrame, columns: list[str]) -> list[tuple[str, ...]]:
    return list(zip(*(table[column].tolist() for column in columns), strict=True))


def _under_ids(block: Block, ids: dict[str, str]) -> Block:
    """The trials of the stimuli that are keys of `ids`, under their new ids."""
    old = block.trials["id"].tolist()
    new = [ids.get(id) for id in old]
    if new == old:
        return block
    return replace(block, trials=block.trials.assign(id=new).dropna(subset="id", ignore_index=True))
