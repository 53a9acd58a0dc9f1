"""Results in a notebook."""

import html
import re

import pytest
from IPython.core.formatters import DisplayFormatter
from PIL import Image

import vlmbias
from tests.experiment.talkers import Talker
from tests.simulated import write_set


@pytest.fixture
def stimuli(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_set(tmp_path / "set", copies=8)


def cells(found):
    shown = DisplayFormatter().format(found)[0]["text/html"]
    assert 'src="data:image/png;base64,' in shown and "<script" not in shown
    return [html.unescape(cell) for cell in re.findall("<td>(.*?)</td>", shown)]


def test_results_and_comparisons_show_their_figures(stimuli, tmp_path):
    asked = "<script>The texture?</script>"
    found = vlmbias.measure(Talker(), stimuli, prompt=asked, baseline="neutral", out="run")
    assert {asked, "96", "100.0", "0.0", "−100.0"} <= set(cells(found))
    assert "−100.0" in cells(vlmbias.compare("run"))
    assert cells(vlmbias.score("run#neutral", by="shape")).count("24") == 4

    figure = found.plot(tmp_path / "bias.png", width=3.3)
    assert Image.open(tmp_path / "bias.png").width == 990
    bias = figure.axes[0]
    assert [label.get_text().split() for label in bias.get_yticklabels()] == [["neutral"], asked.split()]
    assert bias.get_position().width > 0.25
    assert [line.get_xdata()[0] for line in bias.lines if line.get_marker() == "o"] == [100, 0]
    assert "image/png" in DisplayFormatter().format(figure)[0]
    with pytest.raises(vlmbias.InputError, match="jpg"):
        found.plot("bias.jpg")


def test_a_search_and_a_probe_do_too(stimuli):
    found = vlmbias.steer(Talker(), stimuli, toward="texture", readout="label", budget=8, out="search")
    assert found.winner in cells(found)
    probed = vlmbias.probe("frequency", Talker(), stimuli, cues=["shape"], limit=4, readout="label", out="probe")
    assert "4" in cells(probed) and probed.plot().axes
