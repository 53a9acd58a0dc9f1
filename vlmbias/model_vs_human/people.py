"""People's trials on a set: where they come from, and the check that they are whole."""

import contextlib
import hashlib
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import pandas as pd

from vlmbias.errors import InputError, VlmbiasError
from vlmbias.formats import listed
from vlmbias.model_vs_human.logs import Logs, csv_files, only_people, read_logs, shown_in
from vlmbias.runs.logs.sheets import csv_text
from vlmbias.stimuli.benchmark_sets import BenchmarkSet, Shown, names_digest
from vlmbias.storage.downloads import Download, fetch_checked, folders_near
from vlmbias.storage.folders import build_once

_REPOSITORY, _COMMIT = "bethgelab/model-vs-human", "79ed7cd1d9ac3a114e71b6638f0a98bdd627316c"
_FILES = "*subject*"


@dataclass(frozen=True, eq=False)
class People:
    """All who saw one set."""

    images: BenchmarkSet
    shown: list[Shown]
    """Sorted."""
    right: np.ndarray
    """Images x people: 1 where the answer was the image's label."""
    trials: pd.DataFrame
    """As in `Logs`."""

    @cached_property
    def is_published(self) -> bool:
        """Whether each of them was right on just the images that the published trials say."""
        right = self.trials[self.trials["answer"] == self.trials["label"]]
        lines = sorted((right["subject"].str.lower() + "," + right["id"] + "\n").tolist())
        return hashlib.sha256("".join(lines).encode()).hexdigest() == self.images.facts.answers_digest


def people_in(place: Path, sets: Collection[BenchmarkSet]) -> Logs:
    """From a folder that must have them all."""
    logs = only_people(read_logs([file for file in csv_files(place) if file.match(_FILES)], sets))
    if lacking := [each.name for each in sets if each.name not in logs]:
        raise InputError(
            f"{place} has no people's trials on {listed(lacking, 17)}. Their files are named like "
            f"{lacking[0]}_subject-01_session_1.csv, with that subj. To do without those sets, give --sets."
        )
    return logs


def people_near(place: Path, sets: Collection[BenchmarkSet]) -> Logs:
    """Any that lie with a copy of the images, as in a clone of the toolbox."""
    folders = folders_near(place) if place.is_dir() else []
    by_set = ((sorted(folder.glob(f"{each.name}_subject-*.csv")) for folder in folders) for each in sets)
    return only_people(read_logs([file for found in by_set for file in next(filter(None, found), [])], sets))


def load_people(sets: Sequence[BenchmarkSet], given: Sequence[Logs], *, may_download: bool = True) -> dict[str, People]:
    """From the first of the given logs that has the set, or else the cache or the web. All that have it are checked."""
    found = {}
    for images in sets:
        if copies := [_checked(images, logs[images.name]) for logs in given if images.name in logs]:
            found[images.name] = copies[0]
            _keep(copies[0])
            continue
        download = _download(images)
        if not (may_download or download.path.is_dir()):
            raise InputError(
                f"A report downloads nothing, and people's trials on {images.name} are not in the cache. "
                "Run `vlmbias benchmark --logs` on that folder once."
            )
        folder = fetch_checked(download, partial(_published_in, images), "vlmbias benchmark … --people FOLDER")
        found[images.name] = _published_in(images, folder)
    return found


def _download(images: BenchmarkSet) -> Download:
    name, folder = f"people-{images.name}", f"raw-data/{images.name}"
    return Download(name=name, repository=_REPOSITORY, commit=_COMMIT, folder=folder, pattern=_FILES)


def _published_in(images: BenchmarkSet, folder: Path) -> People:
    people = _checked(images, people_in(folder, [images])[images.name])
    if not people.is_published:
        raise InputError(f"The trials in {folder} are not the published ones.")
    return people


def _keep(people: People) -> None:
    """Put the published trials into the cache, for later commands and reports. It may be read-only."""

    def write(into: Path) -> None:
        columns = {"subject": "subj", "answer": "object_response", "label": "category", "level": "condition"}
        table = people.trials.rename(columns=columns | {"id": "imagename"})[[*columns.values(), "imagename"]]
        (into / f"{people.images.name}_subjects.csv").write_text(csv_text(table), encoding="utf-8")

    if not (path := _download(people.images).path).is_dir() and people.is_published:
        with contextlib.suppress(VlmbiasError):
            build_once(path, write)


def _checked(images: BenchmarkSet, trials: pd.DataFrame) -> People:
    """Every published figure is a mean over all of a set's people and images, so none may be missing."""
    where = f"People's trials on {images.name} in {Path(trials['file'].iloc[0]).parent}"
    by_person = {str(name).lower(): own for name, own in trials.groupby("subject")}
    expected = [f"subject-{number:02d}" for number in range(1, images.facts.people + 1)]
    if missing := [name for name in expected if name not in by_person]:
        raise InputError(f"{where} lack {listed(missing, 10)}. The benchmark has {len(expected)} people there.")
    if strange := sorted(by_person.keys() - expected):
        raise InputError(f"{where} have {listed(strange)}, and the benchmark has only {len(expected)} people there.")
    seen = {name: shown_in(own) for name, own in by_person.items()}
    by_most = [each for each, count in Counter(each for own in seen.values() for each in own).items() if count > 1]
    if names_digest(by_most) != images.facts.names_digest:
        raise InputError(f"{where} are not the benchmark's: {images.differences(by_most)}.")
    for name, own in by_person.items():
        if set(seen[name]) != set(by_most):
            fault = images.differences(seen[name], by_most)
            raise InputError(f"{own['file'].iloc[0]} is not all of {name}'s trials on {images.name}: {fault}.")
    shown = sorted(by_most)
    right = trials.assign(right=trials["answer"] == trials["label"]).pivot(
        index="id", columns="subject", values="right"
    )
    return People(images, shown, right.loc[[each.id for each in shown]].to_numpy(dtype=float), trials)
