"""Which trials are missing, and computing them image by image."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from PIL.Image import Image

from vlmbias.errors import InputError, VlmbiasError, is_out_of_memory
from vlmbias.experiment.conditions import Condition
from vlmbias.experiment.shots import Shots
from vlmbias.interventions import Intervention
from vlmbias.observers.batch_size import BatchSize
from vlmbias.prompts import Wording
from vlmbias.readouts import Answer, Ask, Readout
from vlmbias.records import ConditionRecord
from vlmbias.stimuli import Perturbation, Stimulus
from vlmbias.stimuli.learned_filter import filtered
from vlmbias.stimuli.presentation import present
from vlmbias.storage.files import seed_from

MAX_TRIALS = 5_000_000
_FIRST_BATCH = 4
_REPEATS_AT_ONCE = 8  # or a batch with many repeats would run for hours before it was saved
PIXELS_IN_A_BATCH = 32_000_000


@dataclass(frozen=True)
class Cell:
    """One question to ask about a stimulus: a condition's key, an order of the options and a repeat."""

    key: str
    order: int
    repeat: int
    is_balanced: bool
    """Whether it is asked only of the stimuli that were dealt this order."""
    ask: Ask = field(compare=False)
    shots: Shots | None = None
    example_list: int = 0
    """It is asked only of the stimuli that were dealt this list of `shots`."""

    @classmethod
    def of(cls, record: ConditionRecord, order: int, repeat: int, shots: Shots | None, example_list: int) -> "Cell":
        examples = shots.lists[example_list] if shots else ()
        ask = Ask(Wording.model_validate(record.wording), order, seed_from(record.seed, repeat), examples)
        return cls(record.key, order, repeat, record.balanced_orders, ask, shots, example_list)

    def has_examples_of(self, stimulus: Stimulus) -> bool:
        return self.shots is None or self.shots.dealt[stimulus.id] == self.example_list


@dataclass(frozen=True)
class Job:
    """Stimuli that lack the same trials, with the same pixels and the same model. Each is seen once for all cells."""

    perturbation: Perturbation | None
    image_size: int | None
    intervention: Intervention | None
    cells: tuple[Cell, ...]
    stimuli: Sequence[Stimulus]

    @property
    def trials(self) -> int:
        return len(self.cells) * len(self.stimuli)

    @property
    def change_to_model(self) -> Intervention | None:
        return None if self.intervention and self.intervention.acts_on_images else self.intervention

    def image(self, stimulus: Stimulus, seed: int) -> Image:
        image = present(stimulus, self.perturbation, self.image_size, seed)
        if self.intervention and self.intervention.acts_on_images:
            return filtered(image, stimulus.digest, self.intervention)
        return image


def refuse_too_many_trials(records: Sequence[ConditionRecord], stimuli: Sequence[Stimulus]) -> None:
    count = len(stimuli) * sum(record.trials_per_stimulus for record in records)
    if count > MAX_TRIALS:
        raise InputError(
            f"That is {count:,} trials, and the limit for one command is {MAX_TRIALS:,}. "
            "Lower --limit, --orders or --repeats, or give fewer prompts and perturbations at a time."
        )


