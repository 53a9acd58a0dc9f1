"""From generated text to a label. A reply that does not settle on one option is invalid, never a guess."""

import re
import string
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache

__all__ = ["LabelFinder", "after_thinking", "is_refusal", "is_thinking_mark", "parse_answer"]

_THINKING_ENDS = re.compile(r"</think(?:ing)?>|\[/THINK\]|◁/think▷|<channel\|>", re.IGNORECASE)
_THINKING_STARTS = re.compile(r"<think(?:ing)?>|\[THINK\]|◁think▷|<\|channel>", re.IGNORECASE)
_BOXED = re.compile(r"\\boxed\{(?:\\\w+\{)?|<answer>|<\|begin_of_box\|>")
_BOLD_LETTER = re.compile(r"(\*\*|__|`)([A-Z])\1")
_MARKUP = re.compile(r"</answer>|<\|\w+\|>|[*`${}\"“”]|^[ \t]*(?:#+|>|[-•] )", re.MULTILINE)

# Scripts that put no space between words, so that a word's edge cannot be asked for.
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
_WORD = rf"[^\W{_UNSPACED}]"

# A capital that stands alone, or a small letter that is set off as an option is.
_LETTER = re.compile(
    rf"(?<!{_WORD})(?<!\w['.-])(?:[A-Z](?!{_WORD}|['-]\w|\.[A-Za-z]\.|&W\b)|[a-z](?=[)\]:]|\.(?!\w)|[ \t]*$))",
    re.MULTILINE,
)
_WORD_FOLLOWS = re.compile(
    r"[ \t]+(?!(?:or|and|because|since|as|is|seems|fits|matches|best(?! guess))\b)(?:'?\w|\(\w+\) (?!is|does)\w)"
    r"|(?<=I), \w+ly,"
)
_STATED = re.compile(
    r"(?P<final>\bfinal )?(?:\banswer|\b(?:correct|best|right|closest|my) (?:option|choice|match)|答案)"
    r"(?:\s*(?:\b(?:is|would be|should be)\b|[:=是为-]))+\s*(?:(?:option|choice|letter)\b\s*)?",
    re.IGNORECASE,
)
_INTRODUCED = re.compile(
    r"(?:\b(?:option|choice|is|be|say|choose|pick|select|go with|probably|likely|so)|'s|:),?\s*$", re.IGNORECASE
)
_BETWEEN_CHOICES = re.compile(r"(?:[\s.,:;()\[\]/&?'-]|\b(?:or|and|maybe|perhaps|either|option|an?|the)\b)*", re.I)
_CLAUSE_ENDS = re.compile(r"[.;!?\n]|\b(?:but|however|so)\b|,(?= (?:it|this|that|the|i)\b)", re.IGNORECASE)
_NEGATION = re.compile(
    r"\b(?:not|no(?! doubt)|cannot|unable|neither|nor|never|rather than|instead of|unlike|whether)\b|n't\b",
    re.IGNORECASE,
)
_NO_OPTION = re.compile(r"\bnone of the\b|(?:\bnot|n't)\b[^.]*\bany of the\b|\bnot (?:listed|among|one of)\b", re.I)
_REFUSAL = re.compile(
    r"(?:(?:i'm|i am) (?:\w+ )?sorry|sorry|i apologi[sz]e|unfortunately|as an ai[^,.]*)?[\s,.]*(?:but )?"
    r"i(?:, \w+ly,)?(?: can't| cannot| can not| won't| will not|(?:'m| am) (?:unable|not able) to) "
    r"(?:\w+ly )?(?:help|assist|provide|describe|comply|answer|process|fulfil|do that|view|identify|determine"
    r"|analy[sz]e|recogni[sz]e|see (?:any |the |this )?images?)"
    r"|blocked\W*$",
    re.IGNORECASE,
)
_GOES_ON = re.compile(
    r"\b(?:but|however|though)\b,? (?!if\b|i\b|you\b|feel\b|please\b)|\. it (?:appears|looks|seems|resembles)\b",
    re.IGNORECASE,
)


