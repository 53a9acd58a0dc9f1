"""How often the test between the groups of `--by` claims an effect, on simulated observers with and without one."""

import argparse
import itertools
from dataclasses import dataclass

import numpy as np
import pandas as pd

from vlmbias.analysis.factors import factor_effects
from vlmbias.trials import Block

LABELS = tuple("abcdefgh")


@dataclass(frozen=True)
class Design:
    photos: int
    words: int
    """That each photo is shown with."""
    small: int | None = None
    """How many photos have the small size alone, the rest having the large. None shows each in both."""
    base: float = 0
    """The log-odds of following the object."""
    knows_sources: bool = True


DESIGNS = {
    "crossed, 48 photos": Design(48, 3),
    "crossed, 8 photos": Design(8, 7),
    "nested, 24 and 24 photos": Design(48, 6, small=24),
    "nested, 8 and 40 photos": Design(48, 6, small=8),
    "independent, 30 and 170 images, bias 88": Design(200, 1, small=30, base=2.7, knows_sources=False),
}


def simulated(name: str, effect: float, seed: int, model: str = "observer") -> Block:
    """Photos differ in their pull and in how size moves it. `effect` is the large size's log-odds less the small's."""
    design, random, rows = DESIGNS[name], np.random.default_rng(seed), []
    for photo in range(design.photos):
        shown, pulls = photo % len(LABELS), random.normal(design.base, 1.2) + random.normal(0, 0.7, 2)
        sizes = (0, 1) if design.small is None else (int(photo >= design.small),)
        for word, size in itertools.product(range(1, design.words + 1), sizes):
            labels = LABELS[shown], LABELS[(shown + word) % len(LABELS)]
            follows_word = random.logistic() > pulls[size] + effect * (size - 0.5)
            answer = labels[int(follows_word)] if random.random() < 0.9 else random.choice(LABELS)
            source = {"source:object": str(photo)} if design.knows_sources else {}
            cues = {"cue:object": labels[0], "cue:word": labels[1], **source}
            rows.append({"id": f"{photo}-{word}-{size}", **cues, "column:size": str(size), "pred_label": answer})
    trials = pd.DataFrame(rows)
    trials = trials.assign(image=trials["id"], order=0, repeat=0, response=None, pred_conf=np.nan)
    return Block(model, model, "text", "neutral", "neutral", ("object", "word"), LABELS, trials)


def rejections(name: str, effect: float, runs: int) -> float:
    """The share of runs with p < 0.05 on the bias."""
    contrasts = (factor_effects(simulated(name, effect, seed), "size")[0].bias for seed in range(runs))
    return sum(each is not None and each.p_value < 0.05 for each in contrasts) / runs


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=500)
    runs = parser.parse_args().runs
    for name in DESIGNS:
        print(f"{name}: no effect {rejections(name, 0, runs):.1%}, an effect of 1 {rejections(name, 1, runs // 5):.0%}")
