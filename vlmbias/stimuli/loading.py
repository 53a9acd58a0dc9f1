"""From what a user passes as `--stimuli` to a checked set."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias

from vlmbias.errors import InputError, unknown
from vlmbias.stimuli.cards import STANDARD, Card, known_card, known_copy, make_card, repeated
from vlmbias.stimuli.images import Display, UnreadableImage, was_misread
from vlmbias.stimuli.inspection import decode_images, hash_files
from vlmbias.stimuli.levels import settle_levels
from vlmbias.stimuli.reading.folders import CLASS_CUE, read_folder
from vlmbias.stimuli.reading.labels import settle_labels
from vlmbias.stimuli.reading.listing import Entry, Listing, Problem, spelling_key, summary, tidy
from vlmbias.stimuli.reading.locating import locate
from vlmbias.stimuli.reading.memory import WHERE, read_in_memory
from vlmbias.stimuli.sets import Stimulus, StimulusSet
from vlmbias.trials import ABSENT

StimulusSpec: TypeAlias = str | Path | StimulusSet | Iterable[Any]
"""A name or a path, a loaded set, or rows in memory, as in a DataFrame."""

# A set up to this size is decoded whole on loading. Of a larger one, an experiment decodes the images that it shows.
_DECODED_FILES, _DECODED_BYTES = 2_000, 256 << 20


@dataclass(frozen=True)
class Check:
    """The sound part of a set, what is wrong with the rest, and what is allowed but may mislead."""

    stimuli: StimulusSet
    problems: tuple[Problem, ...]
    label_notes: tuple[str, ...] = ()

    @property
    def conflicts(self) -> int:
        return sum(stimulus.is_conflict for stimulus in self.stimuli.stimuli)

    @property
    def balance(self) -> dict[str, dict[str, int]]:
        """For each cue, the number of conflict stimuli with each label."""
        conflicts = [stimulus for stimulus in self.stimuli.stimuli if stimulus.is_conflict]
        counts = {cue: Counter(stimulus.labels[cue] for stimulus in conflicts) for cue in self.stimuli.cues}
        return {cue: {label: count[label] for label in self.stimuli.labels} for cue, count in counts.items()}

    @property
    def notes(self) -> list[str]:
        notes = list(self.label_notes)
        for cue, counts in self.balance.items():
            rare, common = min(counts, key=counts.__getitem__, default=""), max(counts.values(), default=0)
            if common > 2 * counts.get(rare, 0):
                notes.append(
                    f"The classes of {cue} are uneven, from {counts[rare]} stimuli ({rare}) to {common}. "
                    "A model's liking for some labels can then pass for a bias, and --calibrate doesn't apply."
                )
        copies = defaultdict(list)
        for stimulus in self.stimuli.stimuli:
            copies[stimulus.digest].append(stimulus.id)
        if same := [ids for ids in copies.values() if len(ids) > 1]:
            notes.append(
                f"Some files are copies of others ({sum(len(ids) - 1 for ids in same):,}, such as {same[0][1]} of "
                f"{same[0][0]}). They count as separate stimuli, which makes intervals too narrow."
            )
        return notes


def load_stimuli(
    spec: StimulusSpec,
    cues: Sequence[str] | None = None,
    *,
    decode: bool | None = None,
    card: Mapping[str, Any] | None = None,
) -> StimulusSet:
    """Read a known set, a folder, an archive, a manifest, a card or `hf:DATASET`, and refuse it if anything is wrong.

    It also takes a DataFrame, a Hugging Face `Dataset`, or a list of dicts or of `(image, label)` pairs. For those,
    `card` has what a card.toml would say, such as the `name`.

    `cues` picks the cues and their order, or names them where the files don't. `decode` says whether to decode every
    image now, to find the broken ones. By default a small set is, and an experiment decodes those that it shows.
    """
    is_named = isinstance(spec, str | os.PathLike)
    if card is not None and (is_named or isinstance(spec, StimulusSet)):
        raise InputError("`card` is for stimuli in memory. Files have theirs in a card.toml.")
    if isinstance(spec, StimulusSet):
        return _only_cues(spec, _cue_list(cues))
    if isinstance(spec, str | os.PathLike):
        check = check_stimuli(spec, cues, decode=decode)
    else:
        described, listing = read_in_memory(spec, make_card(card or {}, "card"), _cue_list(cues))
        check = _checked("stimuli", described, listing, _cue_list(cues), decode, str(listing.root))
    if check.problems:
        raise InputError(f"{spec if is_named else WHERE}: {summary(check.problems)}")
    return check.stimuli


def check_stimuli(spec: str | Path, cues: Sequence[str] | None = None, *, decode: bool | None = True) -> Check:
    """Read a set as `load_stimuli` does, and collect its problems instead of stopping at them."""
    found = locate(spec, _cue_list(cues))
    return _checked(*found, _cue_list(cues), decode, str(Path(spec).resolve() if os.path.exists(spec) else spec))  # noqa: PTH110


def load_copy(card: Card, folder: Path) -> StimulusSet:
    """A folder of images as a known set's card describes them. They are not decoded yet."""
    check = _checked(card.name or "", card, read_folder(folder, card, None), None, False, str(folder.resolve()))
    if check.problems:
        raise InputError(f"{folder}: {summary(check.problems)}")
    return check.stimuli


