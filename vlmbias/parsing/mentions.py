"""Where a reply names options, and the reply's outline: its text with one sign in place of each mention."""

import re
import string
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from vlmbias.parsing.labels import LabelFinder
from vlmbias.parsing.letters import letter_spans

# Plain text can hold neither, since Unicode normalisation turns them into letters.
LETTER = "Ⓛ"
WORD = "Ⓦ"

_PLACE_OF_I = string.ascii_uppercase.index("I")
_WITHIN_ENTRY = re.compile(r"[)\]]{0,2}[.:,]? ?(?:[-–—=] )?[(\[]?(?:an? )?", re.I)
_ALTERNATIVE = re.compile(
    r"[)\].]{0,2},? ?(?:(?:or|and/or|nor|vs\.?|versus|oder|ou|o|或者?)(?: maybe| perhaps| possibly| even)?|/) ?"
    r"(?:an? |the |option )?[(\[]?",
    re.I,
)
_IN_SERIES = re.compile(r"[)\]]?(?P<comma>, ?)?(?P<and> ?(?:and|&) )? ?(?:an? |the |option )?[(\[]?", re.I)
_SERIES_GOES_ON = re.compile(r"[)\]]?(?:[^\w ]|$| (?:or|and|are)\b)")


@dataclass
class Mention:
    """One option, or several that are strung together, as in `B or C`."""

    start: int
    end: int
    is_letter: bool
    places: set[int] = field(default_factory=set)
    """Where its options are in the list."""
    is_entry: bool = False
    """Whether the letter has a label after it, as in `H. cat`. The letter is what counts."""


class MentionFinder:
    def __init__(self, options: Sequence[str], synonyms: Mapping[str, Sequence[str]]) -> None:
        self._places = {option: place for place, option in enumerate(options)}
        self._letters = string.ascii_uppercase[: len(options)]
        self._labels = LabelFinder(options, synonyms)

    def outline(self, text: str) -> tuple[str, list[Mention]]:
        """The outline of a plain text, and its mentions with their positions in the outline."""
        parts, mentions, done, length = [], _strung_together(text, self._single(text)), 0, 0
        for mention in mentions:
            parts += [text[done : mention.start], LETTER if mention.is_letter else WORD]
            length += mention.start - done + 1
            done, mention.start, mention.end = mention.end, length - 1, length
        return "".join([*parts, text[done:]]), mentions

    def _single(self, text: str) -> Iterator[Mention]:
        found = [Mention(a, b, True, {self._letters.index(c)}) for a, b, c in letter_spans(text, self._letters)]
        found += [Mention(start, end, False, {self._places[label]}) for start, end, label in self._labels.spans(text)]
        # An opening "I" is a letter after all if its own label follows.
        if text.startswith("I ") and any((each.start, each.places) == (2, {_PLACE_OF_I}) for each in found):
            found.append(Mention(0, 1, True, {_PLACE_OF_I}))
        last = None
        # Of two that start together, the longer counts, and then the letter.
        for mention in sorted(found, key=lambda each: (each.start, -each.end)):
            if last and mention.start < last.end:
                continue
            if last and (entry := self._as_entry(text, last, mention)):
                last = entry
                continue
            if last:
                yield last
            last = mention
        if last:
            yield last

    def _as_entry(self, text: str, first: Mention, second: Mention) -> Mention | None:
        """The two as one, if they are a letter and a label that stand together as in the list of options."""
        end = second.end + (text[second.end : second.end + 1] in (")", "]") and text[second.start - 1] in "([")
        if first.is_entry or not _WITHIN_ENTRY.fullmatch(text, first.end, second.start):
            return None
        if first.is_letter and (not second.is_letter or self._places.get(text[second.start]) in first.places):
            return Mention(first.start, end, True, first.places, is_entry=True)
        if not first.is_letter and second.is_letter and end > second.end:
            return Mention(first.start, end, True, first.places | second.places, is_entry=True)
        return None


def _strung_together(text: str, singles: Iterator[Mention]) -> list[Mention]:
    mentions: list[Mention] = []
    for mention in singles:
        if mentions and _are_strung(text, last := mentions[-1], mention):
            last.end, last.is_letter = mention.end, last.is_letter or mention.is_letter
            last.places |= mention.places
        else:
            mentions.append(mention)
    return mentions


def _are_strung(text: str, first: Mention, second: Mention) -> bool:
    if _ALTERNATIVE.fullmatch(text, first.end, second.start):
        return True
    series = _IN_SERIES.fullmatch(text, first.end, second.start)
    if not series or first.is_letter != second.is_letter:
        return False
    # In "Despite B, H fits best", the second begins a clause of its own.
    return bool(series["and"] or not series["comma"] or _SERIES_GOES_ON.match(text, second.end))
