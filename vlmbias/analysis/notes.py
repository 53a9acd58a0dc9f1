"""Sentences that say how a table's figures were made, for the terminal and the report alike."""

from collections.abc import Sequence

from vlmbias.analysis.result import Result, WithIntervals
from vlmbias.trials import OptionOrder

ORDER_WORDS: dict[OptionOrder, str] = {
    "fixed": "in one fixed order",
    "balanced": "rotated from stimulus to stimulus",
    "rotated": "in several rotations for each stimulus",
}


def interval_note(figures: Sequence[WithIntervals]) -> str:
    known = {each.source_interval is not None or each.accuracy_source_interval is not None for each in figures}
    if True not in known:
        return "Intervals take the stimuli as independent."
    return f"Intervals allow for shared source images{', where those are known' * (False in known)}."


def order_note(results: Sequence[Result]) -> str:
    """Empty where no options were listed."""
    ways = [words for way, words in ORDER_WORDS.items() if any(result.option_order == way for result in results)]
    return f"Options were {' or '.join(ways)}{', depending on the row' * (len(ways) > 1)}." if ways else ""


def published_order_note(results: Sequence[Result]) -> str:
    """For results that are shown beside the published ones."""
    if all(result.option_order is None for result in results):
        return ""
    own = order_note(results).removeprefix("Options were ")
    advice = " --orders 1 follows the published protocol." * any(r.option_order not in (None, "fixed") for r in results)
    return f"The published models' options were {ORDER_WORDS['fixed']}, and yours were {own}{advice}"
