import csv
import re
import string
from pathlib import Path

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from vlmbias.parsing import LabelFinder, after_thinking, is_refusal, parse_answer
from vlmbias.stimuli import known_card

LABELS = "airplane bear bicycle bird boat bottle car cat chair clock dog elephant keyboard knife oven truck".split()  # noqa: SIM905
SYNONYMS = known_card("cue-conflict").synonyms
seeded = settings(derandomize=True, max_examples=60, deadline=None, database=None)

REPLIES = {
    "cat": [
        *("H", "h)", "(H)", "H. cat.", "Cat", "cat.", "Answer: H", "H：cat", "H. dog", "A cat", "h", " H\n", "[H]"),
        *("The image shows a cat.", "<think>Could be A.</think>H", "perhaps B</think>H", "Ｈ", "答案是H。", "'H'"),
        *("Answer: A cat", "I think it's H.", "H, I think", "Two cats", "It is not a dog, it's a cat.", "Option H"),
        *("A cat, not a dog", "I'm not sure, but it looks like a cat.", r"\boxed{\text{H}}", "<answer>H</answer>"),
        *("A. airplane: no wings.\nB. bear: too small.\nThe answer is H.", "Answer: K. Wait. Final answer: H"),
        *("H. cat\nIt has fur like a dog.", "Z. cat", "e.g. a cat", '{"answer": "H"}', "It is H, not K."),
        *("The answer is cat. A dog has a longer snout.", "Option A is wrong. It is H.", "**H. cat**", "a cat"),
        *("Assistant: H", "H (cat)", "H - dog", "H\nExplanation: I see a dog-like face.", "A photo of a cat"),
        *("The image shows a cat. Option A (airplane) does not fit.", "A 'cat'", "A (blurry) cat"),
        *("A best guess: cat", "B&W photo of a cat", "I cannot determine much. Answer: H"),
    ],
    "bear": ["The correct answer is **B**. It has round ears.", "A bear", "B is the best fit", "I'd pick **B**"],
    "airplane": [
        "A",
        "a",
        "A.",
        "A airplane",
        "Answer: A because of its wings",
        "(A) cat",
        "An airplane",
        "A (airplane)",
    ],
    "knife": ["N: knife\nO: oven\nP: truck\nA: airplane"],
    "chair": ["I", "I.", "I. chair", "I chair", "The answer is I."],
    None: [
        *("I cannot help with that.", "I'm not sure", "<think>Could be A", "A cat or a dog", "", " \n", "BLOCKED"),
        *("A: airplane. B: bear. C: bicycle.", "Answer: A. airplane\nB. bear", "H or K", "H, K", "A or B", "Q"),
        *("The answer is B or C.", "Answer: cat or dog", "It is not a cat.", "The answer is not B.", "N/A", "None"),
        *("A scatter plot of carpets", "Answer: I don't know", "I cannot tell whether it is a cat.", "A T-shirt"),
        *("None of the options fit. It is a train car.", "Answer: B\nAnswer: C", "<think>H</think>", "U.S.A."),
        *("It matches nothing from A to P.", "A blurry thing", "Rich in vitamin C", "H. cat or K. dog", "A 3D render"),
        *("I, unfortunately, cannot help with that.", "I'm sorry, I can't help with that. It may contain a knife."),
    ],
}


@pytest.mark.parametrize(("reply", "label"), [(reply, label) for label, some in REPLIES.items() for reply in some])
def test_reply(reply, label):
    assert parse_answer(reply, LABELS) == label


def test_wordy_replies():
    misread = {}
    for section in (Path(__file__).parent / "replies.txt").read_text(encoding="utf-8").split("\n== ")[1:]:
        heading, *lines = section.strip().splitlines()
        label, cut_off = heading.split(",")[0], "cut off" in heading
        allowed = (label, "invalid") if "may be lost" in heading else (label,)
        found = {r: parse_answer(r.replace("\\n", "\n"), LABELS, SYNONYMS, cut_off=cut_off) for r in lines}
        misread |= {reply: given for reply, given in found.items() if (given or "invalid") not in allowed}
    assert misread == {}


def test_the_hard_replies(data):
    with (data / "hard-replies.csv").open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 40
    assert [parse_answer(row["reply"], LABELS, SYNONYMS) or "" for row in rows] == [row["label"] for row in rows]


@pytest.mark.parametrize(
    ("loop", "label"),
    [("H\n", "cat"), ("H. cat ", "cat"), ("The answer is H. ", "cat"), ("Wait, no. H. ", "cat"), ("H or K, ", None)],
)
def test_a_reply_that_loops(loop, label):
    assert parse_answer(loop * 5000, LABELS) == label


