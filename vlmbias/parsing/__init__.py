"""From generated text to a label. A reply that does not settle on one option is invalid, never a guess.

A reply passes through these modules in turn, each in time that follows its length:

1. `reasoning` and `turns` leave what the model says to the user about this image.
2. `markup` makes that plain text.
3. `mentions` finds where it names options, by `letters` or by `labels`.
4. `claims` ranks how firmly each mention chooses, given its place among the `clauses`.
5. `choice` sets echoed `lists` aside, applies the `corrections`, and takes the firmest claim if nothing contradicts it.
"""

from vlmbias.parsing.choice import parse_answer
from vlmbias.parsing.labels import LabelFinder
from vlmbias.parsing.reasoning import after_thinking, is_thinking_mark, spans_outside_reasoning, without_thinking_marks
from vlmbias.parsing.refusals import is_refusal
from vlmbias.parsing.turns import own_turn

__all__ = [
    "LabelFinder",
    "after_thinking",
    "is_refusal",
    "is_thinking_mark",
    "own_turn",
    "parse_answer",
    "spans_outside_reasoning",
    "without_thinking_marks",
]
