"""Following a set that has changed: its folder keeps every trial whose image and question are still the same."""

import contextlib
import logging
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from vlmbias.errors import InputError
from vlmbias.experiment.rereading import question_key
from vlmbias.experiment.rotations import balanced_rotations
from vlmbias.experiment.set_changes import differences, same_images, stored_set, table_to_store
from vlmbias.formats import listed
from vlmbias.readouts import Readout
from vlmbias.readouts.caption import Caption
from vlmbias.records import TRIAL_KEY, ConditionRecord, StimuliRecord
from vlmbias.runs.folder import RunFolder
from vlmbias.stimuli import StimulusSet
from vlmbias.stimuli.reading.memory import images_folder

log = logging.getLogger(__name__)

TrialId = tuple[str, str, int, int]


@dataclass(frozen=True)
class _Batch:
    """A stored batch of trials, under today's ids."""

    trials: list[dict[str, Any]]
    is_whole: bool
    had_other_labels: bool


@dataclass(frozen=True)
class Carrier:
    folder: RunFolder
    stimuli: StimulusSet
    record: StimuliRecord
    """Of `stimuli`."""

    @property
    def is_behind(self) -> bool:
        """Whether the folder is still on the set as it was before a change."""
        if not self.folder.exists:
            return False
        held = self.folder.record
        return held.is_changing or held.stimuli.digest != self.record.digest

    @property
    def edition(self) -> int:
        """The folder's, once it has followed the set."""
        if not self.folder.exists:
            return 0
        held = self.folder.record
        return held.edition + (self.is_behind and not held.is_changing)

    def refuse_another_set(self, *, picks_cues: bool) -> None:
        """Neither another pick by `--cues` is a later state of the folder's set, nor one with none of its images."""
        if not self.is_behind or (held := self.folder.record).is_changing:
            return
        old, new = held.stimuli.cues, self.stimuli.cues
        is_picked = picks_cues or any("cues" in call.arguments for call in held.calls)
        if is_picked and old != new and (set(old) <= set(new) or set(new) <= set(old)):
            raise InputError(
                f"{self.folder.path} holds a run on other stimuli, whose cues are {listed(old)} and not {listed(new)}. "
                "Choose another --out."
            )
        try:
            files = set(self.folder.stimuli()["digest"])
        except InputError as error:
            raise InputError(
                f"The set has changed, and the list of its old images in {self.folder.path} is missing or damaged. "
                "Measure the set as it was once more, or choose another --out."
            ) from error
        is_in_place = held.stimuli.location == self.record.location not in (None, str(images_folder()))
        if not is_in_place and files.isdisjoint(each.digest for each in self.stimuli.stimuli):
            raise InputError(
                f"{self.folder.path} holds a run on other stimuli ({held.stimuli.name}, {held.stimuli.count} images), "
                "with none of these images. Choose another --out."
            )

    def follow(self) -> None:
        """Bring the folder up to the set as it is now, and say what differs."""
        if not self.is_behind:
            return
        with self.folder.changing_set(self.record, table_to_store(self.stimuli)) as conditions:
            if conditions is None:
                return
            editions = self.folder.earlier()
            conditions += self._conditions(editions)
            for batch in self._batches(editions, conditions, set()):
                self.folder.append(batch.trials, is_whole=batch.is_whole)
        last = editions[0]
        log.warning(
            "%s has changed: %s. Trials with the same image and question are reused, and %s keeps the run as it was.",
            self.stimuli.name,
            "; ".join(differences(stored_set(last), self.stimuli)),
            last.path,
        )
        keys = {each.key for each in conditions}
        if left := [each.name for each in last.record.conditions if each.key not in keys]:
            log.info("These conditions come back when a command asks for them: %s.", listed(left))

    def say_if_columns_changed(self) -> None:
        """They decide no answer, so the folder simply takes the new ones."""
        with contextlib.suppress(InputError):  # a folder that is new or damaged has none to compare
            held, table = self.folder.stimuli(), table_to_store(self.stimuli).sort_values("id", ignore_index=True)
            if not held.equals(table) and (found := differences(stored_set(self.folder), self.stimuli)):
                log.warning("%s has changed: %s. All its trials are reused.", self.stimuli.name, "; ".join(found))

    def bring_back(self, readout: Readout, conditions: Sequence[ConditionRecord]) -> bool:
        """Give conditions that the folder lacks their trials from its earlier states. True if there were any."""
        if not (editions := self.folder.earlier()) or not (lacking := self._lacking(conditions)):
            return False
        has_some = False
        for batch in self._batches(editions, lacking, self.folder.done()):
            trials, has_some = batch.trials, True
            if batch.had_other_labels:
                assert isinstance(readout, Caption)
                readout.load()
                trials = readout.read_again(trials)
            self.folder.append(trials, is_whole=batch.is_whole)
        return has_some

    def available(self, conditions: Sequence[ConditionRecord]) -> set[TrialId]:
        """The trials that need not be asked, whether the folder has followed the set yet or not."""
        if self.is_behind:
            done, editions = set[TrialId](), self.folder.earlier()
            editions = editions if self.folder.record.is_changing else [self.folder, *editions]
        else:
            done, editions = self.folder.done(), self.folder.earlier()
            conditions = self._lacking(conditions) if editions else ()
        for _ in self._batches(editions, conditions, done):
            pass
        return done

    def _lacking(self, conditions: Sequence[ConditionRecord]) -> list[ConditionRecord]:
        held = {each.key for each in self.folder.record.conditions}
        return [each for each in conditions if each.key not in held]

    def _conditions(self, editions: Sequence[RunFolder]) -> list[ConditionRecord]:
        """Those of the last state that had today's labels, planned on today's stimuli.

        Which stimuli get which worked examples, or are held out from an intervention, depends on the set. So such
        conditions wait until they are asked for.
        """
        last = next((each for each in editions if each.record.stimuli.labels == self.stimuli.labels), None)
        if last is None:
            return []
        old, record = stored_set(last), last.record
        rows = {id: row for row, id in enumerate(sorted(each.id for each in self.stimuli.stimuli))}
        before, conditions = same_images(old, self.stimuli), []
        old_order, new_order = ([each.id for each in own.sample(None, record.seed)] for own in (old, self.stimuli))
        for condition in record.conditions:
            planned = {old.stimuli[row].id for row in condition.planned_rows}
            if len(planned) == len(old.stimuli):
                ids = new_order
            elif planned == set(old_order[: len(planned)]):  # as from --limit
                ids = [each.id for each in self.stimuli.sample(len(planned), record.seed)]
            else:
                ids = [id for id in rows if id in planned or (id in before and before[id].id in planned)]
            if ids and not (condition.shots or condition.intervention):
                conditions.append(condition.model_copy(update={"planned": ""}))
                conditions[-1].plan({rows[id] for id in ids})
        return conditions

    def _batches(
        self, editions: Sequence[RunFolder], conditions: Collection[ConditionRecord], done: set[TrialId]
    ) -> Iterator[_Batch]:
        """The conditions' stored trials that still apply and are not `done`, to which they are added."""
        balanced = {each.key for each in conditions if each.balanced_orders}
        rotations = balanced_rotations(self.stimuli) if balanced else {}
        for edition in editions:
            had_other_labels = edition.record.stimuli.labels != self.stimuli.labels
            keys = _caption_keys(edition, conditions) if had_other_labels else {c.key: c.key for c in conditions}
            if keys.keys().isdisjoint(each.key for each in edition.record.conditions):
                continue
            new_ids = defaultdict(list)
            for id, old in same_images(stored_set(edition), self.stimuli).items():
                new_ids[old.id].append(id)
            for part in edition.parts_in_order():
                trials = []
                for trial in _renamed(part.to_pylist(), keys, new_ids):
                    is_asked_so = trial["condition"] not in balanced or trial["order"] == rotations[trial["id"]]
                    if is_asked_so and (identity := tuple(trial[name] for name in TRIAL_KEY)) not in done:
                        done.add(identity)
                        trials.append(trial)
                if trials:
                    yield _Batch(trials, len(trials) == len(part), had_other_labels)


def _caption_keys(edition: RunFolder, conditions: Collection[ConditionRecord]) -> dict[str, str]:
    """Today's key for each stored one. Only a caption is asked for in the same words whatever the labels are."""
    wanted = {question_key(each): each.key for each in conditions if each.readout == Caption.kind.name}
    return {old.key: key for old in edition.record.conditions if (key := wanted.get(question_key(old)))}


def _renamed(
    trials: Sequence[dict[str, Any]], keys: Mapping[str, str], ids: Mapping[str, Sequence[str]]
) -> Iterator[dict[str, Any]]:
    for trial in trials:
        for id in ids.get(trial["id"], ()) if trial["condition"] in keys else ():
            yield trial | {"condition": keys[trial["condition"]], "id": id}
