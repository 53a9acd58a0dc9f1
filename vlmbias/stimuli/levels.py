"""A stimulus's level: one step of a series, such as how far its contrast is lowered."""

import contextlib
import re
from collections.abc import Sequence
from functools import lru_cache

from vlmbias.formats import listed
from vlmbias.stimuli.reading.listing import Listing, Problem, commonest_spellings, spelling_key
from vlmbias.trials import LEVEL_COLUMN

_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


@lru_cache(maxsize=4096)
def level_key(level: str) -> str:
    """The same for `0`, `0.0` and `0,00`, and for `true` and `True`. `1,000` may hold thousands, and stays text."""
    key = spelling_key(level)
    with contextlib.suppress(ValueError):
        return repr(float(key if _THOUSANDS.fullmatch(key) else key.replace(",", ".")) + 0.0)
    return key


def settle_levels(listing: Listing, declared: Sequence[str]) -> None:
    """Give each level one spelling. Where a card lists the levels, any other is a problem."""
    entries = [entry for entry in listing.entries if declared or LEVEL_COLUMN in entry.columns]
    found = [entry.columns.get(LEVEL_COLUMN, "") for entry in entries]
    if declared and not any(found):
        listing.problems.append(Problem(f"the card lists levels, but no stimulus has one; add a column {LEVEL_COLUMN}"))
        return
    spellings = {level_key(level): level for level in declared or commonest_spellings(found, level_key).values()}
    if not declared and (other := min(set(found) - set(spellings.values()), default=None)):
        listing.note(
            f"The levels {other!r} and {spellings[level_key(other)]!r} are taken as one. If they differ, rename one."
        )
    for entry, level in zip(entries, found, strict=True):
        if level_key(level) in spellings:
            entry.columns = entry.columns | {LEVEL_COLUMN: spellings[level_key(level)]}
        else:
            message = f"the level {level!r} is not among the card's ({listed(declared, 10)})"
            listing.problems.append(Problem(message, entry.id, entry.row))
