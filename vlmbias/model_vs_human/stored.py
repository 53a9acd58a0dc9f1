"""The benchmark from trials that are there already: in folders that `benchmark` wrote, or in the toolbox's logs."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from vlmbias.errors import InputError
from vlmbias.formats import listed
from vlmbias.model_vs_human.logs import Logs, as_block, csv_files, is_person, read_logs
from vlmbias.model_vs_human.people import load_people, people_in
from vlmbias.model_vs_human.results import Benchmark
from vlmbias.model_vs_human.scoring import score_benchmark
from vlmbias.runs.benchmarks import AcrossSets, is_benchmark_run, read_benchmark, runs_in
from vlmbias.stimuli.benchmark_sets import BenchmarkSet, benchmark_set


def holds_benchmark(folder: Path) -> bool:
    """Whether `benchmark` wrote it, or it has the toolbox's folders of logs and no log of its own."""
    if not folder.is_dir() or (folder / "run.json").exists() or any(folder.glob("*.[cCtT][sS][vV]")):
        return False
    logs = (file for file in folder.glob("*/*.[cC][sS][vV]") if benchmark_set(file.parent.name))
    return is_benchmark_run(folder) or any(logs)


def stored_benchmark(
    places: Sequence[Path],
    sets: Sequence[BenchmarkSet],
    people: Path | None = None,
    *,
    calibrate: bool = False,
    may_download: bool = True,
) -> Benchmark:
    """People's trials come from `people`, or else from among the logs, the cache or the web."""
    rows: list[AcrossSets] = []
    among_logs: Logs = {}
    for place in {each.resolve(): each for each in places}.values():
        if runs_in(place):
            own = read_benchmark(place)
        else:
            logs = read_logs(csv_files(place), sets)
            own = _models_in(logs, sets, place)
            among_logs = {name: each for name, each in logs.items() if is_person(each["subject"]).any()} | among_logs
            if logs and not own:
                continue
        if not any(each.name in row for row in own for each in sets):
            raise InputError(
                f"{place} has no trials on {listed([each.name for each in sets], 3)}. Give a folder that `benchmark` "
                "wrote, or one with files like contrast/contrast_resnet50_session-1.csv."
            )
        rows += own
    used = [each for each in sets if any(each.name in row for row in rows) or (not rows and each.name in among_logs)]
    loaded = load_people(used, people_in(people, used) if people else among_logs, may_download=may_download)
    return score_benchmark(rows, loaded, calibrate=calibrate)


def _models_in(logs: Logs, sets: Sequence[BenchmarkSet], place: Path) -> list[AcrossSets]:
    rows: dict[str, AcrossSets] = defaultdict(dict)
    for images in (each for each in sets if each.name in logs):
        trials = logs[images.name]
        for model, own in trials[~is_person(trials["subject"])].groupby("subject"):
            rows[str(model)][images.name] = as_block(own, images, str(place))
    return [rows[model] for model in sorted(rows)]
