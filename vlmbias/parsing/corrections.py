"""Where a reply changes its mind, and which of its claims stand in the end."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from vlmbias.parsing.claims import Claim, Rank
from vlmbias.parsing.mentions import LETTER
from vlmbias.parsing.patterns import pattern, words

Kind = Literal["withdraws", "doubts", "amends"]

_AFTER_A_PAUSE = rf"(?:^|(?<=[.!?,;—–{LETTER}-] )|(?<=[.(—–])|(?<=\bbut )|(?<=\bo[rh] ))"
_WITHDRAWS = words(rf"""
    {_AFTER_A_PAUSE}(?:no|nope|nein|non|oops|whoops)(?= ?(?:[,.!:;…—–-]|$|wait\b)) | wait no | never ?mind(?! \w)
    (?:scratch|strike|forget|ignore|disregard) (?:that|my|what|the above) | take (?:that|it|this) back
    (?:that|this|which|answer)(?:'s| is| was| seems| would be)(?: \w+ly)? (?:wrong|incorrect|an? (?:mistake|error))
    (?:that|this|which|answer)(?:'s not| is not| isn't| was not| wasn't)(?: quite)? (?:right|correct|it)
    (?:that|this) (?:can't|cannot|doesn't|does not) (?:be|fit|work|seem|look right|hold)
    i (?:was|am) (?:wrong|mistaken) | my (?:mistake|bad|error) | i made an? (?:mistake|error) | just kidding
    stand corrected | (?:was|too) hasty | not so fast | i missed | typo | i disagree
    correction | retract | withdraw | misspoke | misread | changed? my mind
    (?<!n't )(?<!not )(?:correct|revise|change|amend) (?:that|myself|my answer)
""")
_DOUBTS = words(rf"""
    {_AFTER_A_PAUSE}(?:wait|hold on|hang on|hm+|then again|or is it|or not|(?:maybe|perhaps) not(?! \w))
    second (?:thoughts?|look|glance) | on reflection | reconsider\w* | rethink\w* | re-?(?:examin|evaluat|check)\w*
    (?:think|look) again | double-check | (?:not|no longer) so sure
    actually(?=[^.\n]{{0,20}}(?:\bnot|\bnone|n't|\bunsure|\buncertain))
""")
_AMENDS = _AFTER_A_PAUSE + words("""
    actually | in fact | rather(?! than) | instead(?! of) | sorry | apologies | i meant? | make (?:that|it) | edit
    updated? | revised | better yet | (?:up)?on (?:closer|further) | looking (?:again|closer|more)
""")
_SIGNS: dict[Kind, re.Pattern[str]] = {
    "withdraws": pattern(f"(?m){_WITHDRAWS}|不对"),
    "doubts": pattern(f"(?m){_DOUBTS}|等等"),
    "amends": pattern(f"(?m){_AMENDS}"),
}
_CONFIRMS = pattern(words(r"yes | confirm\w* | (?:that's|that is|still) (?:right|correct) | stands?"))


@dataclass(frozen=True)
class Correction:
    """A sign that the reply withdraws what it has said, doubts it, or may be about to amend it."""

    start: int
    kind: Kind


def corrections(outline: str, claims: Sequence[Claim]) -> list[Correction]:
    """Those that come after the first claim, in order."""
    if not claims:
        return []
    found = [Correction(sign.start(), kind) for kind, signs in _SIGNS.items() for sign in signs.finditer(outline)]
    found += [Correction(claim.start, "amends") for claim in claims if claim.corrects]
    return sorted((each for each in found if each.start > claims[0].start), key=lambda each: each.start)


def standing(outline: str, claims: Sequence[Claim], signs: Sequence[Correction]) -> list[Claim]:
    """The claims that count in the end.

    A correction that a firm claim follows replaces all before it. One that none follows can only take away.
    """
    last_firm = max((claim.start for claim in claims if _is_firm(claim)), default=0)
    fresh_start = max((sign.start for sign in signs if sign.start <= last_firm), default=0)
    current = [claim for claim in claims if claim.start >= fresh_start]
    unanswered = [sign for sign in signs if sign.start > fresh_start]
    return [] if unanswered and _leaves_in_doubt(outline, current, unanswered) else current


def _is_firm(claim: Claim) -> bool:
    return claim.rank in (Rank.WORD, Rank.FIRM_WORD) or claim.rank >= Rank.LETTER


def _leaves_in_doubt(outline: str, claims: Sequence[Claim], signs: Sequence[Correction]) -> bool:
    before = [claim for claim in claims if claim.start < signs[0].start]
    since = [claim for claim in claims[len(before) :] if claim.rank >= Rank.UNCLEAR]
    answer = max(before, key=lambda claim: claim.rank, default=None)
    if answer is None or answer.rank <= Rank.UNCLEAR:
        return False
    if any(claim.places != answer.places for claim in since):
        return True
    kinds = {sign.kind for sign in signs}
    # In "H. Some would say K, but that is wrong", it is not the answer that is withdrawn.
    withdrawn = next((claim for claim in reversed(before) if claim.mention.is_letter), answer)
    if "withdraws" in kinds and (withdrawn.places == answer.places or withdrawn.rank > Rank.UNCLEAR):
        return True
    is_confirmed = any(claim.rank > Rank.UNCLEAR for claim in since) or _CONFIRMS.search(outline, signs[-1].start)
    return "doubts" in kinds and not is_confirmed
