"""What the figures draw, read from their marks."""

import numpy as np
import pytest

import vlmbias
from tests.analysis.blocks import block_of, drawn
from tests.report.pages import Page, chapters_of
from tests.scoring.runs import save_run
from vlmbias.report.plots.answers import kappas
from vlmbias.report.plots.bias import accuracy_figure, class_figure
from vlmbias.report.plots.confusion import confusions
from vlmbias.report.plots.perturbations import sweep_figure, sweeps
from vlmbias.report.plots.style import looks
from vlmbias.report.rows import MOST_PLOTTED
from vlmbias.scoring import published


def marks(axes):
    return [line.get_xydata().tolist() for line in axes.lines if line.get_marker() not in ("None", "", None)]


def test_the_class_plot_puts_each_bias_on_its_class():
    rows = chapters_of(block_of("ab>a ac>c ad>d ae>e ba>b bc>b cd>h da>d db>b"))[0].plotted
    axes = class_figure(rows, looks(rows)).axes[0]
    labels = [label.get_text() for label in axes.get_yticklabels()]
    classes, ((overall, _),) = marks(axes)
    assert labels == ["b", "d", "a", "c", "all classes"]
    np.testing.assert_equal({labels[int(y)]: x for x, y in classes}, {"b": 100, "d": 50, "a": 25, "c": np.nan})
    assert overall == 50


def test_published_points_follow_the_order_of_the_cues():
    rows = chapters_of(block_of("ab>a ba>b cd>d ef>h", cues=("texture", "shape")))[0].plotted
    own, *others = marks(accuracy_figure(rows, looks(rows), published()).axes[0])
    assert own == [pytest.approx([75, 200 / 3])]
    llava = pytest.approx([80.75, 100 - 61.40], abs=0.01)
    assert any(point == llava for points in others for point in points)


def test_confusions_count_conflicts_once_each_and_invalid_answers_last():
    block = block_of("ab>a ab>a ab>a ab> ac>c aa>b", labels=tuple("abc"), id=list("111123"))
    first, second = confusions(block)
    np.testing.assert_equal(first, [[3 / 8, 0, 1 / 2, 1 / 8], [np.nan] * 4, [np.nan] * 4])
    np.testing.assert_equal(second[1:], [[3 / 4, 0, 0, 1 / 4], [0, 0, 1, 0]])


def test_kappa_is_taken_on_the_shared_stimuli():
    first, second = block_of("ab>a ab>a ab>b ab>b ab>a", model="x"), block_of("ab>a ab>b ab>b ab>b", model="y")
    # They agree on 3 of 4, and would on 1/2 * 1/4 + 1/2 * 3/4 by chance.
    np.testing.assert_equal(kappas(chapters_of(first, second)[0].plotted), [[np.nan, 0.5], [0.5, np.nan]])


def test_kappas_with_the_encoder_are_the_published_ones(data):
    logs = [next(data.glob(f"published/vqa/*llava_{name}.csv")) for name in ("1_5_7b", "1_5_13b", "1_6_vicuna_7b")]
    (chapter,) = chapters_of(data / "published/clip/ViT_L_14_336_openai_CLS.csv", *logs)
    assert kappas(chapter.plotted)[0, 1:] == pytest.approx([0.735, 0.768, 0.671], abs=0.0005)


def test_a_sweep_is_a_curve_with_the_clean_figure_on_its_own_stimuli(tmp_path):
    clean = block_of("ab>a ab>b ab>b ab>b ab>a ab>a ab>a ab>a")
    steps = [
        block_of(words, condition=f"neutral+noise:{level}", prompt="neutral", perturbation=f"noise:{level}")
        for level, words in [(0.5, "ab>a ab>a ab>a ab>h"), (0.1, "ab>a ab>a ab>b ab>b")]
    ]
    (chapter,) = chapters_of(save_run(tmp_path, clean, *steps))
    assert (len(chapter.rows), [row.block.perturbation for row in chapter.plotted]) == (3, [None])
    bias, accuracy = sweep_figure("noise", sweeps(chapter.rows)["noise"]).axes
    assert (marks(bias), marks(accuracy)) == ([[[0.1, 50], [0.5, 100]]], [[[0.1, 100], [0.5, 75]]])
    assert [line.get_ydata()[0] for line in bias.lines if line.get_linestyle() == "--"] == [25]


def test_every_plotted_row_looks_different():
    (chapter,) = chapters_of([block_of("ab>a", model=f"m{i}") for i in range(MOST_PLOTTED + 1)])
    assert len({tuple(look.values()) for look in looks(chapter.plotted).values()}) == MOST_PLOTTED


@pytest.mark.parametrize(
    ("block", "figure", "text"),
    [
        (drawn(0, cues=("x", "y", "$z")), "confidence", "$z, when chosen"),
        (block_of("ab>h ba>", model="猫\x00"), "overview", "accuracy (%)"),
        (
            block_of(
                [f"{chr(n)}>{chr(n)}" for n in range(200, 260)], cues=("kind",), labels=tuple(map(chr, range(200, 260)))
            ),
            "confusion-model",
            "answer",
        ),
    ],
    ids=["three-cues", "no-hits", "many-classes"],
)
def test_unusual_sets_are_drawn(block, figure, text, tmp_path):
    assert text in Page(vlmbias.write_report(block, tmp_path / "r.html").path).texts(figure)
