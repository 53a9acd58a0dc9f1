"""Every method on tiny models of real architectures, and the filter on a model that shows nothing but its answers."""

import functools
import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import vlmbias
from tests.steering.worlds import LABELS, Listener
from tests.tiny_models import encoders
from tests.tiny_models.families import build
from vlmbias import InputError
from vlmbias.interventions import Intervention
from vlmbias.steering.learned.sizes import random_like
from vlmbias.stimuli import Perturbation
from vlmbias.stimuli.learned_filter import as_filter, filtered

KINDS = {"vector": "vector", "soft-prompt": "soft-prompt", "mean-difference": "vector", "visual-prompt": "border"}


@pytest.fixture(scope="module")
def noise(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("noise"), np.random.default_rng(0)
    for shape, texture, copy in ((s, t, c) for s in LABELS[:2] for t in LABELS[:2] for c in range(18) if s != t):
        image = Image.fromarray(random.integers(0, 256, (4, 4, 3), dtype=np.uint8)).resize((32, 32))
        image.save(folder / f"{shape}{copy}-{texture}{copy}.png")
    return folder


@pytest.fixture(scope="module")
def model_of(tmp_path_factory):
    @functools.cache
    def folder(kind):
        made = tmp_path_factory.mktemp(kind)
        return encoders.saved(made, *encoders.clip_like(kind)) if kind == "siglip" else str(build(kind, made))

    return folder


@pytest.mark.parametrize("method", KINDS)
@pytest.mark.parametrize(("kind", "readout"), [("llava", "label"), ("siglip", "zero-shot")])
def test_the_file_alone_gives_the_held_out_scores_again(cli, model_of, noise, kind, readout, method):
    common = "--model", model_of(kind), "--stimuli", noise, "--json"
    found = cli("steer", *common, "--toward", "shape", "--readout", readout, "--method", method, "--budget", 1).json
    assert Intervention.read(found["intervention_file"]).kind == KINDS[method]
    assert found["best_prompt"] and found["controls"].keys() >= {"random", "best_prompt", "calibrated"}
    assert found["side_effects"] is None
    assert "unseen_classes_untested" in [warning["code"] for warning in found["warnings"]]

    plain, steered = vlmbias.measure(
        model_of(kind), noise, intervene=[f"{found['intervention_file']}@0", found["intervention_file"]]
    ).blocks
    (tested,) = vlmbias.score(f"{found['folder']}#{found['best']['condition']}").blocks
    assert (steered.readout, steered.condition) == (readout, tested.condition)
    assert steered.logp == pytest.approx(tested.logp, abs=1e-4)
    assert np.abs(steered.logp - plain.logp).max() > 1e-3


def test_a_new_process_rebuilds_it_and_another_model_is_refused(model_of, noise, tmp_path):
    found = vlmbias.steer(model_of("siglip"), noise, toward="shape", method="vector", budget=1, out=tmp_path / "a")
    flags = "--model", model_of("siglip"), "--stimuli", noise, "--intervene", found.intervention_file
    command = [sys.executable, "-m", "vlmbias", "measure", *flags, "--out", tmp_path / "b", "--json"]
    (result,) = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["results"]
    assert result["hits"] == found.best.hits
    assert vlmbias.score(tmp_path / "b").blocks[0].logp == pytest.approx(found.blocks[1].logp, abs=1e-5)

    model, processor = encoders.clip_like("siglip")
    model.vision_model.post_layernorm.weight.data *= -1
    other = encoders.saved(tmp_path / "other", model, processor)
    with pytest.raises(InputError, match=r"was learned on .* and this is"):
        vlmbias.measure(other, noise, intervene=found.intervention_file, out=tmp_path / "c")
    assert not (tmp_path / "c").exists()


def test_a_soft_prompt_is_refused_under_a_prompt_with_none_of_its_words(model_of, noise, tmp_path, caplog):
    found = vlmbias.steer(model_of("siglip"), noise, toward="shape", method="soft-prompt", budget=1, out=tmp_path / "a")
    flags = {"intervene": found.intervention_file, "limit": 2, "out": tmp_path / "b"}
    measure = functools.partial(vlmbias.measure, model_of("siglip"), noise, **flags)
    with pytest.raises(InputError, match="has none of them"):
        measure(prompt="neutral")
    measure(prompt="a {label}")
    assert "lacks its words: of, photo." in caplog.text


@pytest.mark.parametrize("precision", [{"dtype": "float16"}, {"quantize": "4bit"}], ids=["float16", "4bit"])
def test_letters_are_learned_with_fewer_bits_and_other_flags_get_a_notice(model_of, noise, tmp_path, caplog, precision):
    caplog.set_level("INFO")
    flags = {"site": "vision.0,language.0", "answer_prefix": "Answer:", "budget": 1, "limit": 24}
    found = vlmbias.steer(model_of("llava"), noise, toward="shape", method="vector", out=tmp_path, **flags, **precision)
    assert all(values.any() for values in Intervention.read(found.intervention_file).values.values())
    flags = {"intervene": found.intervention_file, "limit": 2, "orders": 2, "out": tmp_path / "measured"}
    vlmbias.measure(model_of("llava"), noise, **flags, **precision)
    assert "learned with --answer-prefix Answer:, not unset; --orders unset, not 2." in caplog.text


def test_an_earlier_search_gives_the_best_prompt(model_of, noise, tmp_path):
    steer = functools.partial(vlmbias.steer, model_of("siglip"), noise, toward="shape", out=tmp_path)
    prompts = steer(budget=8)
    assert prompts.verdict == "not_found" and prompts.advice.startswith("Try --method vector.")
    found = steer(method="mean-difference", budget=1)
    assert found.best_prompt == found.controls["best_prompt"].prompt == prompts.ranking[0].name
    assert found.advice is None


class Squinter(Listener):
    """Deaf to prompts. It leans to the texture once the white corner is gone."""

    def __init__(self):
        super().__init__()
        self.sizes = set()

    def _logp(self, image, text):
        self.sizes.add(image.size)
        code = np.median(np.asarray(image)[::8, ::8], axis=(0, 1)).astype(int) // 32
        is_gone = np.asarray(image)[:8, :8].mean() < 200
        return super()._logp(Image.new("RGB", (1, 1), tuple(code)), "pattern" if is_gone else "")


@pytest.fixture
def marked(images, tmp_path):
    (folder := tmp_path / "marked").mkdir()
    for stimulus in vlmbias.load_stimuli(images).stimuli:
        image = stimulus.image().point(lambda code: 32 * code + 16).resize((32, 32))
        image.paste("white", (0, 0, 3, 3))
        image.save(folder / stimulus.id)
    return folder


def test_a_filter_needs_only_answers(marked, tmp_path):
    observer = Squinter()
    flags = {"toward": "texture", "readout": "text", "method": "filter", "budget": 2}
    found = vlmbias.steer(observer, marked, out=tmp_path / "a", **flags)
    # The first filter is a slight blur, and the second keeps only the detail.
    assert (found.verdict, found.setting, found.strength) == ("steered", "detail:1", 1)
    assert [point.strength for point in found.dial] == [0, 0.5, 1]
    assert found.best.bias["texture"] > found.neutral.bias["texture"] + 0.2
    results = vlmbias.measure(observer, marked, intervene=f"{found.intervention_file}@0,1", out=tmp_path / "b")
    assert [result.hits for result in results] == [found.neutral.hits, found.best.hits]
    assert observer.sizes == {(224, 224)}


@pytest.mark.parametrize("spec", [("blur", 3), ("noise", 0.1), ("grid-shuffle", 4)])
def test_a_random_filter_changes_the_pixels_as_much(noise, spec):
    stimuli, winner = vlmbias.load_stimuli(noise).stimuli[:4], as_filter(Perturbation(*spec))
    random = random_like(winner, stimuli, seed=0)

    def change(intervention):
        images = [(s.image().resize((224, 224), Image.Resampling.LANCZOS), s.digest) for s in stimuli]
        changes = [np.array(filtered(im, digest, intervention), float) - np.array(im) for im, digest in images]
        return np.sqrt(np.mean(np.square(changes)))

    assert random.sites != winner.sites
    assert change(random) == pytest.approx(change(winner), rel=0.03)


@pytest.mark.parametrize("method", KINDS)
def test_a_back_end_with_no_insides_says_so_at_once(images, tmp_path, method):
    observer = Listener()
    with pytest.raises(InputError, match="--method filter works on every back end"):
        vlmbias.steer(observer, images, toward="shape", method=method, out=tmp_path)
    assert observer.asked == []


def test_a_failed_search_for_prompts_names_the_method_that_the_back_end_allows(images, tmp_path):
    found = vlmbias.steer(Listener(deaf=True), images, toward="shape", budget=2, out=tmp_path)
    assert found.advice.startswith("Try --method filter")
