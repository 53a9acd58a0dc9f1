"""`benchmark --logs`, on the published trials and on damaged copies of them."""

import codecs
import itertools
import random
import shutil

import numpy as np
import pytest
from sklearn.metrics import cohen_kappa_score

import vlmbias
from tests.model_vs_human.stand_ins import KEYS, LABELS, PEOPLE, RESNET, read_rows, resnet_log, rounded, write_rows
from vlmbias import InputError

pytestmark = pytest.mark.usefixtures("cache")


@pytest.fixture(scope="module")
def whole(published):
    return vlmbias.benchmark(logs=published / "resnet50", people=published / "people")


def own_log(folder, name):
    return folder / name / f"{name}_resnet50_session-1.csv"


def edit(file, change):
    write_rows(file, change(read_rows(file)))


def messages(result):
    return {warning.code: warning.message for warning in result.warnings}


def test_the_published_rows(whole):
    printed = whole.to_json()
    (result,) = printed["results"]
    assert (rounded(result), rounded(printed["people"])) == (RESNET, PEOPLE)
    assert (result["model"], result["complete"], result["conditions"], len(result["sets"])) == (
        "resnet50",
        True,
        46,
        17,
    )
    assert (result["warnings"], result["missing_sets"]) == ([], [])
    assert round(printed["people"]["cue_conflict"]["bias"]["shape"], 4) == 0.9587
    for own in (result, printed["people"], *result["sets"].values(), *printed["people"]["sets"].values()):
        assert all(own["interval"][key][0] < own[key] < own["interval"][key][1] for key in KEYS)
    ranks = {row["model"]: row["rank"] for row in printed["published"]}
    assert (ranks["ViT-22B-384"], ranks["CLIP ViT-B"], ranks["ResNet-50"], result["rank"]) == (1, 2, 11, 11)


def test_each_level_has_its_accuracy_and_peoples_range(whole, published):
    def accuracy(file):
        return np.mean(
            [row["object_response"] == row["category"] for row in read_rows(file) if row["condition"] == "c03"]
        )

    people = [accuracy(file) for file in (published / "people" / "contrast").iterdir()]
    levels = whole[0].sets["contrast"].levels
    assert [level.level for level in levels if level.counted] == ["c50", "c30", "c15", "c10", "c05"]
    assert (levels[6].level, levels[6].accuracy) == ("c03", accuracy(resnet_log(published, "contrast")))
    assert whole.people.sets["contrast"].levels[6].range == (min(people), max(people))


def test_another_model_against_a_plain_loop(copy_of):
    folder, chance = copy_of("rotation", "edge"), random.Random(0)
    for name in ("rotation", "edge"):
        rows = read_rows(own_log(folder, name))
        for row in rows:
            row |= {"subj": "other_net", "object_response": chance.choice([row["category"]] * 20 + [*LABELS, "na"])}
        write_rows(folder / name / f"{name}_other-net_session-1.csv", chance.sample(rows, len(rows)))

    def right(file, level):
        rows = [row for row in read_rows(file) if level in (None, row["condition"])]
        rows.sort(key=lambda row: row["imagename"].split("_")[-2 if level else -1 :])
        return np.array([row["object_response"] == row["category"] for row in rows])

    def figures(name, levels):
        pairs = itertools.product((folder / name).glob("*subject*"), levels)
        both = [(right(next((folder / name).glob("*other*")), level), right(file, level)) for file, level in pairs]
        each = [[(a.mean() - b.mean()) ** 2, (a == b).mean(), cohen_kappa_score(a, b), a.mean()] for a, b in both]
        return np.mean(each, axis=0)

    expected = (figures("rotation", ["90", "180", "270"]) + figures("edge", [None])) / 2
    found = vlmbias.benchmark(logs=folder)
    assert [result.model for result in found] == ["other_net", "resnet50"]
    assert [getattr(found[0], key) for key in KEYS] == pytest.approx(expected)


def test_a_partial_benchmark_says_so_and_is_not_ranked(copy_of, cli, whole):
    folder = copy_of("edge", "sketch")
    printed = cli("benchmark", "--logs", folder, "--json").json
    (result,) = printed["results"]
    assert (result["complete"], result["rank"], printed["published"], len(result["missing_sets"])) == (
        False,
        None,
        [],
        15,
    )
    assert not printed["people"]["complete"]
    assert result["error_consistency"] == pytest.approx(
        np.mean([whole[0].sets[n].error_consistency for n in result["sets"]])
    )
    shown = cli("benchmark", "--logs", folder).out
    assert "Partial benchmark: 2 of 17 sets (edge, sketch)" in shown and "ViT" not in shown


