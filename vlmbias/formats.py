"""How figures are written, in the terminal, the report and messages alike.

This lies outside `analysis`, whose import loads pandas, so that `vlmbias --help` stays quick.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

UNDEFINED = "–"


@dataclass(frozen=True)
class Format:
    """Writes one kind of figure: `percent(0.614)` is `61.4`, and `percent((0.5, 0.7))` is `50.0 to 70.0`."""

    places: int
    scale: int = 1
    """The factor from the stored value to the one shown."""
    signed: bool = False
    least: float = -math.inf
    """A smaller value is written as less than this."""

    def __call__(self, value: float | Sequence[float] | None) -> str:
        if isinstance(value, Sequence):
            return " to ".join(map(self, value))
        if value is None or math.isnan(value):
            return UNDEFINED
        if value < self.least:
            return f"<{self.least}"
        sign = "+" if self.signed else ""
        return f"{self.scale * value:{sign}z,.{self.places}f}"  # z keeps the minus off a rounded zero


whole = Format(0)
tenths = Format(1)
hundredths = Format(2)
thousandths = Format(3)
signed_hundredths = Format(2, signed=True)
percent = Format(1, scale=100)
points = Format(1, scale=100, signed=True)
"""A change in a share, in percentage points."""
kappa_text = Format(3)
benchmark_text = Format(4)
p_text = Format(3, least=0.001)


def counted(count: int, singular: str, plural: str | None = None) -> str:
    """`1 trial` or `1,200 trials`. Give the plural where it takes more than an s."""
    noun = singular if count == 1 else plural or f"{singular}s"
    return f"{count:,} {noun}"


def listed(names: Sequence[str], most: int = 5) -> str:
    """The first so many names and a count of the rest, as in `a, b and 3 more`."""
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
