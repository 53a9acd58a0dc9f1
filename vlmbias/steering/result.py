"""What `steer` returns."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from vlmbias.analysis import Result
from vlmbias.prompts import Prompt
from vlmbias.steering.record import Proof, Search
from vlmbias.trials import Block


@dataclass(frozen=True, eq=False, repr=False)
class Steering:
    """A search and its test. `neutral`, `best` and `p_value` are of the held-out half."""

    search: Search
    proof: Proof
    prompts: tuple[Prompt, ...]
    """For `measure`: the winner, or the two prompts of guidance, or none."""
    folder: Path
    candidates: int
    """How many were tried. Under guidance, by the two searches that it draws on."""
    trials_computed: int
    blocks: tuple[Block, ...]
    """The held-out trials of neutral and the winner, as they were counted."""

    @property
    def steered(self) -> bool:
        return self.proof.verdict == "steered"

    @property
    def neutral(self) -> Result:
        return self.proof.held_out.neutral

    @property
    def best(self) -> Result:
        return self.proof.held_out.best

    @property
    def p_value(self) -> float:
        return self.proof.p_value

    @property
    def trials_used(self) -> int:
        return self.search.trials_used

    @property
    def prompt_file(self) -> Path | None:
        return self.folder / self.search.prompt_file if self.search.prompt_file else None

    @property
    def trials(self) -> pd.DataFrame:
        """A row for each held-out trial, with the columns of `export`."""
        return pd.concat([block.table() for block in self.blocks], ignore_index=True)

    def to_json(self) -> dict[str, Any]:
        """What `--json` prints."""
        search = self.search.model_dump(mode="json")
        proof, halves = search["proof"], self.search.halves
        conversation = self.search.conversation_file
        return {
            **search["settings"],
            "verdict": proof["verdict"],
            "steered": self.steered,
            "winner": search["winner"],
            **proof["held_out"],
            **{name: proof[name] for name in ("p_value", "shift", "search_half", "other_scoring")},
            "candidates": self.candidates,
            "trials_used": self.trials_used,
            "trials_computed": self.trials_computed,
            "split": {
                "kind": halves.kind,
                "search": len(halves.search),
                "held_out": len(halves.held_out),
                "dropped": halves.dropped,
            },
            "ranking": search["candidates"],
            **{name: search[name] for name in ("front", "guidance", "look", "warnings")},
            "folder": str(self.folder),
            "prompt_file": self.prompt_file and str(self.prompt_file),
            "conversation_file": conversation and str(self.folder / conversation),
        }

    def __repr__(self) -> str:
        cue = self.search.settings.toward
        return (
            f"Steering({self.proof.verdict}, winner={self.search.winner!r}, "
            f"bias[{cue!r}] from {self.neutral.bias[cue]} to {self.best.bias[cue]}, p_value={self.p_value:.3g})"
        )
