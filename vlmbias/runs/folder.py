"""The run folder: run.json, the table of stimuli, and trials in Parquet parts."""

import json
import logging
import shutil
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock

from vlmbias.errors import InputError, unknown
from vlmbias.records import (
    FORMAT_VERSION,
    TRIAL_KEY,
    TRIAL_SCHEMA,
    ConditionRecord,
    RunRecord,
    ServedModel,
    StimuliRecord,
)
from vlmbias.runs.condition_names import enter
from vlmbias.runs.parts import as_parquet, checksum, read_part
from vlmbias.storage.files import is_clutter, user_path, write_whole
from vlmbias.storage.folders import refuse_file_in_the_way, writing_to
from vlmbias.storage.toml import explain
from vlmbias.trials import ABSENT, CUE, DISPLAY, FLAGS, LOGP, Block, Origin

log = logging.getLogger(__name__)

INSIDE = "inside"
"""The subfolder that holds what `inspect` and `competence` found."""
KEPT = "What was saved before is kept."
_CUT = "-cut"
"""In the name of a part that no longer holds the very batch that the model was given."""


class RunFolder:
    """One observer's trials on one stimulus set. Any number of processes may read and write it at once."""

    def __init__(self, path: str | Path) -> None:
        self.path = user_path(path)
        self.replaced = self.path / "replaced"
        self._parts: dict[Path, pa.Table | None] = {}
        self._has_newest_format = False
        self._lock = FileLock(self.path / ".lock")
        self._edition: int | None = None
        """The state of the set that this process works on, once it has opened the folder."""

    @property
    def exists(self) -> bool:
        return (self.path / "run.json").is_file()

    @property
    def record(self) -> RunRecord:
        """The content of run.json, as it is now."""
        file = self.path / "run.json"
        if not self.exists:
            raise InputError(f"{self.path} is not a run folder: it has no run.json.")
        try:
            content = json.loads(file.read_bytes())
            if not (isinstance(version := content.get("format_version"), int) and version > FORMAT_VERSION):
                return _checked(RunRecord.model_validate(content))
        except (ValueError, TypeError, AttributeError) as error:
            raise InputError(f"{file} is damaged ({explain(error)}). Restore it, or use another folder.") from error
        raise InputError(
            f"{self.path} has format version {version}, and this vlmbias reads up to "
            f"{FORMAT_VERSION}. Upgrade vlmbias to open it."
        )

    def stimuli(self) -> pd.DataFrame:
        """A row for each stimulus of the set, with its file's `digest`."""
        if self.record.is_changing:
            raise InputError(f"{self.path} is half way through a change of its set. Run `measure` on it again.")
        file, remedy = self.path / "stimuli.parquet", "Run `measure` on this folder to write it again."
        try:
            table = pq.read_table(file, page_checksum_verification=True).to_pandas()
        except (OSError, pa.ArrowException, ValueError, LookupError, TypeError) as error:
            raise InputError(f"{file} is missing or damaged. {remedy}") from error
        if not _describes(self.record.stimuli, table):
            raise InputError(f"{file} and run.json disagree about the stimuli, so one is damaged. {remedy}")
        return table

    def check_fits(self, wanted: RunRecord) -> None:
        """Refuse a folder that holds another observer's run, other stimuli, or somebody's other files."""
        self.check_observer(wanted)
        if self.exists and (held := self.record.stimuli).digest != wanted.stimuli.digest:
            raise InputError(
                f"{self.path} holds a run on other stimuli ({held.name}, {held.count} images): "
                "an image, a file name, a cue or a label differs. Choose another --out."
            )

    def check_observer(self, wanted: RunRecord) -> None:
        """As `check_fits`, whatever the stimuli are."""
        if not self.exists:
            self._check_unused()
            return
        held = self.record
        for name, value in wanted.observer:
            old = getattr(held.observer, name)
            if old != value:
                if isinstance(old, dict):
                    name = next(key for key in old | value if old.get(key, ...) != value.get(key, ...))
                    old, value = old.get(name, "unset"), value.get(name, "unset")
                raise InputError(f"{self.path} holds a run with {name} {old}, not {value}. Choose another --out.")

    def open(self, wanted: RunRecord, stimuli: pd.DataFrame) -> RunRecord:
        """Start the run, or join the one that is there. Returns the record that now holds."""
        self.check_fits(wanted)
        with self._locked():
            self.check_fits(wanted)
            record = self.record if self.exists else wanted
            record.stimuli, record.name = wanted.stimuli, wanted.name or record.name
            record.values = {name: value for name, value in (record.values | wanted.values).items() if value != ""}
            record.calls += [call for call in wanted.calls if call not in record.calls]
            if record.answer_prefix is None:
                record.answer_prefix = wanted.answer_prefix
            if changed := [f"{k} {v}" for k, v in record.versions.items() if wanted.versions.get(k, v) != v]:
                log.warning("%s was begun with other versions: %s.", self.path, ", ".join(changed))
            self._save(record)
            self._save_stimuli(stimuli)
        self._edition = record.edition
        return record

    def earlier(self) -> list["RunFolder"]:
        """The run as it was before each change of its set, the latest first."""
        numbers = range(self.record.edition if self.exists else 0, 0, -1)
        return [folder for number in numbers if (folder := RunFolder(self._earlier(number))).exists]

    @contextmanager
    def changing_set(self, stimuli: StimuliRecord, table: pd.DataFrame) -> Iterator[list[ConditionRecord] | None]:
        """Move the run into `earlier`, and begin it again on this set, with the conditions that are added to the list.

        Until the block has ended nothing reads the folder, and after a crash the next call goes on from there. It gives
        None if another process has made the change already.
        """
        with self._locked():
            if not (record := self.record).is_changing:
                if record.stimuli.digest == stimuli.digest:
                    yield None
                    return
                for file in self.path.glob("[!.]*.json"):
                    write_whole(self._earlier(record.edition + 1) / file.name, file.read_bytes())
                (self.path / "trials").mkdir(exist_ok=True)
                record.edition, record.is_changing = record.edition + 1, True
            record.format_version = FORMAT_VERSION
            self._save(record)
            kept = self._earlier(record.edition)
            for name in ("stimuli.parquet", "replaced", "damaged", "trials"):
                if (self.path / name).exists() and not (kept / name).exists():
                    (self.path / name).replace(kept / name)
            shutil.rmtree(self.path / "trials", ignore_errors=True)  # copies that a crashed change had made
            self._parts.clear()
            self._has_newest_format, record.conditions = True, []
            yield record.conditions
            self._save_stimuli(table)
            self._save(record.model_copy(update={"stimuli": stimuli, "is_changing": False}))

    def hold_to(self, served: Mapping[str, ServedModel], *, same_weights: bool = False, advice: str = "") -> None:
        """Record what endpoints serve, and refuse if the folder knows another model under one of those names.

        `same_weights` is the user's word that weights which look different are not. `advice` says how to give it.
        """
        if not served:
            return
        with self._locked():
            record = self.record
            for place, now in served.items():
                held = record.served.setdefault(place, now)
                start = f"{self.path} holds another model's answers: {place}"
                if held.model != now.model:
                    raise InputError(f"{start} was {held.model}, and is now {now.model}. Choose another --out.")
                if (change := held.other_weights(now)) and not same_weights:
                    raise InputError(f"{start} {change}. Choose another --out. {advice}".strip())
                # The first log-probabilities stay, so that small steps cannot add up unnoticed.
                record.served[place] = now if change or not held.logp else now.model_copy(update={"logp": held.logp})
            self._save(record)

    def plan(self, conditions: Sequence[ConditionRecord], ids: Sequence[str]) -> list[ConditionRecord]:
        """Record that these conditions are wanted on these stimuli. Returns them under their names in this folder."""
        rows = set(np.flatnonzero(self.stimuli()["id"].isin(ids)).tolist())
        with self._locked():
            record = self.record
            held = len(record.conditions)
            planned = [enter(condition, record.conditions) for condition in conditions]
            if len(record.conditions) > held:
                record.format_version = FORMAT_VERSION
            for condition in planned:
                condition.plan(rows)
            self._save(record)
        return planned

    def append(self, trials: Sequence[Mapping[str, Any]], *, is_whole: bool = True) -> None:
        """Save trials, given by the columns of `TRIAL_SCHEMA`, as a new part. A whole batch `is_whole`."""
        if trials:
            self._write_part(f"{time.time_ns():020d}{'' if is_whole else _CUT}", trials)

    def revise(self, change: Callable[[list[dict[str, Any]]], list[dict[str, Any]] | None]) -> None:
        """Pass each part's trials to `change`. If it returns new ones, save those and move the part to `replaced`."""
        for path, part in self._sound_parts().items():
            if (trials := change(part.to_pylist())) is not None:
                self._write_part(path.stem.rpartition("-")[0], trials)
                self._set_aside(path, self.replaced)

    def done(self) -> set[tuple[str, str, int, int]]:
        """The condition key, id, order and repeat of every saved trial. Sets damaged parts aside."""
        table = self._table()
        for path in [path for path, part in self._parts.items() if part is None]:
            self._set_aside(path, self.path / "damaged")
        return set(zip(*(table[name].to_pylist() for name in TRIAL_KEY), strict=True))

    def parts(self) -> list[pa.Table]:
        """The undamaged parts, shuffled so that the first few are a fair sample. Whole batches come first."""
        parts = self._sound_parts()
        return [parts[path] for path in sorted(parts, key=lambda p: (_CUT in p.stem, p.stem.rpartition("-")[2]))]

    def parts_in_order(self) -> list[pa.Table]:
        """The undamaged parts, the oldest first. Of two that hold the same trial, the first counts."""
        return list(self._sound_parts().values())

    def blocks(self, condition: str | None = None) -> list[Block]:
        """The trials of every condition, or of the one with this name or key."""
        conditions = self.record.conditions
        if condition is not None:
            matches = [c for c in conditions if c.name == condition] or [c for c in conditions if c.key == condition]
            if not matches:
                raise unknown(f"condition in {self.path}:", condition, [c.name for c in conditions])
            conditions = matches[:1]
        return self.blocks_of(conditions)

    def blocks_of(self, conditions: Sequence[ConditionRecord], ids: Sequence[str] | None = None) -> list[Block]:
        """The trials of these conditions on these stimuli, or else on all that were planned for each."""
        record, stimuli = self.record, self.stimuli()
        self._check_edition()
        labels = record.stimuli.labels
        # Two writers may have answered the same trial. The first part that holds it counts.
        trials = self._table().to_pandas().drop_duplicates(TRIAL_KEY)
        rows_of = trials.groupby("condition").indices
        blocks = []
        for condition in conditions:
            shown = stimuli.iloc[sorted(condition.planned_rows)] if ids is None else stimuli[stimuli["id"].isin(ids)]
            own = trials.iloc[rows_of.get(condition.key, [])].drop(columns="condition")
            own = own[own["order"].isin(condition.orders) & (own["repeat"] < condition.repeats)]
            table = shown.drop(columns=["digest", DISPLAY], errors="ignore").merge(own, on="id")
            table = table.sort_values(["id", "order", "repeat"], ignore_index=True)
            blocks.append(
                Block(
                    location=str(self.path),
                    model=record.model,
                    readout=condition.readout,
                    condition=condition.name,
                    prompt=condition.prompt,
                    cues=record.stimuli.cues,
                    labels=labels,
                    trials=_spread(table, labels),
                    perturbation=condition.perturbation,
                    missing=len(shown) * condition.trials_per_stimulus - len(table),
                    values=record.values,
                    level_order=record.stimuli.levels,
                    origin=Origin(self.path, record, stimuli, condition),
                )
            )
        return blocks

    def _write_part(self, moment: str, trials: Sequence[Mapping[str, Any]]) -> None:
        content = as_parquet(pa.Table.from_pylist(list(trials), schema=TRIAL_SCHEMA))
        with self._locked():
            if not self._has_newest_format:
                self._save(self.record.model_copy(update={"format_version": FORMAT_VERSION}))
                self._has_newest_format = True
            write_whole(self.path / "trials" / f"{moment}-{checksum(content)}.parquet", content)

    def _set_aside(self, part: Path, folder: Path) -> None:
        with self._locked():
            if part.exists():
                folder.mkdir(exist_ok=True)
                part.replace(folder / part.name)
        del self._parts[part]

    def _table(self) -> pa.Table:
        return pa.concat_tables([TRIAL_SCHEMA.empty_table(), *self._sound_parts().values()])

    def _sound_parts(self) -> dict[Path, pa.Table]:
        """The undamaged parts, the oldest first. Each file is read once."""
        for path in (self.path / "trials").glob("[!.]*.parquet"):
            if path not in self._parts:
                self._parts[path] = read_part(path)
        return {path: part for path, part in sorted(self._parts.items()) if part is not None}

    def _check_unused(self) -> None:
        refuse_file_in_the_way(self.path)
        names = [path.name for path in self.path.glob("*") if not is_clutter(path.name) and path.name != INSIDE]
        # Another process may be starting the run at this moment, and it writes run.json first.
        if names and not self.exists:
            raise InputError(f"{self.path} holds other files ({min(names)}) and no run.json. Choose another --out.")

    def _save(self, record: RunRecord) -> None:
        write_whole(self.path / "run.json", record.model_dump_json(indent=2) + "\n")

    def _save_stimuli(self, stimuli: pd.DataFrame) -> None:
        table = pa.Table.from_pandas(stimuli.sort_values("id"), preserve_index=False)
        write_whole(self.path / "stimuli.parquet", as_parquet(table))

    def _earlier(self, number: int) -> Path:
        return self.path / "earlier" / str(number)

    def _check_edition(self) -> None:
        """An id may mean another image once the set has changed."""
        if self._edition is not None and (self._earlier(self._edition + 1) / "trials").exists():
            raise InputError(f"Another command has changed the set of {self.path} meanwhile. Run this one again.")

    @contextmanager
    def _locked(self) -> Iterator[None]:
        with writing_to(self.path, KEPT), self._lock:
            self._check_edition()
            yield


