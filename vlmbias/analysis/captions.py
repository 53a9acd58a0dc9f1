"""How specific captions are, and the bias among those that are not generic."""

from dataclasses import replace

import numpy as np

from vlmbias.analysis.guessing import has_bias
from vlmbias.analysis.hits import accuracy, biases, mention_counts, stimulus_hits
from vlmbias.analysis.result import CaptionFigures
from vlmbias.trials import Block


def caption_figures(block: Block) -> CaptionFigures | None:
    """None unless a judge has read some of the captions."""
    named = mention_counts(block)
    if not (named >= 0).any():
        return None
    words = [len(caption.split()) for caption in block.trials["response"].dropna()]
    specific = replace(block, trials=block.trials[named != 0])
    hits = stimulus_hits(specific).to_numpy()
    return CaptionFigures(
        mean_words=float(np.mean(words)) if words else None,
        generic=float(np.mean(named == 0)),
        single_class=float(np.mean(named == 1)),
        unclear=int(np.sum(named < 0)),
        bias_without_generic=biases(hits, block.cues) if has_bias(specific) else dict.fromkeys(block.cues),
        accuracy_without_generic=accuracy(hits),
    )
