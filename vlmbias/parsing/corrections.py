"""Where a reply turns on what it has said, and which of its claims stand in the end."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from vlmbias.parsing.claims import Claim, Rank

_CLAUSE_START = r"(?:^|(?<=[.!?,;—–-]\ )|(?<=[.(—–])|(?<=\bbut\ )|(?<=\bor\ )|(?<=\boh\ )|(?<=Ⓛ\ ))"
_TURN = re.compile(
    rf"""
    (?P<withdraws>
        {_CLAUSE_START}(?:no|nope|oops|whoops)(?=\ ?(?:[,.!:;…—–-]|$|wait\b))
      | \b(?:wait\ no|(?:scratch|strike|forget|ignore|disregard)\ (?:that|my|what|the\ above)
      | never\ ?mind(?!\ \w)|correction
      | (?:that|this|which|answer)(?:'s|\ is|\ was|\ seems|\ would\ be)(?:\ \w+ly)?
        (?:\ wrong|\ incorrect|\ a\ mistake|\ an\ error|(?:\ not|n't)(?:\ quite)?\ (?:right|correct|it))
      | (?:that|this)\ (?:can't|cannot|doesn't|does\ not)\ (?:be\b|fit|work|seem|look\ right|hold)
      | take\ (?:that|it|this)\ back|i\ (?:was|am)\ (?:wrong|mistaken)|my\ (?:mistake|bad|error)
      | i\ made\ an?\ (?:mistake|error)
      | retract|withdraw|misspoke|misread|changed?\ my\ mind|(?:correct|revise|change
      | amend)\ (?:that|myself|my\ answer))\b
    ) | (?P<doubts>
        {_CLAUSE_START}(?:wait|hold\ on|hang\ on|hm+|then\ again|or\ is\ it|or\ not)\b
      | \b(?:second\ (?:thoughts?|look|glance)|on\ reflection|reconsider\w*|rethink\w*|re-?(?:examin|evaluat|check)\w*
      | (?:think|look)\ again|double-check|(?:not|no\ longer)\ so\ sure
      | actually(?=[^.\n]{{0,20}}(?:\bnot|n't|\bun(?:sure|certain))))\b
    ) | (?P<turns>
        {_CLAUSE_START}(?:actually|in\ fact|rather(?!\ than)|instead(?!\ of)|sorry|apologies|i\ meant?|make\ (?:that|it)
      | edit|update|revised|(?:up)?on\ (?:closer|further)|looking\ (?:again|closer|more))\b
    )""",
    re.I | re.M | re.X,
)
_CONFIRMS = re.compile(r"\b(?:yes|confirm\w*|(?:that's|that is|still) (?:right|correct)|stands?)\b", re.I)


@dataclass(frozen=True)
class Turn:
    """A place where the reply withdraws what it has said, doubts it, or may be about to."""

    start: int
    kind: str


def turns(outline: str, claims: Sequence[Claim]) -> list[Turn]:
    """The turns that come after the first claim, in order."""
    found = [Turn(mark.start(), mark.lastgroup or "") for mark in _TURN.finditer(outline)]
    found += [Turn(claim.mention.start, "turns") for claim in claims if claim.corrects]
    first = claims[0].mention.start if claims else len(outline)
    return sorted((turn for turn in found if turn.start > first), key=lambda turn: turn.start)


def standing(outline: str, claims: Sequence[Claim], turns: Sequence[Turn]) -> list[Claim]:
    """The claims from the last turn that led to a firm one. Nothing if a later turn leaves those in doubt."""
    firm = [claim for claim in claims if _is_firm(claim)]
    start = max((turn.start for turn in turns if firm and turn.start <= firm[-1].mention.start), default=0)
    kept = [claim for claim in claims if claim.mention.start >= start]
    later = [turn for turn in turns if turn.start > start]
    if not later:
        return kept
    held = [claim for claim in kept if claim.mention.start < later[0].start]
    best = max(held, key=lambda claim: claim.rank, default=None)
    if best is None or best.rank <= Rank.UNCLEAR:
        return [claim.unclear() for claim in held] + kept[len(held) :]
    since = [claim for claim in kept[len(held) :] if claim.rank >= Rank.UNCLEAR]
    if any(claim.places != best.places for claim in since):
        return []
    kinds = {turn.kind for turn in later}
    # In "H. Some would say K, but that is wrong", it is not the answer that is withdrawn.
    last_letter = next((claim for claim in reversed(held) if claim.mention.is_letter), best)
    if "withdraws" in kinds and (last_letter.places == best.places or last_letter.rank > Rank.UNCLEAR):
        return []
    is_confirmed = any(claim.rank > Rank.UNCLEAR for claim in since) or _CONFIRMS.search(outline, later[-1].start)
    return [] if "doubts" in kinds and not is_confirmed else kept


def _is_firm(claim: Claim) -> bool:
    return claim.rank == Rank.FIRM_WORD or claim.rank >= Rank.LETTER
