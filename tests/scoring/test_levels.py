"""Results by level, and each cue's accuracy beside the bias."""

import math

import pytest

import vlmbias
from tests.simulated import Checkpoint, write_set
from vlmbias import InputError

SPELLINGS = {"1": ("0.50", "0.5"), "2": ("hard", "Hard"), "3": ("10", "10.0")}


@pytest.fixture
def folder(tmp_path):
    """Each copy of the stimuli has a level, which one row spells in another way."""
    folder = write_set(tmp_path / "set", copies=3)
    rows = []
    for name in sorted(file.name for file in folder.iterdir()):
        shape, copy, texture = name[:3], name[3], name[5:8]
        rows.append(f"{name},{shape},{texture},{SPELLINGS[copy][(shape, texture) == ('ant', 'bee')]}")
    (folder / "manifest.csv").write_text("\n".join(["file,shape,texture,Level", *rows]))
    return folder


def test_a_result_has_each_level(folder, tmp_path, cli):
    (result,) = vlmbias.measure(Checkpoint(copies=1), folder, out=tmp_path / "run")
    assert [(each.level, each.n, each.bias["shape"]) for each in result.levels] == [
        ("0.50", 12, 1),
        ("10", 12, 0),
        ("hard", 12, 0),
    ]
    assert result.cue_accuracy == pytest.approx({"shape": 1 / 3, "texture": 2 / 3})
    assert "hard 12 100.0 0.0 + 100.0 0.0" in " ".join(cli("score", "run").out.split())


def test_a_card_gives_their_order_to_results_and_the_report(folder, tmp_path):
    (folder / "card.toml").write_text('levels = ["hard", 10, 0.5]')
    results = vlmbias.measure(Checkpoint(copies=1), folder, out=tmp_path / "run")
    assert [each.level for each in results[0].levels] == ["hard", "10", "0.5"]
    assert [each.group for each in vlmbias.score(tmp_path / "run", by="level")] == ["hard", "10", "0.5"]
    vlmbias.export(tmp_path / "run", out=tmp_path / "trials.csv")
    assert vlmbias.score(tmp_path / "trials.csv")[0].levels == results[0].levels
    vlmbias.write_report(tmp_path / "run", tmp_path / "report.html", figures=tmp_path / "paper", formats="svg,csv")
    figure = (tmp_path / "paper" / "by-level.svg").read_text()
    assert figure.index(">hard<") < figure.index(">10<") < figure.index(">0.5<")
    assert "texture accuracy (%)" in (tmp_path / "paper" / "summary.csv").read_text()


def test_levels_are_joined_only_if_they_are_one_number_or_word(folder, caplog):
    manifest = folder / "manifest.csv"
    manifest.write_text(manifest.read_text().replace(",10.0", ',"10,000"'))
    levels = {each.columns["level"] for each in vlmbias.load_stimuli(folder).stimuli}
    assert levels == {"0.50", "10", "10,000", "hard"} and "'0.5' and '0.50' are taken as one" in caplog.text


def test_a_level_that_the_card_lacks_is_named(folder):
    (folder / "card.toml").write_text("levels = [10, 0.5]")
    with pytest.raises(InputError, match=r"ant2-ant2\.png, row 6: the level 'hard' is not among the card's"):
        vlmbias.load_stimuli(folder)


def test_the_corrected_bias_of_people(data, cli):
    """Their shape bias is 95.87 % and their accuracy 80.28 %."""
    (result,) = cli("score", data / "human" / "neutral", "--json").json["results"]
    assert result["cue_accuracy"] == pytest.approx({"shape": 0.9587 * 0.8028, "texture": 0.0413 * 0.8028}, abs=1e-4)
    assert result["corrected_bias"]["shape"] == pytest.approx(math.sqrt(0.9587**2 * 0.8028), abs=1e-4)
    assert vlmbias.Result.model_validate(result).model_dump(mode="json") == result
