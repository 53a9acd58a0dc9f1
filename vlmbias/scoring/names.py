"""Short names that tell rows apart."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from vlmbias.analysis import Result
from vlmbias.runs.humans import GROUPS
from vlmbias.runs.psychophysics import HUMAN
from vlmbias.trials import Block

_USUAL = ("neutral", "default", "vqa", "zero-shot", "classifier")


def is_special(row: Result | Block) -> bool:
    """Whether the observer's name alone would pass a row off as its usual figure."""
    return row.condition not in _USUAL and row.model not in GROUPS.keys() - {HUMAN}


def row_names(rows: Sequence[Result] | Sequence[Block]) -> list[str]:
    """A distinct name for each row: its model, or its source where that is not enough, and its condition if needed."""
    homes, conditions = defaultdict(set), defaultdict(set)
    for row in rows:
        # Logs of one model are told apart by their task, and runs of one model by their folder.
        homes[row.model, None if row.prompt else row.condition].add(row.source)
        conditions[row.model].add(row.condition)
    one_observer = len({(row.source, row.model) for row in rows}) == 1
    prompts_differ = len({row.condition for row in rows if row.prompt}) > 1
    some_are_raw = any(isinstance(row, Result) and not row.calibrated for row in rows)
    names, seen = [], Counter[str]()
    for row in rows:
        unique = len(homes[row.model, None if row.prompt else row.condition]) == 1
        parts = [] if one_observer else [row.model if row.model and unique else row.source]
        if one_observer or len(conditions[row.model]) > 1 or (row.prompt and prompts_differ) or is_special(row):
            parts.append(row.condition)
        if isinstance(row, Result) and row.group is not None:
            parts.append(f"[{row.group or 'blank'}]")
        if isinstance(row, Result) and row.calibrated and some_are_raw:
            parts.append("(calibrated)")
        seen[name := " ".join(parts)] += 1
        names.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return names