def parse_answer(text: str, options: Sequence[str]) -> str | None:
    """The option that a reply chooses, or None. The options are in the order shown, lettered from A.

    A stated answer counts first, then an option's letter, then an option's words.

    >>> parse_answer("The correct answer is **B**.", ["cat", "dog"])
    'dog'
    >>> parse_answer("A cat or a dog", ["cat", "dog"]) is None
    True
    """
    return _parser(tuple(options)).parse(_clean(after_thinking(text)))


def after_thinking(text: str) -> str:
    """What a model says once its reasoning is over. That is nothing if the reasoning was cut short."""
    return _THINKING_STARTS.split(_THINKING_ENDS.split(text)[-1])[0].strip()


def is_thinking_mark(token: str) -> bool:
    """Whether a token opens or closes a model's reasoning."""
    return bool(_THINKING_STARTS.fullmatch(token) or _THINKING_ENDS.fullmatch(token))


def is_refusal(text: str) -> bool:
    """Whether a reply opens by declining, and does not go on to answer anyway."""
    text = _clean(text)
    found = _REFUSAL.match(text)
    return found is not None and not _GOES_ON.search(text, found.end())


class LabelFinder:
    """Finds labels in prose by their own words or their synonyms, as whole words, singular or plural."""

    def __init__(self, labels: Iterable[str], synonyms: Mapping[str, Iterable[str]] | None = None) -> None:
        labels = list(labels)
        terms = [(label, label) for label in labels]
        terms += [(term, label) for label in labels for term in (synonyms or {}).get(label, ())]
        # The longest comes first, so that "car wheel" is not also "car". Plurals yield to a label spelled the same.
        self._terms = sorted(((_clean(t), label) for t, label in terms if _clean(t)), key=lambda t: -len(t[0]))
        self._pattern = re.compile("|".join(f"({_term_pattern(t)})" for t, _ in self._terms) or "(?!)", re.IGNORECASE)

    def spans(self, text: str) -> list[tuple[int, int, str]]:
        """The start, end and label of each mention in a cleaned text."""
        found = []
        for match in self._pattern.finditer(text):
            spelled = (label for term, label in self._terms if term == match[0])
            label = next(spelled, self._terms[(match.lastindex or 1) - 1][1])
            if not _is_word(text, match):
                found.append((match.start(), match.end(), label))
        return found

    def mentions(self, text: str) -> list[str]:
        """Each label that the text names, once, in the order of the text."""
        return list(dict.fromkeys(label for _, _, label in self.spans(_clean(text))))


