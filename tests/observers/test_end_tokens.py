"""A label that starts another must end, and any of the model's end tokens may end it."""

import json

import pytest
from transformers import AutoProcessor

from tests.tiny_models import build
from vlmbias.observers.adapters import find_model
from vlmbias.observers.chat import ChatFormat
from vlmbias.observers.protocols import Question


@pytest.fixture(scope="module")
def gemma(tmp_path_factory):
    return build("gemma3", tmp_path_factory.mktemp("model"))


def write(folder, **files):
    folder.mkdir()
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return str(folder)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"config": {"eos_token_id": 1}, "generation_config": {"eos_token_id": [106, 7]}}, (106, 7)),
        ({"config": {"eos_token_id": 1}, "generation_config": {"eos_token_id": 0}}, (0,)),
        ({"config": {"eos_token_id": [1, 6], "text_config": {"eos_token_id": 1}}, "generation_config": {}}, (1, 6)),
        ({"config": {"eos_token_id": None, "text_config": {"eos_token_id": 2}}}, (2,)),
        ({"config": {"text_config": None}}, ()),
    ],
)
def test_the_generation_config_comes_before_the_config(tmp_path, files, expected):
    assert find_model(write(tmp_path / "model", **files)).end_tokens() == expected


@pytest.mark.parametrize(("own", "expected"), [({}, (1, 106)), ({"generation_config": {"eos_token_id": 9}}, (9,))])
def test_an_adapter_falls_back_on_its_base(tmp_path, own, expected):
    base = write(tmp_path / "base", config={"eos_token_id": 1}, generation_config={"eos_token_id": [1, 106]})
    adapter = write(tmp_path / "lora", adapter_config={"peft_type": "LORA", "base_model_name_or_path": base}, **own)
    (tmp_path / "lora/adapter_model.safetensors").touch()
    assert find_model(adapter).end_tokens() == expected


def test_a_label_may_end_with_the_turn(gemma):
    processor = AutoProcessor.from_pretrained(gemma)
    chat = ChatFormat(processor, end_tokens=find_model(str(gemma)).end_tokens())
    car, _ = chat.label_paths(Question("What is it?", "It is a", ("car", "car key")))
    assert {processor.decode(path[-1]) for path in car} == {".", ",", "\n", "<eos>", "<end_of_turn>"}


def test_end_tokens_are_those_that_the_tokenizer_has(gemma):
    processor = AutoProcessor.from_pretrained(gemma)
    assert ChatFormat(processor, end_tokens=(-1, 5, 10**6)).end_tokens == [processor.tokenizer.eos_token_id, 5]
