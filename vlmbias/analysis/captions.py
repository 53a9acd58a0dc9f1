"""How specific captions are, and the bias among those that name a class."""

from dataclasses import replace

import numpy as np

from vlmbias.analysis.hits import accuracy, biases, stimulus_hits
from vlmbias.analysis.result import CaptionFigures
from vlmbias.trials import Block


def caption_figures(block: Block) -> CaptionFigures | None:
    """None unless the trials have `mentions`. Captions with no verdict from the judge are left out of the shares."""
    trials = block.trials
    if "mentions" not in trials.columns or trials.empty:
        return None
    named = np.array([len(set(m)) if isinstance(m, list | tuple | np.ndarray) else -1 for m in trials["mentions"]])
    judged = named[named >= 0]
    words = [len(caption.split()) for caption in trials["response"].dropna()]
    specific = stimulus_hits(replace(block, trials=trials[named > 0])).to_numpy()
    return CaptionFigures(
        mean_words=float(np.mean(words)) if words else None,
        generic=float(np.mean(judged == 0)) if len(judged) else None,
        single_class=float(np.mean(judged == 1)) if len(judged) else None,
        bias_without_generic=biases(specific, block.cues),
        accuracy_without_generic=accuracy(specific),
    )
