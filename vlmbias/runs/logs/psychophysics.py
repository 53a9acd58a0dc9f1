"""The layout of texture-vs-shape and model-vs-human, which holds the trials of people and of models alike."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import PurePosixPath

import numpy as np
import pandas as pd

from vlmbias.errors import InputError
from vlmbias.runs.logs import people
from vlmbias.runs.logs.image_sets import IMAGE_SET, experiment_name, set_of_experiment, set_of_file
from vlmbias.runs.logs.logged import (
    NO_ANSWER,
    conflict_names,
    cue_columns,
    numbered,
    refuse_namesakes,
    stem,
    stored_labels,
    word_key,
)
from vlmbias.runs.logs.sheets import Sheet
from vlmbias.stimuli.cards import STANDARD, known_card
from vlmbias.stimuli.reading.file_names import read_names
from vlmbias.stimuli.reading.slips import likely_slips
from vlmbias.trials import CUE, Block

HUMAN = "human"
NO_CONDITION = "default"

_TRIAL_KEY = ["subject", "session", "experiment", "level", "category", "image"]
_PERTURBATION = re.compile(r"[a-z-]+(@\d)?:[\d.e-]+")
_NO_LEVEL = re.compile(r"nan?|n/a|none|null|0(?:[.,]0+)?", re.IGNORECASE)


def fits(columns: set[str]) -> bool:
    return {"subj", "object_response", "category", "imagename"} <= columns


def read(sheets: Sequence[Sheet], location: str) -> list[Block]:
    """A block for each model, and one for all the people, in each experiment and condition."""
    rows = pd.concat([_rows(sheet).assign(sheet=place) for place, sheet in enumerate(sheets)], ignore_index=True)
    rows["is_person"] = rows["subject"].isin(people.people_among(rows, location))
    rows["observer"] = rows["subject"].mask(rows["is_person"], HUMAN)
    _refuse_copies(rows[rows["is_person"]], sheets)
    several_observers = rows.groupby(["observer", "is_person"]).ngroups > 1
    blocks = []
    for (observer, is_person, experiment), part in rows.groupby(["observer", "is_person", "experiment"]):
        # Two files of one model may hold any two conditions, so only people's files are pooled.
        files = part["file"] if not is_person and part["file"].nunique() > 1 else pd.Series("", part.index)
        for (file, level), trials in part.groupby([files, "level"]):
            condition = "+".join(filter(None, [observer if several_observers else "", experiment, file, level]))
            blocks.append(_block(trials, sheets, location, condition or NO_CONDITION))
    return blocks


def _rows(sheet: Sheet) -> pd.DataFrame:
    """A file's trials, with what its names say."""
    categories = sheet.filled("category")
    sheet.require(~categories.str.casefold().isin(NO_ANSWER), "category", "is missing, so the trial can't be scored")
    rows = people.evidence(sheet).assign(
        subject=sheet.filled("subj"),
        line=sheet.cells.index,
        session=sheet.text("session"),
        trial=sheet.text("trial"),
        file=sheet.path.stem,
        category=categories,
        response=sheet.text("object_response"),
    )
    # A file may hold several experiments, of which only some are on conflicts.
    codes = _names(sheet, rows, cue_count=1)["experiment"]
    names = pd.concat([_names(sheet, part) for _, part in rows.groupby(codes)]).loc[rows.index]
    rows = rows.assign(image=names["own"], parts=names["parts"], code=names["subject"])
    rows["level"] = _levels(sheet.text("condition"), names["condition"])
    rows["images"], rows["experiment"] = "", ""
    for (code, subject), part in rows.groupby([codes, "subject"]):
        if code:
            rows.loc[part.index, ["images", "experiment"]] = str(set_of_experiment(code)), experiment_name(code)
        elif not any(part["parts"]) and (named := set_of_file(sheet.path, subject)):
            rows.loc[part.index, ["images", "experiment"]] = str(named), named.name
    refuse_namesakes(sheet, "imagename", [rows[name] for name in _TRIAL_KEY])
    return rows


def _names(sheet: Sheet, rows: pd.DataFrame, cue_count: int | None = None) -> pd.DataFrame:
    """The fields of `FileName` for these rows of the sheet."""
    stems = sheet.filled("imagename")[rows.index].map(stem).tolist()
    answers = set(rows["response"])
    count, names = read_names(stems, rows["category"].tolist(), where=sheet.path, answers=answers, cue_count=cue_count)
    if count > 2:
        raise InputError(f"The image names in {sheet.path} hold {count} cues, and this layout has room for two.")
    if count == 2:
        agree = [bool(name.parts) and word_key(name.parts[0].label) == word_key(name.category) for name in names]
        problem = "does not name its category and a second label, as cat1-dog2 does"
        sheet.require(pd.Series(agree, index=rows.index), "imagename", problem)
    return pd.DataFrame(map(vars, names), index=rows.index)


def _levels(column: pd.Series, prefixed: pd.Series) -> pd.Series:
    """Each trial's condition. A spreadsheet respells `0.10` and `1-3-10` in the column, but not in the prefix."""
    count = column.nunique()
    say_the_same = 1 < count == prefixed.nunique() == len(set(zip(column, prefixed, strict=True)))
    levels = prefixed if say_the_same and not any(map(_PERTURBATION.fullmatch, column.unique())) else column
    # Among several levels only a plain 0 goes without saying.
    unsaid = [level for level in levels.unique() if _NO_LEVEL.fullmatch(level) and (count == 1 or level[:2] != "0.")]
    return levels.mask(levels.isin(unsaid), "")


