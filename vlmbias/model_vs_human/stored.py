"""The benchmark from trials that are there already: in folders that `benchmark` wrote, or in the toolbox's logs."""

import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from vlmbias.errors import InputError
from vlmbias.formats import listed
from vlmbias.model_vs_human.logs import Logs, as_block, csv_files, is_person, only_people, read_logs
from vlmbias.model_vs_human.people import load_people, people_in
from vlmbias.model_vs_human.results import Benchmark
from vlmbias.model_vs_human.scoring import score_benchmark
from vlmbias.runs.benchmarks import AcrossSets, benchmarks_in, is_benchmark_run, read_benchmark
from vlmbias.scoring import load_inputs
from vlmbias.stimuli.benchmark_sets import BenchmarkSet, benchmark_sets


def holds_benchmark(folder: Path) -> bool:
    """Whether `benchmark` wrote it, or it has logs named like the toolbox's in folders below, and none of its own."""
    if not os.path.isdir(folder):  # noqa: PTH112 - Path.is_dir raises on a long name
        return False
    if (folder / "run.json").exists() or any(folder.glob("*.[cCtT][sS][vV]")):
        return False
    logs = (file for file in csv_files(folder) if file.parent.name == file.name.partition("_")[0])
    return is_benchmark_run(folder) or any(file.parent.name in benchmark_sets() for file in logs)


def stored_benchmark(
    places: Sequence[Path],
    sets: Sequence[BenchmarkSet],
    people: Path | None = None,
    *,
    calibrate: bool = False,
    reparse: bool = False,
    may_download: bool = True,
) -> Benchmark:
    """People's trials come from `people`, or else from among the logs, the cache or the web."""
    rows: list[AcrossSets] = []
    among_logs: list[Logs] = []
    for place in {each.resolve(): each for each in places}.values():
        logs = read_logs(csv_files(place), sets)
        own = [*_runs_in(place, reparse), *_models_in(logs, sets, place)]
        if not logs and not any(each.name in row for row in own for each in sets):
            raise InputError(
                f"{place} has no trials on {listed([each.name for each in sets], 3)}. Give a folder that `benchmark` "
                "wrote, or one with files like contrast/contrast_resnet50_session-1.csv."
            )
        rows += own
        among_logs.append(only_people(logs))
    used = [each for each in sets if any(each.name in found for found in rows or among_logs)]
    given = [people_in(people, used)] if people else among_logs
    return score_benchmark(rows, load_people(used, given, may_download=may_download), calibrate=calibrate)


def _runs_in(place: Path, reparse: bool) -> list[AcrossSets]:
    rows = [row for folder in benchmarks_in(place) for row in read_benchmark(folder)]
    return [dict(zip(row, load_inputs(list(row.values()), reparse=reparse), strict=True)) for row in rows]


def _models_in(logs: Logs, sets: Sequence[BenchmarkSet], place: Path) -> list[AcrossSets]:
    rows: dict[str, AcrossSets] = defaultdict(dict)
    for images in (each for each in sets if each.name in logs):
        trials = logs[images.name]
        for model, own in trials[~is_person(trials["subject"])].groupby("subject"):
            rows[str(model)][images.name] = as_block(own, images, str(place))
    return [rows[model] for model in sorted(rows)]
