"""`vllm serve` as an endpoint, against plain transformers."""

import io
import json
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.observers.vllm.real import conversation
from tests.observers.vllm.real.reference import MODEL
from vlmbias.observers.base import Question
from vlmbias.observers.chat_model import open_chat_model
from vlmbias.observers.endpoint.observer import EndpointObserver
from vlmbias.observers.opening import open_observer
from vlmbias.options import ModelOptions

pytestmark = pytest.mark.vllm


@pytest.fixture
def key_variable(server_process):
    return f"VLMBIAS_KEY_127_0_0_1_{server_process[1]}"


@pytest.fixture
def measure(cli, base_url, key_variable, stimuli, monkeypatch):
    monkeypatch.setenv(key_variable, "key-of-the-test")

    def call(*arguments, model=MODEL):
        common = ("--model", f"openai:{model}", "--base-url", base_url, "--stimuli", stimuli, "--out", "run", "--json")
        return cli("measure", *common, *arguments)

    return call


def test_exact_letters(measure, cli, reference, images):
    [result] = measure("--orders", 1).json["results"]
    assert (result["readout"], result["n"], result["invalid"]) == ("letter", 3, 0)
    record = json.loads(Path("run/run.json").read_text())
    assert record["observer"]["preprocessing"]["logprobs"] == "exact"
    [served] = record["served"].values()
    # Offline, vLLM names the model's folder in the Hub's cache instead of its id.
    assert MODEL.rpartition("/")[2] in served["weights"] and len(served["logp"]) == 26
    [prompt] = record["conditions"][0]["rendered"]
    trials = pd.read_csv(io.StringIO(cli("export", "run").out)).sort_values("id")
    for image, (_, trial) in zip(images, trials.iterrows(), strict=True):
        lead_in = " Answer:" if "Answer:" in trial["response"] else ""
        got = trial[["logp_circle", "logp_square", "logp_triangle"]].to_numpy(float)
        np.testing.assert_allclose(got, reference.letters(image, prompt, lead_in, "ABC"), atol=1e-3)


def test_a_whole_conversation(base_url, key_variable, monkeypatch, reference, stimuli, tmp_path):
    monkeypatch.setenv(key_variable, "key-of-the-test")
    said, letters = [], EndpointObserver._letters
    monkeypatch.setattr(EndpointObserver, "_letters", lambda *given: said.append(letters(*given)) or said[-1])
    block = conversation.measure(f"openai:{MODEL}", stimuli, tmp_path, base_url=base_url)
    lead_in = " Answer:" if "Answer:" in said[-1].response else ""
    conversation.check(block, stimuli, reference.model, reference.processor, lead_in)


def test_text_and_caption(measure):
    [text] = measure("--readout", "text", "--orders", 1).json["results"]
    embedder = ("--embedder", "sentence-transformers/all-MiniLM-L6-v2")
    [caption] = measure("--readout", "caption", "--max-tokens", 12, *embedder).json["results"]
    for result in (text, caption):
        assert (result["n"], result["invalid"], result["complete"]) == (3, 0, True)
        assert result["hits"]["shape"] >= 2


def test_the_servers_sampling_defaults_do_not_reach_the_model(base_url, key_variable, monkeypatch, reference, images):
    monkeypatch.setenv(key_variable, "key-of-the-test")
    text = "Describe the image. Is the image a red circle on a white background?"
    questions = [
        Question(text, max_tokens=10),
        *(Question(text, max_tokens=6, temperature=1.5, seed=n) for n in (1, 2)),
    ]

    def replies(*options):
        with closing(open_observer(f"openai:{MODEL}", ModelOptions(base_url=base_url, engine_option=options))) as model:
            return model.generate(images[:1], questions)[0]

    (greedy, *drawn), (penalised, *narrowed) = replies(), replies("neutral_sampling=false")
    assert greedy == reference.reply(images[0], text, "", 10) != penalised
    assert (len(set(drawn)), len(set(narrowed))) == (2, 1)


def test_nor_do_they_reach_a_judge_or_a_proposer(base_url, key_variable, monkeypatch, reference):
    monkeypatch.setenv(key_variable, "key-of-the-test")
    text = "Repeat this: the cat sat on the mat, the cat sat on the mat, the cat sat on the mat."
    asked = [[{"role": "user", "content": text}]]
    with closing(open_chat_model(f"openai:{MODEL}", base_url)) as judge:
        assert judge.reply(asked, max_tokens=12) == [reference.reply(None, text, "", 12)]
    with closing(open_chat_model(f"openai:{MODEL}", base_url)) as proposer:
        assert len(set(proposer.reply(asked * 3, max_tokens=6, temperature=1.5))) == 3


def test_a_wrong_model_or_key(measure, key_variable, monkeypatch):
    refused = measure(model="another")
    assert refused.status == 2 and "does not serve another" in refused.err
    monkeypatch.setenv(key_variable, "some-other-key")
    refused = measure(model="another")
    assert refused.status == 2 and f"refuses the key. Check {key_variable}" in refused.err


def test_a_prompt_that_is_too_long(measure):
    failed = measure("--prompt", "Say a word. " * 200)
    assert failed.status == 1 and "HTTP 400" in failed.err and "512" in failed.err
