import pytest

import vlmbias
from tests.report.pages import HOSTILE, Page
from tests.simulated import PixelReader, write_set


@pytest.fixture(scope="session")
def images(tmp_path_factory):
    return write_set(tmp_path_factory.mktemp("sets") / "pixels")


@pytest.fixture(scope="session")
def run(images, tmp_path_factory):
    """Under `neutral` every answer is the shape, and under `texture` the texture."""
    out = tmp_path_factory.mktemp("runs") / "reader"
    vlmbias.measure(PixelReader(), images, prompt=["neutral", "texture"], readout="label", out=out, progress=False)
    return out


@pytest.fixture(scope="session")
def log(tmp_path_factory, run):
    """The run's `neutral` trials as generated answers: those to ant's six conflicts are invalid and hostile."""
    table = vlmbias.score(f"{run}#neutral").trials.filter(regex="^(?!logp_)")
    spoiled = (table["shape"] == "ant") & (table["texture"] != "ant")
    table = table.assign(response=HOSTILE, pred_label=table["pred_label"].mask(spoiled), pred_conf=None)
    path = tmp_path_factory.mktemp("logs") / "talker.csv"
    table.assign(**{"run:readout": "text"}).to_csv(path, index=False)
    return path


@pytest.fixture(scope="session")
def report(run, log, tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    options = {"names": ["reader", HOSTILE], "title": HOSTILE, "figures": folder / "figures"}
    return vlmbias.write_report([run, log], folder / "report.html", **options)


@pytest.fixture(scope="session")
def page(report):
    return Page(report.path)
