"""Markdown, LaTeX, tags and JSON as plain text. What they mark as the answer is then said in words."""

import re
import unicodedata

_ANSWER_MARK = re.compile(
    r"""
    \\boxed\{
    | (?:<|\[(?=\w{1,20}\][^\n]{0,40}\[/))\|?(?:begin_of_)?(?:final_?)?(?:answer|conclusion|solution|box|final)\|?[>\]]
    | (?P<quote>["'])(?:(?:final|selected|chosen|predicted|correct|best|answer)[_ ]?)?
      (?:answer|choice|option|letter|label|prediction|result|class|category|final)(?P=quote)\ ?:
    """,
    re.I | re.X,
)
_STRUCK_OUT = re.compile(r"~~[^~\n]{1,200}~~")
_TAG = re.compile(r"</?\|?(?:[a-z][\w:]{1,30}|(?-i:[bipu]))\|?>|\[/\w{1,30}\]|```\w{0,12}", re.I)
_ARROW = re.compile(r"[-=]{1,2}>|[→⇒➔➡]|\\(?:right|Right)arrow")
_FOR_EXAMPLE = re.compile(r"(?<=[ (])e\.g\.,?")
_LATEX = re.compile(r"\\(?:[A-Za-z]{1,12}(?=\{)|[()\[\]])")
_MARKED_LETTER = re.compile(r"""(\*{1,2}|__|[`"'$])([A-Z])\1|[“‘«「『【{]([A-Z])[”’»」』】}]""")
_DECORATION = re.compile(r"""[*`${}"“”「」\\]|(?<![\w)])'(?=\w)|(?<=[^\Ws])'(?!\w)|^ ?(?:#+|>|[-•] )""", re.M)
_SAME_SIGN = str.maketrans({"’": "'", "‘": "'", "。": ". ", "、": ", ", "\r": "\n", "\u200b": None, "\ufeff": None})


def plain_text(text: str) -> str:
    """
    The text with single spaces and line breaks. A letter that was emphasised or quoted is in parentheses.

    >>> plain_text(r"So: \\boxed{\\text{A}}")
    'So:\\nFinal answer: (A)'
    """
    text = _single_spaced(unicodedata.normalize("NFKC", text).translate(_SAME_SIGN))
    text = _TAG.sub("\n", _ANSWER_MARK.sub("\nFinal answer: ", _STRUCK_OUT.sub("", text)))
    text = _LATEX.sub("", _ARROW.sub(" → ", _FOR_EXAMPLE.sub("such as", text)))
    text = _MARKED_LETTER.sub(lambda marked: f"({marked[2] or marked[3]})", text)
    return _single_spaced(_DECORATION.sub("", text).replace("_", " "))


def _single_spaced(text: str) -> str:
    return "\n".join(filter(None, (" ".join(line.split()) for line in text.split("\n"))))
