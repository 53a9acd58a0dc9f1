"""Arrays with a row for each image, which are saved as they are computed so that a stopped command resumes."""

import json
import logging
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple
from functools import lru_cache
from pathlib import Path

import numpy as np
from PIL.Image import Image
from safetensors import safe_open
from safetensors.numpy import save

from vlmbias.experiment import Experiment
from vlmbias.experiment.progress import show_progress
from vlmbias.experiment.schedule import PIXELS_IN_A_BATCH, explaining_lack_of_memory
from vlmbias.runs.folder import INSIDE, KEPT
from vlmbias.runs.parts import checksum
from vlmbias.stimuli import Stimulus
from vlmbias.stimuli.images import Display
from vlmbias.storage.files import content_key, write_whole
from vlmbias.storage.folders import writing_to

log = logging.getLogger(__name__)

Batch = Mapping[str, np.ndarray]
Compute = Callable[[Sequence[Stimulus], Sequence[Image]], Batch]

_SECONDS_BETWEEN_SAVES = 20
_BYTES_IN_A_PART = 64 << 20


class SavedArrays:
    """They lie in the experiment's folder, keyed by its model and `identity`. A row belongs to an image's file."""

    def __init__(self, experiment: Experiment, kind: str, *identity: object) -> None:
        self._experiment = experiment
        key = content_key(experiment.observer.record.model_dump(), *identity)
        self._folder = experiment.folder.path / INSIDE / "arrays" / f"{kind}-{key[:16]}"
        self._places: dict[str, tuple[Path, int]] = {}
        self.names: list[str] = []
        """Of the arrays, in the order in which they were computed."""
        for part in sorted(self._folder.glob("[!.]*.safetensors")):
            if part.stem == checksum(part.read_bytes()):
                self._enter(part)
            else:
                log.warning("%s is damaged, so its rows are computed again.", part)
                part.unlink()

    def lacking(self, stimuli: Sequence[Stimulus]) -> list[Stimulus]:
        return [each for each in stimuli if _row_key(each) not in self._places]

    def fill(self, stimuli: Sequence[Stimulus], compute: Compute, advance: Callable[[int], None] | None = None) -> None:
        """Compute the rows that are not there. With no `advance`, it shows a progress bar of its own."""
        if not (left := self.lacking(stimuli)):
            return
        size = self._experiment.load().batch_size
        keys, batches, last_save = list[str](), list[Batch](), time.monotonic()
        with show_progress(len(left), enabled=self._experiment.progress and not advance, unit="images") as own:
            try:
                while left:
                    pairs = _decoded(left[: size.most])
                    with explaining_lack_of_memory():
                        batch, count = size.run(lambda some: compute(*zip(*some, strict=True)), pairs)
                    batches.append(batch)
                    keys += map(_row_key, left[:count])
                    left = left[count:]
                    (advance or own)(count)
                    is_full = len(keys) * sum(array[0].nbytes for array in batch.values()) > _BYTES_IN_A_PART
                    if is_full or time.monotonic() - last_save > _SECONDS_BETWEEN_SAVES:
                        self._save(keys, batches)
                        keys, batches, last_save = [], [], time.monotonic()
            finally:
                if keys:
                    self._save(keys, batches)

    def read(self, name: str, stimuli: Sequence[Stimulus]) -> np.ndarray:
        """One array, with its rows in the order of the stimuli. The others stay on the disk."""
        places, parts = [self._places[_row_key(each)] for each in stimuli], {}
        for part in {part for part, _ in places}:
            with safe_open(part, "numpy") as file:
                parts[part] = file.get_tensor(name)
        return np.stack([parts[part][row] for part, row in places])

    def _save(self, keys: Sequence[str], batches: Sequence[Batch]) -> None:
        arrays = {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
        about = json.dumps({"rows": keys, "names": list(arrays)})
        content = save({name: np.ascontiguousarray(array) for name, array in arrays.items()}, {"vlmbias": about})
        with writing_to(self._folder, KEPT):
            write_whole(part := self._folder / f"{checksum(content)}.safetensors", content)
        self._enter(part)

    def _enter(self, part: Path) -> None:
        with safe_open(part, "numpy") as file:
            about = json.loads(file.metadata()["vlmbias"])
        self.names = about["names"]
        self._places |= {key: (part, row) for row, key in enumerate(about["rows"])}


def _decoded(stimuli: Sequence[Stimulus]) -> list[tuple[Stimulus, Image]]:
    """The first of them with their images: all, unless the images are large."""
    pairs, pixels = [], 0
    for stimulus in stimuli:
        pairs.append((stimulus, image := stimulus.image()))
        if (pixels := pixels + image.width * image.height) >= PIXELS_IN_A_BATCH:
            break
    return pairs


def _row_key(stimulus: Stimulus) -> str:
    return f"{stimulus.digest[:24]}-{_display_key(stimulus.display)}"


@lru_cache
def _display_key(display: Display) -> str:
    return content_key(astuple(display))[:8]
