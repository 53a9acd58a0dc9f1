"""How specific captions are, and the bias among those that are not generic."""

from dataclasses import replace

import numpy as np

from vlmbias.analysis.hits import accuracy, biases, stimulus_hits
from vlmbias.analysis.result import CaptionFigures
from vlmbias.trials import Block


def mention_counts(block: Block) -> np.ndarray:
    """How many classes each trial's caption names, or -1 where no judge has said."""
    if "mentions" not in block.trials.columns:
        return np.full(len(block.trials), -1)
    found = block.trials["mentions"]
    return np.array([len(set(m)) if isinstance(m, list | tuple | np.ndarray) else -1 for m in found], dtype=int)


def caption_figures(block: Block) -> CaptionFigures | None:
    """None unless a judge has read some of the captions."""
    named = mention_counts(block)
    if not (named >= 0).any():
        return None
    words = [len(caption.split()) for caption in block.trials["response"].dropna()]
    specific = stimulus_hits(replace(block, trials=block.trials[named != 0])).to_numpy()
    return CaptionFigures(
        mean_words=float(np.mean(words)) if words else None,
        generic=float(np.mean(named == 0)),
        single_class=float(np.mean(named == 1)),
        unclear=int(np.sum(named < 0)),
        bias_without_generic=biases(specific, block.cues),
        accuracy_without_generic=accuracy(specific),
    )
