"""Loading sources, and scoring them."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from vlmbias.errors import InputError
from vlmbias.prompts import rotated
from vlmbias.runs.folder import RunFolder
from vlmbias.runs.sources import read_source
from vlmbias.scoring.results import Results
from vlmbias.stimuli.cards import STANDARD, known_card
from vlmbias.trials import Block

logger = logging.getLogger(__name__)

Source = str | Path | Block | Results
"""A run folder, `RUN#condition`, a CSV log, a folder of logs, a group such as `human`, or trials already loaded."""
Sources = Source | Iterable[Source]


def load_sources(specs: Sources | Iterable[Sources], *, reparse: bool = False) -> list[Block]:
    """A block of trials for each source and condition. `reparse` derives generated answers' labels again."""
    blocks = list(_load(specs, reparse))
    if not blocks:
        raise InputError("Name at least one source: a run folder, RUN#condition, a CSV log, or `human`.")
    return [_reparsed(block) for block in blocks] if reparse else blocks


def score(
    *sources: Sources,
    reparse: bool = False,
    calibrate: bool = False,
    by: str | None = None,
    baseline: str | None = None,
) -> Results:
    """A result for each source and condition, from stored trials. The arguments are the flags of `vlmbias score`."""
    return Results.of(load_sources(sources, reparse=reparse), calibrate=calibrate, by=by, baseline=baseline)


def stored_synonyms(block: Block) -> Mapping[str, Sequence[str]]:
    """Those that the block's run folder has recorded, or else those of the standard labels."""
    if (run := RunFolder(block.source)).exists:
        record = run.record
        of_judges = (condition.settings.get("judge", {}).get("synonyms") for condition in record.conditions)
        if recorded := next(filter(None, [record.stimuli.synonyms, *of_judges]), None):
            return recorded
    standard = known_card(STANDARD)
    return standard.synonyms if set(block.labels) <= set(standard.labels) else {}


def _load(spec: Sources | Iterable[Sources], reparse: bool) -> Iterable[Block]:
    if isinstance(spec, Block):
        return [spec]
    if isinstance(spec, Results):
        return spec.blocks
    if isinstance(spec, str | Path):
        return read_source(spec, reparse=reparse)
    if not isinstance(spec, list | tuple | Iterator):
        raise InputError(f"A source is a path, a name, or what `measure` returned, not a {type(spec).__name__}.")
    return [block for each in spec for block in _load(each, reparse)]


def _reparsed(block: Block) -> Block:
    from vlmbias.parsing import parse_answer

    trials, name = block.trials, f"{block.source} ({block.condition})"
    if block.readout != "text":
        hint = " `vlmbias rescore` labels captions again." if block.readout == "caption" else ""
        logger.info("%s holds no generated answers to options, so its labels stay as stored.%s", name, hint)
        return block
    synonyms, size = stored_synonyms(block), len(block.labels)
    answers = [
        parse_answer(text, rotated(block.labels, order % size), synonyms, cut_off=cut)
        if isinstance(text, str)
        else None
        for text, order, cut in zip(trials["response"], trials["order"], block.flagged("cut_off"), strict=True)
    ]
    if "judged" in trials:
        # A judge's label stays where the parser still finds none.
        judged = block.flagged("judged") & np.array([answer is None for answer in answers], dtype=bool)
        answers = [old if stays else new for new, old, stays in zip(answers, trials["pred_label"], judged, strict=True)]
        trials = trials.assign(judged=pd.array(judged, dtype="boolean"))
    changed = int(
        (pd.Series(answers, index=trials.index, dtype=object).fillna("") != trials["pred_label"].fillna("")).sum()
    )
    logger.info("%s: parsing again changed %d of %d labels.", name, changed, len(trials))
    return replace(block, trials=trials.assign(pred_label=answers))
