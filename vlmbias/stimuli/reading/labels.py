"""A set's one list of labels, from the many ways in which its rows and file names spell them."""

import difflib
import itertools
import logging
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import TypeVar

from vlmbias.errors import InputError
from vlmbias.stimuli.cards import STANDARD, Card, known_card
from vlmbias.stimuli.reading.codes import ask_for_names, labels_line, name_codes, unnamed
from vlmbias.stimuli.reading.layouts import is_split
from vlmbias.stimuli.reading.listing import MAX_LABELS, Listing, Problem, commonest_spellings, spelling_key
from vlmbias.stimuli.reading.slips import likely_slips, retyped
from vlmbias.storage.tables import MISSING_MARKS
from vlmbias.trials import ABSENT

logger = logging.getLogger(__name__)

T = TypeVar("T")

_PLACEHOLDERS = MISSING_MARKS | {"unknown", "unlabeled", "unlabelled"}


def settle_labels(listing: Listing, card: Card) -> tuple[tuple[str, ...], Card]:
    """Give each label one name and spelling throughout the listing.

    Returns the labels in option order, and the card with what is known of those that were codes.
    """
    card, vouched = _rename(listing, card)
    counts = listing.label_counts()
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
    spellings = {spelling_key(label): label for label in labels}
    strays = {label: _hint(label, labels) for label in counts if keys[label] not in spellings}
    for entry in listing.entries:
        listing.problems += [
            Problem(f"{label!r} is not among the set's labels{strays[label]}", entry.id, entry.row)
            for label in entry.labels.values()
            if label in strays
        ]
        entry.labels = {cue: spellings[keys[label]] for cue, label in entry.labels.items() if label not in strays}
    named = {label for label in labels if spelling_key(label) in vouched}
    if card.labels:
        for slip in likely_slips(dict.fromkeys(labels, 1), named):
            listing.note(f"The card is taken at its word, although {slip}.")
    elif not present <= set(standard):
        listing.problems += _doubts(listing, labels, named)
        _note_unrelated_cues(listing)
    return labels, card


def _rename(listing: Listing, card: Card) -> tuple[Card, set[str]]:
    """Replace codes and full-width spellings. Returns the card to match, and the spelling keys of the new names."""
    found = {*listing.label_counts(), *listing.labels}
    plain = retyped(found | set(card.labels))
    for label in sorted(plain):
        listing.note(f"The label {label!r} has full-width or invisible characters, and is read as {plain[label]!r}.")
    card = card.model_copy(update={"labels": _replaced(card.labels, plain)})
    naming = name_codes(_replaced(sorted(found), plain), card)
    names = naming.names | {label: naming.names.get(text, text) for label, text in plain.items()}
    if names:
        for entry in listing.entries:
            entry.labels = {cue: names.get(label, label) for cue, label in entry.labels.items()}
        listing.labels = _replaced(listing.labels, names)
    labels = _replaced(card.labels, names)

    def merged(known: Mapping[str, T], declared: Mapping[str, T]) -> dict[str, T]:
        own = {label: value for label, value in known.items() if label in labels or not labels}
        return own | {names.get(label, label): value for label, value in declared.items()}

    facts = {
        "labels": labels,
        "imagenet": merged(naming.imagenet, card.imagenet),
        "synonyms": merged(naming.synonyms, card.synonyms),
    }
    return card.model_copy(update=facts), {spelling_key(name) for name in naming.names.values()}


def _replaced(labels: Sequence[str], names: Mapping[str, str]) -> tuple[str, ...]:
    new = [names.get(label, label) for label in labels]
    return tuple({spelling_key(label): label for label in new}.values()) if names else tuple(labels)


def _as_found(counts: Counter[str]) -> tuple[str, ...]:
    labels = tuple(sorted(set(commonest_spellings(counts.elements()).values()), key=spelling_key))
    if merged := sorted(set(counts) - set(labels)):
        logger.info("Labels that differ only in case or underscores are taken as one, as with %r.", merged[0])
    return labels


def _doubts(listing: Listing, labels: Sequence[str], vouched: Collection[str]) -> Iterator[Problem]:
    """Labels that may be codes, missing values, splits or slips, each with the first stimulus that has it."""
    counts = listing.label_counts()
    first = {label: entry for entry in reversed(listing.entries) for label in entry.labels.values()}

    def problem(label: str, message: str) -> Problem:
        return Problem(message, first[label].id, first[label].row) if label in first else Problem(message)

    doubted = [label for label in labels if label not in vouched]
    if codes := unnamed(doubted, listing.cues, are_names=listing.has_class_names):
        yield Problem(ask_for_names(codes, labels))
        return
    declare = f"if it is meant, give {labels_line(labels)} in a card.toml"
    for label in doubted:
        if spelling_key(label) in _PLACEHOLDERS:
            lacking = f", write {ABSENT} in a manifest if they lack that cue," if len(listing.cues) > 1 else ""
            message = f"{label!r} looks like the mark of a missing label; take out its stimuli{lacking} or, {declare}"
            yield problem(label, message)
        elif is_split(label) and spelling_key(label) != "train":  # the vehicle
            yield problem(label, f"{label!r} looks like a split and not a label; {declare}")
    for slip in likely_slips({label: counts[label] for label in labels}, vouched):
        yield problem(slip.label, f"{slip}; mend it or, {declare}")


def _note_unrelated_cues(listing: Listing) -> None:
    """Conflicting cues draw on one list of labels. Where they share none, a name or a column may be misread."""
    used = {cue: {e.labels[cue] for e in listing.entries if cue in e.labels} for cue in listing.cues}
    for first, second in itertools.combinations(listing.cues, 2):
        if min(len(used[first]), len(used[second])) > 1 and not used[first] & used[second]:
            entry = listing.entries[0]
            read = ", ".join(f"{cue} {label!r}" for cue, label in entry.labels.items())
            listing.note(f"The cues {first} and {second} share no label. {entry.id} is read as {read}.")


def _hint(label: str, labels: Sequence[str]) -> str:
    if label.isdecimal() and not any(map(str.isdecimal, labels)):
        return f' (a number is not taken for a place in their list; name it, as `names = {{ "{label}" = "…" }}`)'
    near = difflib.get_close_matches(label, labels, n=1)
    return f" (the nearest is {near[0]!r})" if near else ""
