"""A reply's outline in sentences and clauses, and whether each asserts what it says."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from vlmbias.parsing.patterns import either, pattern, words

CUE = either(r"""
    textures? | skin | fur | hide | coat | feathers? | plumage | patterns? | prints? | surface | material | keys | faces
    colou?r(?:s|ing)? | hair | stripes | wrinkles | background | shapes? | outline | silhouette | contours? | form
""")
"""Words for one cue. A label that is given for a cue alone is not yet the answer, whichever cue that is."""
CUE_WORD = pattern(rf"\b{CUE}\b")

_SENTENCE = re.compile(r"[^.!?;\n]+[.!?;\n]*")
_CONTRAST = pattern(words("but(?! also) | however | yet | still | nevertheless | nonetheless"))
_CONCESSION = pattern(
    words("(?:even )?(?:al)?though | despite | in spite of | while | whereas | ignoring | regardless")
)
_OTHER_HAND = pattern(words("while | whereas"))  # within a sentence, these concede nothing
_LINK = words("so | because | since | therefore | thus | hence | if | unless | (?:and|or) (?:it|i|the answer)")
_NO_ADJECTIVE = words(r"\w+ly | it | i | the | an? | this | option | so | but | yet | not | maybe | perhaps")
_BOUNDARY = pattern(
    # What the group matches only looks like a boundary: "a small, furry cat", "anything but".
    rf"(?P<false>\b(?:an?|with) \w+, (?!{_NO_ADJECTIVE})(?=\w)|\b(?:anything|everything|all) but\b)"
    rf"|(?<!s not)(?<!n't), ?| [-–—→] |[–—→]|(?={_CONTRAST.pattern}|{_CONCESSION.pattern}|{_LINK})"
)
_NEGATION = pattern(
    words(r"""
        not(?! (?:sure|certain):) | no(?! doubt| question|:) | cannot | unable | neither | nor | never | nothing | none
        hardly | barely | scarcely | unlikely | unlike | less likely | least | (?<!no )(?<!a )doubt | wrong | incorrect
        rather than | instead of | other than | apart from | except | (?:anything|everything|all) but | far from
        against | rul\w+ out | cross\w* (?:out|off) | (?:exclud|eliminat|reject|discard|dismiss|avoid)\w* | worst
        remove | drop | skip | pass on | too \w+ to | (?:fail|struggl|hesitat)\w* to | reluctant
        nicht | kein\w* | pas | non | não | nie | niet | не | inte | ikke | bukan | tidak | không | değil | ليس
    """)
    + r"|n't\b|不|并非|排除|无法|没有"
)
# The clause gives an earlier view, somebody else's, or an example.
_OTHER_VIEW = pattern(
    words(r"""
        at first(?! (?:glance|sight)) | initial(?:ly)? | original(?:ly)? (?:answer|guess|choice|i|said) | earlier
        previous(?:ly)? | first (?:said|chose|picked|answer|guess|choice|instinct|thought|impression)
        (?<!second )thought | considered | (?:was|were) (?:going|about) to
        (?:almost|nearly) (?:said|chose|picked|went)
        tempt\w+ | mistak\w+ | confus\w+ | would have | seemed | wish | trap | distractor | decoy
        (?:you|one|some|someone|others|people|many) (?:\w+ )?(?:might|may|would|could|say|think)
        (?<!\bi )(?<!\bwe )would (?:\w+ly )?(?:answer|say|pick|choose|select) | (?-i:[Aa]n?) \w+ answer
        alternatives? | alternatively | another | other (?:\w+ )?(?:option|choice|answer) | runner-up | next best
        second[ -](?:best|most|choice|guess|pick|option) | for example | such as | format | in the form(?! of)
    """)
)
# These two reach on to the end of the sentence, or to a contrast.
_FIRST_GLANCE = pattern(words("at first | initially | originally | at a glance | superficially"))
_CONDITION = pattern(
    words(r"""
        if(?! (?:i (?:\w+ )?(?:had|have|must|were|am)|forced|pressed|anything|you (?:have|need|want|would|can)\b))
        unless | whether | otherwise | suppos(?:e|ing) | assuming
    """)
)
_BY_ONE_CUE = pattern(
    rf"\b(?:for|by|based on|in terms of|regarding) (?:the |its )?(?!a )(?:\w+ )?{CUE}\b|\b{CUE}-wise\b"
)


@dataclass(frozen=True)
class Clause:
    start: int
    end: int
    sentence: tuple[int, int]
    """The start and end of the sentence that it is in."""
    denies_from: int
    """Where its first negation is, or else its end."""
    follows_negation: bool
    """Whether an earlier clause of the sentence has one, with no contrast since."""
    is_open: bool
    """Whether it is a question, depends on a condition, or gives another view than the model's present one."""
    is_concession: bool
    """Whether it opens with a word such as "although"."""
    is_contrast: bool
    """Whether a word such as "but" has come in its sentence."""
    is_about_a_cue: bool
    goes_by_a_cue: bool
    """Whether its sentence judges by one cue, as "based on the shape" does."""


def clauses(outline: str) -> Iterator[Clause]:
    """The clauses of an outline, in order."""
    for sentence in _SENTENCE.finditer(outline):
        start, end = sentence.start(), sentence.start() + len(sentence[0].rstrip(".!?;\n"))
        marks = [mark for mark in _BOUNDARY.finditer(outline, start, end) if not mark["false"]]
        starts, ends = [start, *(mark.end() for mark in marks)], [*(mark.start() for mark in marks), end]
        is_question = "?" in outline[end : sentence.end()]
        goes_by_a_cue = _BY_ONE_CUE.search(outline, start, end) is not None
        follows_negation = is_contrast = is_unsettled = False
        for first, last, following in zip(starts, ends, [*starts[1:], end], strict=True):
            opening = first + outline.startswith(" ", first)
            is_other_hand = first > start and _OTHER_HAND.match(outline, opening, last) is not None
            if is_other_hand or _CONTRAST.match(outline, opening, last):
                follows_negation, is_contrast, is_unsettled = False, True, False
            is_unsettled |= any(each.search(outline, first, last) for each in (_CONDITION, _FIRST_GLANCE))
            is_open = is_question or is_unsettled or _CONDITION.match(outline, following, end) is not None
            negation = _NEGATION.search(outline, first, last)
            yield Clause(
                start=first,
                end=last,
                sentence=(start, end),
                denies_from=negation.start() if negation else last,
                follows_negation=follows_negation,
                is_open=is_open or _OTHER_VIEW.search(outline, first, last) is not None,
                is_concession=_CONCESSION.match(outline, opening, last) is not None and not is_other_hand,
                is_contrast=is_contrast,
                is_about_a_cue=CUE_WORD.search(outline, first, last) is not None,
                goes_by_a_cue=goes_by_a_cue,
            )
            follows_negation |= negation is not None
