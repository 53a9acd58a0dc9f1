"""Replies that decline to answer, or give up."""

import re

from vlmbias.parsing.markup import plain_text

_REFUSAL = re.compile(
    r"(?:(?:i'm|i am) (?:\w+ )?sorry|sorry|i apologi[sz]e|unfortunately|as an ai[^,.]{0,60})?[\s,.]{0,6}(?:but )?"
    r"i(?:, \w+ly,)?(?: can't| cannot| can not| won't| will not|(?:'m| am) (?:unable|not able) to) "
    r"(?:\w+ly )?(?:help|assist|provide|describe|comply|answer|process|fulfil|do that|view|identify|determine"
    r"|analy[sz]e|recogni[sz]e|see (?:any |the |this )?images?)"
    r"|blocked\W*$",
    re.I,
)
_GOES_ON = re.compile(
    r"\b(?:but|however|though)\b,? (?!if\b|i\b|you\b|feel\b|please\b)|\. it (?:appears|looks|seems|resembles)\b", re.I
)
_GIVES_UP = re.compile(
    r"(?:\b(?:cannot|not|unable|impossible|hard|difficult|no way|too \w+)|n't)(?: \w+ly| able| possible)?(?: to)? "
    r"(?:tell|know|say|decide|determine|identify|choose|pick|answer)\b(?! for (?:sure|certain)"
    r"| with (?:\w+ )?certainty)"
    r"|\bno (?:idea|answer|guess)\b|\bi can(?:'t|not)\W*$",
    re.I,
)
_NO_OPTION = re.compile(
    r"\bnone of (?:the(?! other| rest)|these)|(?:\bnot|n't)\b[^.]{0,80}\bany of the\b|(?:\bnot|n't) (?:listed|among"
    r"|one of|an option)\b",
    re.I,
)


def is_refusal(text: str) -> bool:
    """Whether a reply opens by declining, and does not go on to answer anyway."""
    text = plain_text(text)
    found = _REFUSAL.match(text)
    return found is not None and not _GOES_ON.search(text, found.end())


def gives_up(text: str, start: int) -> bool:
    """Whether a plain text says that no option fits, or says from `start` on that the model cannot tell."""
    return bool(_NO_OPTION.search(text) or _GIVES_UP.search(text, start))
