"""Series, factors, tests and the layout file."""

import re
from xml.etree import ElementTree

import numpy as np
import pytest

import vlmbias
from tests.analysis.blocks import block_of
from tests.report.pages import Page, chapters_of
from tests.simulated import Checkpoint, PixelReader, write_set
from vlmbias.report.inference import Inference
from vlmbias.report.layout import Layout, read_layout
from vlmbias.report.plots.style import paper_style
from vlmbias.report.sections import sections


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("paper")
    images = write_set(folder / "set", copies=8)
    for step, seed, copies in (1000, 1, 8), (200, 1, 2), (30, 1, 1), (30, 2, 2), (200, 2, 4):
        values = {"step": step, "seed": seed, "tokens": 7 * step}
        vlmbias.measure(Checkpoint(copies), images, name="tuned", values=values, out=folder / f"run-{step}-{seed}")
    return folder


def page_of(sources, tmp_path, **options):
    return Page(vlmbias.write_report(sources, tmp_path / "r.html", **options).path)


def test_a_series_is_in_the_order_of_its_value_with_a_line_for_each_seed(folder, tmp_path):
    layout = {"sections": ["findings", "series", "ranking"]}
    page = page_of(sorted(folder.glob("run-*")), tmp_path, layout=layout, baseline=folder / "run-30-1")
    assert [(row["observer"], row["step"], float(row["shape bias (%)"])) for row in page.table("series-step")] == [
        ("tuned, seed 1", "30", 12.5),
        ("tuned, seed 1", "200", 25),
        ("tuned, seed 1", "1000", 100),
        ("tuned, seed 2", "30", 25),
        ("tuned, seed 2", "200", 50),
    ]
    assert "From step 30 to 1000, the shape bias of tuned, seed 1 goes from 12.5% to 100.0%." in page.html
    assert [row["change"] for row in page.table("ranked-runs")] == ["87.5", "37.5", "12.5", "12.5", ""]
    assert str(folder) not in page.html


def test_sizes_go_by_what_they_stand_for_and_models_with_their_own_names_share_a_line(folder, tmp_path):
    runs = [
        vlmbias.measure(Checkpoint(n), folder / "set", name=f"m{size}", values={"size": size}, out=tmp_path / size)
        for n, size in enumerate(("13B", "500M", "7B"))
    ]
    series = Inference(chapters_of(*runs)[0], Layout()).series
    assert [list(line) for line in series.lines.values()] == [["500M", "7B", "13B"]]


def test_the_tests_are_those_of_compare_and_score(folder, tmp_path):
    run = vlmbias.measure(Checkpoint(5), folder / "set", prompt=["neutral", "texture"], out=tmp_path / "run")
    sources = [tmp_path / "run", folder / "run-200-1"]
    page = page_of(sources, tmp_path, by="shape", layout={"sections": ["factors", "ranking", "tests"]})
    assert [float(row["p (Holm)"]) for row in page.table("paired-tests")] == [
        p.p_holm for p in vlmbias.compare(sources)
    ]
    assert float(page.table("ranked-prompts")[1]["p (Holm)"]) == vlmbias.score(run, baseline="neutral")[1].shift.p_holm
    effects = vlmbias.score(sources, by="shape").factors
    assert [float(row["accuracy p (Holm)"]) for row in page.table("by-shape-tests")] == [
        e.accuracy.p_holm for e in effects
    ]
    assert rb"\caption{Paired tests" in page.files["paired-tests.table.tex"]


def test_a_layout_file_sets_names_order_sections_text_width_and_font(folder, tmp_path, caplog):
    for name, copies in ("first", 2), ("second", 6):
        vlmbias.measure(
            Checkpoint(copies), folder / "set", name=name, prompt=["neutral", "texture"], out=tmp_path / name
        )
    (tmp_path / "layout.toml").write_text(
        """title = "Mine"
        introduction = "One <b>.\\n\\nTwo."
        sections = ["summary", "findings"]
        order = ["Ours", "asked"]
        width = 3.3
        font = "DejaVu Serif"
        font-size = 7
        [names]
        second = "Ours"
        texture = "asked"
        secnd = "x"
        [text]
        findings = "My reading."
        """
    )
    page = page_of([tmp_path / "first", tmp_path / "second"], tmp_path, layout=tmp_path / "layout.toml")
    assert [row["observer"] for row in page.table("summary")] == [
        "Ours asked",
        "Ours neutral",
        "first asked",
        "first neutral",
    ]
    assert re.findall(r"<h[13]>(.*?)<|class=\"own\">(.*?)<", page.html) == [
        ("Mine", ""), ("", "One &lt;b&gt;."), ("", "Two."), ("Summary", ""), ("Findings", ""), ("", "My reading."),
    ]  # fmt: skip
    assert ElementTree.fromstring(page.figures["overview"]).get("width") == "237.6pt"
    assert re.search(rb"font-size: 7px; font-family: 'DejaVu Serif'", page.figures["overview"])
    assert "Unknown name 'secnd'. Did you mean 'second'?" in caplog.text


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        ({"sections": ["sumary"]}, "Did you mean 'summary'"),
        ({"text": {"intro": "x"}}, "section in .text."),
        ({"widht": 3}, "Did you mean 'width'"),
        ({"width": 85}, "width"),
        ({"font": "No Such Font"}, "font on this machine"),
    ],
)
def test_a_wrong_layout_is_refused(folder, tmp_path, layout, message):
    with pytest.raises(vlmbias.InputError, match=message):
        page_of(folder / "run-30-1", tmp_path, layout=layout)


