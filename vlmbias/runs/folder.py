"""The run folder: run.json, the table of stimuli, and trials in Parquet parts."""

import hashlib
import json
import logging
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
from pydantic import ValidationError

from vlmbias.errors import InputError, VlmbiasError, first_line, unknown
from vlmbias.files import user_path, write_whole
from vlmbias.runs.records import (
    FORMAT_VERSION,
    TRIAL_KEY,
    TRIAL_SCHEMA,
    ConditionRecord,
    RunRecord,
    ServedModel,
    StimuliRecord,
)
from vlmbias.trials import CUE, FLAGS, LOGP, Block

log = logging.getLogger(__name__)

_FILE_MANAGER_LITTER = {"Thumbs.db", "desktop.ini"}


class RunFolder:
    """One observer's trials on one stimulus set. Any number of processes may read and write it at once."""

    def __init__(self, path: str | Path) -> None:
        self.path = user_path(path)
        self.replaced = self.path / "replaced"
        self._parts: dict[Path, pa.Table | None] = {}
        self._has_newest_format = False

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
            if not (isinstance(version := content["format_version"], int) and version > FORMAT_VERSION):
                return _checked(RunRecord.model_validate(content))
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{file} is damaged ({_cause(error)}). Restore it, or use another folder.") from error
        raise InputError(
            f"{self.path} has format version {version}, and this vlmbias reads up to "
            f"{FORMAT_VERSION}. Upgrade vlmbias to open it."
        )

    def stimuli(self) -> pd.DataFrame:
        """A row for each stimulus of the set, with its file's `digest`."""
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
        if held.stimuli.digest != wanted.stimuli.digest:
            raise InputError(
                f"{self.path} holds a run on other stimuli ({held.stimuli.name}, {held.stimuli.count} images): "
                "an image, a file name, a cue or a label differs. Choose another --out."
            )

    def open(self, wanted: RunRecord, stimuli: pd.DataFrame) -> RunRecord:
        """Start the run, or join the one that is there. Returns the record that now holds."""
        self.check_fits(wanted)
        with self._writing(), self._lock():
            self.check_fits(wanted)
            record = self.record if self.exists else wanted
            record.stimuli = wanted.stimuli
            if record.answer_prefix is None:
                record.answer_prefix = wanted.answer_prefix
            if changed := [f"{k} {v}" for k, v in record.versions.items() if wanted.versions.get(k, v) != v]:
                log.warning("%s was begun with other versions: %s.", self.path, ", ".join(changed))
            self._save(record)
            table = pa.Table.from_pandas(stimuli.sort_values("id"), preserve_index=False)
            write_whole(self.path / "stimuli.parquet", _parquet(table))
        return record

    def hold_to(self, served: Mapping[str, ServedModel], *, same_weights: bool = False, advice: str = "") -> None:
        """Record what endpoints serve, and refuse if the folder knows another model under one of those names.

        `same_weights` is the user's word that weights which look different are not. `advice` says how to give it.
        """
        if not served:
            return
        with self._writing(), self._lock():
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
        with self._writing(), self._lock():
            record = self.record
            held = len(record.conditions)
            planned = [_enter(condition, record.conditions) for condition in conditions]
            if len(record.conditions) > held:
                record.format_version = FORMAT_VERSION
            for condition in planned:
                condition.plan(rows)
            self._save(record)
        return planned

    def append(self, trials: Sequence[Mapping[str, Any]]) -> None:
        """Save trials, given by the columns of `TRIAL_SCHEMA`, as a new part."""
        if trials:
            self._write_part(f"{time.time_ns():020d}", trials)

    def revise(self, change: Callable[[list[dict[str, Any]]], list[dict[str, Any]] | None]) -> None:
        """Write anew each part for whose trials `change` gives others. The old part goes to `replaced`."""
        self._table()
        for path, part in sorted(self._parts.items()):
            if part is not None and (trials := change(part.to_pylist())) is not None:
                self._write_part(path.stem.rpartition("-")[0], trials)
                self._set_aside(path, self.replaced)

    def done(self) -> set[tuple[str, str, int, int]]:
        """The condition key, id, order and repeat of every saved trial. Sets damaged parts aside."""
        table = self._table()
        for path in [path for path, part in self._parts.items() if part is None]:
            self._set_aside(path, self.path / "damaged")
        return set(zip(*(table[name].to_pylist() for name in TRIAL_KEY), strict=True))

    def parts(self) -> list[pa.Table]:
        """The saved batches that are undamaged, in an order that does not favour early or late ones."""
        self._table()
        by_checksum = sorted(self._parts, key=lambda path: path.stem.rpartition("-")[2])
        return [part for path in by_checksum if (part := self._parts[path]) is not None]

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
        record, stimuli = self.record, self.stimuli().drop(columns="digest")
        labels = record.stimuli.labels
        # Two writers may have answered the same trial. The first part that holds it counts.
        trials = self._table().to_pandas().drop_duplicates(TRIAL_KEY)
        rows_of = trials.groupby("condition").indices
        blocks = []
        for condition in conditions:
            shown = stimuli.iloc[sorted(condition.planned_rows)] if ids is None else stimuli[stimuli["id"].isin(ids)]
            own = trials.iloc[rows_of.get(condition.key, [])].drop(columns="condition")
            own = own[own["order"].isin(condition.orders) & (own["repeat"] < condition.repeats)]
            table = shown.merge(own, on="id").sort_values(["id", "order", "repeat"], ignore_index=True)
            blocks.append(
                Block(
                    source=str(self.path),
                    model=record.observer.model,
                    readout=condition.readout,
                    condition=condition.name,
                    prompt=condition.prompt,
                    cues=record.stimuli.cues,
                    labels=labels,
                    trials=_spread(table, labels),
                    perturbation=condition.perturbation,
                    missing=len(shown) * condition.trials_per_stimulus - len(table),
                )
            )
        return blocks

    def _write_part(self, moment: str, trials: Sequence[Mapping[str, Any]]) -> None:
        content = _parquet(pa.Table.from_pylist(list(trials), schema=TRIAL_SCHEMA))
        with self._writing():
            if not self._has_newest_format:
                with self._lock():
                    self._save(self.record.model_copy(update={"format_version": FORMAT_VERSION}))
                self._has_newest_format = True
            write_whole(self.path / "trials" / f"{moment}-{_checksum(content)}.parquet", content)

    def _set_aside(self, part: Path, folder: Path) -> None:
        with self._writing(), self._lock():
            if part.exists():
                folder.mkdir(exist_ok=True)
                part.replace(folder / part.name)
        del self._parts[part]

    def _table(self) -> pa.Table:
        for path in (self.path / "trials").glob("[!.]*.parquet"):
            if path not in self._parts:
                self._parts[path] = _read_part(path)
        parts = [part for _, part in sorted(self._parts.items()) if part is not None]
        return pa.concat_tables([TRIAL_SCHEMA.empty_table(), *parts])

    def _check_unused(self) -> None:
        nearest = next(path for path in (self.path, *self.path.parents) if path.exists())
        if not nearest.is_dir():
            raise InputError(f"{nearest} is a file, and a run needs a folder. Choose another --out.")
        names = [path.name for path in self.path.glob("[!.]*") if path.name not in _FILE_MANAGER_LITTER]
        # Another process may be starting the run at this moment, and it writes run.json first.
        if names and not self.exists:
            raise InputError(f"{self.path} holds other files ({min(names)}) and no run.json. Choose another --out.")

    def _save(self, record: RunRecord) -> None:
        write_whole(self.path / "run.json", record.model_dump_json(indent=2) + "\n")

    def _lock(self) -> FileLock:
        self.path.mkdir(parents=True, exist_ok=True)
        return FileLock(self.path / ".lock")

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise VlmbiasError(
                f"Cannot write to {self.path}: {error.strerror or error}. What was saved before is kept."
            ) from error


