"""A question with earlier turns, as the endpoint gets it and as a run records it."""

import base64
import io
from contextlib import closing

import pytest
from PIL import Image

import vlmbias
from tests.observers.endpoint.faulty_endpoint import Response, completion, failure
from tests.simulated import write_set
from vlmbias.errors import InputError
from vlmbias.observers.base import Question, Turn
from vlmbias.observers.opening import open_observer
from vlmbias.options import ModelOptions

EXAMPLE, ANT, BEE = (Image.new("RGB", (8, 8), colour) for colour in [(1, 2, 3), (0, 0, 0), (60, 0, 0)])
EARLIER = (Turn("system", "Be brief."), Turn("user", "And this?", EXAMPLE), Turn("assistant", "B"))
TEXT = "A. ant\nB. bee"


@pytest.fixture
def observer(server):
    with closing(open_observer("openai:m", ModelOptions(base_url=server.url, concurrency=1))) as opened:
        yield opened


def spelled_out(message):
    """The role, then an image's colour if there is an image, then the text."""
    if isinstance(message["content"], str):
        return message["role"], message["content"]
    image, text = message["content"]
    png = base64.b64decode(image["image_url"]["url"].removeprefix("data:image/png;base64,"))
    return message["role"], Image.open(io.BytesIO(png)).getpixel((0, 0)), text["text"]


@pytest.mark.parametrize("ability", ["generate", "score_letters"])
def test_earlier_turns_go_in_order_before_the_stimulus(observer, server, ability):
    assert observer.takes_turns
    questions = [Question(TEXT, choices=("A", "B"), earlier=EARLIER), Question(TEXT, choices=("A", "B"))]
    rows = getattr(observer, ability)([ANT, BEE], questions)
    assert [[getattr(each, "response", each) for each in row] for row in rows] == [["Answer: A"] * 2, ["Answer: B"] * 2]
    earlier = [("system", "Be brief."), ("user", (1, 2, 3), "And this?"), ("assistant", "B")]
    ant, bee = ("user", (0, 0, 0), TEXT), ("user", (60, 0, 0), TEXT)
    sent = [list(map(spelled_out, request.body["messages"])) for request in server.trials]
    assert sent == [[*earlier, ant], [*earlier, bee], [ant], [bee]]


def test_each_turn_is_rendered_with_its_role_and_its_image(observer):
    assert observer.render(Question("What?")) == "What?"
    assert observer.render(Question("What?", earlier=EARLIER)).splitlines() == [
        "system: Be brief.",
        f"user: [image {EARLIER[1].image_digest[:12]}] And this?",
        "assistant: B",
        "user: What?",
    ]


def test_a_control_token_in_an_earlier_turn_is_refused(observer):
    with pytest.raises(InputError, match="holds <image>"):
        observer.render(Question("What?", earlier=(Turn("system", "Look at <image>."),)))


def counting(server, kept):
    """Has the server count the characters of the messages that its template would keep."""

    def answer(request):
        count = len(str(kept(request.body["messages"])))
        return Response(body=server.answer(request) | {"usage": {"prompt_tokens": count}})

    server.fault = answer


def only_texts(messages):
    return [m["content"] if isinstance(m["content"], str) else m["content"][1]["text"] for m in messages]


@pytest.mark.parametrize(
    ("kept", "message"),
    [
        (lambda messages: [m for m in messages if m["role"] != "system"], "leaves out a system"),
        (only_texts, "one image"),
    ],
)
def test_a_server_that_drops_a_turn_or_an_image_is_noticed(observer, server, kept, message):
    counting(server, kept)
    with pytest.raises(InputError, match=message):
        observer.generate([ANT], [Question(TEXT, earlier=EARLIER)])
    counting(server, list)
    assert observer.generate([ANT], [Question(TEXT, earlier=EARLIER)]) == [["Answer: A"]]


def test_a_server_that_refuses_several_images_leaves_no_condition_behind(server, tmp_path):
    server.fault = lambda request: failure(400, "At most 1 image(s)") if len(request.body["messages"]) > 1 else None
    flags = {"base_url": server.url, "limit": 2, "out": tmp_path / "run"}
    vlmbias.measure("openai:m", stimuli := write_set(tmp_path / "set"), **flags)
    with pytest.raises(InputError, match=r"does not take the worked examples of --shots.*At most 1 image"):
        vlmbias.measure("openai:m", stimuli, shots=1, **flags)
    assert [result.condition for result in vlmbias.score(tmp_path / "run")] == ["neutral"]


@pytest.mark.parametrize("field", ["reasoning", "reasoning_content"])
def test_reasoning_that_was_cut_off_goes_back_as_a_turn(server, tmp_path, field):
    def think(request):
        if request.is_trial and len(request.body["messages"]) == 1:
            return Response(body=completion(None, finish="length", **{field: f"Red is {request.pixel[0]}, <image> so"}))
        return None

    server.fault, stimuli = think, write_set(tmp_path / "set")
    found = vlmbias.measure("openai:m", stimuli, base_url=server.url, readout="reasoned", out=tmp_path / "run")
    assert (found[0].invalid, found[0].cut_off, found[0].hits) == (0, 24, {"shape": 24, "texture": 0})
    assert set(found.trials["response"]) == {f"<think>Red is {red}, <image> so</think>" for red in (0, 60, 120, 180)}
    for request in (each for each in server.trials if len(each.body["messages"]) > 1):
        assert list(map(spelled_out, request.body["messages"][1:])) == [
            ("assistant", f"Red is {request.pixel[0]}, < image> so"),
            ("user", "Answer with the option's letter from the given choices directly."),
        ]


def test_a_refusal_to_reason_is_an_invalid_trial(server, tmp_path):
    server.fault = lambda request: Response(body=completion(None, refusal="No.")) if request.is_trial else None
    flags = {"base_url": server.url, "readout": "reasoned", "limit": 4, "out": tmp_path / "run"}
    found = vlmbias.measure("openai:m", write_set(tmp_path / "set"), **flags)
    assert (found[0].invalid, set(found.trials["response"]), len(server.trials)) == (4, {"BLOCKED"}, 4)