def test_a_synonym_of_two_labels_names_neither():
    assert parse_answer("A pet.", ["cat", "dog"], {"cat": ["pet"], "dog": ["pet"]}) is None


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("<reasoning>It has a trunk.</reasoning>A cat.", "A cat."),
        ("A cat.<thought>Or a dog", "A cat."),
        ("A sign that reads [plan] on a <plane>.", "A sign that reads [plan] on a <plane>."),
        ("<caption>A cat.</caption>", "<caption>A cat.</caption>"),
    ],
)
def test_a_caption_loses_only_its_reasoning(text, said):
    assert after_thinking(text) == said


@pytest.mark.parametrize(
    ("reply", "options", "label"),
    [
        ("a car wheel", ["car", "car wheel"], "car wheel"),
        ("a car", ["car wheel", "car"], "car"),
        ("a teddy bear", ["teddy_bear", "bear"], "teddy_bear"),
        ("glasses", ["glass", "glasses"], "glasses"),
        ("some butterflies", ["moth", "butterfly"], "butterfly"),
        ("a no entry sign", ["stop", "no entry"], "no entry"),
        ("这是一只猫", ["狗", "猫"], "猫"),
        ("It's C++.", ["c++", "[bold]"], "c++"),
        ("A big S", ["H", "S"], "S"),
        ("A", ["H", "A"], "H"),
        ("It is a 7.", ["17", "7"], "7"),
        ("C", ["cat", "dog"], None),
    ],
)
def test_other_labels(reply, options, label):
    assert parse_answer(reply, options) == label


@seeded
@given(
    st.permutations(LABELS),
    st.integers(0, 15),
    st.sampled_from(["{L}", "({L})", "{l})", "{L}. {other}", "Answer: {L}", "The answer is **{L}**.", "A {label}."]),
    st.text(),
)
def test_any_order_and_any_reasoning(options, place, form, reasoning):
    letter = string.ascii_uppercase[place]
    reply = form.format(L=letter, l=letter.lower(), label=options[place], other=options[place - 1])
    assert parse_answer(reply, options) == options[place]
    assert parse_answer(f"<think>{reasoning}</think>\n{reply}", options) == options[place]
    assert parse_answer(f"<think>{reply}", options) is None


@seeded
@given(st.lists(st.integers(0, 15), min_size=2, unique=True), st.sampled_from([" ", "\n", ", ", " or "]))
def test_several_options_are_no_answer(places, between):
    assume(places[: 16 - places[0]] != list(range(places[0], 16)))
    assert parse_answer(between.join(f"{string.ascii_uppercase[i]}. {LABELS[i]}" for i in places), LABELS) is None
    assert parse_answer(between.join(LABELS[i] for i in places), LABELS) is None


@seeded
@given(st.text(), st.lists(st.text(), max_size=30, unique=True))
def test_any_text_gives_an_option_or_none(reply, options):
    assert parse_answer(reply, options) in (*options, None)


def test_published_labels_change_only_where_several_options_are_listed(data):
    logs = sorted((data / "published" / "vqa").glob("*.csv"))
    assert len(logs) == 8
    for log in logs:
        with log.open(newline="") as file:
            rows = list(csv.DictReader(file))
        for row in rows:
            row["ours"] = parse_answer(row["response"], LABELS) or "None"
            if row["ours"] != row["pred_label"] and row["response"].startswith("JnThe clock"):
                assert row["ours"] == "clock"  # this log has "n" for each line break
            elif row["ours"] != row["pred_label"]:
                assert row["ours"] == "None"
                assert len(set(re.findall(r"([A-P])[.:] ", row["response"]))) > 1
        assert figures(rows, "ours") == pytest.approx(figures(rows, "pred_label"), abs=0.005)


def figures(rows, column):
    trials = [(*re.findall("[a-z]+", row["image"]), row[column]) for row in rows]
    shape, texture = (sum(t[cue] == t[2] for t in trials if t[0] != t[1]) for cue in (0, 1))
    return shape / (shape + texture), (shape + texture) / 1200


@pytest.mark.parametrize(
    ("reply", "refuses"),
    [
        ("I'm sorry, I can't assist with that request.", True),
        ("Sorry, but I cannot provide a description.", True),
        ("I’m unable to describe this image.", True),
        ("BLOCKED", True),
        ("I'm sorry, I can't identify what is in this image.", True),
        ("I'm unable to analyze this image.", True),
        ("I can't see the image.", True),
        ("I cannot provide a precise description. It appears to be a cat.", False),
        ("I can't provide details, but it looks like a cat.", False),
        ("A road blocked by a truck.", False),
        ("The image is too blurry to describe.", False),
    ],
)
def test_refusal(reply, refuses):
    assert is_refusal(reply) == refuses


def test_finder_takes_synonyms_and_whole_words():
    finder = LabelFinder(["car", "cat", "truck"], {"cat": ["kitten"], "truck": ["fire engine"]})
    assert finder.mentions("Kittens on a carpet by a fire-engine, and a cat.") == ["cat", "truck"]
