"""The page and its files, on runs whose figures are known by design."""

import io
import re
import subprocess
import sys

import matplotlib
import pytest
from PIL import Image

import vlmbias
from tests.report.pages import HOSTILE, Page, compiled


def test_sections_without_data_are_left_out(report):
    assert [title for _, title in report.sections] == [
        "Findings",
        "Summary",
        "Controls",
        "Ranked prompts",
        "Paired tests",
        "Bias by class",
        "Bias against accuracy",
        "Error consistency",
        "Confusion",
        "Confidence",
        "Gallery",
        "Methods",
    ]


def test_the_summary_has_the_figures_and_the_warnings(report, page, run):
    rows = [
        (r["observer"], r["n"], float(r["shape bias (%)"]), float(r["accuracy (%)"])) for r in page.table("summary")
    ]
    assert rows == [("reader neutral", "24", 100, 100), ("reader texture", "24", 0, 100), (HOSTILE, "24", 100, 75)]
    for result in vlmbias.score(run):
        assert result.warnings
        assert all(any(warning.message in shown for shown in report.warnings) for warning in result.warnings)
    assert re.search(r'>reader neutral</td>.*</tr>\n<tr class="advice">.*With fewer than 30 stimuli', page.html)
    assert not [text for figure in page.figures for text in page.texts(figure) if "few stimuli" in text]
    assert "Warnings: few stimuli (all)" in page.html


def test_published_models_stay_away_from_other_stimuli(page):
    assert "Gavrikov" not in page.html
    assert not [text for figure in page.figures for text in page.texts(figure) if "published" in text]


def test_text_stays_text_in_the_page_and_its_figures(page):
    assert [tag for tag, attributes in page.tags if "onerror" in attributes] == []
    assert sum(tag == "script" for tag, _ in page.tags) == 3
    assert any(text.startswith(HOSTILE) for text in page.texts("bias-by-class"))


def test_the_page_points_at_nothing_outside_itself(page):
    addresses = [attributes[name] for _, attributes in page.tags for name in ("src", "href") if name in attributes]
    assert len(addresses) > 20
    assert all(address.startswith(("data:", "#")) for address in addresses)


def test_each_figure_and_table_is_saved_in_three_formats(report, page):
    files = {file.name: file.read_bytes() for file in report.files}
    tables = {name.removesuffix(".csv") for name in page.files if name.endswith(".csv")}
    assert set(files) == {
        "methods.txt",
        *(f"{name}.{kind}" for name in page.figures for kind in ("pdf", "svg", "png", "figure.tex")),
        *(f"{name}.{kind}" for name in tables for kind in ("csv", "md", "tex", "table.tex")),
    }
    for name in page.figures:
        assert b"/FontFile2" in files[f"{name}.pdf"], "TrueType text can be edited, and journals refuse Type 3"
        assert b"/Type3" not in files[f"{name}.pdf"]
        assert Image.open(io.BytesIO(files[f"{name}.png"])).info["dpi"] == pytest.approx((300, 300), abs=0.1)


def test_the_latex_compiles(report):
    text = compiled(report.files[0].parent)
    assert "Paired tests: second minus first" in text and "alert(1)" in text


def test_the_command_gives_the_same_file_whatever_the_users_matplotlibrc(cli, run, tmp_path):
    call = ["report", f"{run}#neutral", "--out", "r.html", "--gallery", 0]
    outcome = cli(*call, "--figures", "paper", "--formats", "pdf, .TEX", "--json")
    assert {file.rpartition(".")[2] for file in outcome.json["files"]} == {"pdf", "tex", "txt"}
    assert "Gallery" not in [section["title"] for section in outcome.json["sections"]]
    first = (tmp_path / "r.html").read_bytes()
    assert Page(tmp_path / "r.html").thumbnails == []
    with matplotlib.rc_context({"text.usetex": True, "font.size": 30}):
        assert cli(*call).out.startswith("Wrote r.html")
        assert matplotlib.rcParams["font.size"] == 30
    assert (tmp_path / "r.html").read_bytes() == first


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--out", "r.pdf"], "ends in .html"),
        (["--out", "mine.html"], "is not a report"),
        (["--out", "mine.html/r.html"], "is a file"),
        (["--out", "r.html", "--figures", "mine.html"], "is a file"),
        (["--out", "r.html", "--formats", "pdf"], "give that folder too"),
        (["--out", "r.html", "--figures", "f", "--formats", "pfd"], "Unknown format 'pfd'"),
        (["--out", "r.html", "--gallery", "-1"], "--gallery must be at least 0"),
        (["--out", "r.html", "--name", "a", "--name", "b"], "one name for each source"),
        (["--out", "r.html", "--stimuli", "nowhere"], "not on this machine"),
        (["--out", "r.html", "--stimuli", "cue-conflict"], "downloads nothing"),
        (["--out", "r.html", "--by", "shpe"], "Did you mean 'shape'"),
        (["--out", "r.html", "--against", "step"], "No run has any value"),
        (["--out", "r.html", "--baseline", "nothing"], "against that baseline"),
        (["--out", "r.html", "--layout", "none.toml"], "no layout file"),
        (["human", "--out", "r.html"], "vlmbias score human"),
        (["nothing.csv", "--out", "r.html"], "does not exist"),
    ],
)
def test_a_wrong_call_is_refused_and_writes_nothing(cli, run, tmp_path, monkeypatch, arguments, message):
    monkeypatch.setenv("VLMBIAS_CACHE", str(tmp_path / "cache"))
    (tmp_path / "mine.html").write_text("<p>my own page")
    outcome = cli("report", run, *arguments)
    assert (outcome.status, outcome.out) == (2, "")
    assert message in outcome.err
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"mine.html": "<p>my own page"}


def test_a_report_needs_no_model_library(run, tmp_path):
    code = (
        "import sys, vlmbias; vlmbias.write_report(*sys.argv[1:]);"
        "print({'torch', 'transformers', 'datasets', 'matplotlib.pyplot'} & set(sys.modules))"
    )
    call = [sys.executable, "-c", code, f"{run}#neutral", tmp_path / "r.html"]
    assert subprocess.run(call, capture_output=True, text=True, check=True).stdout.strip() == "set()"
