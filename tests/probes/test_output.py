"""The command line, and the plots."""

import io
import re
from dataclasses import replace
from pathlib import Path

import matplotlib
import pytest
from matplotlib.text import Text
from PIL import Image

from tests.probes.blocks import band_blocks, first, frequency_blocks
from vlmbias.cli.probe_output import print_probes
from vlmbias.probes import probe_results
from vlmbias.report.plots.probes import critical_band_figure, curves_figure, probe_figures
from vlmbias.report.plots.style import paper_style

MODEL = f"python:{Path(__file__).with_name('observers.py')}:FiveCycles"


def texts(figure):
    return [text.get_text() for text in figure.findobj(Text)]


def test_json_has_the_two_biases_and_the_folder_is_scored_again(cli, striped):
    outcome = cli(
        "probe", "frequency", "--model", MODEL, "--stimuli", striped, "--stored-size", "--out", "run", "--json"
    )
    assert (outcome.json["low_bias"], outcome.json["high_bias"]) == pytest.approx((0.825, 0.3))
    assert "176 trials" in outcome.err
    assert "fewer than 100 images" in outcome.err

    again = cli("probe", "score", "run", "--json", "--plot", "plots/curves.png")
    assert again.json["results"] == outcome.json["results"]
    with Image.open("plots/curves.png") as plot:
        assert plot.width == 6.9 * 300


def test_the_table_keeps_a_prompt_as_text(cli, striped):
    prompts = ["--prompt", "neutral", "--prompt", "Be [bold] => It is a"]
    outcome = cli(
        "probe", "suppression", "--model", MODEL, "--stimuli", striped, "--stored-size", "--limit", 8, *prompts
    )
    assert outcome.status == 0, outcome.err
    assert "Be [bold] => It is a" in outcome.out
    assert "Change from neutral" in outcome.out
    assert "colour steps were left out" in outcome.out


def test_wrong_calls_end_in_one_line(cli, striped):
    start = ["probe", "frequency", "--model", MODEL, "--stimuli", striped, "--stored-size", "--out", "run"]
    Path("file").touch()
    for flags, cause in (
        (["--plot", "plot.docx"], "ends in .png"),
        (["--plot", "file/plot.png"], "is a file"),
        (["--limit", "0"], "--limit"),
        (["--limit", "1", "--calibrate"], "--calibrate"),
    ):
        outcome = cli(*start, *flags)
        assert (outcome.status, outcome.out) == (2, "")
        assert cause in outcome.err
    assert not Path("run").exists()

    assert "no run.json" in cli("probe", "score", "run").err
    cli("measure", *start[2:], "--limit", 2)
    assert "holds no probe" in cli("probe", "score", "run").err


@pytest.mark.parametrize(
    ("levels", "printed", "drawn"),
    [
        ([0, 0, 1, 3, 1, 0, 0], "14.0", "normalised: 1.58 octaves at 14.0 cycles"),
        ([0, 0, 0, 0, 2, 2, 0], "on a bound [39.6]", "normalised: fit on a bound (dashed)"),
        ([0] * 7, "failed", "normalised: fit failed"),
    ],
)
def test_a_fits_status_is_printed_and_drawn(capsys, levels, printed, drawn):
    results = probe_results(band_blocks(levels))
    print_probes(results)
    lines = capsys.readouterr().out.splitlines()
    assert printed in next(line for line in lines if line.startswith("normalised  "))
    assert next(line for line in lines if line.startswith("humans")).split() == ["humans", "1.00", "39.6", "1.00"]
    assert drawn in texts(critical_band_figure(results[0]))


def test_the_heat_map_has_strong_noise_at_the_top_and_high_frequencies_at_the_right():
    heat = critical_band_figure(probe_results(band_blocks([0, 0, 0, 0, 0, 0, 1]))[0]).axes[0]
    assert [text.get_position() for text in heat.texts if text.get_text() == "15"] == [(6, 3)]
    assert (heat.get_xticklabels()[6].get_text(), heat.get_yticklabels()[3].get_text()) == ("112", "0.16")


def test_curves_show_the_figures_and_names_stay_text():
    name = r"_$\notacommand{$ & co"
    with paper_style():
        figure = curves_figure(probe_results(frequency_blocks(first(160), first(80), first(40), model=name)))
        figure.savefig(io.BytesIO(), format="png", dpi=30)
    assert f"{name} (n = 200)" in texts(figure)
    assert [list(next(x for x in axes.lines if x.get_marker() == "o").get_ydata()) for axes in figure.axes] == [
        [0.5] * 5,
        [0.25] * 5,
    ]


def test_an_unfinished_probe_is_marked_or_not_drawn(capsys):
    part = probe_results(frequency_blocks(first(160), first(80), first(40), missing=5))
    assert "Warnings: incomplete (toy)" in probe_figures(part)[0][0]

    empty = [each.only([]) for each in band_blocks([0] * 7, missing=200)]
    results = probe_results(empty)
    print_probes(results)
    assert "has no figures yet" in capsys.readouterr().out
    assert probe_figures(results) == []


def test_a_plot_is_fit_for_print_whatever_the_users_style(cli, striped):
    start = ["probe", "frequency", "--model", MODEL, "--stimuli", striped, "--stored-size", "--limit", 8]
    with matplotlib.rc_context({"text.usetex": True, "pdf.fonttype": 3}):
        outcomes = [cli(*start, "--plot", name) for name in ("one.pdf", "two.pdf")]
    assert [outcome.status for outcome in outcomes] == [0, 0]
    assert b"/Type3" not in Path("one.pdf").read_bytes()  # which publishers refuse
    assert Path("one.pdf").read_bytes() == Path("two.pdf").read_bytes()


def test_two_runs_of_one_model_are_told_apart(capsys):
    blocks = band_blocks([0, 0, 0, 1, 2, 3, 3])
    results = probe_results(
        [replace(each, location=location) for location in ("photos", "drawings") for each in blocks]
    )
    print_probes(results)
    assert re.findall(r"toy \((\w+)\)", capsys.readouterr().out) == ["photos", "drawings"]
    drawn = [texts(figure) for _, figure in probe_figures(results)]
    assert "photos (n = 200)" in drawn[0]
    assert "drawings (n = 200)" in drawn[1]
    assert "fit extrapolated" in probe_figures(results)[0][0]
