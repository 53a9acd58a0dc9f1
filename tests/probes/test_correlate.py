import itertools
from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import spearmanr

import vlmbias
from tests.probes.blocks import band_blocks, block, codes, first, frequency_blocks
from tests.probes.observers import PassBand
from tests.simulated import PixelReader, write_set
from vlmbias import InputError
from vlmbias.probes.model_table import read_model_table

TABLE = """model,family,shape_bias,top1,sketch
a,cnn,0.21,76.1,24.1
b,cnn,0.25,78.4,27.9
c,cnn,0.31,77.2,29.5
d,cnn,0.18,69.8,20.2
e,cnn,0.31,80.3,31.0
f,vit,0.48,75.0,35.7
g,vit,0.55,84.6,
"""


@pytest.fixture
def table(tmp_path):
    def write(text=TABLE, name="models.csv", encoding="utf-8"):
        (tmp_path / name).write_text(text, encoding=encoding)
        return tmp_path / name

    return write


def test_rho_and_the_exact_p_value_with_ties_overall_and_by_group(table):
    found = {(r.group, r.benchmark): r for r in vlmbias.correlate(table()).results}
    bias, top1 = [0.21, 0.25, 0.31, 0.18, 0.31, 0.48, 0.55], [76.1, 78.4, 77.2, 69.8, 80.3, 75.0, 84.6]

    assert found[None, "top1"].rho == pytest.approx(spearmanr(bias, top1).statistic)
    rho = spearmanr(bias[:5], top1[:5]).statistic
    every = [abs(spearmanr(order, top1[:5]).statistic) for order in itertools.permutations(bias[:5])]
    cnn = found["cnn", "top1"]
    assert (cnn.n, cnn.rho, cnn.p_value) == pytest.approx((5, rho, np.mean(np.array(every) >= abs(rho) - 1e-9)))
    assert found[None, "sketch"].n == 6
    assert found["cnn", "sketch"].p_holm == pytest.approx(2 * found["cnn", "sketch"].p_value)
    assert (found["vit", "top1"].rho, codes(found["vit", "top1"]), codes(cnn)) == (
        None,
        ["too_few_models"],
        ["few_models"],
    )


def test_many_models_get_a_sampled_p_value_near_the_t_approximation(table):
    random = np.random.default_rng(3)
    x = random.normal(size=40)
    y = random.normal(size=40) - 0.3 * x
    rows = "".join(f"m{i},{a},{b}\n" for i, (a, b) in enumerate(zip(x, y, strict=True)))
    (result,) = vlmbias.correlate(table("model,bias,score\n" + rows)).results
    assert (result.rho, result.p_value) == pytest.approx(tuple(spearmanr(x, y)), abs=0.012)
    assert result.warnings == []


def test_too_few_models(cli, table):
    lines = TABLE.splitlines(keepends=True)
    two = cli("correlate", table("".join(lines[:3])))
    assert two.status == 2
    assert "Too few models" in two.err
    four = cli("correlate", table("".join(lines[:5])))
    assert "Too few models: with fewer than 5" in " ".join(four.out.split())


def test_a_constant_column_has_no_rho(table):
    (result,) = vlmbias.correlate(table("model,bias,score\na,1,5\nb,2,5\nc,3,5\n")).results
    assert (result.rho, result.p_value, codes(result)) == (None, None, ["constant"])


def test_runs_are_joined_to_a_table_by_name(cli, striped, table, tmp_path):
    runs = []
    for name, frequency in (("fine", 14), ("coarse", 5), ("blind", 30), ("coarse too", 5), ("unlisted", 14)):
        observer = PassBand(frequency)
        observer.name = f"lab/{name}"
        runs.append(tmp_path / name)
        vlmbias.probe("frequency", observer, striped, stored_size=True, out=runs[-1], limit=8)
    scores = table("model,score\nFine,10\nlab/coarse,30\ncoarse too,30\nblind,0\n")
    found = cli("correlate", *runs, scores, "--bias", "low_bias", "--benchmark", "score", "--json").json

    assert found["models"]["lab/fine"] == pytest.approx({"striped:low_bias": 0.475, "score": 10})
    assert [(r["n"], r["rho"]) for r in found["results"]] == [(3, 1)]
    left_out, unmatched = (warning["message"] for warning in found["warnings"])
    assert "blind#neutral (collapsed)" in left_out
    assert "lab/unlisted" in unmatched


