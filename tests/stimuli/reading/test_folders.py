import shutil
import subprocess
import sys

import pytest

from tests.stimuli.samples import as_rows, write_images
from vlmbias.errors import InputError
from vlmbias.stimuli import check_stimuli, known_card, known_names, load_stimuli

SIXTEEN = "airplane bear bicycle bird boat bottle car cat chair clock dog elephant keyboard knife oven truck"


def test_the_real_cue_conflict_folder(data):
    found = load_stimuli(data / "cue-conflict")
    assert (found.name, found.cues, " ".join(found.labels)) == ("cue-conflict", ("shape", "texture"), SIXTEEN)
    assert (len(found.stimuli), sum(s.is_conflict for s in found.stimuli)) == (1280, 1200)
    assert [len({s.sources[cue] for s in found.stimuli}) for cue in found.cues] == [160, 48]
    assert len({index for indices in found.imagenet.values() for index in indices}) == 207
    assert "knives" in found.synonyms["knife"]
    assert found.licence == "CC BY 4.0"


def test_real_class_folders_give_one_cue(data):
    photos, edges = load_stimuli(data / "photos"), load_stimuli(data / "edges")
    assert (photos.cues, len(photos.stimuli), photos.licence) == (("class",), 320, None)
    assert photos.imagenet["bear"] == (294, 295, 296, 297)
    assert (edges.cues, edges.stimuli[0].labels) == (("shape",), {"shape": "airplane"})


@pytest.mark.parametrize(
    ("name", "first", "second"),
    [
        ("polar bear1-t-shirt12.png", "polar bear", "t-shirt"),
        ("fox_01-owl_02.png", "fox", "owl"),
        ("cafe\u03011-犬2.png", "café", "犬"),
        ("4x4 truck3-3d printer1.png", "4x4 truck", "3d printer"),
        ("mp3/mp31-vinyl2.png", "mp3", "vinyl"),
        ("Cat1-DOG2.png", "cat", "dog"),
    ],
)
def test_labels_in_file_names(tmp_path, name, first, second):
    (stimulus,) = load_stimuli(write_images(tmp_path, name)).stimuli
    assert stimulus.labels == {"shape": first, "texture": second}


def test_a_card_tells_where_a_label_that_ends_in_a_digit_stops(tmp_path):
    write_images(tmp_path, "r2d21-712.png")
    (tmp_path / "card.toml").write_text('cues = ["big", "small"]\nlabels = ["r2d2", 7, "unused"]')
    found = load_stimuli(tmp_path)
    assert (found.labels, found.stimuli[0].labels) == (("r2d2", "7", "unused"), {"big": "r2d2", "small": "7"})


def test_class_folders_are_not_mistaken_for_conflicts(tmp_path):
    write_images(tmp_path, "owl/img1-crop2.png", "Fox/img1-crop2.png", "ant/shot2-crop1.png", "ant/more/img3.png")
    found = load_stimuli(tmp_path, ["animal"])
    assert (found.cues, found.labels) == (("animal",), ("ant", "Fox", "owl"))
    assert ("ant/more/img3.png", "ant") in as_rows(found)


def test_conflicts_in_unrelated_folders_keep_their_labels_and_ids(tmp_path):
    found = load_stimuli(write_images(tmp_path, "day/fox1-owl1.png", "night/fox1-owl1.png", "night/owl1-fox1.png"))
    assert as_rows(found)[:2] == [("day/fox1-owl1.png", "fox", "owl"), ("night/fox1-owl1.png", "fox", "owl")]


def test_cues_name_the_parts_of_file_names(tmp_path):
    write_images(tmp_path, "fox1-owl2-ant3.png")
    with pytest.raises(InputError, match="hold 3 cues"):
        load_stimuli(tmp_path)
    (stimulus,) = load_stimuli(tmp_path, ["form", "fur", "hue"]).stimuli
    assert stimulus.sources == {"form": "fox1", "fur": "owl2", "hue": "ant3"}