def test_partial_and_whole_results_stand_apart(published, tmp_path, cli):
    write_rows(
        tmp_path / "x" / "edge_part_session-1.csv",
        [r | {"subj": "part"} for r in read_rows(resnet_log(published, "edge"))],
    )
    shown = cli("benchmark", "--logs", tmp_path / "x", "--logs", published).out
    of_whole, of_partial = shown.partition("The whole benchmark")[2].split("Partial benchmark: 1 of 17")
    assert "11. resnet50" in of_whole and "0.0872" in of_whole and "part " not in of_whole
    assert "\npart " in of_partial and "0.3184" in of_partial and "resnet50" not in of_partial
    assert max(map(len, shown.splitlines())) <= 100


@pytest.mark.parametrize(
    "change, named",
    [
        (lambda rows: rows[1:], "lacks 1 image: n03041632_7380 (level c30)"),
        (lambda rows: [row for row in rows if row["condition"] != "c15"], "lacks the level c15"),
        (
            lambda rows: [*rows, *(row | {"session": 2} for row in rows[1:])],
            "2 sessions, and in one of them it lacks 1",
        ),
    ],
)
def test_a_set_that_is_not_whole_is_named_and_left_out(copy_of, whole, change, named):
    folder = copy_of("contrast", "edge")
    edit(own_log(folder, "contrast"), change)
    found = vlmbias.benchmark(logs=folder)
    assert named in messages(found[0])["set_left_out"]
    assert list(found[0].sets) == list(found.people.sets) == ["edge"]
    assert found[0].ood_accuracy == whole[0].sets["edge"].ood_accuracy
    assert found[0].people.ood_accuracy == whole.people.sets["edge"].ood_accuracy
    with pytest.raises(InputError, match=r"no whole set.*contrast is left out"):
        vlmbias.benchmark(logs=folder, sets="contrast")


def test_a_level_that_does_not_count_may_be_missing(copy_of, whole):
    folder = copy_of("contrast")
    edit(own_log(folder, "contrast"), lambda rows: [row for row in rows if row["condition"] != "c100"])
    (result,) = vlmbias.benchmark(logs=folder)
    assert "lacks the level c100" in messages(result)["level_left_out"]
    assert rounded(result) == rounded(whole[0].sets["contrast"])
    assert len(result.sets["contrast"].levels) == 7


def person(folder, number):
    return folder / "contrast" / f"contrast_subject-{number:02d}_session_1.csv"


def in_place_of(folder, source, target):
    shutil.copyfile(own_log(folder, source), own_log(folder, target))


FAULTS = {
    "lack subject-03": lambda folder: person(folder, 3).unlink(),
    "have subject-05": lambda f: write_rows(
        person(f, 5), [r | {"subj": "subject-05"} for r in read_rows(person(f, 1))]
    ),
    "subject-02's trials on contrast: it lacks 1 image: n0": lambda f: edit(person(f, 2), lambda rows: rows[:-1]),
    "it lacks the level c30": lambda f: [
        edit(person(f, n), lambda rows: [r for r in rows if r["condition"] != "c30"]) for n in (1, 2, 3, 4)
    ],
    "subject-01 has answered n0\\S+ already": lambda f: shutil.copyfile(person(f, 1), person(f, 9)),
    "resnet50 has answered n0\\S+ already": lambda f: edit(own_log(f, "contrast"), lambda rows: [*rows, rows[5]]),
    "is a log of eidolonI, and not of contrast": lambda f: in_place_of(f, "eidolonI", "contrast"),
    "is a log of eidolonII, and not of eidolonI": lambda f: in_place_of(f, "eidolonII", "eidolonI"),
    "is a log of edge or silhouette, and not of contrast": lambda f: in_place_of(f, "edge", "contrast"),
    "is a log of edge by its name, and lies in the folder of contrast": lambda f: shutil.copy(
        own_log(f, "edge"), f / "contrast"
    ),
    "people never saw the airplane airplane11": lambda f: edit(
        own_log(f, "edge"), lambda rows: [rows[0] | {"imagename": "airplane11.png"}, *rows[1:]]
    ),
    "line 2: category 'cat' is not the label in the image's name": lambda f: edit(
        own_log(f, "contrast"), lambda rows: [rows[0] | {"category": "cat"}, *rows[1:]]
    ),
    "is a log of silhouette by its name": lambda f: own_log(f, "edge").rename(f / "edge" / "mine_silhouettes.csv"),
    "is no log of model-vs-human": lambda f: own_log(f, "edge").write_text("a,b\n1,2\n"),
}