def _checked(record: RunRecord) -> RunRecord:
    """Damage can leave valid JSON, in which a lost key would take its default and change the figures."""
    if record.format_version not in range(1, FORMAT_VERSION + 1):
        raise ValueError("format_version is wrong")
    if "conditions" not in record.model_fields_set:
        raise KeyError("conditions")
    for condition in record.conditions:
        for key in sorted({"perturbation", "orders", "repeats", "planned"} - condition.model_fields_set):
            raise KeyError(key)
        rows = [int(row) for span in condition.planned.split(",") if span for row in span.split("-")]
        in_set = rows == sorted(rows) and max(rows, default=-1) < record.stimuli.count
        if not (in_set and condition.orders and condition.repeats > 0):
            raise ValueError(f"the plan of {condition.name} is wrong")
    return record


def _cause(error: Exception) -> str:
    if isinstance(error, ValidationError):
        problem = error.errors()[0]
        return f"{'.'.join(map(str, problem['loc']))} is {'missing' if problem['type'] == 'missing' else 'wrong'}"
    return f"{error.args[0]} is missing" if isinstance(error, KeyError) else first_line(error)


def _describes(record: StimuliRecord, table: pd.DataFrame) -> bool:
    cues = [CUE + cue for cue in record.cues]
    if not {"id", "image", "digest", *cues} <= set(table.columns) or table["id"].nunique() != record.count:
        return False
    return len(table) == record.count and bool(table[cues].isin(record.labels).all(axis=None))