def _refuse_copies(rows: pd.DataFrame, sheets: Sequence[Sheet]) -> None:
    """A copy of a person's file would count that person twice, and two people under one name would count as one."""
    first_sheet = rows.groupby(_TRIAL_KEY)["sheet"].transform("first")
    again = rows[(rows["sheet"] != first_sheet) | (rows.duplicated([*_TRIAL_KEY, "trial"]) & (rows["trial"] != ""))]
    if len(again):
        row, first = again.iloc[0], sheets[first_sheet[again.index[0]]].path.name
        problem = (
            f"is a trial that {row['subject']} already has in {first}. Remove the copy, or give these trials a subj or "
            "session of their own"
        )
        raise sheets[row["sheet"]].fault(row["line"], "imagename", problem)


def _block(rows: pd.DataFrame, sheets: Sequence[Sheet], location: str, condition: str) -> Block:
    card, first = known_card(STANDARD), rows.iloc[0]
    if rows["parts"].map(len).nunique() > 1:
        raise InputError(f"{location} mixes trials on conflict stimuli with others. Put each kind in its own folder.")
    own = [sheets[place].rows(pd.Index(part["line"])) for place, part in rows.groupby("sheet")]
    labels, cues = _labels(rows, location), card.cues if first["parts"] else card.cues[:1]
    category, answers = (
        pd.concat([stored_labels(sheet, column, labels) for sheet in own]).set_axis(rows.index)
        for column in ("category", "object_response")
    )
    truth = cue_columns(rows["parts"], cues, labels) if first["parts"] else pd.DataFrame({CUE + cues[0]: category})
    shares_names = (category.groupby(rows["image"]).nunique() > 1).any()
    trials = truth.assign(
        id=category + "/" + rows["image"] if shares_names else rows["image"],
        image=rows["image"],
        response=rows["response"],
        pred_label=answers,
        pred_conf=np.nan,
    )
    if first["is_person"]:
        trials["subject"] = rows["subject"]
    if first["images"]:
        trials[IMAGE_SET] = first["images"]
    model = first["subject"] if rows["subject"].nunique() == 1 else HUMAN
    perturbation = first["level"] if _PERTURBATION.fullmatch(first["level"]) else None
    return Block(location, model, None, condition, None, cues, labels, numbered(trials), perturbation)


def _labels(rows: pd.DataFrame, location: str) -> tuple[str, ...]:
    """The standard labels if they cover all that was shown, and otherwise those that were shown or answered."""
    standard = known_card(STANDARD).labels
    shown = Counter([*rows["category"], *(part.label for parts in rows["parts"] for part in parts[1:])])
    if set(map(word_key, shown)) <= set(standard):
        return standard
    answered = Counter(answer for answer in rows["response"] if word_key(answer) not in NO_ANSWER)
    spelled = {word_key(label): label for label in sorted(answered) + sorted(shown)}
    counts = Counter(spelled[word_key(label)] for label in (shown + answered).elements())
    # A class that is shown under one spelling and answered under another would never be hit.
    both = set(map(word_key, shown)) & set(map(word_key, answered))
    if slip := next(iter(likely_slips(counts, vouched=[spelled[key] for key in both])), None):
        raise InputError(f"In {location}, {slip}. Spell each class in one way.")
    return tuple(sorted(spelled.values()))


def table(block: Block) -> pd.DataFrame:
    """The block in model-vs-human's columns. Each order or repeat is a session."""
    card, trials = known_card(STANDARD), block.trials
    if len(block.cues) > 1:
        columns = [CUE + cue for cue in card.cues]
        parts = conflict_names(trials["image"], block.labels, block.location)["parts"]
        named = cue_columns(parts, card.cues, block.labels)[columns].to_numpy()
        if not block.has_cues(card.cues) or named.tolist() != trials[columns].to_numpy().tolist():
            raise InputError(
                f"The model-vs-human layout takes a stimulus's {' and '.join(card.cues)} from a file name such as "
                f"cat1-dog2.png, which doesn't fit {block.location}. Use the default layout."
            )
    subjects = trials["subject"] if block.is_people else pd.Series(block.model or "model", index=trials.index)
    sessions = trials.groupby([subjects, trials["id"]]).cumcount() + 1
    # A log's ids have lost their extension, and that toolbox pairs observers by the whole file name.
    names = [PurePosixPath(id).name for id in trials["id"]]
    prefixes = read_names(list(map(stem, names)), where=block.location, labels=block.labels, cue_count=1).names
    rows = pd.DataFrame(
        {
            "subj": subjects,
            "session": sessions,
            "trial": trials.groupby([subjects, sessions]).cumcount() + 1,
            "rt": "NaN",
            "object_response": trials["pred_label"].astype(object).fillna("na"),
            "category": trials[CUE + (card.cues if len(block.cues) > 1 else block.cues)[0]],
            "condition": block.perturbation or [name.condition or "NaN" for name in prefixes],
            "imagename": [f"{name}.png" if stem(name) == name else name for name in names],
        }
    )
    return rows.sort_values(["subj", "session", "trial"])
