"""The CSV files of the model-vs-human toolbox, each of which holds trials on one set."""

import logging
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from vlmbias.errors import InputError
from vlmbias.formats import listed
from vlmbias.runs.logs import psychophysics
from vlmbias.runs.logs.logged import conflict_names, cue_columns, numbered, stem, stored_labels
from vlmbias.runs.logs.sheets import Sheet, read_sheet
from vlmbias.stimuli.benchmark_sets import BenchmarkSet, Shown, benchmark_set, benchmark_sets, refuse_other_set
from vlmbias.storage.downloads import folders_near
from vlmbias.storage.files import is_clutter
from vlmbias.trials import CUE, LEVEL, Block

log = logging.getLogger(__name__)

Logs = dict[str, pd.DataFrame]
"""By set, a row for each trial: `subject`, `session`, `answer`, `file`, `line` and the fields of `Shown`."""

_PERSON = re.compile(r"subject-\d+", re.IGNORECASE)


def csv_files(place: Path) -> list[Path]:
    """The file itself, or those in a folder and up to three levels below it."""
    if not place.exists():
        raise InputError(f"{place} does not exist.")
    if not place.is_dir():
        return [place]
    files = (path for folder in folders_near(place) for path in sorted(folder.glob("*.[cCtT][sS][vV]")))
    return [path for path in files if path.is_file() and not any(map(is_clutter, path.relative_to(place).parts))]


def read_logs(files: Iterable[Path], sets: Collection[BenchmarkSet]) -> Logs:
    """The trials on these sets. A file that neither its name nor its content places in any set is passed over."""
    found, passed_over = defaultdict(list), []
    for file in files:
        if (named := _named_set(file)) and named not in sets:
            continue
        sheet = read_sheet(file, psychophysics.fits)
        if sheet is None and named:
            raise InputError(
                f"{file} is no log of model-vs-human. It needs subj, object_response, category, imagename."
            )
        if sheet is None or (own := named or _set_by_content(sheet)) is None:
            passed_over.append(str(file))
        elif own in sets:
            found[own.name].append(_trials(sheet, own))
    if passed_over:
        log.warning("Passed over, since nothing shows which set they are logs of: %s.", listed(passed_over, 3))
    return {name: _without_copies(pd.concat(parts, ignore_index=True)) for name, parts in found.items()}


def is_person(subjects: pd.Series) -> pd.Series:
    return subjects.isin([name for name in subjects.unique() if _PERSON.fullmatch(name)])


def only_people(logs: Logs) -> Logs:
    """Without the models' trials, and without the sets that have no others."""
    found = {name: trials[is_person(trials["subject"])] for name, trials in logs.items()}
    return {name: trials for name, trials in found.items() if len(trials)}


def shown_in(trials: pd.DataFrame) -> list[Shown]:
    return list(map(Shown, *(trials[field].tolist() for field in Shown._fields)))


def as_block(trials: pd.DataFrame, images: BenchmarkSet, location: str) -> Block:
    """One observer's rows of a log. Its ids are the benchmark's own, and each session is a repeat."""
    card = images.card
    if len(card.cues) > 1:
        truth = cue_columns(conflict_names(trials["id"], card.labels, location)["parts"], card.cues, card.labels)
    else:
        truth = pd.DataFrame()
    answers = {"id": trials["id"], "image": trials["id"], "response": trials["answer"], "pred_label": trials["answer"]}
    table = truth.assign(**answers, pred_conf=np.nan, **{CUE + card.cues[0]: trials["label"], LEVEL: trials["level"]})
    model = trials["subject"].iloc[0]
    return Block(location, model, None, psychophysics.NO_CONDITION, None, card.cues, card.labels, numbered(table))


def _named_set(file: Path) -> BenchmarkSet | None:
    """What `contrast/contrast_resnet50_session-1.csv` says twice."""
    folder, own = benchmark_set(file.absolute().parent.name), benchmark_set(file.stem.partition("_")[0])
    # Only these two can't be told apart by their content, so any word of the name counts.
    if own is None and len(words := set(re.findall("edge|silhouette", file.stem.lower()))) == 1:
        own = benchmark_set(words.pop()) if folder and folder.name in ("edge", "silhouette") else None
    if folder and own and folder != own:
        raise InputError(f"{file} is a log of {own.name} by its name, and lies in the folder of {folder.name}.")
    return folder or own


def _set_by_content(sheet: Sheet) -> BenchmarkSet | None:
    name = stem(sheet.filled("imagename").iloc[0])
    fitting = [each for each in benchmark_sets().values() if each.has_name(name)]
    return fitting[0] if len(fitting) == 1 else None


def _trials(sheet: Sheet, images: BenchmarkSet) -> pd.DataFrame:
    stems: Sequence[str] = sheet.filled("imagename").map(stem).tolist()
    refuse_other_set(images, stems, f"{sheet.path} is a log")
    labels = stored_labels(sheet, "category", images.card.labels)
    sheet.require(labels.notna(), "category", "is not one of the 16 labels")
    shown = map(images.read_name, stems, labels.tolist(), sheet.text("condition").tolist())
    trials = pd.DataFrame(shown, index=sheet.cells.index)
    sheet.require(trials["label"] == labels, "category", "is not the label in the image's name")
    return trials.assign(
        subject=sheet.filled("subj"),
        session=sheet.text("session"),
        answer=stored_labels(sheet, "object_response", images.card.labels),
        file=str(sheet.path),
        line=sheet.cells.index,
    )


def _without_copies(trials: pd.DataFrame) -> pd.DataFrame:
    """Refuse a trial that is there twice. Only a model may see an image again, in another session."""
    keys = pd.DataFrame({"who": trials["subject"], "id": trials["id"], "level": trials["level"]})
    keys["session"] = trials["session"].mask(is_person(trials["subject"]), "")
    if (is_copy := keys.duplicated()).any():
        again = trials[is_copy].iloc[0]
        first = trials[(keys == keys[is_copy].iloc[0]).all(axis=1)].iloc[0]
        raise InputError(
            f"{again['file']}, line {again['line']}: {again['subject']} has answered {again['id']} already, in line "
            f"{first['line']} of {first['file']}. Remove the copy, or give these trials a subj of their own."
        )
    return trials
