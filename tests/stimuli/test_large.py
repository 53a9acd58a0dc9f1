"""Large sets and large images: the work follows what is shown."""

import logging

import pytest
from PIL import Image, ImageOps

import vlmbias
from tests.stimuli.samples import write_manifest
from tests.stimuli.test_measuring import ChannelReader
from vlmbias.experiment import schedule
from vlmbias.stimuli import Perturbation, check_stimuli, inspection, load_stimuli, loading, presentation, read_image


@pytest.fixture
def manifest(tmp_path, cache, monkeypatch):
    """A set that counts as large."""
    monkeypatch.setattr(loading, "_DECODED_FILES", 10)
    rows = [(f"{number}.png", ("fox", "owl")[number % 2]) for number in range(30)]
    return write_manifest(tmp_path / "set", rows, ("file", "label"))


def measure(observer, stimuli, out, **options):
    return vlmbias.measure(observer, stimuli, readout="label", out=out, progress=False, **options)


def test_only_the_sample_of_a_large_set_is_decoded_and_before_the_model_loads(manifest, tmp_path):
    sample = load_stimuli(manifest).sample(5)
    sample[4].path.write_bytes(sample[4].path.read_bytes()[:45])
    assert measure(ChannelReader(), manifest, tmp_path / "four", limit=4)[0].n == 4
    observer = ChannelReader()
    with pytest.raises(vlmbias.InputError, match=f"{sample[4].id}, row {sample[4].row}: .*truncated"):
        measure(observer, manifest, tmp_path / "five", limit=5)
    assert not observer.loaded
    assert [problem.file for problem in check_stimuli(manifest).problems] == [sample[4].id]


def test_a_long_check_says_how_far_it_has_come(manifest, monkeypatch, caplog):
    monkeypatch.setattr(inspection, "_SECONDS_BETWEEN_LINES", 0)
    with caplog.at_level(logging.INFO, "vlmbias"):
        check_stimuli(manifest)
    assert "checksums of 30 of 30 files" in caplog.text
    assert "Checked 30 of 30 images" in caplog.text


def test_large_images_make_small_batches_with_the_same_answers(manifest, tmp_path, monkeypatch):
    class Counter(ChannelReader):
        def score_labels(self, images, questions):
            sizes.append(len(images))
            return [[vlmbias.Scores([-image.getpixel((0, 0))[0], -128])] for image in images]

    sizes = []
    whole = measure(Counter(), manifest, tmp_path / "whole", limit=8).blocks[0].trials
    monkeypatch.setattr(schedule, "PIXELS_IN_A_BATCH", 3 * 16)
    assert measure(Counter(), manifest, tmp_path / "cut", limit=8).blocks[0].trials.equals(whole)
    assert sizes == [8, 3, 3, 2]


def test_running_out_of_memory_names_the_image(manifest, monkeypatch):
    def fail(*_, **__):
        raise MemoryError

    monkeypatch.setattr(ImageOps, "exif_transpose", fail)
    with pytest.raises(vlmbias.VlmbiasError, match=r"Memory ran out on reading .*7\.png"):
        read_image(manifest.with_name("7.png"))


def test_perturbing_a_very_large_image_as_stored_is_refused_before_the_model_loads(manifest, tmp_path):
    Image.new("1", (4097, 4096)).save(manifest.with_name("7.png"))
    observer = ChannelReader()
    with pytest.raises(vlmbias.InputError, match=r"7\.png: .* 16,777,216 pixels .* leave out --stored-size"):
        measure(observer, manifest, tmp_path / "run", perturb="noise:0.1", stored_size=True)
    assert not observer.loaded


@pytest.mark.parametrize("change", [Perturbation("noise", 0.1), Perturbation("band-noise", 0.1, 3)])
def test_a_sweep_decodes_a_large_image_once_and_shows_the_same_pixels(manifest, monkeypatch, change):
    Image.effect_noise((1500, 1000), 60).save(manifest.with_name("0.png"), compress_level=0)
    stimulus = load_stimuli(manifest).stimuli[0]
    image, reads = read_image(stimulus.path), []
    if change.kind == "noise":
        image = image.resize((336, 224), Image.Resampling.LANCZOS)
    monkeypatch.setattr(presentation, "read_image", lambda *given: reads.append(given) or read_image(*given))
    for seed in (0, 1):
        assert presentation.present(stimulus, change, 224, seed) == change.apply(image, stimulus.digest, seed)
    assert len(reads) == 1
