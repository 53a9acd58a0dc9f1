"""Telling a model's reasoning from what it says to the user."""

import re

_NAME = (
    r"(?P<name>think|thought|reason|rationale|analy|reflect|scratch|monologue|deliberat|explanation|justification"
    r"|observation|draft|details|plan(?:ning)?(?![a-z])|cot(?![a-z])|(?-i:SUMMARY|CAPTION))"
)
# Any bracket round such a name: <think>, </seed:think>, <|begin_of_thought|>, [/THINK], ◁think▷.
_TAG = re.compile(
    rf"[<\[◁][|｜]?(?P<before>/?(?:[a-z]{{1,12}}[_:▁ -]){{0,3}}){_NAME}"
    rf"(?P<after>[\w-]{{0,20}}(?: (?:start|begin|end)s?)?)[|｜]?[>\]▷]",
    re.I,
)
_LONGEST_NOTE = 4000  # characters
_OPENING_WORD = re.compile("begin|start", re.I)
_CLOSING_WORD = re.compile(r"/|(?<![a-z])(?:ends?|stop)(?![a-z])", re.I)
# Marks without such a name: those of Gemma 4, MedGemma, gpt-oss, Ollama and Granite.
_OPENS = r"<\|channel>|<unused94>|<\|channel\|>analysis|\AThinking\.\.\.$|\AHere is my thought process:"
_CLOSES = (
    r"<channel\|>|<unused95>|<\|channel\|>final<\|message\|>|assistantfinal|\.\.\.done thinking\.|Here is my response:"
)
_MARK = re.compile(rf"{_TAG.pattern}|(?P<opens>{_OPENS})|(?P<closes>{_CLOSES})", re.I | re.M)

_FENCED_OR_FIELD = re.compile(
    rf"""```{_NAME}\w{{0,12}}\n[^`]*(?:```|\Z)"""
    rf"""|(?P<quote>["'])\w{{0,12}}{_NAME.replace("?P<name>", "?:")}\w{{0,12}}(?P=quote) ?: ?"""
    r"""(?:"(?:[^"\\]|\\.)*+(?:"|\Z)|'(?:[^'\\]|\\.)*+(?:'|\Z))""",
    re.I,
)
_HEADING = r"^[#*_ ]{0,8}(?:%s)[*_ ]{0,4}(?::|$)"
_REASONING_HEADING = re.compile(
    _HEADING % r"thinking|thoughts?|(?:thought|thinking) process|reasoning|analysis", re.I | re.M
)
_ANSWER_HEADING = re.compile(_HEADING % r"(?:final )?(?:answer|response)|conclusion|solution", re.I | re.M)

Span = tuple[int, int]


def after_thinking(text: str) -> str:
    """The text without its reasoning. That is nothing if the reply ends before the reasoning does."""
    return "\n".join(filter(None, (text[start:end].strip() for start, end in spans_outside_reasoning(text))))


def without_thinking_marks(text: str) -> str:
    """The whole text, reasoning too, less the marks that set the reasoning apart."""
    return _MARK.sub(lambda mark: mark[0] if _is_a_note(mark) else "\n", text).strip()


def is_thinking_mark(token: str) -> bool:
    """Whether a token opens or closes a model's reasoning."""
    return _MARK.fullmatch(token) is not None


def spans_outside_reasoning(text: str) -> list[Span]:
    """The start and end of each part of the text that is not reasoning."""
    spans = []
    for start, end in _outside_marks(text):
        for gap_start, gap_end in _set_apart(text, start, end):
            spans.append((start, gap_start))
            start = gap_end
        spans.append((start, end))
    return spans


def _outside_marks(text: str) -> list[Span]:
    spans: list[Span] = []
    start, inside = 0, None
    for mark in _MARK.finditer(text):
        name = (mark["name"] or "").lower()
        closes = mark["closes"] or _CLOSING_WORD.search(f"{mark['before']} {mark['after']}")
        if inside is None and not closes:
            if _is_a_note(mark):
                continue
            spans.append((start, mark.start()))
            inside = name
        elif closes and inside in (None, name):
            # A chat template may have opened the reasoning, so that the reply only closes it.
            spans = spans if inside is not None else []
            start, inside = mark.end(), None
    return spans if inside is not None else [*spans, (start, len(text))]


def _is_a_note(mark: re.Match[str]) -> bool:
    """Whether it is only words in square brackets: not in capitals, not said to begin anything, and never closed."""
    if not mark[0].startswith("["):
        return False
    is_closed = "[/" in mark.string[mark.end() : mark.end() + _LONGEST_NOTE]
    return not (mark[0].isupper() or _OPENING_WORD.search(mark[0]) or is_closed)


def _set_apart(text: str, start: int, end: int) -> list[Span]:
    """Reasoning without marks of its own: under a heading that an answer's heading ends, fenced, or a JSON field."""
    reasoning = _REASONING_HEADING.search(text, start, end)
    if reasoning and (answers := list(_ANSWER_HEADING.finditer(text, reasoning.end(), end))):
        # Under "## Thinking", a plain "Answer:" is still part of the reasoning.
        answer = next((each for each in answers if each[0][0] == reasoning[0][0]), answers[0])
        return [(reasoning.start(), answer.start())]
    return [found.span() for found in _FENCED_OR_FIELD.finditer(text, start, end)]
