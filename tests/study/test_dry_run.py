"""A dry run imports no model library, and counts what the real run then finds."""

import contextlib
import json
import re

import pytest
import transformers as hf
from transformers.models.auto import modeling_auto

import vlmbias
from tests.processes import start
from tests.simulated import LABELS, write_set
from tests.tiny_models import build, encoders
from vlmbias.observers.checkpoints.finding import Checkpoint
from vlmbias.observers.opening import _transformers_kind, open_observer
from vlmbias.observers.outline import CLASSIFIER, CLIP_LIKE, VLM, abilities_in
from vlmbias.options import ModelOptions
from vlmbias.runs.folder import RunFolder
from vlmbias.study.design import read_study
from vlmbias.study.worker import Order, carry_out

MODEL_LIBRARIES = {"torch", "transformers", "timm", "open_clip", "sentence_transformers", "vllm", "matplotlib"}
STUDY = """
stimuli = "set"
prompt = ["neutral", "texture"]
readouts = ["letter", "label", "text", "caption"]
embedder = "sentence-transformers/all-MiniLM-L6-v2"
max_tokens = 2
models = [
    {{ model = "{models}/vlm" }},
    {{ model = "{models}/clip", prompt = ["neutral", "ensemble"], orders = 2 }},
    {{ model = "{models}/classifier", perturb = ["blur:1", "blur:2"] }},
    {{ model = "timm:resnet18.a1_in1k" }},
]
"""


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    build("llava", folder / "vlm")
    encoders.saved(folder / "clip", *encoders.clip_like("clip"))
    encoders.saved(folder / "classifier", *encoders.hf_classifier(encoders.imagenet_names()))
    return folder


@pytest.fixture
def study(tmp_path):
    encoders.write_stimuli(tmp_path / "set")
    return tmp_path / "study.toml"


def with_imports(*arguments):
    """What the command prints, and the packages that it or its children import."""
    process = start(*arguments, PYTHONPROFILEIMPORTTIME="1")
    out, err = process.communicate()
    assert process.returncode == 0, [line for line in err.splitlines() if not line.startswith("import time")]
    return out, set(re.findall(r"^import time:.*\| +(\w+)", err, re.MULTILINE))


def really_run(study):
    """For each model, what a dry run should have said: `pending` is the number of trials that were then saved."""

    def saved(name):
        return sum(len(RunFolder(folder).done()) for folder in (study.parent / "runs" / name).glob("*"))

    found = []
    with contextlib.chdir(study.parent):
        for entry in read_study(study).entries:
            before = saved(entry.name)
            progress = carry_out(Order(entry=entry, out=study.parent / "runs", mode="run"))
            progress.pending = saved(entry.name) - before
            found.append(progress.model_dump(exclude={"shown"}) | {"results": []})
    return found


def counted(study):
    return vlmbias.run_study(study, dry_run=True).model_dump()["models"]


def test_empty_partial_and_complete_folders_are_counted_with_no_model_library(models, study):
    pending = []
    for limit in (2, 5, 5):
        study.write_text(f"limit = {limit}" + STUDY.format(models=models))
        out, imported = with_imports("run", study, "--dry-run", "--json")
        assert "pandas" in imported
        assert not imported & MODEL_LIBRARIES
        counts = json.loads(out)["models"]
        assert counts == really_run(study)
        pending.append([model["pending"] for model in counts])
    assert pending == [[16, 4, 4, 2], [24, 6, 6, 3], [0, 0, 0, 0]]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"dtype": "bfloat16"}, "with dtype float32"),
        ({"model": "./other"}, "with model"),
        ({"cues": ["texture", "shape"]}, "other stimuli"),
        ({}, "with revision"),
    ],
)
def test_a_folder_that_the_real_run_would_refuse_is_not_counted_as_done(study, change, cause):
    def write(**keys):
        keys = {"model": "./clip", "name": "m", "stimuli": "set"} | keys
        study.write_text("\n".join(["[[models]]", *(f"{key} = {json.dumps(value)}" for key, value in keys.items())]))

    for name in ("clip", "other"):
        encoders.saved(study.parent / name, *encoders.clip_like("clip"))
    write()
    really_run(study)
    write(**change)
    if not change:
        encoders.saved(study.parent / "clip", *encoders.clip_like("siglip"))
    (model,) = counted(study)
    assert cause in model["errors"][0]
    assert [model] == really_run(study)


@pytest.mark.parametrize("labels", [LABELS, encoders.LABELS], ids=["not ImageNet's", "ImageNet's"])
def test_a_classifier_with_classes_of_its_own_is_counted(study, labels):
    write_set(study.parent / "animals")
    encoders.saved(study.parent / "own", *encoders.hf_classifier(labels))
    for limit, pending in ((2, 2), (5, 3)):
        study.write_text(f'models = ["./own"]\nlimit = {limit}\nstimuli = "{"animals" if labels == LABELS else "set"}"')
        (model,) = counted(study)
        assert (model["pending"], model["errors"]) == (pending, [])
        assert [model] == really_run(study)


def test_a_broken_image_is_left_to_the_real_run(models, study):
    image = study.parent / "set" / "bear1-cat1.png"
    image.write_bytes(image.read_bytes()[:60])
    study.write_text(f'models = ["{models}/clip"]\nstimuli = "set"')
    assert counted(study)[0]["pending"] == 6
    assert "bear1-cat1.png" in really_run(study)[0]["errors"][0]


@pytest.mark.parametrize(("name", "abilities"), [("vlm", VLM), ("clip", CLIP_LIKE), ("classifier", CLASSIFIER)])
def test_an_outline_can_do_what_its_observer_can(models, name, abilities):
    assert abilities_in(json.loads((models / name / "config.json").read_text())) == abilities
    assert open_observer(str(models / name), ModelOptions()).abilities == abilities


def test_no_model_of_transformers_is_outlined_as_another_kind():
    observers = {VLM: "VlmObserver", CLIP_LIKE: "ClipObserver", CLASSIFIER: "ClassifierObserver"}
    seen = set()
    for table in (table for name, table in vars(modeling_auto).items() if re.fullmatch("MODEL_.*_NAMES", name)):
        for kind, classes in table.items():
            config = {"model_type": kind, "architectures": [classes] if isinstance(classes, str) else classes}
            if abilities := abilities_in(config | {"vision_config": {}}):
                with contextlib.suppress(vlmbias.InputError):  # the real run refuses it, and gives no other count
                    opened = _transformers_kind(Checkpoint(kind, "", config, "config.json", is_local=True))
                    if "vision_config" in hf.CONFIG_MAPPING[kind].sub_configs or abilities != VLM:
                        assert opened.endswith(observers[abilities]), config
                        seen.add(abilities)
    assert seen == observers.keys()


def test_help_imports_no_large_library():
    commands = re.findall(r"^│ ([a-z]+) ", with_imports("--help")[0], re.MULTILINE)
    assert {"measure", "run", "stimuli"} <= set(commands)
    for command in commands:
        assert not with_imports(command, "--help")[1] & {"pandas", "scipy", *MODEL_LIBRARIES}, command
