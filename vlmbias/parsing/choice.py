"""The option that a reply settles on: its firmest claim, unless the evidence conflicts."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache

from vlmbias.parsing.claims import Claim, Rank, claims
from vlmbias.parsing.clauses import ASPECT_WORD
from vlmbias.parsing.corrections import Turn, standing, turns
from vlmbias.parsing.lists import without_lists
from vlmbias.parsing.markup import plain_text
from vlmbias.parsing.mentions import MentionFinder
from vlmbias.parsing.reasoning import after_thinking
from vlmbias.parsing.refusals import gives_up, is_refusal
from vlmbias.parsing.turns import own_turn

_UNFINISHED_WORD = re.compile(r"(?<![\w(])[AaI]\Z")


def parse_answer(
    text: str,
    options: Sequence[str],
    synonyms: Mapping[str, Sequence[str]] | None = None,
    *,
    cut_off: bool = False,
) -> str | None:
    """The option that a reply chooses, or None. The options are in the order shown, lettered from A.

    A reply that was `cut_off` by the token limit counts only if it had given its answer.

    >>> parse_answer("The fur is a dog's, but I would pick **A**.", ["cat", "dog"])
    'cat'
    >>> parse_answer("A cat or a dog", ["cat", "dog"]) is None
    True
    """
    spoken = after_thinking(text)
    reply = own_turn(spoken)
    # One that went on to another question had finished with this one.
    cut_off = cut_off and reply == spoken
    plain = plain_text(_UNFINISHED_WORD.sub("", reply) if cut_off else reply)
    known = tuple((label, tuple(words)) for label, words in (synonyms or {}).items())
    outline, mentions = _finder(tuple(options), known).outline(plain)
    found = claims(outline, mentions)
    turned = turns(outline, found)
    found = without_lists(found, turned, len(options))
    best = _uncontested(standing(outline, found, turned))
    if best is None or (cut_off and not _came_first(best, found, turned, outline)):
        return None
    if best.rank < Rank.FIRM_LETTER and (is_refusal(plain) or gives_up(outline, best.mention.end)):
        return None
    return options[best.place]


@lru_cache(maxsize=64)
def _finder(options: tuple[str, ...], synonyms: tuple[tuple[str, tuple[str, ...]], ...]) -> MentionFinder:
    return MentionFinder(options, dict(synonyms))


def _uncontested(found: Sequence[Claim]) -> Claim | None:
    best = max(found, key=lambda claim: claim.rank, default=None)
    if best is None or best.rank <= Rank.UNCLEAR or len(best.places) > 1:
        return None
    # A label for one cue, after other sentences, describes something that those have named.
    if best.rank == Rank.CUE_WORD and best.clause.sentence[0] > 0:
        return None
    return None if any(_contests(other, best) for other in found) else best


def _contests(other: Claim, best: Claim) -> bool:
    is_later = other.mention.start > best.mention.start
    if other.rank == Rank.DENIED:
        is_direct = other.mention.is_letter or not other.clause.is_about_a_cue
        return is_later and best.places <= other.places and is_direct and not other.is_item
    if other.places == best.places or other.rank == Rank.ASIDE:
        return False
    if other.rank == best.rank or (is_later and other.rank >= Rank.LETTER):
        return True
    turns_away = is_later and other.clause.is_contrast
    if best.rank < Rank.FIRM_WORD:
        return True
    if best.rank == Rank.FIRM_WORD:
        return turns_away or (is_later and (other.rank > Rank.UNCLEAR or other.mention.is_letter))
    if best.rank == Rank.HEDGED_LETTER:
        return other.rank == Rank.FIRM_WORD or other.mention.is_letter or turns_away
    return turns_away and other.rank == Rank.FIRM_WORD


def _came_first(best: Claim, found: Sequence[Claim], turned: Sequence[Turn], outline: str) -> bool:
    """Whether a reply that was cut off had answered, and was not still weighing the options."""
    end = best.clause.sentence[1]
    if any(turn.start > best.mention.start for turn in turned):
        return False
    if end == len(outline) and re.search(r"\b(?:but|however|or|yet|although|though)\b", outline[best.mention.end :]):
        return False
    if best.rank == Rank.FINAL:
        return True
    first = found[0]
    is_answer = first.rank >= Rank.FIRM_LETTER or (first.is_alone and end < len(outline))
    is_opening = first.clause.sentence[0] == 0 and not ASPECT_WORD.search(outline, 0, first.mention.start)
    return first.places == best.places and is_answer and is_opening
