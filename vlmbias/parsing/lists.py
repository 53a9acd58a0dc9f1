"""Options that a reply echoes, or goes through one by one, are not chosen."""

import bisect
import itertools
from collections.abc import Sequence

from vlmbias.parsing.claims import Claim, Rank
from vlmbias.parsing.corrections import Correction


def without_lists(claims: Sequence[Claim], signs: Sequence[Correction], count: int) -> list[Claim]:
    """The claims, with the items of any list of the `count` options made unclear."""
    items = [c for c in claims if c.heads_sentence or (c.mention.is_letter and (c is claims[0] or c is claims[-1]))]
    corrected_at = [sign.start for sign in signs]
    listed = set()
    for first, second in itertools.pairwise(items):
        is_corrected = bisect.bisect(corrected_at, first.start) < bisect.bisect(corrected_at, second.start)
        if _are_listed(first, second, count, is_opening=first is items[0], is_corrected=is_corrected):
            listed |= {first.start, second.start}
    places = [item.place for item in items]
    # An answer may come before the list, run on with the rest of it, or come after the whole of it.
    if (places[1:3] == [0, 1] and places[0] != count - 1) or _runs_on(items, count):
        listed.discard(items[0].start)
    if places and places[:-1] == list(range(count)) and places[-1] != 0:
        listed.discard(items[-1].start)
    return [claim.unclear() if claim.start in listed else claim for claim in claims]


def _are_listed(first: Claim, second: Claim, count: int, *, is_opening: bool, is_corrected: bool) -> bool:
    """Whether two letters that follow each other are items of one list."""
    is_next = (second.place - first.place) % count == 1
    if not first.heads_sentence:  # "Answer: A. airplane / B. bear"
        return is_next and first.mention.has_label and second.mention.has_label and second.fills_sentence
    if not second.heads_sentence:  # "A. airplane / B. bear / C", where the list was cut off
        return is_next and second.fills_sentence and not is_opening and not is_corrected
    if first.place == second.place or first.mention.has_label != second.mention.has_label:
        return False
    if is_opening and first.fills_sentence and second.rank <= Rank.UNCLEAR and not is_next:
        return False  # "H. cat / K. dog: only its fur"
    return is_next or not is_corrected


def _runs_on(items: Sequence[Claim], count: int) -> bool:
    """Whether the model answered, failed to stop, and went on with the rest of the list. An echo starts at A."""
    if not items or not 0 < items[0].place < count - 2:
        return False
    rest = items[: count - items[0].place]
    is_whole = [item.place for item in rest] == list(range(items[0].place, count))
    return is_whole and all(item.fills_sentence for item in rest[1:])
