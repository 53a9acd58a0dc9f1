"""`rescore`: stored captions or replies, read again with another embedder or judge."""

import logging
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from vlmbias import __version__
from vlmbias.errors import InputError
from vlmbias.experiment.progress import show_progress
from vlmbias.readouts.caption import Caption, read_captions_again
from vlmbias.readouts.embedder import Embedder
from vlmbias.readouts.judges import SYNONYMS, ChoiceJudge, Judge, open_choice_judge, open_judge
from vlmbias.readouts.replies import ReplyReader
from vlmbias.records import ConditionRecord, ObserverRecord, RunRecord, StimuliRecord
from vlmbias.runs.folder import RunFolder
from vlmbias.runs.reparsing import stored_synonyms
from vlmbias.scoring import Results, load_inputs
from vlmbias.scoring.inputs import Input
from vlmbias.stimuli import StimulusSet, load_stimuli
from vlmbias.storage.files import content_key
from vlmbias.trials import COLUMN, CUE, FLAGS, SOURCE, Block, Origin

log = logging.getLogger(__name__)

_TEXTS_AT_ONCE = 64


def rescore(
    source: Input,
    *,
    out: str | Path,
    embedder: str | None = None,
    judge: str | None = None,
    judge_base_url: str | None = None,
    stimuli: str | Path | StimulusSet | None = None,
    device: str = "auto",
    progress: bool = True,
) -> Results:
    """Label stored captions with another embedder, or list their classes with another judge, into a new run folder.

    What is not named keeps its stored values. With neither named, both are those that `measure` takes by default.
    `stimuli` is the set whose card has the synonyms for `judge="synonyms"`. In an input that has no captions, a
    `judge` reads the replies of the text readout that the parser cannot.
    """
    blocks = _generated_blocks(source, with_replies=judge not in (None, SYNONYMS) and not embedder)
    origins = [block.origin for block in blocks if block.origin] or _as_run(blocks)
    run, folder, labels = origins[0].run, RunFolder(out), blocks[0].labels
    if folder.path.resolve() == Path(blocks[0].location).resolve():
        raise InputError(f"--out must be another folder than {folder.path}, which holds the captions.")
    synonyms = _synonyms(blocks[0], stimuli)
    new_judge: Judge | ChoiceJudge | None
    read_again: Callable[[list[dict[str, Any]]], list[dict[str, Any]]]
    if blocks[0].readout_kind.writes_choice:
        new_embedder, new_judge = None, open_choice_judge(judge, judge_base_url, device)
        read_again = ReplyReader(labels, synonyms, new_judge).read_again
    else:
        if stimuli and judge not in (None, SYNONYMS):
            raise InputError("--stimuli only gives synonyms, so it has no effect with this --judge.")
        is_judged = (
            judge or judge_base_url or stimuli or not embedder or any("mentions" not in b.trials for b in blocks)
        )
        new_judge = of_captions = open_judge(judge, judge_base_url, labels, synonyms, device) if is_judged else None
        new_embedder = Embedder(embedder, labels, device) if embedder or not (judge or stimuli) else None
        read_again = partial(read_captions_again, embedder=new_embedder, judge=of_captions)
        if not (new_embedder and new_judge):
            log.info("The stored %s are kept.", "mentions" if new_embedder else "labels")
    folder.check_fits(run)

    readers = [reader for reader in (new_embedder, new_judge) if reader]
    settings = {name: value for reader in readers for name, value in reader.settings.items()}
    for reader in readers:
        reader.load()
    # The input's judge may have moved on to another version, which is a reason to rescore.
    served = new_judge.served_models() if new_judge else {}
    folder.open(
        run.model_copy(update={"conditions": [], "edition": 0, "calls": [], "served": run.served | served}),
        origins[0].stimuli,
    )
    folder.hold_to(served)
    rescored = []
    for block, origin in zip(blocks, origins, strict=True):
        old = origin.condition
        # An unfinished run stays unfinished.
        ids = list(block.trials["id"] if block.complete else origin.stimuli["id"].iloc[sorted(old.planned_rows)])
        changes = {"key": content_key(old.key, settings)[:16], "settings": old.settings | settings, "planned": ""}
        (new,) = folder.plan([old.model_copy(update=changes)], ids)
        trials = _lacking(block, folder.blocks_of([new], ids)[0]).assign(condition=new.key).to_dict("records")
        with show_progress(len(trials), enabled=progress) as advance:
            for start in range(0, len(trials), _TEXTS_AT_ONCE):
                batch = read_again(trials[start : start + _TEXTS_AT_ONCE])
                folder.append(batch)
                advance(len(batch))
        rescored += folder.blocks_of([new], ids)
    return Results.of(rescored)


