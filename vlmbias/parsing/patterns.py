"""Writing the parser's patterns as lists of phrases."""

import re


def either(phrases: str) -> str:
    """A pattern for any of these, which are parted by a bar between spaces or by a line break."""
    return "(?:" + "|".join(re.split(r" \| |\n *", phrases.strip())) + ")"


def words(phrases: str) -> str:
    """The same, as whole words."""
    return rf"\b{either(phrases)}\b"


def pattern(source: str) -> re.Pattern[str]:
    return re.compile(source, re.IGNORECASE)
