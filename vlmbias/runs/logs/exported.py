"""The table that `export` writes, and how it is read back."""

import json
import logging
from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from vlmbias.errors import InputError
from vlmbias.readout_kinds import readout_kind
from vlmbias.runs.logs.image_sets import IMAGE_SET
from vlmbias.runs.logs.logged import NO_ANSWER, stored_labels, word_key
from vlmbias.runs.logs.sheets import Sheet, header_key
from vlmbias.stimuli.cards import known_cards
from vlmbias.trials import ABSENT, COLUMN, CUE, FLAGS, LOGP, SOURCE, Block
from vlmbias.values import Values, read_values

logger = logging.getLogger(__name__)

_LEADING = ("id", "image", "condition", "prompt", "order", "repeat", "perturbation")
_ANSWER = ("response", "pred_label", "pred_conf")
_OPTIONAL = ("mentions", "subject", *FLAGS)
_TRUTH = {"true": True, "1": True, "1.0": True, "false": False, "0": False, "0.0": False, "": None}
# What figures depend on and trials don't show. The labels can be many, so only a condition's first row has them.
MODEL, READOUT, MISSING, LABELS = "run:model", "run:readout", "run:missing", "run:labels"
VALUES, LEVELS = "run:values", "run:levels"
STIMULI = IMAGE_SET.removeprefix(COLUMN)


def fits(columns: set[str]) -> bool:
    return {"id", "condition", "order", "repeat", "pred_label"} <= columns


def table(blocks: Sequence[Block]) -> pd.DataFrame:
    """Every trial of these blocks, with all that is needed to score them again."""
    tables, notes = [], []
    for block in blocks:
        image_set = block.trials.get(IMAGE_SET)
        block = replace(block, trials=block.trials.drop(columns=IMAGE_SET, errors="ignore"))
        mistakable = [name for name in block.trials.columns if _is_mistakable(name, block.cues)]
        rows = replace(block, trials=block.trials.drop(columns=mistakable)).table()
        rows = pd.concat([rows, block.trials[mistakable]], axis=1)
        if "mentions" in block.trials:
            rows["mentions"] = rows["mentions"].map(lambda names: _json(list(names)), na_action="ignore")
        labels = [_json(block.labels) if place == 0 else None for place in range(len(rows))]
        note = {MODEL: block.model, READOUT: block.readout, MISSING: block.missing, STIMULI: image_set, LABELS: labels}
        if block.values:
            note[VALUES] = json.dumps(block.values, ensure_ascii=False)
        if block.level_order:
            note[LEVELS] = _json(block.level_order)
        tables.append(rows)
        notes.append(pd.DataFrame(note, index=rows.index))
    return pd.concat([pd.concat(tables, ignore_index=True), pd.concat(notes, ignore_index=True)], axis=1)


def _is_mistakable(column: str, cues: Sequence[str]) -> bool:
    """Whether a user's column needs its prefix, so as not to be read back as one of ours."""
    name = column.removeprefix(COLUMN)
    ours = header_key(name) in (*_OPTIONAL, *(header_key(f"{cue}_source") for cue in cues))
    return column.startswith(COLUMN) and (ours or ":" in name or header_key(name).startswith("logp_"))


def _json(names: Sequence[str]) -> str:
    return json.dumps(names, ensure_ascii=False)


def read(sheet: Sheet, *, reparse: bool = False) -> list[Block]:
    """A block for each condition. `reparse` says that option letters are about to be read again."""
    columns = sheet.cells.columns.tolist()
    after, before = sheet.name("perturbation"), sheet.name("response")
    cues = columns[columns.index(after) + 1 : columns.index(before)] if after and before else []
    if not cues or any(sheet.name(name) in cues for name in (*_LEADING, *_ANSWER)):
        raise InputError(f"{sheet.path} must have its cue columns between perturbation and response, as `export` does.")
    parts = sheet.cells.groupby([sheet.text(MODEL), sheet.filled("condition")], sort=False)
    return [_block(sheet.rows(cells.index), cues, reparse) for _, cells in parts]