def _generated_blocks(given: Input, *, with_replies: bool) -> list[Block]:
    found = load_inputs(given)
    captions = [block for block in found if block.readout_kind.writes_caption and len(block.trials)]
    replies = [block for block in found if block.readout_kind.writes_choice and len(block.trials)]
    replies = [block for block in replies if "judged" not in block.trials] or replies
    blocks = captions or (replies if with_replies else [])
    if not blocks:
        raise InputError(
            f"{found[0].location} holds no captions. Replies to options are read again by `vlmbias score --reparse`, "
            "or here by a chat model that --judge names, with no --embedder."
        )
    if len(locations := {block.location for block in blocks}) > 1:
        raise InputError(
            f"A run folder holds one model's trials, so rescore one log at a time, such as {min(locations)}."
        )
    return blocks


def _as_run(blocks: Sequence[Block]) -> list[Origin]:
    """The records that a run folder would hold for a log's blocks."""
    first = blocks[0]
    trials = pd.concat([block.trials for block in blocks])
    facts = [name for name in trials if name in ("id", "image") or name.startswith((CUE, SOURCE, COLUMN))]
    table = trials[facts].drop_duplicates("id").sort_values("id", ignore_index=True).assign(digest=None)
    record = RunRecord(
        observer=ObserverRecord(model=first.model or Path(first.location).stem, backend="log"),
        stimuli=StimuliRecord(
            name=f"those of {Path(first.location).name}",
            digest=content_key(first.cues, first.labels, table.to_csv()),
            cues=first.cues,
            labels=first.labels,
            count=len(table),
        ),
        versions={"vlmbias": __version__},
        values=first.values,
    )
    origins = []
    for block in blocks:
        condition = ConditionRecord(
            name=block.condition,
            key=content_key(block.table().to_csv()),
            prompt=block.prompt or block.condition,
            readout=block.readout or Caption.kind.name,
            wording={},
            perturbation=block.perturbation,
            orders=tuple(sorted(map(int, set(block.trials["order"])))),
            balanced_orders=block.option_order == "balanced",
            repeats=int(block.trials["repeat"].max()) + 1,
        )
        condition.plan(set(table.index[table["id"].isin(block.trials["id"])]))
        origins.append(Origin(Path(block.location), record, table, condition))
    return origins


def _synonyms(block: Block, stimuli: str | Path | StimulusSet | None) -> Mapping[str, Sequence[str]]:
    """Those of the set that is named, or else the stored ones."""
    if not stimuli:
        return stored_synonyms(block)
    found = load_stimuli(stimuli)
    if lacking := [label for label in block.labels if label not in found.labels]:
        raise InputError(f"{found.name} does not have the captions' label {lacking[0]!r}.")
    return found.synonyms


def _lacking(given: Block, held: Block) -> pd.DataFrame:
    """The given trials that the new folder does not have yet."""
    key = ["id", "order", "repeat"]
    done = held.trials[key].assign(held=held.trials["response"].fillna(""))
    both = given.trials.assign(response=given.trials["response"].fillna("")).merge(done, on=key, how="left")
    if (both["held"].notna() & (both["held"] != both["response"])).any():
        raise InputError(f"{held.location} holds other captions for the same trials. Choose another --out.")
    both = both[both["held"].isna()].reindex(columns=[*key, "response", "pred_label", "pred_conf", "mentions", *FLAGS])
    return both.astype(object).where(both.notna(), None)
