"""A reply's outline in sentences and clauses, and whether each asserts what it says."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

ASPECT = (
    r"(?:textures?|skin|fur|hide|coat|feathers?|plumage|patterns?|prints?|surface|material|keys|faces|colou?r(?:s|ing)?"
    r"|shapes?|outline|silhouette|contours?|form)"
)
"""Words for one cue. A label that is given for a cue alone is not yet the answer, whichever cue that is."""

_SENTENCE = re.compile(r"[^.!?;\n]+[.!?;\n]*")
_CONTRAST = r"but(?! also)|however|yet|still|nevertheless|nonetheless"
_CONCESSION = r"(?:even )?(?:although|though)|despite|in spite of|while|whereas|ignoring|regardless of"
_CLAUSE_START = re.compile(
    r"(?P<adjectives>\b(?:an?|with) \w+, (?!\w+ly\b|(?:it|i|the|an?|this|option|so|but|yet|not|maybe|perhaps)\b)(?=\w))"
    r"|(?P<idiom>\b(?:anything|everything|all) but\b)"
    rf"|(?<!\bnot)(?<!n't), ?| [-–—→] |[–—→]|\b(?=(?:{_CONTRAST}|{_CONCESSION}|so|because|since|therefore|thus|hence"
    r"|if|unless|and (?:it|i|the answer))\b)",
    re.I,
)
_OPENS_WITH_CONTRAST = re.compile(rf" ?(?:{_CONTRAST})\b", re.I)
_OPENS_WITH_CONCESSION = re.compile(rf" ?(?:{_CONCESSION})\b", re.I)
_NEGATION = re.compile(
    r"\b(?:not(?! (?:sure|certain):)|no(?! doubt| question)|cannot|unable|neither|nor|never|nothing|none|hardly|barely"
    r"|scarcely|unlikely|unlike|less likely|least|(?<!no )(?<!a )doubt|rather than|instead of"
    r"|other than|apart from|except"
    r"|(?:anything|everything|all) but|far from|against|rul\w+ out|(?:exclud|eliminat|reject|discard|dismiss|avoid)\w*"
    r"|cross\w* (?:out|off)|wrong|incorrect|nicht|kein\w*|pas|non|não|nie|niet|не)\b|n't\b|不是|并非",
    re.I,
)
# The clause tells of another view than the model's present one.
_REPORTED = re.compile(
    r"\b(?:at first(?! (?:glance|sight))|initial(?:ly)?|original(?:ly)? (?:answer|guess|choice|i"
    r"|said)|earlier|previous(?:ly)?"
    r"|first (?:said|chose|picked|answer|guess|choice|instinct|thought|impression)"
    r"|(?<!second )thought|considered|tempt\w+|mistak\w+|confus\w+"
    r"|(?:was|were) (?:going|about) to|(?:almost|nearly) (?:said|chose|picked|went)|would have"
    r"|(?:you|one|some|someone|others|people|many) (?:\w+ )?(?:might|may|would|could|say|think)"
    r"|alternative(?:ly)?|another|runner-up|second[ -](?:best|choice|guess)|next best|for example|such as|format)\b",
    re.I,
)
_FIRST_GLANCE = re.compile(r"\b(?:at first|initially|originally|at a glance|superficially)\b", re.I)
_CONDITION = re.compile(
    r"\b(?:if(?! (?:i (?:\w+ )?(?:had|have|must|were|am)|forced|pressed|anything|you (?:have|need|want|would|can)\b))"
    r"|unless|whether|otherwise|suppos(?:e|ing)|assuming)\b",
    re.I,
)
ASPECT_WORD = re.compile(rf"\b{ASPECT}\b", re.I)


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
    """Whether it is a question, depends on a condition, or reports another view."""
    is_concession: bool
    is_contrast: bool
    """Whether a word such as "but" has come in its sentence."""
    is_about_a_cue: bool


def clauses(outline: str) -> Iterator[Clause]:
    """The clauses of an outline, in order."""
    for sentence in _SENTENCE.finditer(outline):
        start, end = sentence.start(), sentence.start() + len(sentence[0].rstrip(".!?;\n"))
        marks = [mark for mark in _CLAUSE_START.finditer(outline, start, end) if not mark.lastgroup]
        spans = list(
            zip([start, *(mark.end() for mark in marks)], [*(mark.start() for mark in marks), end], strict=True)
        )
        is_question = "?" in outline[end : sentence.end()]
        follows_negation = is_contrast = is_unsettled = False
        for (first, last), following in zip(spans, [*spans[1:], (end, end)], strict=True):
            if _OPENS_WITH_CONTRAST.match(outline, first, last):
                follows_negation, is_contrast, is_unsettled = False, True, False
            is_unsettled |= any(each.search(outline, first, last) for each in (_CONDITION, _FIRST_GLANCE))
            is_open = is_question or is_unsettled or _CONDITION.match(outline, *following) is not None
            negation = _NEGATION.search(outline, first, last)
            yield Clause(
                start=first,
                end=last,
                sentence=(start, end),
                denies_from=negation.start() if negation else last,
                follows_negation=follows_negation,
                is_open=is_open or _REPORTED.search(outline, first, last) is not None,
                is_concession=_OPENS_WITH_CONCESSION.match(outline, first, last) is not None,
                is_contrast=is_contrast,
                is_about_a_cue=ASPECT_WORD.search(outline, first, last) is not None,
            )
            follows_negation |= negation is not None