def _block(sheet: Sheet, cue_columns: list[str], reparse: bool) -> Block:
    path, cues = sheet.path, tuple(name.removeprefix(CUE) for name in cue_columns)
    labels, readout = _labels(sheet, cue_columns), _first(sheet, READOUT)
    if reparse and readout_kind(readout).writes_choice and not sheet.text(LABELS).any():
        raise InputError(f"{path} has lost its {LABELS}, which say what each letter stood for. Export the run again.")
    columns = {"id": sheet.filled("id"), "image": sheet.text("image")}
    columns |= {name: _counts(sheet, name) for name in ("order", "repeat")}
    for cue, name in zip(cues, cue_columns, strict=True):
        sheet.require(sheet.text(name).isin([*labels, ABSENT]), name, "is not one of the labels")
        columns[CUE + cue] = sheet.text(name)
    responses = sheet.cells[sheet.name("response")]
    columns["response"] = responses if readout_kind(readout).writes else responses.mask(responses == "")
    columns["pred_label"] = stored_labels(sheet, "pred_label", labels)
    columns["pred_conf"] = sheet.probabilities("pred_conf")
    used = {*cue_columns, *map(sheet.name, (*_LEADING, *_ANSWER, MODEL, READOUT, MISSING, LABELS, VALUES, LEVELS))}
    ours = {SOURCE + cue: f"{cue}_source" for cue in cues} | {LOGP + label: f"logp_{label}" for label in labels}
    scored = any(sheet.text(name).any() for name in sheet.cells if header_key(name).startswith(("logp_", LOGP)))
    for column, plain in (ours | {name: name for name in _OPTIONAL}).items():
        name = column if column in sheet.cells else sheet.name(plain) or ""
        if not name or name in used:
            continue
        used.add(name)
        if column.startswith(LOGP):
            if scored:
                columns[column] = sheet.numbers(name)
                sheet.require(columns[column] != float("inf"), name, "is no log-probability")
        elif column == "mentions":
            if sheet.text(name).any():
                columns[column] = pd.Series({line: _names(sheet, line, name) for line in sheet.cells.index})
        elif column in FLAGS:
            cells = sheet.text(name).str.lower()
            if not cells.isin(_TRUTH).all():
                used.remove(name)  # a column of the user's own, in an export from before there were flags
            elif cells.any():
                columns[column] = cells.map(_TRUTH).astype("boolean")
        elif sheet.text(name).any():
            columns[column] = sheet.text(name)
    columns |= {COLUMN + name.removeprefix(COLUMN): sheet.text(name) for name in sheet.cells if name not in used}
    if not sheet.text(STIMULI).any():
        columns.pop(IMAGE_SET, None)
    trials = pd.DataFrame(columns)
    key = ["id", "order", "repeat"]
    sheet.require(~trials.duplicated(key), "id", "is there twice with the same condition, order and repeat")
    first = trials.groupby("id")[[CUE + cue for cue in cues]].transform("first")
    sheet.require((first == trials[first.columns]).all(axis=1), "id", "has other cue labels in an earlier row")
    return Block(
        location=str(path),
        model=_first(sheet, MODEL),
        readout=readout,
        condition=sheet.text("condition").iloc[0],
        prompt=_first(sheet, "prompt"),
        cues=cues,
        labels=labels,
        trials=trials.sort_values(key, ignore_index=True),
        perturbation=_first(sheet, "perturbation"),
        missing=int(_counts(sheet, MISSING).max()) if MISSING in sheet else 0,
        values=_values(sheet),
        level_order=tuple(_names(sheet, sheet.cells.index[0], LEVELS) or ()) if LEVELS in sheet else (),
    )


def _values(sheet: Sheet) -> Values:
    try:
        return read_values(dict(json.loads(_first(sheet, VALUES) or "{}")))
    except (ValueError, TypeError) as error:
        raise sheet.fault(sheet.cells.index[0], VALUES, "is not a JSON object") from error


def _first(sheet: Sheet, column: str) -> str | None:
    return sheet.text(column).iloc[0] or None


def _counts(sheet: Sheet, column: str) -> pd.Series:
    values = sheet.numbers(column)
    sheet.require(values.between(0, 2**31) & (values % 1 == 0), column, "is not a whole number from 0 up")
    return values.astype(int)


def _names(sheet: Sheet, line: int, column: str) -> list[str] | None:
    if sheet.cells.at[line, sheet.name(column)].strip() in ("", "null"):
        return None
    return sheet.list_at(line, column, json.loads, str, "is not a JSON list of labels")


def _labels(sheet: Sheet, cue_columns: list[str]) -> tuple[str, ...]:
    stated = sheet.cells.index[sheet.text(LABELS) != ""]
    if len(stated) and (names := _names(sheet, stated[0], LABELS)):
        return tuple(dict.fromkeys(names))
    if scored := [name[len("logp_") :] for name in sheet.cells if name.casefold().startswith(("logp_", LOGP))]:
        return tuple(scored)
    seen = {cell for name in cue_columns for cell in sheet.text(name)} - {"", ABSENT}
    seen |= {cell for cell in sheet.text("pred_label").unique() if word_key(cell) not in NO_ANSWER}
    logger.warning("%s has lost its %s, so chance and the options' order are inferred.", sheet.path, LABELS)
    return next((card.labels for card in known_cards() if seen <= set(card.labels)), tuple(sorted(seen)))
