import shutil
from pathlib import Path

import pytest
import torch

import vlmbias
from tests.inside import worlds
from tests.inside.worlds import LABELS, dropping
from vlmbias import InputError

NAME = "<b>$x$ [bold]"


@pytest.fixture
def found(conflicts, photos):
    options = {"head_labels": LABELS, "out": "run", "name": NAME}
    return [
        vlmbias.inspect_filters(torch.nn.Conv2d(3, 8, 3), out="run"),
        vlmbias.inspect_layers(dropping(), conflicts, **options),
        vlmbias.inspect_criticality(dropping(), conflicts, seeds=2, **options),
        vlmbias.competence(dropping(), conflicts, reference=photos, **options),
    ]


def test_a_report_has_a_section_for_each_and_a_notebook_shows_them(found):
    shutil.move("run", "moved")
    report = vlmbias.write_report(["moved", found[1]], "report.html", figures="figures", formats=["csv", "svg"])
    titles = [title for chapter, title in report.sections if chapter == "Looking inside"]
    topics = ["Decodable cues", "Criticality", "Filters", "Competence", "Methods"]
    assert [title.partition(":")[0] for title in titles] == topics
    page = Path("report.html").read_text()
    assert "It is lost at vision.2." in page
    assert NAME not in page
    assert "&lt;b&gt;$x$ [bold]" in page
    assert len([file for file in report.files if file.name.startswith("looking-inside-")]) == 9
    assert "drawn afresh" in Path("figures/methods.txt").read_text()
    for each in found:
        assert each._repr_html_().count("<img") == 1
        assert "name" in each.summary


def test_a_report_of_filters_alone(cli):
    vlmbias.inspect_filters(torch.nn.Conv2d(3, 8, 3), out="filters")
    assert cli("report", "filters", "--out", "r.html", "--json").json["sections"][0]["title"] == "Filters: Conv2d"
    (file,) = Path("filters/inside").iterdir()
    file.write_text(file.read_text()[:-9])
    with pytest.raises(InputError, match="is damaged"):
        vlmbias.write_report("filters", "r.html")


def test_a_result_from_before_the_set_changed_is_left_out(tmp_path, caplog):
    stimuli, options = worlds.write_conflicts(tmp_path / "set"), {"head_labels": LABELS, "out": "run"}
    vlmbias.inspect_layers(dropping(), stimuli, **options)
    next(stimuli.iterdir()).unlink()
    vlmbias.measure(dropping(), stimuli, **options)
    assert "Looking inside" not in dict(vlmbias.write_report("run", "r.html").sections)
    assert "since the set has changed" in caplog.text
    assert vlmbias.inspect_layers(dropping(), stimuli, **options).n == 95
    assert "Looking inside" in dict(vlmbias.write_report("run", "r.html").sections)