def missing_jobs(
    conditions: Iterable[tuple[Condition, ConditionRecord]],
    stimuli: Sequence[Stimulus],
    done: set[tuple[str, str, int, int]],
    rotations: Mapping[str, int],
) -> list[Job]:
    """`rotations` has each stimulus's one order under a balanced condition."""
    wanted: dict[tuple[Job, int], dict[Cell, None]] = defaultdict(dict)
    for condition, record in conditions:
        empty = Job(condition.perturbation, record.image_size, condition.intervention, (), ())
        lists = range(len(condition.shots.lists) if condition.shots else 1)
        for order, repeat, place in itertools.product(record.orders, range(record.repeats), lists):
            wanted[empty, repeat // _REPEATS_AT_ONCE][Cell.of(record, order, repeat, condition.shots, place)] = None

    # A stimulus that was answered in another rotation, as when those were dealt differently, needs no second answer.
    balanced = {cell.key for cells in wanted.values() for cell in cells if cell.is_balanced}
    done = done | {(key, id, rotations.get(id, 0), repeat) for key, id, _, repeat in done if key in balanced}
    jobs = []
    for (empty, _), cells in wanted.items():
        asked = {own: [c for c in cells if not c.is_balanced or c.order == own] for own in {None, *rotations.values()}}
        groups = defaultdict(list)
        for stimulus in stimuli:
            own = (cell for cell in asked[rotations.get(stimulus.id)] if cell.has_examples_of(stimulus))
            if lacking := tuple(c for c in own if (c.key, stimulus.id, c.order, c.repeat) not in done):
                groups[lacking].append(stimulus)
        jobs += [replace(empty, cells=lacking, stimuli=members) for lacking, members in groups.items()]
    return jobs


@contextmanager
def explaining_lack_of_memory() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if is_out_of_memory(error):
            advice = "Try --quantize 4bit, --device-map auto or a smaller model."
            raise VlmbiasError(f"Memory ran out on a single image. {advice}") from error
        raise


class Runner:
    """Computes jobs in batches, which it halves when memory runs out."""

    def __init__(self, readout: Readout, batch_size: int, seed: int) -> None:
        self.readout = readout
        self.batch_size = BatchSize(batch_size)
        self.seed = seed

    def batches(self, jobs: Sequence[Job], stimuli: Sequence[Stimulus]) -> Iterator[list[dict[str, Any]]]:
        """The jobs' trials, a batch at a time. The next batch's images are decoded meanwhile.

        The jobs take turns so as to follow the order of `stimuli`, and so an unfinished run is a fair sample.
        """
        place = {stimulus.id: index for index, stimulus in enumerate(stimuli)}
        # Full batches, each of one rotation, would leave a run that is stopped early with only a few rotations.
        has_rotations = len({cell.order for job in jobs for cell in job.cells if cell.is_balanced}) > 1
        first_size = _FIRST_BATCH if has_rotations and len(jobs) > 1 else self.batch_size.most
        turns = [(turn, part) for job in jobs for turn, part in enumerate(self._cut(job, first_size))]
        turns.sort(key=lambda each: (each[0] if has_rotations else 0, place[each[1].stimuli[0].id]))
        parts = [part for _, part in turns]
        with ThreadPoolExecutor(1) as decoder:
            decoded = (batch for part in parts for batch in self._decode(part))
            upcoming = decoder.submit(next, decoded, None)
            while batch := upcoming.result():
                part, images = batch
                left, upcoming = part.stimuli, decoder.submit(next, decoded, None)
                readout = self.readout.of(self.readout.observer.under(part.change_to_model))
                while left:
                    rows = self._read_some(readout, images, [cell.ask for cell in part.cells])
                    yield [
                        {"condition": c.key, "id": stimulus.id, "order": c.order, "repeat": c.repeat} | answer.columns()
                        for stimulus, row in zip(left, rows, strict=False)
                        for c, answer in zip(part.cells, row, strict=True)
                        if answer is not None
                    ]
                    left, images = left[len(rows) :], images[len(rows) :]

    def _cut(self, job: Job, first_size: int) -> Iterator[Job]:
        """The job in batches. After the first, each is as large as all before it together, up to the batch size."""
        start = 0
        while start < len(job.stimuli):
            end = start + min(max(first_size, start), self.batch_size.most)
            yield replace(job, stimuli=job.stimuli[start:end])
            start = end

    def _decode(self, job: Job) -> Iterator[tuple[Job, list[Image]]]:
        """A batch with its images, or several smaller batches if the images are large."""
        images, pixels = list[Image](), 0
        for end, stimulus in enumerate(job.stimuli, 1):
            images.append(job.image(stimulus, self.seed))
            pixels += images[-1].width * images[-1].height
            if pixels >= PIXELS_IN_A_BATCH or end == len(job.stimuli):
                yield replace(job, stimuli=job.stimuli[end - len(images) : end]), images
                images, pixels = [], 0

    def _read_some(self, readout: Readout, images: list[Image], asks: list[Ask]) -> list[list[Answer | None]]:
        """The answers for as many of the first images as fit in memory."""
        with explaining_lack_of_memory():
            rows, count = self.batch_size.run(lambda batch: readout.read(batch, asks), images)
        if len(rows) != count or any(len(row) != len(asks) for row in rows):
            raise VlmbiasError("The observer must give a list for each image, with an answer for each question.")
        return rows