def test_a_prompt_must_be_chosen_where_none_is_neutral():
    blocks = [
        each
        for size in (100, 120, 140)
        for prompt, low in (("one", 80), ("two", size // 2 + size // 20 - 5))
        for each in frequency_blocks(first(size), first(low), first(20), prompt=prompt, model=f"m{size}")
    ]
    with pytest.raises(InputError, match="--prompt picks one of one, two"):
        vlmbias.correlate(blocks)
    assert [vlmbias.correlate(blocks, prompt=p, bias="low_bias").results[0].rho for p in ("one", "two")] == [-1, 1]


def test_published_logs_agree_with_the_table_of_their_figures(data):
    logs = sorted((data / "published" / "vqa").glob("*.csv"))[:4]
    figures = read_model_table(data / "published" / "figures.csv", "log").cells.loc[[log.name for log in logs]]
    found = vlmbias.correlate(logs)
    assert 100 * found.models["cue-conflict:shape_bias"].to_numpy() == pytest.approx(
        figures["shape_bias_pct"], abs=0.01
    )
    assert found.results[0].rho == pytest.approx(
        spearmanr(figures["shape_bias_pct"], figures["accuracy_pct"]).statistic
    )


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("Results\n\nModel;Bias;Size\na;0,5;1.200\nb;0,25;900\n;;\n", [1200, 900]),
        ('model,bias,size\na,.5,"1,200"\nb,2.5e-1,900\n', [1200, 900]),
        ("model\tbias\tsize\na\t50 %\t1 200\nb\t25%\t−9\n", [1200, -9]),
        ("model,bias,size\na,0.5,1.200\nb,0.25,n/a\n", [1.2, np.nan]),
    ],
)
def test_numbers_as_spreadsheets_write_them(table, text, size):
    found = read_model_table(table(text, encoding="utf-16")).cells
    assert found.to_numpy().T.ravel() == pytest.approx([0.5, 0.25, *size], nan_ok=True)


def test_groups_are_one_whatever_their_case_and_may_be_numbers(table):
    results = vlmbias.correlate(table(TABLE.replace("b,cnn", "b, CNN")), benchmark="top1").results
    assert [(r.group, r.n) for r in results] == [(None, 7), ("cnn", 5), ("vit", 2)]
    years = table(TABLE.replace("cnn", "2015").replace("vit", "2021").replace("family", "year"))
    assert [r.group for r in vlmbias.correlate(years, group="Year").results] == [None] * 2 + ["2015"] * 2 + ["2021"] * 2


@pytest.mark.parametrize(
    ("text", "flags", "cause"),
    [
        (TABLE.replace("76.1", "76.1*"), [], "line 2: top1 '76.1*' is not a number"),
        (TABLE.replace("76.1", "76.1%"), [], "line 3: top1 '78.4' has no % sign"),
        (TABLE.replace("76.1", '"76,1"'), [], "line 2: top1 '76,1' is not written like"),
        ('model,bias,size\na,1,"1,200"\nb,2,900\nc,3,5\n', [], "may hold thousands or a decimal comma"),
        (TABLE + "A,cnn,0.2,70,20\n", [], "line 9: model 'A' is there twice"),
        (TABLE + "Mean,,0.2,70,20\n", [], "is a summary"),
        (TABLE.replace("model", "net"), [], "--name"),
        (TABLE.replace("shape_bias", "shape"), [], "Name a column with --bias"),
        (TABLE, ["--benchmark", "top"], "Did you mean 'top1'"),
        (TABLE, ["--bias", "family"], "--bias"),
        (TABLE.replace("family", "kind"), ["--bias", "kind"], "holds text"),
        ("model,bias\na,1\nb,2\nc,3\n", [], "Found no benchmark"),
        ("model,bias\n", [], "no models"),
    ],
)
def test_bad_tables_name_the_cause(cli, table, text, flags, cause):
    outcome = cli("correlate", table(text), *flags)
    assert (outcome.status, outcome.out) == (2, "")
    assert cause in outcome.err


def test_two_values_for_one_figure_are_refused(table):
    with pytest.raises(InputError, match="a has two values for top1"):
        vlmbias.correlate(table(), table("model,top1\na,50\n", "more.csv"))


def test_tables_are_joined_whichever_gives_the_owners(table):
    biases = table("model,bias\na,1\nb,2\nc,3\n")
    scores = table("model,score\nlab/a,30\nlab/b,20\nlab/c,10\n", "scores.csv")
    assert [vlmbias.correlate(*files).results[0].rho for files in ((biases, scores), (scores, biases))] == [-1, -1]


@pytest.mark.parametrize(
    ("cell", "rho", "code"), [("0.5", None, "mixed_scales"), ("50%", 1, "too_few_models"), ("50", 1, "too_few_models")]
)
def test_fractions_beside_percentages_give_the_right_rho_or_none(table, cell, rho, code):
    more = table(f"model,bias,top1\nd,4,{cell}\n", "more.csv")
    (result,) = vlmbias.correlate(table("model,bias,top1\na,1,20\nb,2,30\nc,3,40\n"), more).results
    assert (result.rho, result.p_value is None, codes(result)) == (rho, rho is None, [code])


