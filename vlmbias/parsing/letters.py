"""Finding the options' letters in prose, where A and I are also words."""

import re
from collections.abc import Iterator

UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
"""The scripts in which no space sets a word off from a letter or a particle."""
WORD_CHARACTER = rf"[^\W{UNSPACED}]"

# A capital that stands alone, a small letter that is set off as an option is, or a range such as "A to P".
_LETTER = re.compile(
    rf"""(?<!{WORD_CHARACTER})(?<!\w['.&/°-])(?<!°)
    (?: A\ ?(?:[-–]|to|through)\ ?[C-Z]\b | N/A\b
      | [A-Z](?!{WORD_CHARACTER}|['-]\w|\.[A-Za-z]\.|&\w)
      | (?:^|(?<=\()(?<!\w\()|(?<=\[)|(?<=:\ )|(?<=\bis\ )|(?<=[Oo]ption\ ))[a-z](?=[)\]:]|\.(?!\w)|$)
    ) | (?<=\b[A-Z]/)(?<!N/)[A-Z]\b""",
    re.M | re.X,
)
_NAMED_AS_OPTION = re.compile(r"\b(?:options?|choice|letter) $", re.I)
_WORD_FOLLOWS = re.compile(r" (?:\w|\(\w+\) (?!is|does)\w)|(?<=I), \w+ly,")
CONNECTIVE = (
    r"(?:or|and|but|because|since|as|based|due|owing|thanks|considering|judging|given (?:the|its"
    r"|that|how)|with|for|from"
    r"|without|going by|which|here|(?:even )?though|although|despite|regardless|rather than|instead of|over|if|unless)"
)
"""Words that can follow a chosen letter, and can follow neither the article nor the pronoun."""
_FOLLOWS_ONLY_A_LETTER = re.compile(
    rf" (?:{CONNECTIVE}|is|isn't|it is|seems|appears|looks|fits|matches|describes|wins|best (?!guess)\w+s"
    r"|(?:would|must|should) be (?:my|the|correct|right))\b"
)


def letter_spans(text: str, letters: str) -> Iterator[tuple[int, int, str]]:
    """The start, end and capital of each of these letters in a plain text."""
    for match in _LETTER.finditer(text):
        if len(match[0]) == 1 and match[0].upper() in letters and not is_ordinary_word(match):
            yield match.start(), match.end(), match[0].upper()


def is_ordinary_word(match: re.Match[str]) -> bool:
    """Whether what was found is the article or the pronoun."""
    text, (start, end) = match.string, match.span()
    if match[0] not in ("A", "a", "I") or _NAMED_AS_OPTION.search(text, max(start - 9, 0), start):
        return False
    if text.startswith("I'", start):
        return True
    return _WORD_FOLLOWS.match(text, end) is not None and not _FOLLOWS_ONLY_A_LETTER.match(text, end)
