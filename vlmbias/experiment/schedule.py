"""Which trials are missing, and computing them image by image."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

from PIL.Image import Image

from vlmbias.errors import VlmbiasError, is_out_of_memory
from vlmbias.experiment.conditions import Condition
from vlmbias.files import content_key
from vlmbias.readouts import Answer, Ask, Readout
from vlmbias.runs.records import ConditionRecord
from vlmbias.stimuli import Perturbation, Stimulus, read_image

log = logging.getLogger(__name__)

NO_MEMORY = "Memory ran out on a single image. Try --quantize 4bit, --device-map auto or a smaller model."


@dataclass(frozen=True)
class Cell:
    """A trial but for its stimulus."""

    key: str
    order: int
    repeat: int
    ask: Ask = field(compare=False)


@dataclass(frozen=True)
class Job:
    """Stimuli that lack the same trials on the same pixels, so that each is seen once for all of them."""

    perturbation: Perturbation | None
    cells: tuple[Cell, ...]
    stimuli: Sequence[Stimulus]

    @property
    def trials(self) -> int:
        return len(self.cells) * len(self.stimuli)


def missing_jobs(
    conditions: Iterable[tuple[Condition, ConditionRecord]],
    stimuli: Sequence[Stimulus],
    done: set[tuple[str, str, int, int]],
) -> list[Job]:
    wanted: dict[Perturbation | None, dict[Cell, None]] = defaultdict(dict)
    for condition, record in conditions:
        wording = condition.prompt.wording(record.readout)
        for order in record.orders:
            for repeat in range(record.repeats):
                ask = Ask(wording, order, int(content_key(record.seed, repeat)[:7], 16))
                wanted[condition.perturbation][Cell(record.key, order, repeat, ask)] = None
    groups = defaultdict(list)
    for perturbation, cells in wanted.items():
        for stimulus in stimuli:
            if lacking := tuple(c for c in cells if (c.key, stimulus.id, c.order, c.repeat) not in done):
                groups[perturbation, lacking].append(stimulus)
    return [Job(perturbation, cells, members) for (perturbation, cells), members in groups.items()]


class Runner:
    """Computes jobs in batches, which it halves when memory runs out."""

    def __init__(self, readout: Readout, batch_size: int, seed: int) -> None:
        self.readout = readout
        self.batch_size = batch_size
        self.seed = seed

    def batches(self, job: Job) -> Iterator[list[dict[str, Any]]]:
        """The job's trials, a batch at a time. The next batch's images are decoded meanwhile."""
        size = self.batch_size
        chunks = [job.stimuli[start : start + size] for start in range(0, len(job.stimuli), size)]
        with ThreadPoolExecutor(1) as decoder:
            upcoming = decoder.submit(self._decode, chunks[0], job)
            for index, chunk in enumerate(chunks):
                images = upcoming.result()
                if index + 1 < len(chunks):
                    upcoming = decoder.submit(self._decode, chunks[index + 1], job)
                while chunk:
                    rows = self._read_some(images, [cell.ask for cell in job.cells])
                    yield [
                        {"condition": c.key, "id": stimulus.id, "order": c.order, "repeat": c.repeat, **vars(answer)}
                        for stimulus, row in zip(chunk, rows, strict=False)
                        for c, answer in zip(job.cells, row, strict=True)
                        if answer is not None
                    ]
                    chunk, images = chunk[len(rows) :], images[len(rows) :]

    def _decode(self, stimuli: Sequence[Stimulus], job: Job) -> list[Image]:
        images = [read_image(stimulus.path) for stimulus in stimuli]
        if job.perturbation is None:
            return images
        return [job.perturbation.apply(image, s.digest, self.seed) for image, s in zip(images, stimuli, strict=True)]

    def _read_some(self, images: list[Image], asks: list[Ask]) -> list[list[Answer | None]]:
        """The answers for as many of the first images as fit in memory."""
        while True:
            batch = images[: self.batch_size]
            try:
                rows = self.readout.read(batch, asks)
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
                if len(batch) == 1:
                    raise VlmbiasError(NO_MEMORY) from error
                self.batch_size = len(batch) // 2
                log.warning("Memory ran out. Going on with batches of %d.", self.batch_size)
                continue
            if len(rows) != len(batch) or any(len(row) != len(asks) for row in rows):
                raise VlmbiasError("The observer must give a list for each image, with an answer for each question.")
            return rows
