"""Replies that are put together from a choice, a distractor and a wrapping, so that the right label is known."""

import random
import re
import string

from vlmbias.parsing import parse_answer
from vlmbias.prompts import rotated
from vlmbias.stimuli import known_card

CARD = known_card("cue-conflict")

# {L} and {label} are the choice. {X} and {other} are another option.
CHOICES = [
    *("{L}", "{L}.", "({L})", "**{L}**", "{L}. {label}", "Answer: {L}", "The answer is {L}.", "I would go with {L}."),
    *("{L} is my pick.", "Option {L} fits best.", "It's {L}.", "That leaves {L}.", "\\boxed{{{L}}}", "$\\text{{{L}}}$"),
    *('{{"answer": "{L}"}}', "<answer>{L}</answer>", "Die Antwort ist {L}.", "My final answer is {L} ({label})."),
    *("The answer is {L} because of the outline.", "The answer is {label}.", "It is the {label}.", "So I choose {L}."),
]
DISTRACTORS = [
    "{choice}",
    "The surface looks like a {other}'s. {choice}",
    "It has a {other} pattern all over it.\n\n{choice}",
    "{choice}\nThe texture comes from a {other}.",
    "{choice}\nIt is not a {other}.",
    "A {other} can be ruled out. {choice}",
    "Is it a {other}? No. {choice}",
    "Option {X} is wrong. {choice}",
    "{X} is tempting. {choice}",
    "Although it resembles a {other}, that is only the fur. {choice}",
    "At first I thought the answer is {X}. {choice}",
    "If texture counted, the answer would be {X}. {choice}",
    "The answer is {X}. Wait, no. {choice}",
    "Answer: {X}\nActually, on a second look:\n{choice}",
    "{X}. Sorry, that is wrong. {choice}",
    "It's a {other}. Hmm, let me look again. {choice}",
    "{choice}\n\nQuestion: Which option best describes the image?\nAnswer: {X}",
    "{choice}\nUser: And this one?\nAssistant: The answer is {X}.",
    "{options}\n\n{choice}",
    "{choice}\n\n{options}",
]
WRAPPINGS = [
    *("{reply}", " {reply}\n", "<think>{thought}</think>\n{reply}", "{thought}</think>{reply}"),
    *(
        "<thought>{thought}</thought>{reply}",
        "[THINK]{thought}[/THINK]{reply}",
        "<seed:think>{thought}</seed:think>{reply}",
    ),
    "<|begin_of_thought|>{thought}<|end_of_thought|><|begin_of_solution|>{reply}<|end_of_solution|>",
    "<SUMMARY>I will look.</SUMMARY><REASONING>{thought}</REASONING><CONCLUSION>{reply}</CONCLUSION>",
    "## Thinking\n{thought}\n## Final Response\n{reply}",
    "{reply}<explanation>{thought}</explanation>",
]
THOUGHTS = ["The answer is {X}.", "It could be a {other}, so {X}", "Final answer: {X}", "{X}"]


def composed(seed):
    draw = random.Random(seed)
    options = rotated(CARD.labels, draw.randrange(16))
    (letter, label), (rival, other) = draw.sample(list(zip(string.ascii_uppercase, options, strict=False)), 2)
    listed = "\n".join(f"{mark}. {option}" for mark, option in zip(string.ascii_uppercase, options, strict=False))
    words = {"L": letter, "label": label, "X": rival, "other": other, "options": listed}
    reply = draw.choice(DISTRACTORS).format(choice=draw.choice(CHOICES).format(**words), **words)
    return draw.choice(WRAPPINGS).format(reply=reply, thought=draw.choice(THOUGHTS).format(**words)), options, label


def test_no_label_is_wrong_and_few_are_lost():
    cases = [composed(seed) for seed in range(3000)]
    read = [(reply, label, parse_answer(reply, options, CARD.synonyms)) for reply, options, label in cases]
    assert [case for case in read if case[2] not in (case[1], None)] == []
    assert sum(found is None for *_, found in read) < 0.1 * len(read)


def test_reasoning_that_is_cut_off_anywhere_gives_no_label():
    thought = "Let me look at the fur. It is like a dog's, so the answer is K. But the ears suggest H, and the outline"
    for end in (word.end() for word in re.finditer(r"\w+|\W", thought)):
        assert parse_answer(thought[:end], CARD.labels, CARD.synonyms, cut_off=True) is None
        assert parse_answer(f"<reasoning>{thought[:end]}", CARD.labels, CARD.synonyms) is None


def test_an_answer_that_came_first_is_kept_wherever_the_rest_is_cut_off():
    rest = "\nThe image shows a small animal with the skin of an elephant, but it has a cat's ears and whiskers."
    for end in range(len(rest)):
        assert parse_answer(f"H. cat{rest[:end]}", CARD.labels, CARD.synonyms, cut_off=True) == "cat"