def test_cues_never_flip_what_shape_means(tmp_path):
    found = load_stimuli(write_images(tmp_path / "known", "cat1-dog2.png"), ["texture", "shape"])
    assert (found.cues, found.stimuli[0].labels) == (("texture", "shape"), {"shape": "cat", "texture": "dog"})
    with pytest.raises(InputError, match=r"rename .* or reorder"):
        load_stimuli(write_images(tmp_path / "own", "fox1-owl2.png"), ["texture", "shape"])


def test_one_cue_of_two_leaves_the_other_as_a_column(tmp_path):
    (stimulus,) = load_stimuli(load_stimuli(write_images(tmp_path, "fox1-owl2.png")), ["texture"]).stimuli
    assert (stimulus.labels, stimulus.columns) == ({"texture": "owl"}, {"shape": "fox"})


def test_no_image_is_left_out_unnoticed(tmp_path):
    write_images(tmp_path, "fox1-owl1.png", "owl1-fox1.png", "fox1-owl1 copy.png")
    (tmp_path / "fox2-owl2.HEIC").write_bytes(b"x")
    assert [p.file for p in check_stimuli(tmp_path).problems] == ["fox1-owl1 copy.png", "fox2-owl2.HEIC"]


def test_linked_folders_are_followed_but_not_in_circles(tmp_path):
    root = write_images(tmp_path / "set", "fox/1.png")
    (root / "owl").symlink_to(write_images(tmp_path / "elsewhere", "2.png"))
    (root / "fox" / "up").symlink_to(root)
    assert as_rows(load_stimuli(root)) == [("fox/1.png", "fox"), ("owl/2.png", "owl")]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ([], "holds no images"),
        (["IMG_1.png", "IMG_2.png"], "doesn't say what its images show"),
        (["fox/1.png"], "the only label is 'fox'"),
        (["fox/1.png", "owl/1.png", "stray.png"], "stray.png: the image is in no class folder"),
        (["fox1-fox2.png", "owl1-owl2.png"], "no conflict"),
    ],
)
def test_folders_that_cannot_be_measured(tmp_path, names, message):
    with pytest.raises(InputError, match=message):
        load_stimuli(write_images(tmp_path, *names))


def test_a_folder_named_like_a_known_set_is_never_swapped_for_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_images(tmp_path / "shapes", "fox1-owl1.png")
    with pytest.raises(InputError, match=r"\./shapes or known:shapes"):
        load_stimuli("shapes")
    assert (len(load_stimuli("./shapes").stimuli), len(load_stimuli("known:shapes").stimuli)) == (1, 240)
    for missing in ("./edges", "data/cue-conflict", "", "x" * 5000 + "/y", "~nobody-here/set"):
        with pytest.raises(InputError, match=r"not exist|No file or folder"):
            load_stimuli(missing)
    with pytest.raises(InputError, match="Did you mean 'cue-conflict'"):
        load_stimuli("cue_conflict")


def test_a_moved_set_keeps_its_digest_and_gets_a_safe_name(tmp_path):
    root = write_images(tmp_path / "a", "fox1-owl1.png")
    moved = load_stimuli(shutil.copytree(root, tmp_path / "my set #2"))
    assert (moved.digest, moved.name) == (load_stimuli(root).digest, "my-set-2")
    (root / "card.toml").write_text('name = "../../up"')
    assert load_stimuli(root).name == "up"


def test_known_cards_need_no_download_and_no_heavy_library(cache):
    assert {"cue-conflict", "edges", "frequency-cue-conflict", "shapes", "silhouettes", "sketch"} < set(known_names())
    assert known_card("frequency-cue-conflict").phrases["low"] == "blurry, coarse object"
    assert " ".join(known_card("edges").labels) == SIXTEEN
    assert not cache.exists()
    code = "import sys, vlmbias.stimuli; print({'torch', 'cv2', 'datasets', 'matplotlib'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