@pytest.mark.parametrize("named", FAULTS)
def test_wrong_trials_are_refused(copy_of, named):
    folder = copy_of("contrast", "edge", *(["eidolonI", "eidolonII"] if "eidolon" in named else []))
    FAULTS[named](folder)
    with pytest.raises(InputError, match=named):
        vlmbias.benchmark(logs=folder)


def test_people_who_are_named_are_never_passed_over(published, copy_of):
    folder = copy_of("contrast")
    vlmbias.benchmark(logs=folder)
    person(folder, 4).unlink()
    with pytest.raises(InputError, match="lack subject-04"):
        vlmbias.benchmark(logs=[published, folder], sets="contrast")
    for number in (1, 2, 3):
        edit(person(folder, number), lambda rows: [row | {"subj": row["subj"][-2:]} for row in rows])
    with pytest.raises(InputError, match="no people's trials on contrast"):
        vlmbias.benchmark(logs=published / "resnet50", people=folder, sets="contrast")


def test_doubtful_trials_get_a_warning(copy_of):
    folder = copy_of("edge", "silhouette", "contrast")
    in_place_of(folder, "silhouette", "edge")
    edit(person(folder, 1), lambda rows: [rows[0] | {"object_response": "na"}, *rows[1:]])
    (result,) = vlmbias.benchmark(logs=folder)
    assert messages(result).keys() == {"partial", "same_answers", "other_people"}


def test_logs_as_pandas_or_a_spreadsheet_saves_them(copy_of, whole):
    folder = copy_of("uniform-noise", "false-colour", "eidolonI")
    respelt = {"0.00": "0", "0.10": "0,1", "true": "WAHR", "false": "False", "1-10-10": "01.10.2010"}
    for file in folder.glob("*/*.csv"):
        rows = [row | {"condition": respelt.get(row["condition"], row["condition"])} for row in read_rows(file)]
        lines = [";".join(rows[0]), *(";".join(row.values()) for row in rows)]
        file.write_bytes(codecs.BOM_UTF8 + "\r\n".join(lines).encode())
    own_log(folder, "eidolonI").rename(folder / "results.CSV")
    (folder / "performances.csv").write_text("subj,dataset_name\nresnet50,edge\n")
    (result,) = vlmbias.benchmark(logs=folder)
    assert result.sets == {name: whole[0].sets[name] for name in ("eidolonI", "false-colour", "uniform-noise")}
    assert messages(result).keys() == {"partial"}


def test_people_come_from_the_cache_or_the_web(published, github, cli):
    call = "benchmark", "--logs", published / "resnet50", "--json", "--sets"
    given = cli(*call, "edge,rotation", "--people", published / "people").json
    assert cli(*call, "edge,rotation").json == given and not github.asked
    assert cli(*call, "silhouettes").json["people"]["ood_accuracy"] == pytest.approx(0.7531, abs=1e-4)
    assert len(github.asked) == 1


@pytest.mark.parametrize(
    "flags, said",
    [
        ([], "Give a --model to run, or --logs"),
        (["--model", "nope:x"], "Unknown back end"),
        (["--model", "x", "--readout", "lable"], "Did you mean 'label'"),
        (["--logs", "nowhere"], "nowhere does not exist"),
        (["--logs", "."], "has no trials on"),
        (["--logs", ".", "--model", "x"], "--model is for running a model"),
        (["--logs", ".", "--dtype", "float32"], "--dtype is for running a model"),
        (["--logs", ".", "--sets", "edge,contrst"], "Did you mean 'contrast'"),
    ],
)
def test_wrong_calls(cli, flags, said):
    outcome = cli("benchmark", *flags)
    assert outcome.status == 2 and said in outcome.err
