"""The manual's links, its reference and its examples keep up with the code."""

import inspect
import re
import shutil
from dataclasses import fields

import pytest

import vlmbias
from tests.processes import ROOT
from vlmbias.cli.flags import ExperimentOptions
from vlmbias.cli.main import app
from vlmbias.cli.measure import measure
from vlmbias.options import ModelOptions, ReadoutOptions
from vlmbias.study.design import read_study

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_reference_is_whole():
    text = (ROOT / "docs" / "reference" / "commands.md").read_text()
    options = [field.name for kind in (ExperimentOptions, ModelOptions, ReadoutOptions) for field in fields(kind)]
    options += [name for name in inspect.signature(measure).parameters if not name.endswith("_flags")]
    commands = [name for name in app if not name.startswith("-")]
    names = [*commands, *vlmbias.__all__, *(f"--{name.replace('_', '-')}" for name in options)]
    assert [name for name in names if f"`{name}".replace("--values", "--value") not in text] == []


def test_every_warning_is_explained():
    source = "".join(file.read_text() for file in (ROOT / "vlmbias").rglob("*.py"))
    codes, text = set(re.findall(r'Caveat\(\s*"(\w+)"', source)), (ROOT / "docs/reference/warnings.md").read_text()
    assert "lopsided" in codes
    assert [code for code in codes if f"`{code}`" not in text] == []


def test_the_help_describes_every_command(cli):
    shown = cli("--help").out
    for name in (name for name in app if not name.startswith("-")):
        assert re.search(rf"^│ {name} +[A-Z]\w+", shown, re.MULTILINE)


def test_the_small_study(cli, tmp_path):
    study = tmp_path / "study.toml"
    shutil.copy(ROOT / "examples" / "small-study.toml", study)
    study.write_text(study.read_text().replace("limit = 12", "limit = 2"))
    outcome = cli("run", study, "--json").json
    assert [[row["readout"] for row in model["results"]] for model in outcome["models"]] == [
        ["label", "label"],
        ["zero-shot", "zero-shot"],
    ]
    assert "siglip" in (tmp_path / "study.html").read_text()


def test_the_original_study_names_real_encoders():
    import open_clip
    import timm

    models = [entry.model.partition(":") for entry in read_study(ROOT / "examples" / "original-study.toml").entries]
    assert {tuple(name.split("/")) for kind, _, name in models if kind == "open_clip"} < set(
        open_clip.list_pretrained()
    )
    assert all(timm.get_pretrained_cfg(name, allow_unregistered=False) for kind, _, name in models if kind == "timm")
