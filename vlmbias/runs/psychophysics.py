"""The layout of texture-vs-shape and model-vs-human, which holds the trials of people and of models alike."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath

import numpy as np
import pandas as pd

from vlmbias.errors import InputError
from vlmbias.runs.logged import NO_ANSWER, named_cues, numbered, stem, stored_labels
from vlmbias.runs.sheets import Sheet
from vlmbias.stimuli.cards import STANDARD, known_card
from vlmbias.stimuli.file_names import split_name
from vlmbias.stimuli.listing import spelling_key
from vlmbias.trials import COLUMN, CUE, Block

HUMAN = "human"
STIMULUS_SET = COLUMN + "stimulus_set"

# trial_experiment_subject_condition_category_number_, in front of the stimulus's own name
_PREFIX = re.compile(r"^\d+_(?P<experiment>[^_]+)_[^_]+_[^_]+_[^_]+_\d+_")
# Each experiment's code, with its name here. The last two show different images under the same file names.
_INSTRUCTIONS = {"s5n": "neutral", "scg": "shape-instruction", "stg": "texture-instruction"}
_SETS = {"edg": "edges", "sif": "silhouettes"}
# A model's log has bare image names, and only its file's name tells those two apart.
_FILE_PREFIXES = {"edge": "edg", "silhouette": "sif"}
_PERTURBATION = re.compile(r"[a-z-]+(@\d)?:[\d.e-]+")


def fits(columns: set[str]) -> bool:
    return {"subj", "object_response", "category", "imagename"} <= columns


def read(sheets: Sequence[Sheet], source: str) -> list[Block]:
    """A block for each model, and one for all the people, in each experiment and condition."""
    rows = pd.concat([_rows(sheet) for sheet in sheets], ignore_index=True)
    # Only people have reaction times.
    people = rows["subject"].str.match("(?i)subject") | rows.groupby("subject")["timed"].transform("any")
    rows["observer"] = rows["subject"].mask(people, HUMAN)
    blocks = []
    for (observer, experiment), part in rows.groupby(["observer", "experiment"]):
        name = (_INSTRUCTIONS | _SETS).get(experiment, experiment)
        # Two files of one model may hold any two conditions, so only people's files are pooled.
        files = part["file"] if observer != HUMAN and part["file"].nunique() > 1 else pd.Series("", part.index)
        for (file, level), trials in part.groupby([files, "level"]):
            shows_level = part["level"].nunique() > 1 or _PERTURBATION.fullmatch(level)
            parts = [observer * (rows["observer"].nunique() > 1), name, file, level if shows_level else ""]
            blocks.append(_block(trials, source, observer, "+".join(filter(None, parts)) or "default"))
    return blocks


def _rows(sheet: Sheet) -> pd.DataFrame:
    names = sheet.filled("imagename").map(stem)
    experiment = _FILE_PREFIXES.get(re.split("[_-]", sheet.path.stem)[0], "")
    rows = pd.DataFrame(
        {
            "subject": sheet.filled("subj"),
            "timed": sheet.text("rt").str.contains(r"[1-9]"),
            "experiment": names.str.extract(_PREFIX)["experiment"].fillna(experiment),
            "file": sheet.path.stem,
            "level": sheet.text("condition").replace({"NaN": "", "nan": "", "0": ""}),
            "image": names.str.replace(_PREFIX, "", regex=True),
            "category": sheet.filled("category"),
            "response": sheet.text("object_response"),
        }
    )
    named = {image: split_name(image) for image in rows["image"].unique()}
    pairs = zip(rows["image"], rows["category"], strict=True)
    agree = [len(named[i]) == 2 and spelling_key(named[i][0][0]) == spelling_key(category) for i, category in pairs]
    # In names such as `airplane-0001-sketch-0`, the second part is no class.
    classes = {*known_card(STANDARD).labels, *map(spelling_key, {*rows["category"], *rows["response"]})}
    has_second_cue = any(len(parts) == 2 and spelling_key(parts[1][0]) in classes for parts in named.values())
    rows["conflict"] = agree if has_second_cue else False
    if rows["conflict"].mean() > 0.5:
        sheet.require(rows["conflict"], "imagename", "does not name its category and a second label, as cat1-dog2 does")
    return rows


def _block(rows: pd.DataFrame, source: str, observer: str, condition: str) -> Block:
    card = known_card(STANDARD)
    if rows["conflict"].nunique() > 1:
        raise InputError(f"{source} mixes trials on conflict stimuli with others. Put each kind in its own folder.")
    conflict = rows["conflict"].all()
    shown = set(rows["category"])
    if conflict:
        shown |= {label for image in rows["image"].unique() for label, _ in split_name(image)}
    labels = card.labels
    if not {spelling_key(label) for label in shown} <= set(card.labels):
        answered = {answer for answer in rows["response"] if answer.casefold() not in NO_ANSWER}
        labels = tuple(sorted({spelling_key(label): label for label in sorted(answered) + sorted(shown)}.values()))
    cues = card.cues if conflict else card.cues[:1]
    category = stored_labels(rows["category"], labels, source)
    truth = named_cues(rows["image"], cues, labels) if conflict else pd.DataFrame({CUE + cues[0]: category})
    shares_names = (category.groupby(rows["image"]).nunique() > 1).any()
    trials = truth.assign(
        id=category + "/" + rows["image"] if shares_names else rows["image"],
        image=rows["image"],
        response=rows["response"],
        pred_label=stored_labels(rows["response"], labels, source),
        pred_conf=np.nan,
    )
    if observer == HUMAN:
        trials["subject"] = rows["subject"]
    if name := _SETS.get(rows["experiment"].iloc[0]):
        trials[STIMULUS_SET] = name
    model = rows["subject"].iloc[0] if rows["subject"].nunique() == 1 else observer
    perturbation = level if _PERTURBATION.fullmatch(level := rows["level"].iloc[0]) else None
    return Block(source, model, None, condition, None, cues, labels, numbered(trials), perturbation)


def table(block: Block) -> pd.DataFrame:
    """The block in model-vs-human's columns. Each order or repeat is a session."""
    card, trials = known_card(STANDARD), block.trials
    if len(block.cues) > 1:
        columns = [CUE + cue for cue in card.cues]
        named = named_cues(trials["image"], card.cues, block.labels)[columns]
        if set(block.cues) != set(card.cues) or named.to_numpy().tolist() != trials[columns].to_numpy().tolist():
            raise InputError(
                f"The model-vs-human layout takes a stimulus's {' and '.join(card.cues)} from a file name such as "
                f"cat1-dog2.png, which doesn't fit {block.source}. Use the default layout."
            )
    subjects = trials["subject"] if "subject" in trials else pd.Series(block.model or "model", index=trials.index)
    sessions = trials.groupby([subjects, trials["id"]]).cumcount() + 1
    # A log's ids have lost their extension, and that toolbox pairs observers by the whole file name.
    names = [PurePosixPath(id).name for id in trials["id"]]
    rows = pd.DataFrame(
        {
            "subj": subjects,
            "session": sessions,
            "trial": trials.groupby([subjects, sessions]).cumcount() + 1,
            "rt": "NaN",
            "object_response": trials["pred_label"].astype(object).fillna("na"),
            "category": trials[CUE + (card.cues if len(block.cues) > 1 else block.cues)[0]],
            "condition": block.perturbation or "NaN",
            "imagename": [f"{name}.png" if stem(name) == name else name for name in names],
        }
    )
    return rows.sort_values(["subj", "session", "trial"])