def test_a_steering_folder_beside_its_run_adds_only_its_winner(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    vlmbias.measure(PixelReader(), folder / "set", prompt=["neutral", "shape"])
    found = vlmbias.steer(PixelReader(), folder / "set", toward="texture", budget=4)

    class Stopped(PixelReader):
        name = "PixelReader"

        def score_letters(self, images, questions):
            if len(self.asked) > 100:
                raise KeyboardInterrupt
            return super().score_letters(images, questions)

    with pytest.raises(KeyboardInterrupt):  # it leaves candidates that no record of a search names
        vlmbias.steer(Stopped(), folder / "set", toward="shape")
    (alone,), (both,) = chapters_of("runs/PixelReader/set"), chapters_of(*sorted(tmp_path.glob("runs/*/*"))[::-1])
    assert [row.name for row in both.rows] == [
        *(row.name for row in alone.rows),
        "PixelReader, winner toward texture (held out)",
    ]
    assert both.rows[-1].result.hits == found.best.hits
    assert [name for name, _ in both.searches] == ["PixelReader"]


@pytest.mark.parametrize("width", [3.3, 6.9])
def test_no_panel_is_empty_and_none_is_wider_than_asked(folder, tmp_path, width):
    class Guesser(PixelReader):
        def _scores(self, image, question, options):
            return vlmbias.Scores(np.log([0.7, 0.1, 0.1, 0.1]))

    flags = {"limit": 8, "perturb": "blur:1,2", "readout": "label"}
    runs = [
        vlmbias.measure(each, folder / "set", **flags, out=tmp_path / type(each).__name__)
        for each in (Guesser(), PixelReader())
    ]
    layout, drawn = Layout(width=width, by="shape"), 0
    for sources in [runs[0]], [runs[1]], [block_of("ab>h ba>")]:
        with paper_style(layout):
            found = sections(Inference(chapters_of(*sources)[0], layout), None, reference=False)
            for exhibit in (each for section in found for each in section.exhibits if each.draw):
                figure, drawn = exhibit.draw(), drawn + 1
                assert figure.get_figwidth() <= width
                for axes in figure.axes:
                    marked = [line for line in axes.lines if line.get_marker() not in ("None", "")]
                    assert axes.collections or any(
                        np.isfinite(line.get_xydata()).all(axis=1).any() for line in marked
                    ), exhibit.name
    assert drawn > 12


def test_runs_at_one_level_are_not_joined_by_guesswork(folder, tmp_path):
    runs = [
        vlmbias.measure(
            Checkpoint(2), folder / "set", name=name, values={"size": name[1:]}, limit=8, out=tmp_path / name
        )
        for name in ("a7B", "a13B", "b3B", "b7B")
    ]
    series = Inference(chapters_of(*runs)[0], Layout()).series
    assert (sorted(series.lines), series.is_unclear) == (["a13B", "a7B", "b3B", "b7B"], True)


def test_the_order_in_which_folders_got_their_readouts_breaks_no_line_and_no_pair(folder, tmp_path):
    for step, readouts in enumerate([("letter", "label"), ("label", "letter")]):
        for readout in readouts:
            flags = {"name": "m", "values": {"step": step}, "readout": readout, "limit": 8}
            vlmbias.measure(Checkpoint(8), folder / "set", **flags, out=tmp_path / str(step))
    series = Inference(chapters_of(tmp_path / "0", tmp_path / "1")[0], Layout()).series
    assert {name: list(line) for name, line in series.lines.items()} == {"m, letter": [0, 1], "m, label": [0, 1]}
    found = vlmbias.score(tmp_path / "1", baseline=tmp_path / "0")
    assert {r.readout: r.baseline.split()[-1] for r in found} == {"label": "neutral+label", "letter": "neutral"}


@pytest.mark.parametrize("is_listed", [True, False])
@pytest.mark.parametrize("is_log", [True, False])
def test_a_baseline_shows_no_path_and_is_not_tested_against_itself(folder, tmp_path, is_listed, is_log):
    one, two = (tmp_path / "private" / name for name in ("one", "two"))
    for out, copies in (one, 2), (two, 6):
        vlmbias.measure(Checkpoint(copies), folder / "set", out=out)
    if is_log:
        vlmbias.export(one, out=(one := one.with_suffix(".csv")))
    page = page_of([one] * is_listed + [two], tmp_path, baseline=one, layout={"sections": ["findings", "ranking"]})
    assert [row["change"] for row in page.table("ranked-runs")] == ["50.0", ""][: 1 + is_listed]
    assert "private" not in page.html


def test_a_name_with_a_dot_needs_no_quotes(tmp_path):
    (tmp_path / "layout.toml").write_text('[names]\nllava-1.5-7b = "LLaVA"')
    assert read_layout(tmp_path / "layout.toml").names == {"llava-1.5-7b": "LLaVA"}
