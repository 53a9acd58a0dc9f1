"""A set's one list of labels, from the many ways in which its rows and file names spell them."""

import difflib
import itertools
import logging
import re
from collections import Counter
from collections.abc import Sequence

from vlmbias.errors import InputError
from vlmbias.stimuli.cards import STANDARD, Card, known_card
from vlmbias.stimuli.listing import MAX_LABELS, Listing, Problem, spelling_key

logger = logging.getLogger(__name__)

_PLACEHOLDERS = frozenset({"na", "n/a", "nan", "none", "null", "-", "?"})


def settle_labels(listing: Listing, card: Card) -> tuple[str, ...]:
    """Give each label one spelling throughout the listing, and return the labels in option order."""
    counts = Counter(label for entry in listing.entries for label in entry.labels.values())
    keys = {label: spelling_key(label) for label in counts}
    present = {spelling_key(label) for label in card.labels or listing.labels} or set(keys.values())
    if len(present) > MAX_LABELS:
        raise InputError(
            f"The set has {len(present):,} labels, and the limit is {MAX_LABELS:,}. "
            f"If its cues are not {', '.join(listing.cues)}, pick others with --cues."
        )
    standard = known_card(STANDARD).labels
    if not card.labels and present <= set(standard):
        labels = tuple(label for label in standard if label in present)
    else:
        labels = card.labels or listing.labels or _as_found(counts)
        if not (card.labels or listing.labels):
            _point_out_strangers(listing)
    spellings = {spelling_key(label): label for label in labels}
    strays = {label: _hint(label, labels) for label in counts if keys[label] not in spellings}
    for entry in listing.entries:
        listing.problems += [
            Problem(f"{label!r} is not among the set's labels{strays[label]}", entry.id, entry.row)
            for label in entry.labels.values()
            if label in strays
        ]
        entry.labels = {cue: spellings[keys[label]] for cue, label in entry.labels.items() if label not in strays}
    return labels


def _as_found(counts: Counter[str]) -> tuple[str, ...]:
    """Sorted labels, with a warning for each that may be a slip, since nothing says which are meant."""
    # The commonest spelling wins, and on a tie the one in lower case.
    ranked = sorted(counts, key=lambda label: (counts[label], label))
    labels = tuple(sorted({spelling_key(label): label for label in ranked}.values(), key=spelling_key))
    if merged := sorted(set(counts) - set(labels)):
        logger.info("Labels that differ only in case or underscores are taken as one, as with %r.", merged[0])
    common = [label for label in labels if counts[label] > 2]
    bare: dict[str, str] = {}
    for label in labels:
        if (twin := bare.setdefault(re.sub(r"[\s.-]", "", spelling_key(label)), label)) != label:
            logger.warning("%r and %r are two options. If they are one label, spell them alike.", twin, label)
        elif spelling_key(label) in _PLACEHOLDERS:
            logger.warning("%r is read as a label. If it marks a missing one, take out those stimuli.", label)
        elif counts[label] == 1 and (near := difflib.get_close_matches(label, common, n=1, cutoff=0.75)):
            logger.warning("%r occurs once and becomes an option of its own. Is it a slip for %r?", label, near[0])
    return labels


def _point_out_strangers(listing: Listing) -> None:
    """Conflicting cues draw on one list of labels. Where they share none, a name or a column was likely misread."""
    used = {cue: {spelling_key(e.labels[cue]) for e in listing.entries if cue in e.labels} for cue in listing.cues}
    for first, second in itertools.combinations(listing.cues, 2):
        if min(len(used[first]), len(used[second])) > 1 and not used[first] & used[second]:
            entry = listing.entries[0]
            read = ", ".join(f"{cue} {label!r}" for cue, label in entry.labels.items())
            logger.warning("The cues %s and %s share no label. %s is read as %s.", first, second, entry.id, read)


def _hint(label: str, labels: Sequence[str]) -> str:
    near = difflib.get_close_matches(label, labels, n=1)
    return f" (the nearest is {near[0]!r})" if near else ""
