"""Every Python snippet of the manual runs as it is written. A page has one test, which gives it what it assumes."""

import itertools
import re
import shutil
import textwrap
from pathlib import Path

import numpy
import pandas
import pytest
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor

import vlmbias
from tests.documented.oracle import Oracle
from tests.processes import ROOT
from tests.simulated import PixelReader, write_set
from tests.tiny_models import encoders, families
from vlmbias.interventions import Intervention, Site

SNIPPET = re.compile(r"^ *```+ *py.*\n((?s:.*?))^ *```", re.MULTILINE | re.IGNORECASE)
MANUAL = [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]
PAGES = {page.stem: page for page in MANUAL if SNIPPET.search(page.read_text())}

pytestmark = pytest.mark.usefixtures("workplace")


def run_page(name, **assumed):
    """Runs the page's snippets in order, and returns the names that they leave."""
    text, names = PAGES[name].read_text(), {"__name__": "__main__", "vlmbias": vlmbias, **assumed}
    snippets = list(SNIPPET.finditer(text))
    assert snippets
    for snippet in snippets:
        above = "\n" * text.count("\n", 0, snippet.start(1))  # so that a traceback shows the page's own lines
        exec(compile(above + textwrap.dedent(snippet[1]), PAGES[name], "exec"), names)
    return names


def test_each_page_with_a_snippet_has_a_test():
    needed = {f"test_{name.lower().replace('-', '_')}" for name in PAGES}
    assert "test_commands" in needed
    assert needed <= globals().keys()


def test_benchmark(data):
    Path("model-vs-human").mkdir()
    Path("model-vs-human/raw-data").symlink_to(data / "model-vs-human")
    table = run_page("benchmark")["table"].set_index("set")
    assert table.loc["edge", "ood_accuracy"] == 22 / 160


def test_compare(data, cli):
    assert cli("score", "human", "--from", data / "human" / "neutral").status == 0
    stimuli = vlmbias.load_stimuli(data / "cue-conflict", decode=False)
    vlmbias.measure(Oracle(stimuli.sample(32, 0)), stimuli, limit=32, out="runs/a")
    names = run_page("compare")
    people = vlmbias.score("human").trials
    people = people[people["image"].isin(names["trials"]["image"])]
    shape, texture = ((people["pred_label"] == people[cue]).sum() for cue in ("shape", "texture"))
    assert len(names["trials"]) == 32
    assert names["pair"].difference["shape"] == pytest.approx(shape / (shape + texture) - 1)


def test_experiments():
    table = run_page(
        "experiments", checkpoints=[(step, Oracle(vlmbias.load_stimuli("shapes").stimuli)) for step in (0, 5)]
    )["table"]
    assert (sorted(table["step"]), table["shift"].dropna().tolist()) == ([0, 5], [0])
    assert Path("paper/series-step.pdf").is_file()


def test_look_inside(stand_in):
    stand_in("google/siglip-base-patch16-224", "siglip")
    for label, number in itertools.product(vlmbias.load_stimuli("shapes").labels, range(8)):
        Path("photos", label).mkdir(parents=True, exist_ok=True)
        noise = numpy.random.default_rng([number, *label.encode()]).integers(0, 256, (8, 8, 3), dtype=numpy.uint8)
        Image.fromarray(noise).save(f"photos/{label}/photo{number}.png")
    names = run_page("look-inside")
    assert names["layers"].n == len(names["familiar"].trials) == 120
    assert [layer.name for layer in names["resets"].layers] == ["vision.1"]
    assert Path("layers.pdf").read_bytes().startswith(b"%PDF")


def test_own_stimuli():
    stimuli = run_page("own-stimuli", first=Image.new("L", (4, 4)), second=Image.new("L", (4, 4), 9))["stimuli"]
    assert (stimuli.name, stimuli.cues, len(stimuli.labels)) == ("mine", ("form", "coat"), 3)


def test_own_model(stand_in):
    stand_in("google/siglip-base-patch16-224", "siglip")
    names = run_page("own-model", ask_my_model=lambda image, text: "It is a cat.")
    assert (names["result"].readout, names["result"].n) == ("zero-shot", 32)
    assert Path("runs/step-0/run.json").is_file()
    (result,) = vlmbias.measure(names["Mine"](), "cue-conflict")
    assert (result.model, result.readout, result.hits) == ("Mine", "text", {"shape": 2, "texture": 2})


def test_steer_by_learning():
    folder = families.build("llava", "llava")
    network, processor = AutoModelForImageTextToText.from_pretrained(folder), AutoProcessor.from_pretrained(folder)
    inputs = processor(text="USER: <image> What is it?", images=Image.new("RGB", (32, 32)), return_tensors="pt")
    width = network.config.vision_config.hidden_size
    Intervention("vector", {Site("vision.0", "image"): numpy.linspace(-50, 50, width)}).write("vector.safetensors")
    names = run_page("steer-by-learning", model=network, inputs=inputs, file="vector.safetensors")
    assert names["reply"].tolist() != network.generate(**inputs, max_new_tokens=20).tolist()


def test_probe(stand_in):
    stand_in("timm/resnet50.a1_in1k", "timm")
    for label, number in itertools.product(encoders.LABELS, (1, 2)):
        Path("photos", label).mkdir(parents=True, exist_ok=True)
        Image.effect_noise((32, 32), 50).convert("RGB").save(f"photos/{label}/{label}{number}.png")
    results = run_page("probe")["results"]
    assert results[0].curves["high-pass"].steps
    assert set(results.trials.groupby("condition").size()) == {6}


def test_commands(stand_in):
    stand_in("HuggingFaceTB/SmolVLM-500M-Instruct", "vlm")
    results = run_page("commands")["results"]
    assert [(result.prompt, result.n) for result in results] == [("neutral", 60), ("texture", 60)]
    assert len(results.trials) == 120


def test_report(stand_in):
    vlmbias.measure(stand_in("a", "siglip"))
    results = vlmbias.measure(stand_in("second-model", "timm"))
    run_page("report", results=results)
    assert Path("bias.pdf").read_bytes().startswith(b"%PDF")
    assert "second-model" in Path("report.html").read_text()
    assert {path.suffix for path in Path("paper").glob("[!.]*")} == {
        ".pdf",
        ".svg",
        ".png",
        ".csv",
        ".md",
        ".tex",
        ".txt",
    }


def test_run_folder():
    vlmbias.measure(PixelReader(), write_set(Path("set")), prompt=["neutral", "texture"], out="RUN")
    part = next(Path("RUN/trials").glob("*.parquet"))
    shutil.copy(part, part.with_stem("double"))
    assert len(run_page("run-folder", pandas=pandas)["trials"]) == 2 * 32


def test_steer_with_prompts(monkeypatch, capsys):
    sets = [vlmbias.load_stimuli(spec) for spec in ("cue-conflict", write_set(Path("mine")))]
    oracle = Oracle([stimulus for each in sets for stimulus in each.stimuli])
    for function in (vlmbias.steer, vlmbias.measure):  # the snippet leaves the model to their first default
        monkeypatch.setattr(function, "__defaults__", (oracle, *function.__defaults__[1:]))
    names = run_page("steer-with-prompts")
    assert [result.bias["texture"] for result in names["asked"]] == [0, 1, 0]
    assert "n=24, accuracy=1.0, bias={'shape': 0.0, 'texture': 1.0}" in capsys.readouterr().out
