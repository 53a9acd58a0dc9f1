"""Short names that tell rows apart."""

from collections import defaultdict
from collections.abc import Sequence

from vlmbias.analysis import Result
from vlmbias.prompts import NEUTRAL
from vlmbias.public_names import numbered_apart
from vlmbias.runs.logs.humans import GROUPS
from vlmbias.runs.logs.psychophysics import HUMAN, NO_CONDITION
from vlmbias.runs.logs.study_logs import MAIN_TASKS
from vlmbias.trials import Block
from vlmbias.values import Values, spelled_out


def is_special(row: Result | Block) -> bool:
    """Whether the row's name must give its condition, or it would be taken for the observer's usual figure."""
    return row.condition not in (NEUTRAL, NO_CONDITION, *MAIN_TASKS) and row.model not in GROUPS.keys() - {HUMAN}


def model_names(rows: Sequence[Result | Block]) -> list[str | None]:
    """Each row's model, with those of its values in which the runs of that model differ."""
    seen: dict[str | None, list[Values]] = defaultdict(list)
    for row in rows:
        if row.values not in seen[row.model]:
            seen[row.model].append(row.values)
    names = []
    for row in rows:
        own = {name: v for name, v in row.values.items() if any(other.get(name) != v for other in seen[row.model])}
        names.append(f"{row.model} ({spelled_out(own)})" if row.model and own else row.model)
    return names


def row_names(rows: Sequence[Result | Block]) -> list[str]:
    """A distinct name for each row: its model, or its location if that is not enough, and its condition if needed.

    Runs of one model are told apart by their values, if they have any.
    """
    homes, conditions = defaultdict(set), defaultdict(set)
    models = model_names(rows)
    for row, model in zip(rows, models, strict=True):
        # Logs of one model are told apart by their task, and runs of one model by their folder.
        homes[model, None if row.prompt else row.condition].add(row.location)
        conditions[row.model].add(row.condition)
    one_observer = len({(row.location, row.model) for row in rows}) == 1
    prompts_differ = len({row.condition for row in rows if row.prompt}) > 1
    some_are_raw = any(isinstance(row, Result) and not row.calibrated for row in rows)
    names = []
    for row, model in zip(rows, models, strict=True):
        unique = len(homes[model, None if row.prompt else row.condition]) == 1
        parts = [] if one_observer else [model if model and unique else row.location]
        if one_observer or len(conditions[row.model]) > 1 or (row.prompt and prompts_differ) or is_special(row):
            parts.append(row.condition)
        if isinstance(row, Result) and row.group is not None:
            parts.append(f"[{row.group or 'blank'}]")
        if isinstance(row, Result) and row.calibrated and some_are_raw:
            parts.append("(calibrated)")
        names.append(" ".join(parts))
    return list(numbered_apart(names))
