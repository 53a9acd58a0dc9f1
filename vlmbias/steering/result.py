"""What `steer` returns."""

from pathlib import Path
from typing import Any

import pandas as pd
from pydantic import Field, InstanceOf

from vlmbias.analysis.result import Caveat, Figures, Result, Shift
from vlmbias.notebooks import ShownInNotebooks
from vlmbias.prompts import Prompt
from vlmbias.scoring.frames import summary_frame, trials_frame
from vlmbias.steering.record import (
    Candidate,
    Guidance,
    HeldOutPoint,
    Pair,
    Proof,
    Protected,
    Search,
    Settings,
    SplitKind,
    Transfer,
    Verdict,
)
from vlmbias.trials import Block


class SplitSizes(Figures):
    kind: SplitKind
    search: int
    held_out: int
    dropped: int


class Steering(ShownInNotebooks, Settings):
    """A search and its test, with the keys of `steer --json` as attributes. `Search` and `Proof` explain them."""

    verdict: Verdict
    steered: bool
    winner: str | None
    neutral: Result
    best: Result
    """Both are on the held-out half."""
    p_value: float
    shift: Shift
    search_half: Pair
    other_scoring: Pair | None
    candidates: int
    """How many were tried. Under guidance, by the two searches that it draws on."""
    trials_used: int
    trials_computed: int
    split: SplitSizes
    ranking: tuple[Candidate, ...]
    front: tuple[str, ...]
    guidance: Guidance | None
    look: int | None
    warnings: tuple[Caveat, ...]
    folder: Path
    prompt_file: Path | None = None
    conversation_file: Path | None = None
    advice: str | None = None
    """What to try next, after a search for prompts that found no steering."""
    transfer: tuple[Transfer, ...] = ()

    intervention_file: Path | None = None
    """This and the next seven are for the methods that learn. `Learned` and `Checks` explain them."""
    setting: str | None = None
    strength: float | None = None
    dial: tuple[HeldOutPoint, ...] = ()
    controls: dict[str, Result] = Field(default_factory=dict)
    best_prompt: str | None = None
    side_effects: Pair | None = None
    protected: Protected | None = None

    search: Search = Field(exclude=True)
    proof: Proof = Field(exclude=True)
    prompts: tuple[InstanceOf[Prompt], ...] = Field(default=(), exclude=True)
    """For `measure`: the winner, or the two prompts of guidance, or none."""
    blocks: tuple[InstanceOf[Block], ...] = Field(exclude=True)
    """The held-out trials of neutral and the winner, as they were counted."""

    @classmethod
    def of(cls, search: Search, proof: Proof, folder: Path, blocks: list[Block], trials_computed: int) -> "Steering":
        halves, learned = search.halves, dict[str, Any]()
        if search.learned and proof.checks:
            learned = {
                name: getattr(proof.checks, name) for name in ("dial", "controls", "best_prompt", "side_effects")
            }
            learned |= {name: getattr(search.learned, name) for name in ("setting", "strength", "protected")}
            learned["intervention_file"] = folder / search.learned.file
        return cls(
            **learned,
            **vars(search.settings),
            **vars(proof.held_out),
            **{name: getattr(proof, name) for name in ("verdict", "p_value", "shift", "search_half", "other_scoring")},
            **{name: getattr(search, name) for name in ("winner", "trials_used", "front", "guidance", "look")},
            steered=proof.verdict == "steered",
            candidates=len(search.candidates),
            trials_computed=trials_computed,
            split=SplitSizes(
                kind=halves.kind, search=len(halves.search), held_out=len(halves.held_out), dropped=halves.dropped
            ),
            ranking=search.candidates,
            warnings=search.warnings,
            folder=folder,
            conversation_file=folder / search.conversation_file if search.conversation_file else None,
            search=search,
            proof=proof,
            blocks=tuple(blocks),
        )

    @property
    def trials(self) -> pd.DataFrame:
        """A row for each held-out trial, as in `Results`."""
        return trials_frame(self.blocks)

    @property
    def summary(self) -> pd.DataFrame:
        """A row for neutral and one for the winner, on the held-out half."""
        return summary_frame([self.neutral, self.best] if self.winner else [self.neutral])

    def to_json(self) -> dict[str, Any]:
        """What `--json` prints."""
        return self.model_dump(mode="json")

    def __repr__(self) -> str:
        before, after = self.neutral.bias[self.toward], self.best.bias[self.toward]
        return (
            f"Steering({self.verdict}, winner={self.winner!r}, "
            f"bias[{self.toward!r}] from {before} to {after}, p_value={self.p_value:.3g})"
        )

    __str__ = __repr__
