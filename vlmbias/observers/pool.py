"""`--workers N`: any observer, copied onto Ray actors that share each call's images."""

import contextlib
import logging
import os
import sys
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, get_args

import numpy as np
from PIL.Image import Image

from vlmbias.errors import InputError, VlmbiasError, first_line, import_extra
from vlmbias.observers.gpu_sharing import SharesGpus
from vlmbias.observers.opening import open_observer, split_prefix
from vlmbias.observers.pool_worker import Worker
from vlmbias.observers.protocols import Comparison, Observer, Question, Scores
from vlmbias.observers.ray_cluster import ray_session, share_out
from vlmbias.options import Dtype, ModelOptions
from vlmbias.runs.records import ObserverRecord, is_commit

log = logging.getLogger(__name__)

_MOST_DEATHS = 3  # on one shard, which by then is the likely cause
_SECONDS_BEFORE_NOTICE = 120


class PooledObserver(Observer, SharesGpus):
    """Workers only answer. The driver alone writes the run folder, so a shard that is done again is saved once."""

    def __init__(self, model: Any, options: ModelOptions) -> None:
        if isinstance(model, tuple):
            raise InputError("Each worker loads its own copy of the model, so give its name or folder.")
        if isinstance(model, str) and split_prefix(model)[0] == "openai":
            raise InputError("An endpoint needs no workers. Use --concurrency.")
        if options.device.startswith("cuda:"):
            raise InputError("Ray gives each worker its GPU. Choose which with CUDA_VISIBLE_DEVICES, not --device.")
        self._ray: Any = import_extra("ray")
        self._model, self._options = model, options
        # It is never loaded. It says what the model is and can do.
        self._single = open_observer(model, replace(options, workers=1, ray_address=None))
        self.name, self.takes_opening = self._single.name, self._single.takes_opening
        self.is_pinned, self.head_labels = self._single.is_pinned, self._single.head_labels
        self.device, self.plain = options.device, options.plain
        self._session = contextlib.ExitStack()
        self._actors: list[Any] = []
        self._idle: list[Any] = []
        self._loading: dict[Any, Any] = {}
        self._notices: set[str] = set()

    @property
    def record(self) -> ObserverRecord:
        return self._single.record

    @property
    def abilities(self) -> frozenset[str]:
        return self._single.abilities

    @property
    def chat(self) -> Any:
        """A VLM's chat format. The label readout keys its trials by it, and must do so alike with workers."""
        return getattr(self._single, "chat", None)

    @property
    def holds_gpus(self) -> bool:
        return bool(self._actors and self._share.gpus) and self.record.backend == "vllm"

    def render(self, question: Question) -> str:
        return self._single.render(question)

    def load(self) -> None:
        if self._actors:
            return
        try:
            self._pickled = self._pickle_model()
            self._session.enter_context(ray_session(self._options.ray_address))
            nodes = [node["Resources"] for node in self._ray.nodes() if node["Alive"]]
            self._share = share_out(nodes, self._options, whole_gpus=self.record.backend == "vllm")
            each = f"{self._share.gpus:g} GPU" if self._share.gpus else f"{self._share.cpus:g} CPU"
            log.info("Loading the model on %d workers, with %s each.", self._options.workers, each)
            for _ in range(self._options.workers):
                self._start_worker()
            while self._loading:
                self._admit(self._wait(list(self._loading)))
        except BaseException:
            self.close()
            raise

    def fetch(self) -> None:
        self._single.fetch()

    def close(self) -> None:
        with self._session:
            for actor in self._actors if self._ray.is_initialized() else ():
                self._ray.kill(actor)
        self._actors, self._idle, self._loading = [], [], {}

    def batch_size(self, ability: str) -> int:
        return self._ask_one("batch_size", ability) * self._options.workers

    def score_letters(self, images: Sequence[Image], questions: Sequence[Question]) -> list[list[Scores | None]]:
        return [row for rows in self._shard("score_letters", images, questions) for row in rows]

    def score_labels(self, images: Sequence[Image], questions: Sequence[Question]) -> list[list[Scores | None]]:
        return [row for rows in self._shard("score_labels", images, questions) for row in rows]

    def generate(self, images: Sequence[Image], questions: Sequence[Question]) -> list[list[str | None]]:
        return [row for rows in self._shard("generate", images, questions) for row in rows]

    def classify(self, images: Sequence[Image]) -> np.ndarray:
        return np.concatenate(self._shard("classify", images))

    def embed_images(self, images: Sequence[Image]) -> np.ndarray:
        return np.concatenate(self._shard("embed_images", images))

    def embed_texts(self, texts: Sequence[str]) -> np.ndarray:
        return self._ask_one("embed_texts", texts)

    @cached_property
    def logit_scale(self) -> float:
        return self._ask_one("logit_scale")

    def selftest(self, images: Sequence[Image], questions: dict[str, Sequence[Question]]) -> list[Comparison]:
        if not hasattr(self._single, "selftest"):
            raise InputError(f"{self.record.model} is run in one way only, so there is nothing to compare.")
        return self._ask_one("selftest", images, questions)

    def _ask_one(self, name: str, *arguments: Any) -> Any:
        return self._run(name, [arguments])[0]

    def _shard(self, name: str, images: Sequence[Image], *rest: Any) -> list[Any]:
        count = max(1, min(self._options.workers, len(images)))
        edges = [len(images) * index // count for index in range(count + 1)]
        shards = [list(images[start:end]) for start, end in pairwise(edges)]
        results = self._run(name, [(shard, *rest) for shard in shards])
        # One row too few here and one too many there would pair images with others' answers.
        if any(len(result) != len(shard) for result, shard in zip(results, shards, strict=True)):
            raise VlmbiasError(f"The observer's {name} must give one row for each image.")
        return results

    def _run(self, name: str, calls: Sequence[tuple[Any, ...]]) -> list[Any]:
        """Make each call on a free worker. A dead worker's call goes to the next free one, and it is replaced."""
        self.load()
        waiting, results = deque(range(len(calls))), {}
        running: dict[Any, tuple[Any, int]] = {}
        deaths: Counter[int] = Counter()
        if self._loading:
            for loaded in self._ray.wait(list(self._loading), num_returns=len(self._loading), timeout=0)[0]:
                self._admit_replacement(loaded)
        try:
            while waiting or running:
                while waiting and self._idle:
                    actor, index = self._idle.pop(0), waiting.popleft()
                    running[actor.call.remote(name, *calls[index])] = actor, index
                done = self._wait([*running, *self._loading])
                if done in self._loading:
                    self._admit_replacement(done)
                    continue
                actor, index = running[done]
                try:
                    results[index] = self._result(done)
                    self._idle.append(actor)
                except self._ray.exceptions.RayError as error:
                    deaths[index] += 1
                    self._replace(actor, error, give_up=deaths[index] == _MOST_DEATHS)
                    waiting.append(index)
                del running[done]
        finally:
            # After an error such as out of memory they are asked again, and take that up once they are free.
            self._idle += [actor for actor, _ in running.values() if actor in self._actors]
        return [results[index] for index in range(len(calls))]

    def _start_worker(self) -> None:
        threads = max(1, int(self._share.cpus))
        if (limit := os.environ.get("OMP_NUM_THREADS", "")).isdigit():
            threads = min(threads, max(1, int(limit)))
        kind = self._ray.remote(Worker).options(num_cpus=self._share.cpus, num_gpus=self._share.gpus)
        actor = kind.remote(str(Path.cwd()), sys.path, threads)
        self._actors.append(actor)
        self._loading[actor.open.remote(self._pickled)] = actor

    def _admit(self, loaded: Any) -> None:
        actor = self._loading.pop(loaded)
        try:
            record = self._result(loaded)
        except self._ray.exceptions.RayError as error:
            raise VlmbiasError(
                f"A worker died while loading the model, perhaps for lack of memory: {first_line(error)}"
            ) from error
        for name, value in self.record:
            if getattr(record, name) != value:
                raise VlmbiasError(f"A worker's model has {name} {getattr(record, name)}, not {value}.")
        self._idle.append(actor)

    def _admit_replacement(self, loaded: Any) -> None:
        actor = self._loading[loaded]
        try:
            self._admit(loaded)
        except VlmbiasError as error:
            self._retire(actor)
            if not self._actors:
                raise
            log.warning("Going on with %d workers. %s", len(self._actors), error)

    def _replace(self, actor: Any, error: Exception, *, give_up: bool) -> None:
        self._retire(actor)
        if give_up:
            raise VlmbiasError(
                f"{_MOST_DEATHS} workers died on the same images. Try a smaller --batch-size. {first_line(error)}"
            ) from error
        log.warning("A worker died. Its images are done again, and another is started.")
        self._start_worker()

    def _retire(self, actor: Any) -> None:
        self._ray.kill(actor)
        self._actors.remove(actor)

    def _wait(self, references: list[Any]) -> Any:
        while not (done := self._ray.wait(references, timeout=_SECONDS_BEFORE_NOTICE)[0]):
            if len(references) == len(self._loading):
                self._notice(logging.INFO, "Still waiting for workers to load, or for the cluster to have room.")
        return done[0]

    def _result(self, reference: Any) -> Any:
        try:
            result, notices = self._ray.get(reference)
        except self._ray.exceptions.RayTaskError as error:
            cause = error.cause
            # The observer's own error, as it would be raised without workers.
            if isinstance(cause, Exception) and not isinstance(cause, self._ray.exceptions.RayError):
                raise cause from error
            raise VlmbiasError(f"A worker failed: {first_line(cause)}") from error
        for notice in notices:
            self._notice(*notice)
        return result

    def _notice(self, level: int, message: str) -> None:
        if message not in self._notices:
            self._notices.add(message)
            log.log(level, "%s", message)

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
            return self._ray.cloudpickle.dumps((self._model, replace(self._options, **pinned)))
        except Exception as error:
            raise InputError(
                f"{record.model} cannot be sent to the workers: {first_line(error)}. Set it up in its `load` method."
            ) from error
