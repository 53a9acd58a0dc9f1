"""`--workers N`: any observer, copied onto Ray actors that share each call's images."""

from dataclasses import replace
from functools import cached_property, partial
from itertools import chain, pairwise
from typing import Any, get_args

import numpy as np

from vlmbias.errors import InputError, VlmbiasError, first_line, import_extra
from vlmbias.interventions import Intervention
from vlmbias.observers.base import ABILITIES, Observer
from vlmbias.observers.opening import open_observer, split_prefix
from vlmbias.observers.pool.workers import Workers
from vlmbias.observers.view import IN_PAIRS, RUNS_THE_MODEL, View
from vlmbias.observers.vllm.gpu_sharing import SharesGpus
from vlmbias.options import Dtype, ModelOptions
from vlmbias.records import is_commit

# The label readout keys its trials by `chat`, a VLM's chat format, and must do so alike with workers.
_OF_THE_SINGLE = {
    *("name", "record", "abilities", "takes_opening", "takes_turns", "is_pinned", "head_labels"),
    *("chat", "render", "fetch"),
}


class PooledObserver(SharesGpus):
    """Workers only answer. The driver alone writes the run folder, so a shard that is done again is saved once."""

    def __init__(self, model: Any, options: ModelOptions) -> None:
        if isinstance(model, tuple):
            raise InputError("Each worker loads its own copy of the model, so give its name or folder.")
        if isinstance(model, str) and split_prefix(model)[0] == "openai":
            raise InputError("An endpoint needs no workers. Use --concurrency.")
        if options.device.startswith("cuda:"):
            raise InputError("Ray gives each worker its GPU. Choose which with CUDA_VISIBLE_DEVICES, not --device.")
        self._workers = Workers(options)
        self._model, self._options = model, options
        # It is never loaded. It says what the model is and can do.
        self._single = open_observer(model, replace(options, workers=1, ray_address=None))
        self.device, self.plain = options.device, options.plain

    def __getattribute__(self, name: str) -> Any:
        if name in RUNS_THE_MODEL:
            return partial(self._call, None, name)
        return getattr(self._single, name) if name in _OF_THE_SINGLE else super().__getattribute__(name)

    @property
    def holds_gpus(self) -> bool:
        return self._workers.are_running and self._workers.share.gpus > 0 and self.record.backend == "vllm"

    def load(self) -> None:
        if not self._workers.are_running:
            self._workers.start(self._pickle_model(), self.record)

    def close(self) -> None:
        self._workers.stop()

    def batch_size(self, ability: str) -> int:
        return self._call(None, "batch_size", ability) * self._options.workers

    @cached_property
    def logit_scale(self) -> float:
        return self._call(None, "logit_scale")

    def _under(self, intervention: Intervention) -> Observer:
        self._single.under(intervention)  # raises if the workers could not apply it
        return View(self, intervention, self._call)

    def _call(self, intervention: Intervention | None, name: str, *arguments: Any) -> Any:
        """Ask the workers' observers. An ability's images are shared among them, and any other call goes to one."""
        if name == "selftest" and not hasattr(self._single, name):
            raise InputError(f"{self.record.model} is run in one way only, so there is nothing to compare.")
        self.load()
        if name not in (*ABILITIES, IN_PAIRS):
            return self._workers.run([(intervention, name, *arguments)])[0]
        images, *rest = arguments
        count = max(1, min(self._options.workers, len(images)))
        edges = [len(images) * index // count for index in range(count + 1)]
        shards = [list(images[start:end]) for start, end in pairwise(edges)]
        rests = [[rest[0][start:end]] if name == IN_PAIRS else rest for start, end in pairwise(edges)]
        parts = self._workers.run([(intervention, name, shard, *own) for shard, own in zip(shards, rests, strict=True)])
        # One row too few here and one too many there would pair images with others' answers.
        if list(map(len, parts)) != list(map(len, shards)):
            raise VlmbiasError(f"The observer's {name} must give one row for each image.")
        return np.concatenate(parts) if name in ("classify", "embed_images", "image_features") else list(chain(*parts))

    def _pickle_model(self) -> bytes:
        """The workers get the driver's revision and dtype, whatever the Hub or their own machine would choose."""
        record = self.record
        pinned: dict[str, Any] = {"workers": 1, "ray_address": None}
        if isinstance(self._model, str) and record.backend != "custom":
            if record.dtype in get_args(Dtype):
                pinned["dtype"] = record.dtype
            if is_commit(record.revision):
                pinned["revision"] = record.revision
        try:
            return import_extra("ray").cloudpickle.dumps((self._model, replace(self._options, **pinned)))
        except Exception as error:
            raise InputError(
                f"{record.model} cannot be sent to the workers: {first_line(error)}. Set it up in its `load` method."
            ) from error
