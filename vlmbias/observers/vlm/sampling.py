"""Choosing a reply's next token, so that it depends on the trial and not on its batch."""

from collections.abc import Sequence

import torch


class Sampler:
    """Greedy at temperature 0. Above that it draws from the whole distribution, with a generator for each row."""

    def __init__(self, temperature: float, seeds: Sequence[int]) -> None:
        self.temperature = temperature
        self.generators = [torch.Generator().manual_seed(seed) for seed in seeds]

    def __call__(self, _tokens: torch.Tensor | None, logits: torch.Tensor) -> torch.Tensor:
        """Scores whose highest is the next token. This is the form of a transformers logits processor."""
        if not self.temperature:
            return logits
        waits = torch.stack([torch.empty(logits.shape[-1]).exponential_(generator=g) for g in self.generators])
        return logits.float() / self.temperature - waits.log().to(logits.device)

    def keep(self, rows: Sequence[int]) -> None:
        self.generators = [self.generators[row] for row in rows]