def _checked(
    name: str, card: Card, listing: Listing, cues: tuple[str, ...] | None, decode: bool | None, location: str
) -> Check:
    labels, card = settle_labels(listing, card)
    settle_levels(listing, card.levels)
    card.check_tables(() if card.cues or cues else listing.cues, () if cues else labels)
    if cues and not card.cues:
        # A cue that --cues left out may still have a phrase. It is known as one of the other columns.
        others = [name for entry in listing.entries[:1] for name in entry.columns]
        _respelt("cue in [phrases]", card.phrases, [*listing.cues, *card.columns, *others])
    digests, faults, size = hash_files(listing.root, [entry.path for entry in listing.entries])
    problems = listing.problems + [Problem(faults[e.path], e.id, e.row) for e in listing.entries if e.path in faults]
    card = _with_known_facts(card, listing, labels, digests)
    if listing.cues == (CLASS_CUE,) and len(card.cues) == 1 and not cues:
        # An exact copy of a known set takes its cue's name, so that its runs compare with that set's.
        listing.cues = card.cues
        for entry in listing.entries:
            entry.labels = dict.fromkeys(card.cues, entry.labels[CLASS_CUE]) if entry.labels else {}
    name, display = _folder_name(card.name or name), card.display
    listed = [
        Stimulus(
            e.id, e.path, digests[e.path], _labels(e, listing), e.sources, e.columns, _display(e.path, display), e.row
        )
        for e in listing.entries
        if e.path in digests
    ]
    if decode is None:
        decode = len(listed) <= _DECODED_FILES and size <= _DECODED_BYTES
    broken = decode_images(name, listed) if decode else []
    problems = sorted(problems + broken, key=lambda problem: (problem.row or 0, problem.file or ""))
    left_out = {problem.file for problem in broken}
    stimuli = tuple(s for s in listed if s.id not in left_out and len(s.labels) == len(listing.cues))
    found = _only_cues(replace(_described_set(name, card, listing.cues, labels, stimuli), location=location), cues)
    return Check(found, tuple(problems or map(Problem, _unmeasurable(found))), tuple(listing.notes))


def _labels(entry: Entry, listing: Listing) -> Mapping[str, str]:
    if not entry.absent:
        return entry.labels
    return {cue: entry.labels.get(cue, ABSENT) for cue in listing.cues if cue in (*entry.labels, *entry.absent)}


def _folder_name(name: str) -> str:
    return re.sub(r"[^\w.+-]+", "-", tidy(name)).strip(".-")[:60] or "stimuli"


def _described_set(
    name: str, card: Card, cues: tuple[str, ...], labels: tuple[str, ...], stimuli: tuple[Stimulus, ...]
) -> StimulusSet:
    """The set, with what the card says about its cues, its labels and its terms."""
    phrases = {spelling_key(cue): phrase for cue, phrase in card.phrases.items()}
    return StimulusSet(
        name=name,
        cues=cues,
        labels=labels,
        stimuli=stimuli,
        phrases={cue: phrases[spelling_key(cue)] for cue in cues if spelling_key(cue) in phrases},
        synonyms={label: card.synonyms[label] for label in labels if card.synonyms.get(label)},
        imagenet={label: card.imagenet[label] for label in labels if label in card.imagenet},
        **card.model_dump(include={"levels", "source", "licence", "citation", "redistribute"}),
    )


def _display(path: Path, declared: Display) -> Display:
    with suppress(UnreadableImage):  # decoding it says what is wrong
        if was_misread(path):
            return replace(declared, was_misread=True)
    return declared


def _cue_list(cues: Sequence[str] | None) -> tuple[str, ...] | None:
    if cues is None:
        return None
    names = tuple(tidy(cue) for cue in (cues.split(",") if isinstance(cues, str) else cues))
    if not all(names) or repeated(names):
        raise InputError(f"--cues needs different names with commas between them, not {','.join(names)!r}.")
    return names or None


def _respelt(what: str, names: Collection[str], known: Sequence[str]) -> tuple[str, ...]:
    """The names as `known` spells them. One that is not among those is refused."""
    spellings = {spelling_key(name): name for name in known}
    if strange := [name for name in names if spelling_key(name) not in spellings]:
        raise unknown(what, strange[0], known)
    return tuple(spellings[spelling_key(name)] for name in names)


def _only_cues(found: StimulusSet, cues: Sequence[str] | None) -> StimulusSet:
    kept = _respelt(f"cue of {found.name}:", cues, found.cues) if cues else found.cues
    if kept == found.cues:
        return found
    stimuli = tuple(
        replace(
            s,
            labels={cue: s.labels[cue] for cue in kept},
            sources={cue: s.sources[cue] for cue in kept if cue in s.sources},
            columns={**s.columns, **{cue: label for cue, label in s.labels.items() if cue not in kept}},
            origins_with_all_cues=s.origins,
        )
        for s in found.stimuli
    )
    return replace(found, cues=kept, stimuli=stimuli)


def _with_known_facts(card: Card, listing: Listing, labels: Sequence[str], digests: Mapping[Path, str]) -> Card:
    """Add the synonyms and ImageNet classes of the standard labels, and the credit of an exact copy of a known set."""
    standard = known_card(STANDARD)
    if not set(labels) <= set(standard.labels):
        return card
    facts = {"synonyms": standard.synonyms | card.synonyms, "imagenet": standard.imagenet | card.imagenet}
    if known := known_copy({entry.id: digests.get(entry.path, "") for entry in listing.entries}):
        facts |= known.model_dump(include={"source", "licence", "citation", "cues"} - card.model_fields_set)
    return card.model_copy(update=facts)


def _unmeasurable(found: StimulusSet) -> list[str]:
    if not found.stimuli:
        return ["the set has no stimuli"]
    if len(found.labels) < 2:
        return [f"the only label is {found.labels[0]!r}, so there is nothing to choose; list the options in a card"]
    if not any(stimulus.is_conflict for stimulus in found.stimuli):
        return [f"no stimulus has a different label for each of {', '.join(found.cues)}, so there is no conflict"]
    return []