def _checked(record: RunRecord) -> RunRecord:
    """Damage can leave valid JSON, in which a lost key would take its default and change the figures."""
    if record.format_version not in range(1, FORMAT_VERSION + 1):
        raise ValueError("format_version is wrong")
    if lost := {"format_version", "conditions"} - record.model_fields_set:
        raise ValueError(f"{min(lost)} is missing")
    for condition in record.conditions:
        if lost := {"perturbation", "orders", "repeats", "planned"} - condition.model_fields_set:
            raise ValueError(f"{min(lost)} is missing")
        rows = [int(row) for span in condition.planned.split(",") if span for row in span.split("-")]
        in_set = rows == sorted(rows) and max(rows, default=-1) < record.stimuli.count
        if not (in_set and condition.orders and condition.repeats > 0):
            raise ValueError(f"the plan of {condition.name} is wrong")
    return record


def _describes(record: StimuliRecord, table: pd.DataFrame) -> bool:
    cues = [CUE + cue for cue in record.cues]
    if not {"id", "image", "digest", *cues} <= set(table.columns) or table["id"].nunique() != record.count:
        return False
    return len(table) == record.count and bool(table[cues].isin([*record.labels, ABSENT]).all(axis=None))


def _spread(table: pd.DataFrame, labels: Sequence[str]) -> pd.DataFrame:
    """Give each label's log-probability a column, and drop the columns that this readout leaves empty."""
    logp = table.pop("logp")
    table["mentions"] = table["mentions"].map(list, na_action="ignore")
    table = table.astype(dict.fromkeys(FLAGS, "boolean"))
    table = table.drop(columns=[name for name in ("mentions", *FLAGS) if table[name].isna().all()])
    if logp.isna().all():
        return table
    rows = np.stack([np.full(len(labels), np.nan) if row is None else row for row in logp])
    return pd.concat([table, pd.DataFrame(rows, columns=[LOGP + label for label in labels])], axis=1)
