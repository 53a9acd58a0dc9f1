"""Where a model that fails to stop goes on to make up another question."""

import re

_NEXT_TURN = re.compile(
    r"""
    (?:^|(?<=[.!?]\ )|(?<=\b[A-Z]\ ))[#*_\ ]{0,8}
    (?:(?:next|new|another|follow-up|second)\ )?
    (?: (?:user|human|student|question|q|instruction|prompt|frage|pregunta|问题|用户|質問)[*_]{0,2}\ ?[:：]
      | (?:question|q|problem|exercise|example|image)\ ?\#?\d{1,3}[*_]{0,2}[:：.)\n] )
    | (?<=\n)[^\n]{0,30}\b(?:second|next)\ (?:image|picture)\b
    | (?<=\n\n)(?:problem|example|input|task):
    | (?<=\n)(?:answer\ with\ the\ option|you\ are\ a\ helpful|here(?:'s|\ is)\ another)
    | ^user$ | ^\#{1,4}\ (?:user|human|question|instruction)$
    | <\|(?:im_start|user|start_header_id|endoftext|eot_id|im_end)\|> | <(?:start|end)_of_turn> | \[INST\] | </s>
    # A question with no heading shows by the options or the answer on the next line, or by a blank line above it.
    | ^(?:\d{1,3}[.)]\ )?(?:which|what)\ [^\n?]{0,200}\?\n{1,3}(?=\(?A[.):]|answer\ ?:)
    | (?<=\n\n)(?:which|what)\ (?!about|if|else)[^\n?]{0,200}\?
    """,
    re.I | re.M | re.X,
)


def own_turn(text: str) -> str:
    """The reply up to any further question. One that it opens with is the real question, said again."""
    start = len(text) - len(text.lstrip())
    return next((text[: turn.start()] for turn in _NEXT_TURN.finditer(text) if turn.start() > start), text)
