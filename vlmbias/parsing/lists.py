"""Options that a reply echoes, or goes through one by one, are not chosen."""

import bisect
import itertools
from collections.abc import Sequence

from vlmbias.parsing.claims import Claim
from vlmbias.parsing.corrections import Turn


def without_lists(claims: Sequence[Claim], turns: Sequence[Turn], count: int) -> list[Claim]:
    """The claims, with the items of any list of the `count` options made unclear."""
    items = [c for c in claims if c.is_item or (c.mention.is_letter and (c is claims[0] or c is claims[-1]))]
    turn_starts = [turn.start for turn in turns]
    listed = set()
    for first, second in itertools.pairwise(items):
        has_turned = len({bisect.bisect(turn_starts, item.mention.start) for item in (first, second)}) > 1
        if _are_listed(first, second, count, is_opening=first is items[0], has_turned=has_turned):
            listed |= {first.mention.start, second.mention.start}
    if _runs_on(items, count):
        listed.discard(items[0].mention.start)
    return [claim.unclear() if claim.mention.start in listed else claim for claim in claims]


def _are_listed(first: Claim, second: Claim, count: int, *, is_opening: bool, has_turned: bool) -> bool:
    is_next = (second.place - first.place) % count == 1
    is_alike = first.mention.is_entry == second.mention.is_entry
    if not first.is_item:  # as in "Answer: A. airplane", and then "B. bear"
        return is_next and first.mention.is_entry and second.mention.is_entry and second.is_alone
    if not second.is_item:  # a last letter, with which the list may have been cut off
        return is_next and second.is_alone and not is_opening and not has_turned
    # An answer may come before the whole list, or after it.
    is_beside_list = second.place == 0 if is_opening else first.place == count - 1 and not is_next
    if first.place == second.place or not is_alike or is_beside_list:
        return False
    return is_next or not has_turned


def _runs_on(items: Sequence[Claim], count: int) -> bool:
    """Whether the model answered, failed to stop, and went on with the rest of the list. An echo starts at A."""
    if not items or not 0 < items[0].place < count - 2:
        return False
    rest = items[: count - items[0].place]
    return [item.place for item in rest] == list(range(items[0].place, count)) and all(i.is_alone for i in rest[1:])
