"""Every command of the README and the tutorial runs as it is written, in its page's order."""

import glob
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import vlmbias
from tests.processes import ROOT
from tests.tiny_models import encoders
from vlmbias.options import DEFAULT_MODEL
from vlmbias.steering import read_searches

SIGLIP = "google/siglip-base-patch16-224"


def commands(page):
    """Each as its words. In a console block, only the lines after a dollar sign are commands."""
    text = (ROOT / page).read_text().replace("\\\n", " ")
    for kind, block in re.findall(r"^```(\w*)\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        assert kind in ("sh", "console")
        lines = block.splitlines() if kind == "sh" else re.findall(r"^\$ (.*)", block, re.MULTILINE)
        yield from (shlex.split(line, comments=True) for line in lines)


@pytest.fixture
def follow(stand_in, cli):
    stand_in(DEFAULT_MODEL, "vlm")
    encoders.saved(Path(SIGLIP), *encoders.clip_like("siglip", vision_depth=12))

    def run(page):
        for program, *words in commands(page):
            if program == "vlmbias":
                outcome = cli(*(found for word in words for found in sorted(glob.glob(word)) or [word]))  # noqa: PTH207
                assert outcome.status == 0, (words, outcome.err)
            elif words != ["test"]:  # which is what runs this
                in_this_environment = "-f", ROOT / "Makefile", f"BIN={Path(sys.executable).parent}", "-o", "install"
                subprocess.run([program, *in_this_environment, *words], check=True)

    return run


def test_the_readme(follow):
    follow("README.md")
    assert [result.n for result in vlmbias.score("runs/SmolVLM-500M-Instruct/shapes")] == [60] * 3
    searches = read_searches("runs/siglip-base-patch16-224/cue-conflict-steering")
    assert [search.settings.toward for search in searches if search.proof] == ["shape", "texture"] * 2
    assert Path("paper/summary.tex").is_file()


def test_the_tutorial(follow):
    follow("docs/tutorial.md")
    assert Path("sheet.png").is_file() and "Steering" in Path("report.html").read_text(encoding="utf-8")
    assert "under the system prompt" in Path("paper/methods.txt").read_text(encoding="utf-8")
