"""How firmly each mention chooses its option. A mention is no choice unless the words round it make it one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum, auto

from vlmbias.parsing import phrases
from vlmbias.parsing.clauses import ASPECT_WORD, Clause, clauses
from vlmbias.parsing.mentions import Mention

_REACH = 80  # characters on each side of a mention, which bounds the work for each


class Rank(IntEnum):
    DENIED = auto()
    """It is not a dog."""
    ASIDE = auto()
    """Although the fur is a dog's, …"""
    UNCLEAR = auto()
    """Is it a dog? Such a mention chooses nothing, but can put a weak choice in doubt."""
    CUE_WORD = auto()
    """The texture is dog fur."""
    WORD = auto()
    """The image shows a dog."""
    FIRM_WORD = auto()
    """It is a dog."""
    HEDGED_LETTER = auto()
    """The fur suggests K."""
    LETTER = auto()
    """That leaves K."""
    FIRM_LETTER = auto()
    """It is K."""
    STATED = auto()
    """The answer is K, or dog. A letter that stands alone ranks here too."""
    FINAL = auto()
    """Final answer: K."""


@dataclass(frozen=True)
class Claim:
    mention: Mention
    rank: Rank
    clause: Clause
    is_item: bool = False
    """Whether it is a letter that heads a line or a sentence, as in a list."""
    is_alone: bool = False
    """Whether it is all that its sentence says."""
    corrects: bool = False
    """Whether its clause sets it against an earlier answer, as "actually" does."""

    @property
    def places(self) -> set[int]:
        return self.mention.places

    @property
    def place(self) -> int:
        return min(self.places)

    def unclear(self) -> "Claim":
        """The claim as one that chooses nothing."""
        return replace(self, rank=min(self.rank, Rank.UNCLEAR))


@dataclass(frozen=True)
class _Context:
    """The text near a mention, within its clause and beyond it."""

    before: str
    after: str
    wider_before: str
    wider_after: str


def claims(outline: str, mentions: Sequence[Mention]) -> list[Claim]:
    """A claim for each mention."""
    found: list[Claim] = []
    for mention, clause in _with_clauses(outline, mentions):
        first, last = max(mention.start - _REACH, 0), mention.end + _REACH
        # A clause that began out of reach must not seem to begin where the reach does.
        cut = "… of " if clause.start < first else ""
        near = _Context(
            before=cut + outline[max(first, clause.start) : mention.start],
            after=outline[mention.end : min(last, clause.end)],
            wider_before=outline[first : mention.start],
            wider_after=outline[mention.end : last],
        )
        opens = bool(phrases.NOTHING_BEFORE.match(cut + outline[max(first, clause.sentence[0]) : mention.start]))
        is_alone = opens and not outline[mention.end : min(last, clause.sentence[1])].strip(")] ")
        is_item = opens and mention.is_letter and (mention.is_entry or near.wider_after[:1] in tuple(".:)]"))
        rank = _rank(mention, clause, near, opens)
        if rank == Rank.UNCLEAR or Rank.CUE_WORD <= rank <= Rank.FIRM_WORD:
            rank = Rank.ASIDE if found and _only_describes(outline, found[-1], mention, clause, near) else rank
        is_item &= not phrases.IS_THE_ANSWER.match(near.wider_after)
        corrects = rank > Rank.WORD and bool(phrases.CORRECTS.search(near.before + near.after))
        found.append(Claim(mention, rank, clause, is_item, is_alone, corrects))
    return found


def _with_clauses(outline: str, mentions: Sequence[Mention]) -> Iterator[tuple[Mention, Clause]]:
    remaining = clauses(outline)
    clause = next(remaining, None)
    for mention in mentions:
        while clause is not None and clause.end < mention.end:
            clause = next(remaining, None)
        assert clause is not None
        yield mention, clause


def _rank(mention: Mention, clause: Clause, near: _Context, opens: bool) -> Rank:
    is_negated = clause.denies_from < mention.start or phrases.IS_PASSED_OVER.search(near.before)
    if is_negated or phrases.IS_RULED_OUT.match(near.wider_after):
        return Rank.DENIED
    if not mention.is_letter and (phrases.IS_A_VERB.match(near.after) or phrases.MODIFIES_NEXT.match(near.after)):
        return Rank.ASIDE
    if clause.is_open:
        return Rank.UNCLEAR
    rank = _letter_rank(mention, clause, near, opens) if mention.is_letter else _word_rank(clause, near)
    return Rank.ASIDE if clause.is_concession and rank < Rank.FIRM_LETTER else rank


def _stated_rank(near: _Context) -> Rank | None:
    if phrases.FINAL_ANSWER.search(near.wider_before):
        return Rank.FINAL
    if phrases.STATES.search(near.wider_before) or phrases.IS_THE_ANSWER.match(near.wider_after):
        return Rank.STATED
    return None


def _letter_rank(mention: Mention, clause: Clause, near: _Context, opens: bool) -> Rank:
    is_hedged = phrases.HEDGES.search(near.before) is not None
    if rank := _stated_rank(near):
        return Rank.HEDGED_LETTER if is_hedged else rank
    if phrases.IS_A_NAME.search(near.before) and not mention.is_entry:
        return Rank.UNCLEAR
    if not phrases.LETTER_ENDS.match(near.after):
        return Rank.UNCLEAR
    if opens and not is_hedged and not near.after[:2].strip().islower():
        return Rank.STATED
    if is_hedged or clause.is_about_a_cue:
        return Rank.HEDGED_LETTER
    return Rank.FIRM_LETTER if phrases.IT_IS.search(near.before) else Rank.LETTER


def _word_rank(clause: Clause, near: _Context) -> Rank:
    names_a_cue = phrases.NAMES_A_CUE.match(near.after) is not None
    # "Answer: A dog has a longer snout" only begins with a label.
    is_complete = phrases.STANDS_AS_CAPTION.match(near.after) or phrases.IS_THE_ANSWER.match(near.after)
    if is_complete and not names_a_cue and not phrases.HEDGES.search(near.before) and (rank := _stated_rank(near)):
        return rank
    is_caption = is_complete and not clause.follows_negation and phrases.OPENS_CLAUSE.match(near.before)
    if not (is_caption or phrases.SHOWS.search(near.before)):
        return Rank.UNCLEAR
    if names_a_cue or ASPECT_WORD.search(near.before):
        return Rank.CUE_WORD
    is_firm = phrases.IT_IS.search(near.before) or (
        is_caption and not near.after and not phrases.HEDGES.search(near.before)
    )
    return Rank.FIRM_WORD if is_firm else Rank.WORD


def _only_describes(outline: str, head: Claim, mention: Mention, clause: Clause, near: _Context) -> bool:
    """Whether a label only says how the one before it looks, as the second in "a cat with elephant skin" does."""
    if mention.is_letter or head.rank < Rank.WORD or head.clause.sentence != clause.sentence:
        return False
    link = phrases.DRESSES.fullmatch(outline, head.mention.end, mention.start)
    if link is None:
        return False
    return not link["has"] or bool(phrases.NAMES_A_CUE.match(near.after) or ASPECT_WORD.search(link[0]))