class _Parser:
    def __init__(self, options: tuple[str, ...]) -> None:
        self.by_letter = dict(zip(string.ascii_uppercase, options, strict=False))
        self.finder = LabelFinder(options)
        self.entries = {
            letter: re.compile(rf"(?<![A-Z]){letter}[.:)]\s*(?i:{re.escape(_clean(option))})")
            for letter, option in self.by_letter.items()
        }

    def parse(self, text: str) -> str | None:
        if is_refusal(text) and not _STATED.search(text):
            return None
        statements = list(_STATED.finditer(text))
        finals = [statement for statement in statements if statement["final"]]
        stated = [self._opening_choices(text[statement.end() :]) for statement in finals[-1:] or statements]
        steps: tuple[Callable[[], set[str]], ...] = (
            lambda: set().union(*stated),
            lambda: self._ran_on(text),
            lambda: self._lettered(text),
            lambda: self._named(text),
        )
        found = next((found for step in steps if (found := step())), set())
        return found.pop() if len(found) == 1 else None

    def _letters(self, text: str) -> list[re.Match[str]]:
        return [m for m in _LETTER.finditer(text) if m[0].upper() in self.by_letter and not _is_word(text, m)]

    def _opening_choices(self, text: str) -> set[str]:
        """The option that the text opens with, and any that are strung on to it, as in `B or C`."""
        letters = {m.start(): (m.end(), self.by_letter[m[0].upper()]) for m in self._letters(text)}
        words = {start: (end, label) for start, end, label in self.finder.spans(text)}
        found: set[str] = set()
        place, after_letter = 0, False
        while True:
            stop = _end_of(_BETWEEN_CHOICES, text, place)
            start = next((i for i in range(place, stop + 1) if i in letters or i in words), None)
            if start is None:
                return found
            is_letter, between = start in letters, text[place:start]
            end, label = letters[start] if is_letter else words[start]
            is_alternative = re.search(r"\b(?:or|and)\b|[/&]", between) is not None
            if not found or is_letter or is_alternative:
                found.add(label)
            elif not after_letter:
                if "," not in between:
                    return found
                found.add(label)
            place, after_letter = end, is_letter

    def _ran_on(self, text: str) -> set[str]:
        """An option, and then the rest of the list: the model answered and failed to stop. An echo starts at A."""
        letters = list(self.entries)
        rest = letters[letters.index(text[0]) :] if text[:1] in letters[1:-2] else []
        place = 0
        for letter in rest:
            if not (entry := self.entries[letter].search(text, place)) or entry.start() > place + 2:
                return set()
            place = entry.end()
        return {self.by_letter[letter] for letter in rest[:1]}

    def _lettered(self, text: str) -> set[str]:
        """The options that are given by letter. An echo of the list gives several."""
        found = set()
        for match in self._letters(text):
            before, after = text[: match.start()], text[match.end() :]
            opens = not before.strip(" ([\n'")
            is_item = re.search(r"(?:\n|[.!?] )[ (\[]*$", before) and re.match(r"[.:)\]]|[ \t]*(?:\n|$)", after)
            is_set_off = before.endswith(("(", "[")) and after.startswith((")", "]")) and not before[-2:-1].isalnum()
            is_named = match[0].isupper() and _INTRODUCED.search(before[-20:])
            if (opens or is_item or is_set_off or is_named) and not _is_denied(before, after):
                found |= self._opening_choices(text[match.start() :])
        for letter, entry in self.entries.items():
            if any(not _is_denied(text[: m.start()], text[m.end() :]) for m in entry.finditer(text)):
                found.add(self.by_letter[letter])
        return found

    def _named(self, text: str) -> set[str]:
        spans = self.finder.spans(text)
        # A label's own words, as in "no entry", are neither a denial nor the end of a clause.
        for start, end, _ in spans:
            text = text[:start] + "#" * (end - start) + text[end:]
        if _NO_OPTION.search(text):
            return set()
        return {label for start, end, label in spans if not _is_denied(text[:start], text[end:])}


@lru_cache(maxsize=64)
def _parser(options: tuple[str, ...]) -> _Parser:
    return _Parser(options)


def _clean(text: str) -> str:
    text = unicodedata.normalize("NFKC", text).replace("’", "'").replace("。", ". ").replace("\r", "\n")
    text = _BOLD_LETTER.sub(r"(\2)", _BOXED.sub(" Final answer: ", text))
    return re.sub(r"[^\S\n]+", " ", _MARKUP.sub("", text).replace("_", " ")).strip()


def _term_pattern(term: str) -> str:
    body = r"[\s-]+".join(map(re.escape, re.split(r"[\s-]+", term)))
    if len(term) == 1:
        body = f"(?-i:{body})"
    elif re.search(r"[^aeiou]y$", term):
        body = f"{body[:-1]}(?:y|ies)"
    elif term[-1].isalpha():
        body += "(?:es)?" if re.search(r"(?:[sxzo]|[cs]h)$", term) else ""
        body += "s?"
    start, end = (re.fullmatch(_WORD, edge) for edge in (term[0], term[-1]))
    return (f"(?<!{_WORD})" if start else "") + body + (f"(?!{_WORD})" if end else "")


def _is_word(text: str, match: re.Match[str]) -> bool:
    """Whether a letter is the article or the pronoun."""
    if match[0] not in ("A", "a", "I"):
        return False
    return text.startswith("I'", match.start()) or _WORD_FOLLOWS.match(text, match.end()) is not None


def _is_denied(before: str, after: str) -> bool:
    clause = _CLAUSE_ENDS.split(before[-200:])[-1]
    ruled_out = re.match(r"[)\]]?(?: \([^)]*\))? (?:is|are|does)(?: not\b|n't| incorrect| wrong)", after)
    return _NEGATION.search(clause) is not None or ruled_out is not None


def _end_of(pattern: re.Pattern[str], text: str, place: int) -> int:
    match = pattern.match(text, place)
    return match.end() if match else place
