import pickle
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, PngImagePlugin

from tests.stimuli.samples import write_images
from vlmbias.errors import InputError
from vlmbias.stimuli import inspection, load_stimuli, read_image


def saved(tmp_path, image, name="x.png", **options):
    image.save(tmp_path / name, **options)
    result = read_image(tmp_path / name)
    assert result.mode == "RGB"
    return np.asarray(result).tolist()


def test_every_common_suffix_is_read_in_any_case(tmp_path):
    names = ["cat1-dog1.JPEG", "cat2-dog1.Png", "cat3-dog1.webp", "cat4-dog1.tif", "cat5-dog1.jpg", "cat6-dog1.BMP"]
    found = load_stimuli(write_images(tmp_path, *names))
    assert [s.id for s in found.stimuli] == names
    assert {read_image(s.path).size for s in found.stimuli} == {(4, 4)}


def test_what_systems_leave_behind_is_ignored(tmp_path):
    write_images(tmp_path, "cat1-dog2.png", "__MACOSX/cat1-dog2.png", ".ipynb_checkpoints/cat1-dog2-checkpoint.png")
    for name in (".DS_Store", "._cat1-dog2.png", "Thumbs.db"):
        (tmp_path / name).write_bytes(b"\0\5\x16\7")
    assert [s.id for s in load_stimuli(tmp_path).stimuli] == ["cat1-dog2.png"]


@pytest.mark.parametrize("name", ["x.png", "x.tif"])
def test_exif_rotation_is_applied_once(tmp_path, name):
    exif = Image.Exif()
    exif[0x0112] = 6  # the stored left edge is the top
    image = Image.fromarray(np.array([[[255, 0, 0], [0, 0, 255]]], dtype=np.uint8))
    assert saved(tmp_path, image, name, exif=exif) == [[[255, 0, 0]], [[0, 0, 255]]]


def test_transparency_is_laid_on_white(tmp_path):
    image = Image.fromarray(np.array([[[9, 9, 9, 0], [0, 0, 0, 51], [1, 2, 3, 255]]], dtype=np.uint8))
    assert saved(tmp_path, image) == [[[255] * 3, [204] * 3, [1, 2, 3]]]
    assert saved(tmp_path, Image.new("LA", (1, 1), (0, 0))) == [[[255] * 3]]


def test_a_palette_gives_its_colours_and_its_transparency(tmp_path):
    image = Image.frombytes("P", (2, 1), bytes([0, 1]))
    image.putpalette([0, 0, 0, 10, 200, 30])
    assert saved(tmp_path, image) == [[[0, 0, 0], [10, 200, 30]]]
    assert saved(tmp_path, image, transparency=0) == [[[255] * 3, [10, 200, 30]]]


@pytest.mark.parametrize("name", ["x.png", "x.tif", "x.pgm"])
def test_sixteen_bit_grey_is_scaled_and_not_clipped(tmp_path, name):
    image = Image.fromarray(np.array([[0, 100 * 257, 65535]], dtype=np.uint16))
    assert saved(tmp_path, image, name) == [[[0] * 3, [100] * 3, [255] * 3]]


def test_floats_are_scaled_or_refused(tmp_path):
    assert saved(tmp_path, Image.new("F", (1, 1), 0.2), "x.tif") == [[[51] * 3]]
    with pytest.raises(InputError, match="range 0 to 1"):
        saved(tmp_path, Image.new("F", (1, 1), 200.0), "x.tif")


def test_cmyk_becomes_rgb(tmp_path):
    assert saved(tmp_path, Image.new("CMYK", (1, 1), (255, 0, 0, 0)), "x.jpg", quality=100) == [[[0, 255, 255]]]


def test_no_name_or_metadata_stays_on_an_image(tmp_path):
    text = PngImagePlugin.PngInfo()
    text.add_text("Title", "cat")
    Image.new("RGB", (2, 2)).save(tmp_path / "cat1-dog2.png", pnginfo=text)
    image = read_image(tmp_path / "cat1-dog2.png")
    assert (image.info, image.format) == ({}, None)
    assert b"cat" not in pickle.dumps(image)


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".webp", ".tif"])
def test_a_truncated_image_is_named(tmp_path, suffix):
    path = write_images(tmp_path, "dog1-cat1.png") / f"cat1-dog2{suffix}"
    Image.effect_noise((64, 64), 60).save(path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(InputError, match=f"cat1-dog2{suffix}: .*broken"):
        load_stimuli(tmp_path)


@pytest.mark.parametrize("side", [9_000, 10_000, 60_000])
def test_too_many_pixels_are_refused_from_the_header(tmp_path, side):
    path = write_images(tmp_path, "cat1-dog2.png") / "cat1-dog2.png"
    content = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + content[24:29]
    path.write_bytes(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])
    with pytest.raises(InputError, match="limit of 80,000,000 pixels"):
        load_stimuli(tmp_path)


def test_a_second_load_opens_only_the_files_that_changed(tmp_path, cache, monkeypatch):
    root = write_images(tmp_path / "set", "cat1-dog1.png", "dog1-cat1.png")
    monkeypatch.setattr(inspection, "_SETTLED_NS", 0)
    first = load_stimuli(root)
    hashed, real = [], inspection.file_digest
    monkeypatch.setattr(inspection, "file_digest", lambda path: hashed.append(path.name) or real(path))
    assert (load_stimuli(root).digest, hashed) == (first.digest, [])
    Image.new("RGB", (9, 9)).save(root / "dog1-cat1.png")
    assert load_stimuli(root).digest != first.digest
    assert hashed == ["dog1-cat1.png"]


def test_a_file_that_breaks_right_after_a_load_is_noticed(tmp_path, cache):
    root = write_images(tmp_path / "set", "cat1-dog1.png")
    load_stimuli(root)
    (root / "cat1-dog1.png").write_bytes(bytes((root / "cat1-dog1.png").stat().st_size))
    with pytest.raises(InputError, match="broken"):
        load_stimuli(root)


def test_a_damaged_or_unwritable_cache_only_costs_time(tmp_path, cache, monkeypatch):
    root = write_images(tmp_path / "set", "cat1-dog1.png")
    digest = load_stimuli(root).digest
    for record in cache.rglob("*.json"):
        record.write_text("[1,")
    assert load_stimuli(root).digest == digest
    monkeypatch.setenv("VLMBIAS_CACHE", str(record / "under-a-file"))
    assert load_stimuli(root).digest == digest
