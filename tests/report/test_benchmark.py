import pandas as pd
import pytest

import vlmbias
from tests.model_vs_human.stand_ins import RESNET, Replay, files_of, written
from vlmbias import InputError

pytestmark = pytest.mark.usefixtures("cache")


def test_a_whole_and_a_partial_benchmark(data, tmp_path):
    published, paper = data / "model-vs-human", tmp_path / "paper"
    with pytest.raises(InputError, match="A report downloads nothing"):
        vlmbias.write_report(published / "resnet50", tmp_path / "report.html")
    whole = vlmbias.benchmark(logs=published)
    copy = written(tmp_path / "datasets", files_of(published, "rotation"))
    vlmbias.benchmark(Replay(), local=copy, out=tmp_path / "run")

    sources, names = [whole, tmp_path / "run"], ["ResNet", "<b>mine</b>"]
    report = vlmbias.write_report(sources, tmp_path / "report.html", names=names, figures=paper, formats="csv,svg")
    titles = ["Beside people", "Accuracy against level", "By set", "Methods"]
    assert report.sections == tuple(("Human benchmark", title) for title in titles)
    ranked, partial = (
        pd.read_csv(paper / f"{name}.csv", index_col="observer") for name in ("benchmark", "benchmark-partial")
    )
    assert ranked.loc["ResNet", "error consistency"] == pytest.approx(RESNET[2], abs=5e-5)
    assert ranked.loc["CLIP ViT-B*", "rank"] == 2
    assert (list(partial.index), "rank" in partial) == (["people", "<b>mine</b>"], False)
    assert set(partial["sets"]) == {"1 of 17"} and "sets" not in ranked
    assert all(
        f">{name}<" in (paper / "accuracy-by-level.svg").read_text() for name in ("contrast", "people", "ResNet")
    )
    assert ">silhouette<" in (paper / "error-consistency-by-set.svg").read_text()
    assert "on 1 of the 17 sets (rotation)" in (paper / "methods.txt").read_text()
    page = report.path.read_text(encoding="utf-8")
    assert "<b>mine" not in page and str(tmp_path) not in page

    vlmbias.write_report(whole, tmp_path / "report.html", reference=False, figures=paper, formats="csv")
    assert list(pd.read_csv(paper / "benchmark.csv"))[:2] == ["observer", "accuracy difference"]
    with pytest.raises(InputError, match="give its folder"):
        vlmbias.write_report(whole, tmp_path / "report.html", calibrate=True)


def test_it_shows_itself_in_a_notebook(data, tmp_path):
    found = vlmbias.benchmark(logs=data / "model-vs-human", sets="edge,colour")
    assert "Partial benchmark: 2 of 17 sets" in found._repr_html_()
    assert found.plot(tmp_path / "figure.pdf").axes[0].get_xlabel() == "error consistency"
    assert found.summary["set"].tolist() == ["all", "edge", "colour"]
    assert found.trials.groupby("set").size().to_dict() == {"edge": 160, "colour": 1280}
