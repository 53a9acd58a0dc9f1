"""One observer, one readout, one stimulus set, and the run folder that keeps their trials."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from typing import Any, Self

from vlmbias import __version__
from vlmbias.errors import InputError
from vlmbias.experiment.calls import Call
from vlmbias.experiment.carrying import Carrier
from vlmbias.experiment.conditions import Condition
from vlmbias.experiment.learned_stimuli import met_before
from vlmbias.experiment.places import default_folder
from vlmbias.experiment.progress import show_progress
from vlmbias.experiment.rechecking import recheck
from vlmbias.experiment.rereading import borrow_replies, twins, update_labels
from vlmbias.experiment.resuming import as_begun
from vlmbias.experiment.rotations import balanced_rotations
from vlmbias.experiment.schedule import Job, Runner, explaining_lack_of_memory, missing_jobs, refuse_too_many_trials
from vlmbias.experiment.set_changes import table_to_store
from vlmbias.observers.opening import open_observer
from vlmbias.observers.view import View
from vlmbias.observers.vllm.gpu_sharing import SharesGpus
from vlmbias.options import split_options
from vlmbias.prompts import Prompt, resolve_prompts
from vlmbias.provenance import Provenance
from vlmbias.readouts import Readout, choose_readout
from vlmbias.readouts.letter import Letter
from vlmbias.readouts.text import Text
from vlmbias.records import (
    ConditionRecord,
    RunRecord,
    StimuliRecord,
)
from vlmbias.runs.folder import RunFolder
from vlmbias.stimuli import Stimulus, StimulusSet, StimulusSpec, load_stimuli
from vlmbias.stimuli.inspection import refuse_unreadable
from vlmbias.stimuli.presentation import shown_pixels
from vlmbias.trials import Block
from vlmbias.values import read_values

log = logging.getLogger(__name__)

_LEAD_IN_STIMULI = 3
_LIBRARIES = ("torch", "transformers", "pillow", "timm", "open_clip_torch", "sentence-transformers", "vllm")


class Experiment:
    """Runs conditions on stimuli, computing only the trials that its folder lacks.

    Creating it checks the call. Nothing is loaded or written until `run` has work to do. `options` are the fields of
    `ModelOptions` and `ReadoutOptions`. `reference_if_fitted` is the option `reference`, for a caller that has its own
    use for that set under other readouts.
    """

    def __init__(
        self,
        model: Any,
        stimuli: StimulusSpec,
        *,
        readout: str | None = None,
        cues: Sequence[str] | None = None,
        out: str | Path | None = None,
        seed: int = 0,
        progress: bool = True,
        name: str | None = None,
        values: Mapping[str, object] | Sequence[str] | None = None,
        call: Call | None = None,
        reference_if_fitted: StimulusSpec | None = None,
        **options: Any,
    ) -> None:
        model_options, readout_options = split_options(options)
        model = os.fspath(model) if isinstance(model, os.PathLike) else model
        if isinstance(model, View):
            raise InputError("A view's trials would pass for the plain model's. Put the intervention in a `Condition`.")
        self.seed = seed
        self.progress = progress
        self.stimuli = load_stimuli(stimuli, cues)
        if name is not None and not name.strip():
            raise InputError("--name is blank.")
        values = read_values(values)
        self.folder = RunFolder(out or default_folder(model, self.stimuli.name, name, values))
        self.observer = open_observer(model, as_begun(self.folder, model, model_options))
        self.readout = choose_readout(readout, self.observer, self.stimuli, readout_options, reference_if_fitted)
        self.computed = 0
        """How many trials it has computed, leaving out those that the folder had."""
        self._owns_observer = self.observer is not model
        self._batch_size = model_options.batch_size
        self.assume_unchanged = model_options.assume_unchanged
        self._runner: Runner | None = None
        self._beside: dict[str, Callable[[], object]] = {}
        """What loads each of the caller's own local models, by its name."""
        self._is_open = False
        self._decoded: set[str] = set()
        """The ids of the stimuli whose images are known to be sound."""
        self._trusted: set[str] = set()
        """The keys of the conditions whose stored trials need no further check."""
        self._fitting: set[tuple[object, ...]] = {(None, False, 0)}
        """What has been tried on the model: an intervention's digest, a system prompt or none, a number of examples."""
        self._knows_endpoints = False
        """Whether they were checked after loading. Before that, one that is out of reach is passed over."""
        self._record = RunRecord(
            observer=self.observer.record,
            stimuli=_describe(self.stimuli),
            seed=seed,
            versions=_versions(),
            name=name,
            values=values,
        )
        self.call = call
        """What the folder records as the origin of the next trials."""
        self._carrier = Carrier(self.folder, self.stimuli, self._record.stimuli)
        self.folder.check_observer(self._record)
        self._carrier.refuse_another_set(picks_cues=cues is not None)
        self.edition = self._carrier.edition
        """How often the set has changed since the folder was begun."""
        if self._lacks_lead_in() and self.folder.exists:
            self._use_lead_in(self.folder.record.answer_prefix)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._owns_observer:
            self.observer.close()

    def on(self, stimuli: StimulusSet, out: Path) -> "Experiment":
        """The same observer and readout on another set. It may be used for as long as this one is open."""
        options: dict[str, Any] = vars(self.readout.options) | {
            "batch_size": self._batch_size,
            "assume_unchanged": self.assume_unchanged,
        }
        readout = self.readout.kind.name
        return Experiment(
            self.observer, stimuli, readout=readout, out=out, seed=self.seed, progress=self.progress, **options
        )

    def check_model_of(self, folder: RunFolder) -> None:
        """Refuse a folder that holds another model's run."""
        folder.check_observer(self._record)

    def prompts(self, prompts: Iterable[str | Prompt] = (), sets: Iterable[str | Path] = ()) -> list[Prompt]:
        """Resolve names, texts and files, with this set's cues among the names."""
        return resolve_prompts(prompts, sets, {cue: self.stimuli.phrase(cue) for cue in self.stimuli.cues})

    def pending(self, conditions: Sequence[Condition], stimuli: Sequence[Stimulus]) -> int:
        """How many trials `run` would compute. It checks the conditions, and loads and writes nothing."""
        records = self._describe(conditions, stimuli)
        self._check_showable(conditions, records, stimuli)
        return sum(job.trials for job in self._jobs(conditions, records, stimuli))

    def lacking(self, conditions: Sequence[Condition], stimuli: Sequence[Stimulus]) -> list[Stimulus]:
        """The stimuli that `run` would show."""
        jobs = self._jobs(conditions, self._describe(conditions, stimuli), stimuli)
        ids = {stimulus.id for job in jobs for stimulus in job.stimuli}
        return [stimulus for stimulus in stimuli if stimulus.id in ids]

    def run(self, conditions: Sequence[Condition], stimuli: Sequence[Stimulus]) -> list[Block]:
        """The trials of each condition on these stimuli. What is computed is saved batch by batch."""
        records = self._describe(conditions, stimuli)
        self._check_showable(conditions, records, stimuli)
        self._make_room()
        ids = [stimulus.id for stimulus in stimuli]
        if not self._is_open:
            self._carrier.follow()
        if self._carrier.bring_back(self.readout, records):
            self.folder.plan(records, ids)
        by_twin_key = twins(self.folder, records) if isinstance(self.readout, Text) else {}
        self._recheck({*(record.key for record in records), *by_twin_key}, conditions)
        if not self._is_open:
            self._open()
            records = self._describe(conditions, stimuli)
        self._read_stored_replies(records, by_twin_key, ids)
        self._trusted |= {*(record.key for record in records), *by_twin_key}
        jobs = self._jobs(conditions, records, stimuli)
        runner = self.load() if jobs else None
        if runner:
            self._try_new_kinds(runner, jobs)
        if runner and not self._knows_endpoints:
            self._check_endpoints()
            self._knows_endpoints = True
        records = self.folder.plan(records, ids)
        if runner:
            with show_progress(sum(job.trials for job in jobs), enabled=self.progress) as advance:
                for trials in runner.batches(jobs, stimuli):
                    self.folder.append(trials)
                    self.computed += len(trials)
                    advance(len(trials))
        return self.folder.blocks_of(records, ids)

    def check_images(self, stimuli: Sequence[Stimulus]) -> None:
        """Refuse a broken image among these now. `run` does so for its own, and loading a large set does not."""
        if new := [stimulus for stimulus in stimuli if stimulus.id not in self._decoded]:
            refuse_unreadable(self.stimuli.name, new)
            self._decoded.update(stimulus.id for stimulus in new)

    def _try_new_kinds(self, runner: Runner, jobs: Sequence[Job]) -> None:
        """Ask one trial of each, so that what does not fit the model is refused before the folder plans it."""
        for job in jobs:
            for cell in job.cells:
                kind = (
                    job.intervention and job.intervention.digest,
                    bool(cell.ask.wording.system),
                    len(cell.ask.examples),
                )
                if kind not in self._fitting:
                    list(runner.batches([replace(job, cells=(cell,), stimuli=job.stimuli[:1])], job.stimuli))
                    self._fitting.add(kind)

    def _check_showable(
        self, conditions: Sequence[Condition], records: Sequence[ConditionRecord], stimuli: Sequence[Stimulus]
    ) -> None:
        refuse_too_many_trials(records, stimuli)
        ways = {(each.perturbation, record.image_size) for each, record in zip(conditions, records, strict=True)}
        for perturbation, image_size in ways - {(None, None)}:
            for stimulus in stimuli:
                shown_pixels(stimulus, perturbation, image_size)
        self.check_images(stimuli)

    def _describe(self, conditions: Sequence[Condition], stimuli: Sequence[Stimulus]) -> list[ConditionRecord]:
        has_met = [bool(met_before(Provenance.of(each.intervention), self.stimuli, stimuli)) for each in conditions]
        return [
            condition.describe(self.readout, self.seed, has_learned_sources=own)
            for condition, own in zip(conditions, has_met, strict=True)
        ]

    def _jobs(
        self, conditions: Sequence[Condition], records: Sequence[ConditionRecord], stimuli: Sequence[Stimulus]
    ) -> list[Job]:
        rotations = balanced_rotations(self.stimuli) if self.readout.kind.lists_options else {}
        return missing_jobs(zip(conditions, records, strict=True), stimuli, self._carrier.available(records), rotations)

    def load(self) -> Runner:
        """Load the models now, which `run` otherwise does once it has work."""
        if self._runner is None:
            self._make_room()
            self.readout.load()
            for load in self._beside.values():
                load()
            self.observer.load()
            batch_size = self._batch_size or self.observer.batch_size(self.readout.kind.needs)
            self._runner = Runner(self.readout, batch_size, self.seed)
        return self._runner

    def ready_readout(self) -> Readout:
        """The readout as trials will use it, for a caller that asks it directly, as for `label_scores`."""
        if isinstance(self.readout, Letter) and self.readout.lead_in is None:
            self._record.answer_prefix = self.readout.lead_in = self._find_lead_in(self.readout)
        self.load()
        return self.readout

    @contextmanager
    def beside(self, name: str, load: Callable[[], object]) -> Iterator[None]:
        """While the caller uses a local model of its own, have it loaded before an engine that would leave no room."""
        if isinstance(self.observer, SharesGpus):
            self._beside[name] = load
        try:
            yield
        finally:
            self._beside.pop(name, None)

    def _make_room(self) -> None:
        if isinstance(self.observer, SharesGpus):
            self.observer.make_room([*self.readout.local_models, *self._beside])

    def _recheck(self, keys: set[str], conditions: Sequence[Condition]) -> None:
        """Before a condition's stored trials are first used, make sure that this model gave them."""
        new = keys - self._trusted
        if new and not (self.observer.is_pinned or self.assume_unchanged) and self.folder.parts():
            recheck(self.folder, self.readout.unread(), new, conditions, is_first=not self._is_open)

    def _read_stored_replies(
        self, records: Sequence[ConditionRecord], by_twin_key: dict[str, ConditionRecord], ids: Sequence[str]
    ) -> None:
        if not isinstance(self.readout, Text):
            return
        held = {record.key for record in self.folder.record.conditions}
        if keys := held.intersection(record.key for record in records) - self._trusted:
            update_labels(self.folder, self.readout.reader, keys)
        if by_twin_key:
            self._check_endpoints()
            borrow_replies(self.folder, self.readout.reader, by_twin_key, set(ids), progress=self.progress)

    def _open(self) -> None:
        # A model that fails to load must leave no folder behind, or that folder would refuse the mended call.
        lacked_lead_in = self._lacks_lead_in()
        if lacked_lead_in or not self.folder.exists:
            self.ready_readout()
        self._carrier.say_if_columns_changed()
        self._record.calls = [self.call.record()] if self.call else []
        held = self.folder.open(self._record, table_to_store(self.stimuli))
        if lacked_lead_in:  # another writer's may have got there first
            self._use_lead_in(held.answer_prefix)
        if held.served:
            self._check_endpoints()
        self._is_open = True

    def _check_endpoints(self) -> None:
        self.folder.hold_to(
            self.readout.served_models() | getattr(self.observer, "served_models", {}),
            same_weights=self.assume_unchanged,
            advice="If the weights are the same, add --assume-unchanged.",
        )

    def _find_lead_in(self, readout: Letter) -> str:
        probes = self.stimuli.sample(None)[:_LEAD_IN_STIMULI]
        self.check_images(probes)
        self.load()
        with explaining_lack_of_memory():
            lead_in = readout.find_lead_in([stimulus.image() for stimulus in probes])
        if lead_in:
            log.info("The letter is read after the lead-in %r.", lead_in)
        return lead_in

    def _lacks_lead_in(self) -> bool:
        return isinstance(self.readout, Letter) and self.readout.lead_in is None

    def _use_lead_in(self, lead_in: str | None) -> None:
        if isinstance(self.readout, Letter):
            self.readout.lead_in = lead_in


def _describe(stimuli: StimulusSet) -> StimuliRecord:
    return StimuliRecord(
        name=stimuli.name,
        digest=stimuli.digest,
        cues=stimuli.cues,
        labels=stimuli.labels,
        count=len(stimuli.stimuli),
        synonyms={label: tuple(words) for label, words in stimuli.synonyms.items() if words},
        levels=stimuli.levels,
        location=stimuli.location,
        source=stimuli.source,
        licence=stimuli.licence,
        citation=stimuli.citation,
        redistribute=stimuli.redistribute,
    )


def _versions() -> dict[str, str]:
    versions = {"vlmbias": __version__}
    for name in _LIBRARIES:
        versions.update((name, found.version) for found in metadata.distributions(name=name))
    return versions
