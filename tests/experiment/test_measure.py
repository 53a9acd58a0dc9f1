import csv
import io
import json

import numpy as np
import pandas as pd
import pytest

import vlmbias
from tests.simulated import LABELS, PixelReader, write_set
from vlmbias import InputError, VlmbiasError


@pytest.fixture
def stimuli(tmp_path):
    return write_set(tmp_path / "set")


@pytest.fixture
def measure(stimuli, tmp_path):
    def call(observer=None, **options):
        return vlmbias.measure(observer or PixelReader(), stimuli, **{"out": tmp_path / "run", **options})

    return call


@pytest.mark.parametrize("readout", ["letter", "label"])
def test_each_prompt_gives_a_row(measure, readout):
    neutral, texture, own = measure(prompt=["neutral", "texture", "Name {it} [bold]"], readout=readout)
    assert (neutral.n, neutral.left_out, neutral.hits) == (24, 8, {"shape": 24, "texture": 0})
    assert texture.bias == {"shape": 0, "texture": 1}
    assert own.prompt == "Name {it} [bold]"
    assert neutral.answer_mass == pytest.approx(0.7 + 3 * 0.09)


def test_rotated_options_are_mapped_back_to_their_labels(measure):
    observer = PixelReader()
    (result,) = measure(observer, orders=4)
    assert (result.trials, result.hits["shape"], result.flip_share) == (96, 24, 0)
    assert {text.splitlines()[1] for _, text in observer.asked} == {f"A. {label}" for label in LABELS}


def test_a_model_that_always_says_b_flips_every_answer(measure):
    class SaysB(vlmbias.Observer):
        def score_letters(self, images, questions):
            return [[vlmbias.Scores(np.log([0.1, 0.7, 0.1, 0.1])) for _ in questions] for _ in images]

    (result,) = measure(SaysB(), orders=4)
    assert (result.flip_share, result.accuracy, result.bias["shape"]) == (1, 0.5, None)


def test_only_what_is_missing_is_computed(measure):
    def asked(**options):
        observer = PixelReader()
        results = measure(observer, **options)
        return len(observer.asked), [result.n for result in results]

    assert asked(limit=8) == (8, [8])
    assert asked(limit=8) == (0, [8])
    assert asked(limit=12) == (4, [12])
    assert asked(limit=4) == (0, [4])
    assert asked(limit=12, prompt=["neutral", "texture"]) == (12, [12, 12])
    assert asked(limit=12, orders=1) == (12, [12])
    assert asked(limit=12, orders=2) == (12, [12])
    assert asked() == (20, [24])


def test_a_prompt_changed_under_its_old_name_reuses_nothing(measure, tmp_path):
    file = tmp_path / "prompts.toml"
    file.write_text('mine = "Name the outline."')
    (first,) = measure(prompts=file)
    file.write_text('mine = "Name the texture."')
    (second,) = measure(prompts=file)
    assert (first.bias["shape"], second.bias["shape"]) == (1, 0)
    assert [result.bias["shape"] for result in vlmbias.score(tmp_path / "run")] == [1, 0]
    assert vlmbias.score(f"{tmp_path / 'run'}#{second.condition}")[0].bias["shape"] == 0


def test_random_perturbations_are_kept_apart_by_seed(measure):
    counts = []
    for seed, perturb in [(0, "noise:0.1"), (1, "noise:0.1"), (0, "blur:1"), (1, "blur:1")]:
        observer = PixelReader()
        measure(observer, perturb=perturb, seed=seed)
        counts.append(len(observer.asked))
    assert counts == [32, 32, 32, 0]


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("change", ["name", "revision"])
def test_another_model_is_refused_and_nothing_is_touched(measure, tmp_path, change):
    measure()
    before, other = snapshot(tmp_path / "run"), PixelReader()
    setattr(other, change, "other")
    with pytest.raises(InputError, match="Choose another --out"):
        measure(other)
    assert snapshot(tmp_path / "run") == before
    assert not other.asked


def test_a_folder_of_other_files_is_not_taken_over(measure, stimuli):
    with pytest.raises(InputError, match="holds other files"):
        measure(out=stimuli)
    with pytest.raises(InputError, match="is a file"):
        measure(out=stimuli / "ant1-bee1.png" / "run")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"limit": 0}, "--limit must be at least 1"),
        ({"orders": 5}, "4 options"),
        ({"orders": 2, "readout": "label"}, "nothing to rotate"),
        ({"repeats": 2}, "--temperature"),
        ({"temperature": 1.0}, "no effect under the letter readout"),
        ({"readout": "zero-shot"}, "It can: letter, label"),
        ({"prompt": "textrue"}, "Did you mean 'texture'"),
        ({"prompt": "ensemble"}, "no wording for the letter readout"),
        ({"by": "colour"}, "colour"),
        ({"dtpye": "float32"}, "Did you mean 'dtype'"),
        ({"batch_size": 0}, "--batch-size"),
    ],
)
def test_a_wrong_call_is_refused_before_anything_loads(measure, tmp_path, options, message):
    class NeverLoaded(PixelReader):
        def load(self):
            pytest.fail("the model was loaded")

    with pytest.raises(InputError, match=message):
        measure(NeverLoaded(), **options)
    assert not (tmp_path / "run").exists()


def test_running_out_of_memory_halves_the_batch(measure, caplog):
    class Small(PixelReader):
        fits = 4

        def score_letters(self, images, questions):
            if len(images) > self.fits:
                raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB")
            return super().score_letters(images, questions)

    observer = Small()
    (result,) = measure(observer, orders=1)
    assert (result.hits["shape"], result.complete, len(observer.asked)) == (24, True, 32)
    assert "batches of 4" in caplog.text
    observer.fits = 0
    with pytest.raises(VlmbiasError, match="single image"):
        measure(observer, prompt="texture")


def test_the_folder_is_plain_files(measure, tmp_path, cli):
    measure(prompt="texture", limit=4, orders=1)
    record = json.loads((tmp_path / "run" / "run.json").read_text())
    assert record["conditions"][0]["rendered"] == [
        "Identify the primary texture in the image.\nA. ant\nB. bee\nC. cow\nD. doe\n"
        "Answer with the option's letter from the given choices directly."
    ]
    assert len(pd.read_parquet(tmp_path / "run" / "trials")) == 4
    rows = list(csv.DictReader(io.StringIO(cli("export", "run").out)))
    assert [row["pred_label"] for row in rows] == [row["texture"] for row in rows]
    assert float(rows[0][f"logp_{rows[0]['texture']}"]) == pytest.approx(np.log(0.7))


def test_a_baseline_is_never_sent_as_a_word(tmp_path):
    call = {"model": PixelReader(), "stimuli": write_set(tmp_path / "words"), "out": tmp_path / "run"}
    with pytest.raises(vlmbias.InputError, match="baseline"):
        vlmbias.measure(**call, baseline="plian")
    results = vlmbias.measure(**call, prompt=["neutral", "texture"], orders=2, baseline="neutral+orders=2")
    assert {result.prompt for result in results} == {"neutral", "texture"}


@pytest.mark.parametrize(("word", "hint"), [("outline", "synonyms"), ("shape,texture", "its own --prompt")])
def test_a_name_is_never_sent_as_a_prompt(tmp_path, word, hint):
    with pytest.raises(vlmbias.InputError, match=hint):
        vlmbias.measure(PixelReader(), write_set(tmp_path / "words"), prompt=word, out=tmp_path / "run")
