"""The figures of published models on the cue-conflict set, as points of reference."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from vlmbias.stimuli.cards import known_card
from vlmbias.storage.toml import read_toml


@dataclass(frozen=True)
class Published:
    """Show `credit` wherever the figures are shown."""

    stimuli: str
    cues: tuple[str, ...]
    credit: str
    table: pd.DataFrame
    """A row for each model and setting: `model`, `readout`, `template` (zero-shot only), `n`, `<cue>_hits`,
    `bias` (of the first cue) and `accuracy`."""

    def place_of(self, readout: str | None, hits: Mapping[str, float]) -> int | None:
        """The row of the table that has this readout and exactly these hits."""
        same = self.table["readout"] == readout
        for cue in self.cues:
            same &= self.table[f"{cue}_hits"] == hits[cue]
        return int(same.idxmax()) if same.any() else None

    def name_at(self, place: int) -> str:
        model, template = self.table.loc[place, ["model", "template"]]
        return model if pd.isna(template) or template == "{label}" else f"{model} ({template})"


def published() -> Published:
    """The reference points that ship with vlmbias."""
    content = read_toml(Path(__file__).with_suffix(".toml"))
    cues, n = known_card(content["stimuli"]).cues, content["n"]
    rows = [
        {
            "model": model,
            "readout": setting["readout"],
            "template": setting.get("template"),
            "n": n,
            **{f"{cue}_hits": count for cue, count in zip(cues, hits, strict=True)},
            "bias": hits[0] / sum(hits),
            "accuracy": sum(hits) / n,
        }
        for setting in content["setting"]
        for model, hits in setting["hits"].items()
    ]
    return Published(content["stimuli"], cues, content["credit"], pd.DataFrame(rows))
