"""Reading a report back as its reader would: through its tables, figures and gallery."""

import base64
import csv
import io
import json
import os
import re
import shutil
import subprocess
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest

from vlmbias.report.gathering import gather, named_inputs
from vlmbias.report.layout import Layout

HOSTILE = r"_</script><img src=x onerror=alert(1)> $\frac{a$ 50% & [b]|c"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.html = path.read_text(encoding="utf-8")
        self.tags, self.files, self.figures = [], {}, {}
        self.feed(self.html)

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        if tag == "img":
            self.figures[self.tags[-1][1]["data-name"]] = decoded(attributes["src"])
        if "download" in attributes:
            self.files[attributes["download"]] = decoded(attributes["href"])
        self.tags.append((tag, attributes))

    def table(self, name):
        return list(csv.DictReader(io.StringIO(self.files[f"{name}.csv"].decode())))

    def texts(self, figure):
        return [text.text for text in ElementTree.fromstring(self.figures[figure]).findall(".//{*}text")]

    @property
    def galleries(self):
        return [json.loads(text) for text in re.findall(r'<script type="application/json">(.*?)</script>', self.html)]

    @property
    def thumbnails(self):
        return [decoded(address) for address in json.loads(re.search(r'id="thumbnails">(.*?)</script>', self.html)[1])]


def decoded(address):
    return base64.b64decode(address.partition(";base64,")[2])


def compiled(folder):
    """The text of a two-column paper that holds every captioned figure and table of the folder."""
    if not all(map(shutil.which, ("pdflatex", "pdftotext"))):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("pdflatex or pdftotext is not installed")
    floats = [rf"\input{{{path.name}}}\clearpage" for path in sorted(folder.glob("*.*.tex"))]
    start = [r"\documentclass[twocolumn]{article}\usepackage{booktabs,graphicx}", r"\begin{document}"]
    (folder / "paper.tex").write_text("\n".join([*start, *floats, r"\end{document}"]))
    log = subprocess.run(["pdflatex", "-interaction=nonstopmode", "paper.tex"], cwd=folder, capture_output=True)
    assert log.returncode == 0, log.stdout.decode(errors="replace")[-2000:]
    return subprocess.check_output(["pdftotext", folder / "paper.pdf", "-"], text=True)


def chapters_of(*sources, names=(), calibrate=False, reference=True):
    return gather(named_inputs(sources, names), Layout(), reparse=False, calibrate=calibrate, reference=reference)[0]