def _enter(new: ConditionRecord, held: list[ConditionRecord]) -> ConditionRecord:
    """Find the condition among those held, or add it under a name that is still free."""
    for old in held:
        if (old.key, old.prompt, old.orders, old.repeats) == (new.key, new.prompt, new.orders, new.repeats):
            return old
    taken = {old.name: old for old in held}
    name = new.name
    # The folder's first way of showing one order goes unsaid, so that like names always mean like orders.
    usual = next((old.single_order for old in held if old.single_order), None)
    if new.single_order and usual not in (None, new.single_order):
        name += f"+orders={new.single_order}"
    if name in taken and taken[name].readout != new.readout:
        name += f"+{new.readout}"
    if name in taken:
        name += _telling_settings(taken[name], new)
    if name in taken:
        name += f"+{new.key[:6]}"
    held.append(new.model_copy(update={"name": name}))
    return held[-1]


def _telling_settings(old: ConditionRecord, new: ConditionRecord) -> str:
    """What tells a condition from another of its name, where that is a judge or a token limit."""
    suffix = ""
    if (limit := new.settings.get("max_tokens")) != old.settings.get("max_tokens", limit):
        suffix += f"+max-tokens={limit}"
    if ("judge" in new.settings) != ("judge" in old.settings) and new.readout == old.readout:
        suffix += "+judge" if "judge" in new.settings else "+no-judge"
    return suffix if limit else ""


def _spread(table: pd.DataFrame, labels: Sequence[str]) -> pd.DataFrame:
    """Give each label's log-probability a column, and drop the columns that this readout leaves empty."""
    logp = table.pop("logp")
    table = table.assign(mentions=table["mentions"].map(list, na_action="ignore")).astype(
        dict.fromkeys(FLAGS, "boolean")
    )
    table = table.drop(columns=[name for name in ("mentions", *FLAGS) if table[name].isna().all()])
    if logp.isna().all():
        return table
    rows = np.stack([np.full(len(labels), np.nan) if row is None else row for row in logp])
    return pd.concat([table, pd.DataFrame(rows, columns=[LOGP + label for label in labels])], axis=1)


def _read_part(path: Path) -> pa.Table | None:
    try:
        content = path.read_bytes()
    except FileNotFoundError:
        return None
    if path.stem.endswith(_checksum(content)):
        part = pq.ParquetFile(pa.BufferReader(content)).read(use_threads=False)
        # A part from before format 3 lacks the last columns, which are then unknown.
        return pa.concat_tables([TRIAL_SCHEMA.empty_table(), part], promote_options="default").cast(TRIAL_SCHEMA)
    log.warning("%s is damaged, so its trials count as missing. The command that made them computes them again.", path)
    return None


def _parquet(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, write_page_checksum=True)
    return sink.getvalue().to_pybytes()


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