def test_percentages_beside_a_runs_shares_are_read_as_such(table):
    runs = [block(None, first(count), model=f"m{count}") for count in (120, 160)]
    found = vlmbias.correlate(runs, table("model,log:accuracy,bias\nm120,,1\nother,70,2\nm160,,3\n"))
    assert (found.models["log:accuracy"].tolist(), found.results[0].rho) == ([0.6, 0.8, 0.7], 1)


def test_models_are_compared_on_the_stimuli_that_all_saw(table):
    # On the first 100 images the accuracies are 60, 70 and 80 %. The best model also saw 100 harder ones.
    runs = [
        block(None, first(count, n), model=name) for name, count, n in (("a", 60, 100), ("b", 70, 100), ("c", 80, 200))
    ]
    found = vlmbias.correlate(runs, table("model,bias\na,1\nb,2\nc,3\n"))
    assert (found.results[0].rho, codes(found)) == (1, ["shared_sample"])


def test_a_probe_at_the_stored_size_is_not_ranked_among_resized_ones(table):
    def probed(model, low, size="+size=224"):
        blocks = frequency_blocks(first(160), first(low), first(20), model=model)
        return [replace(each, condition=each.condition + size) for each in blocks]

    runs = probed("a", 40) + probed("a", 150, "") + probed("b", 80) + probed("c", 120) + probed("d", 150, "")
    found = vlmbias.correlate(runs, table("model,score\na,1\nb,2\nc,3\nd,0\n"), bias="low_bias", benchmark="score")
    assert (found.results[0].n, found.results[0].rho) == (3, 1)
    assert "d#neutral (another image size)" in found.warnings[0].message


def test_a_folder_with_another_prompt_counts_only_if_its_condition_is_named(striped, table, tmp_path):
    for name, prompt in {"a": "neutral", "b": "neutral", "c": "neutral", "d": "Look. => It is a"}.items():
        observer = PassBand(5)
        observer.name = name
        (last,) = vlmbias.measure(observer, striped, prompt=prompt, out=tmp_path / name)
    sources = [table("model,bias\na,1\nb,2\nc,3\nd,4\n"), *(tmp_path / name for name in "abc")]
    folder, picked = (vlmbias.correlate(*sources, d) for d in (tmp_path / "d", f"{tmp_path / 'd'}#{last.condition}"))
    assert (folder.results[0].n, codes(folder)) == (3, ["left_out", "unmatched_models"])
    assert (picked.results[0].n, codes(picked)) == (4, ["different_prompts"])


@pytest.mark.parametrize("orders", [(1, 1, 1, None), (None, None, 2, 1)])
def test_a_fixed_order_and_rotations_are_not_mixed(table, tmp_path, orders):
    stimuli = write_set(tmp_path / "set")
    for name, own in zip("abcd", orders, strict=True):
        observer = PixelReader()
        observer.name = name
        vlmbias.measure(observer, stimuli, orders=own, out=tmp_path / name)
    found = vlmbias.correlate(table("model,top1\na,1\nb,2\nc,3\nd,4\n"), *(tmp_path / name for name in "abcd"))
    assert found.results[0].n == 3
    assert "d#neutral (another order of the options)" in found.warnings[0].message


def test_where_every_model_guesses_the_error_says_so():
    runs = [each for name in "abc" for each in frequency_blocks(first(26), first(25), first(24), model=name)]
    with pytest.raises(InputError, match=r"Found no bias.*a#neutral \(at chance\)"):
        vlmbias.correlate(runs)


def test_a_column_of_figures_with_errors_is_not_dropped_in_silence(table):
    found = vlmbias.correlate(table("model,bias,top1,sketch,by\na,1,2,5 ± 1,x\nb,2,3,6 ± 1,y\nc,3,4,7,z\n"))
    assert codes(found) == ["text_columns"]
    assert found.warnings[0].message.endswith(": sketch.")


def test_fits_on_a_bound_are_named(table):
    channels = {"a": [1, 3, 1, 0, 0, 0, 0], "b": [0, 1, 3, 1, 0, 0, 0], "c": [0, 0, 1, 3, 1, 0, 0]}
    blocks = [each for model, levels in channels.items() for each in band_blocks(levels, model=model)]
    blocks += band_blocks([0, 0, 0, 0, 2, 2, 0], model="d", prompt="outline")
    found = vlmbias.correlate(blocks, table("model,score\na,1\nb,2\nc,3\nd,0\n"), bias="centre")
    assert (found.results[0].n, found.results[0].rho) == (3, 1)
    assert codes(found) == ["unfitted", "unmatched_models"]
    assert "d#outline" in found.warnings[0].message
