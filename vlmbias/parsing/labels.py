"""Finding labels in prose."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping

from vlmbias.parsing.letters import WORD_CHARACTER, is_ordinary_word
from vlmbias.parsing.markup import plain_text

_NOT_WITHIN_WORD = f"(?:(?<!{WORD_CHARACTER})|(?!{WORD_CHARACTER}))"


class LabelFinder:
    """Finds labels by their own words or their synonyms, as whole words, singular or plural."""

    def __init__(self, labels: Iterable[str], synonyms: Mapping[str, Iterable[str]] | None = None) -> None:
        labels = list(labels)
        others = [(term, label) for label in labels for term in dict.fromkeys((synonyms or {}).get(label, ()))]
        # A synonym of two labels names neither.
        uses = Counter(term for term, _ in others)
        terms = [(label, label) for label in labels] + [(term, label) for term, label in others if uses[term] == 1]
        # The longest comes first, so that "car wheel" is not also "car". Plurals yield to a label spelled the same.
        terms = sorted(((plain_text(t), label) for t, label in terms if plain_text(t)), key=lambda t: -len(t[0]))
        self._labels = [label for _, label in terms]
        self._by_spelling = dict(reversed(terms))
        any_term = "|".join(f"({_term_pattern(term)})" for term, _ in terms) or "(?!)"
        self._pattern = re.compile(f"{_NOT_WITHIN_WORD}(?i:{any_term}){_NOT_WITHIN_WORD}")

    def spans(self, text: str) -> list[tuple[int, int, str]]:
        """The start, end and label of each mention in a plain text."""
        return [
            (match.start(), match.end(), self._by_spelling.get(match[0], self._labels[(match.lastindex or 1) - 1]))
            for match in self._pattern.finditer(text)
            if not is_ordinary_word(match)
        ]

    def mentions(self, text: str) -> list[str]:
        """Each label that the text names, once, in the order of the text."""
        return list(dict.fromkeys(label for _, _, label in self.spans(plain_text(text))))


def _term_pattern(term: str) -> str:
    body = r"[\s-]{1,3}".join(map(re.escape, re.split(r"[\s-]+", term)))
    if len(term) == 1:
        body = f"(?-i:{body})"
    elif re.search(r"[^aeiou]y$", term):
        body = f"{body[:-1]}(?:y|ies)"
    elif term[-1].isalpha():
        body += "(?:es)?" if re.search(r"(?:[sxzo]|[cs]h)$", term) else ""
        body += "s?"
    return body
