"""Room for a local judge, embedder or proposer on the GPUs of a vLLM engine, which takes its memory as it starts."""

import gc
import logging
import math
from abc import ABC, abstractmethod
from collections.abc import Collection

from vlmbias.errors import VlmbiasError

log = logging.getLogger(__name__)

ADVICE = "Free the GPU, or serve the judge or the proposer elsewhere and name it as openai:NAME."

_SPARE = 0.08  # of a GPU's memory. vLLM leaves as much by default, and here the other models work in it.
_CONTEXT = 0.03  # of a GPU's memory. Up to this much is in use on one that holds no model.


class SharesGpus(ABC):
    """An observer whose engine takes all the memory that it finds free, so that other models must load before it."""

    _started_beside: frozenset[str] = frozenset()

    @property
    @abstractmethod
    def holds_gpus(self) -> bool:
        """Whether such an engine is running on a GPU."""

    @abstractmethod
    def close(self) -> None: ...

    def make_room(self, models: Collection[str]) -> None:
        """Stop an engine that began without these models. The caller loads them before it next asks the observer."""
        if self.holds_gpus and (new := set(models) - self._started_beside):
            log.info("vLLM is started again, to leave room for %s.", " and ".join(sorted(new)))
            self.close()
        if not self.holds_gpus:
            self._started_beside = frozenset(models)


def free_share(gpus: int) -> float | None:
    """The `gpu_memory_utilization` that fits the fullest of the first `gpus` GPUs, or None if vLLM's own does."""
    import torch

    if not torch.cuda.is_available():
        return None
    gc.collect()
    torch.cuda.empty_cache()
    memory = [torch.cuda.mem_get_info(index) for index in range(min(gpus, torch.cuda.device_count()))]
    free = min(free / total for free, total in memory)
    if free >= 1 - _CONTEXT:
        return None
    if (share := math.floor(100 * (free - _SPARE)) / 100) <= 0:
        raise VlmbiasError(f"Only {free:.0%} of the GPU's memory is free, which leaves none for vLLM. {ADVICE}")
    return share
